import { BY_INDEX } from './routines.js'

/**
 * In: one array element per change, each to a different id; and one per part, whose `part_changes` is the
 * number of its change and whose value is null for a drop.
 * Out: a row for each change that was not written, with the parts in its way or else the live head.
 *
 * No two calls can deadlock: each inserts in key order, then locks in key order, and waits nowhere else. A
 * call that is locking cannot see, and so never waits for, the rows of one that is still inserting.
 */
export const SWAP = `
create function onceward.swap(
  space text, lock_wait_ms integer, audit_ms float8,
  ids text[], expects text[], stamps text[], bodies bytea[], ttls bigint[],
  lists text[], dues bigint[], labels text[], clears boolean[],
  part_changes integer[], part_names text[], part_values bytea[], part_guards boolean[]
) returns table (change integer, occupied text[], head_stamp text, head_value bytea, age_ms float8) ${BY_INDEX} as $$
declare
  now_ms constant bigint := onceward.now_ms();
  prefix constant text := space || '/';
  written integer[] := '{}';
  sets bigint[] := '{}';
  left_behind bigint[];
  blocked jsonb;
begin
  -- A caller that has given up must not leave a connection waiting. Both settings end with the transaction.
  perform set_config('lock_timeout', lock_wait_ms::text, true),
    case when current_setting('synchronous_commit') in ('off', 'local')
      then set_config('synchronous_commit', 'on', true) end;

  if array_position(expects, null) is not null then
    with inserted as (
      insert into onceward.heads as h (key, stamp, value, written_ms, expires_ms, list, due_ms, part_set)
      select prefix || c.id, c.stamp, c.body, now_ms, now_ms + c.ttl, prefix || c.list, now_ms + c.due,
        case when c.n = any(part_changes) then nextval('onceward.part_sets') end
      from (select * from unnest(ids, expects, stamps, bodies, ttls, lists, dues)
        with ordinality c (id, expect, stamp, body, ttl, list, due, n)
        where c.expect is null and c.body is not null order by c.id collate "C") c
      on conflict do nothing
      returning array_position(ids, substr(h.key, length(prefix) + 1) collate "default") as n, h.part_set
    )
    select coalesce(array_agg(n), '{}'), coalesce(array_agg(part_set), '{}') into written, sets from inserted;
  end if;

  if cardinality(written) < cardinality(ids) then
    with locked as materialized (
      select c.*, h.tid, h.live, h.part_set as old_set,
        case when h.live and not c.clear and c.body is not null then h.part_set end as kept_set
      from (select * from unnest(ids, expects, stamps, bodies, ttls, lists, dues, clears)
        with ordinality c (id, expect, stamp, body, ttl, list, due, clear, n)
        where c.n <> all(written) order by c.id collate "C") c,
      lateral (select h.ctid as tid, h.part_set, h.expires_ms > now_ms as live from onceward.heads h
        where h.key = prefix || c.id and h.stamp <> c.stamp
          and (case when h.expires_ms > now_ms then h.stamp end) is not distinct from c.expect
        for update) h
    ), in_the_way as materialized (
      select g.n, jsonb_agg(g.name order by g.place) as names
      from unnest(part_changes, part_names, part_guards) with ordinality g (n, name, guarded, place)
      join locked l on l.n = g.n,
      lateral (select from onceward.parts p where p.part_set = l.old_set and p.name = g.name offset 0) p
      where g.guarded and l.live group by g.n
    ), updated as (
      update onceward.heads h set stamp = l.stamp, value = l.body, written_ms = now_ms, expires_ms = now_ms + l.ttl,
        list = prefix || l.list, due_ms = now_ms + l.due,
        part_set = coalesce(l.kept_set, case when l.n = any(part_changes) then nextval('onceward.part_sets') end)
      from locked l where h.ctid = l.tid and l.body is not null and l.n not in (select n from in_the_way)
      returning l.n, h.part_set, nullif(l.old_set, l.kept_set) as discard
    ), deleted as (
      delete from onceward.heads h using locked l
      where h.ctid = l.tid and l.body is null and l.n not in (select n from in_the_way)
      returning l.n, null::bigint, l.old_set
    )
    select written || array_agg(n::integer), sets || array_agg(part_set),
      array_agg(discard) filter (where discard is not null), (select jsonb_object_agg(n, names) from in_the_way)
    into written, sets, left_behind, blocked from (table updated union all table deleted) done;
  end if;

  if left_behind is not null then
    insert into onceward.discarded select unnest(left_behind);
  end if;

  if cardinality(part_changes) > 0 then
    with touched as materialized (
      select sets[array_position(written, g.n)] as part_set, g.name, g.value
      from unnest(part_changes, part_names, part_values) g (n, name, value)
    ), dropped as (
      delete from onceward.parts where ctid = any(array(
        select p.ctid from touched t,
        lateral (select p.ctid from onceward.parts p where p.part_set = t.part_set and p.name = t.name offset 0) p
        where t.value is null))
    )
    insert into onceward.parts select * from touched t where t.part_set is not null and t.value is not null
    on conflict (part_set, name) do update set value = excluded.value;
  end if;

  if audit_ms > 0 and cardinality(written) > 0 then
    insert into onceward.audit (at, keep_until, namespace, id, label, stamp)
    select clock_timestamp(),
      case when audit_ms = 'infinity' then 'infinity' else now() + audit_ms * interval '1 millisecond' end,
      space, c.id, c.label, c.stamp
    from unnest(ids, labels, stamps) with ordinality c (id, label, stamp, n)
    where c.label is not null and c.n = any(written);
  end if;

  if cardinality(written) < cardinality(ids) then
    return query
    select c.n::integer,
      case when blocked ? c.n::text then array(select jsonb_array_elements_text(blocked -> c.n::text)) end,
      h.stamp, h.value, greatest(0, now_ms - h.written_ms)::float8
    from unnest(ids) with ordinality c (id, n)
    left join lateral (select * from onceward.heads h where h.key = prefix || c.id offset 0) h on h.expires_ms > now_ms
    where c.n <> all(written);
  end if;
end $$;`
