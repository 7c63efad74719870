/**
 * Work is done in functions because the server caches their plans, which a pooler denies to prepared
 * statements. A cached plan may date from when the tables were empty, so every lookup is a lateral subquery
 * on a primary key (`offset 0` keeps it one), and plans that read a whole table are ruled out.
 */
const BY_INDEX = `language plpgsql set plan_cache_mode = force_generic_plan set jit = off
  set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off`

/**
 * In: one array element per change, each to a different id; and one per part, whose `part_changes` is the
 * number of its change and whose value is null for a drop.
 * Out: a row for each change that was not written, with the parts in its way or else the live head.
 *
 * No two calls can deadlock: each inserts in key order, then locks in key order, and waits nowhere else. A
 * call that is locking cannot see, and so never waits for, the rows of one that is still inserting.
 */
const SWAP = `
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

/**
 * In: one array element per head (a null name) or part wanted. Out: those that exist, by their number.
 * It is one statement, so heads and parts are of one instant.
 */
const READ = `
create function onceward.read(space text, ids text[], names text[])
returns table (wanted integer, head_stamp text, bytes bytea, age_ms float8) stable ${BY_INDEX} as $$
declare
  now_ms constant bigint := onceward.now_ms();
begin
  return query
  select w.n::integer, h.stamp,
    case when w.name is null then h.value
      else (select p.value from onceward.parts p where p.part_set = h.part_set and p.name = w.name) end,
    greatest(0, now_ms - h.written_ms)::float8
  from unnest(ids, names) with ordinality w (id, name, n),
  lateral (select * from onceward.heads h where h.key = space || '/' || w.id offset 0) h
  where h.expires_ms > now_ms;
end $$;`

/**
 * Removes up to `most` each of expired heads, discarded parts and audit rows past their time, in every
 * namespace. Out: whether more is waiting. It never waits for a lock, and one instance sweeps at a time.
 */
const SWEEP = `
create function onceward.sweep(most integer) returns boolean ${BY_INDEX} as $$
declare
  now_ms constant bigint := onceward.now_ms();
  heads_gone integer;
  parts_left integer := most;
  gone integer;
  dead_set bigint;
begin
  if not pg_try_advisory_xact_lock(hashtext('onceward'), hashtext('sweep')) then return false; end if;

  with expired as (
    delete from onceward.heads where ctid = any(array(
      select ctid from onceward.heads where expires_ms <= now_ms order by expires_ms limit most for update skip locked))
    returning part_set
  ), noted as (
    insert into onceward.discarded select part_set from expired where part_set is not null
  )
  select count(*) into heads_gone from expired;

  for dead_set in select part_set from onceward.discarded order by part_set limit most loop
    delete from onceward.parts where ctid = any(array(
      select ctid from onceward.parts where part_set = dead_set limit parts_left));
    get diagnostics gone = row_count;
    if gone < parts_left then delete from onceward.discarded where part_set = dead_set; end if;
    parts_left := parts_left - greatest(gone, 1);
    exit when parts_left = 0;
  end loop;

  delete from onceward.audit where ctid = any(array(
    select ctid from onceward.audit where keep_until <= now() order by keep_until limit most));
  get diagnostics gone = row_count;
  return heads_gone = most or parts_left = 0 or gone = most;
end $$;`

export const ROUTINES = SWAP + READ + SWEEP
