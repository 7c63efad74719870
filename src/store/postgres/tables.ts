/** Format 1. A key is `namespace/id`, a list is `namespace/name`, and times are milliseconds since the epoch. */
export const TABLES = `
create table onceward.format (version integer not null);

create table onceward.heads (
  written_ms bigint not null,
  expires_ms bigint not null,
  due_ms bigint,
  -- Names this head's parts. They hold no expiry, so a change costs the same however many there are.
  part_set bigint,
  key text collate "C" primary key,
  stamp text collate "C" not null,
  list text collate "C",
  value bytea not null
) with (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
create index heads_expiry on onceward.heads (expires_ms);
create index heads_due on onceward.heads (list, due_ms) where due_ms is not null;

create sequence onceward.part_sets;
create table onceward.parts (
  part_set bigint,
  name text collate "C",
  value bytea not null,
  primary key (part_set, name)
);
-- Values that gain from compression arrive compressed.
alter table onceward.heads alter value set storage external;
alter table onceward.parts alter value set storage external;

-- Sets of parts that no head names any more. The sweep removes them a slice at a time.
create table onceward.discarded (part_set bigint primary key);

create table onceward.audit (
  at timestamptz not null,
  -- Fixed when the row is written, so that no instance with a shorter setting can remove it early.
  keep_until timestamptz not null,
  namespace text not null,
  id text not null,
  label text not null,
  stamp text not null
);
create index audit_retention on onceward.audit (keep_until);

create function onceward.refuse_audit_change() returns trigger language plpgsql as $$
begin
  raise exception 'onceward.audit is append-only: % is refused', tg_op
    using hint = 'A row can be deleted only after its keep_until.';
end $$;
create trigger append_only before update or truncate on onceward.audit
  for each statement execute function onceward.refuse_audit_change();
create trigger retained before delete on onceward.audit
  for each row when (old.keep_until > now()) execute function onceward.refuse_audit_change();

create function onceward.now_ms() returns bigint language sql stable
  as $$ select floor(date_part('epoch', statement_timestamp()) * 1000)::bigint $$;
`
