import { BY_INDEX } from './routines.js'

const NUMBERED = 'generate_series(1, cardinality(ids)) as n, unnest(ids) as id'
const CHANGES = `${NUMBERED}, unnest(expects) as expect, unnest(stamps) as stamp, unnest(bodies) as body,
  unnest(ttls) as ttl, unnest(lists) as list, unnest(dues) as due`

/** Out: the names that change `change` wants absent and that the set of parts has. */
const IN_THE_WAY = `
create or replace function onceward.in_the_way(
  parts_of bigint, change integer, part_changes integer[], part_names text[], part_guards boolean[]
) returns text[] stable language plpgsql as $$
declare
  place integer;
  names text[] := '{}';
begin
  foreach place in array array_positions(part_changes, change) loop
    continue when not part_guards[place];
    if exists(select from onceward.parts where part_set = parts_of and name = part_names[place]) then
      names := names || part_names[place];
    end if;
  end loop;
  return names;
end $$;`

/**
 * In: one array element per change, each to a different id, in the order of the ids; and one per part, whose
 * `part_changes` is the number of its change and whose value is null for a drop.
 * Out: a row for each change that was not written, with the live head and any parts in its way.
 *
 * No two calls can deadlock: each inserts in key order, then updates in key order, and waits nowhere else. A
 * call that is updating cannot see, and so never waits for, the rows of one that is still inserting.
 *
 * Arrays are unnested in select lists, because in `from` each would first be copied to a table of its own.
 */
const CHANGE = `
create or replace function onceward.swap(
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
  emptied tid[];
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
      from (select ${CHANGES}) c where c.expect is null and c.body is not null
      on conflict do nothing
      returning array_position(ids, substr(h.key, length(prefix) + 1) collate "default") as n, h.part_set
    )
    select coalesce(array_agg(n), '{}'), coalesce(array_agg(part_set), '{}') into written, sets from inserted;
  end if;

  if cardinality(written) < cardinality(ids) then
    -- Parts change only with their head, so what is seen of them holds if the row is still the one that was seen.
    with updated as (
      update onceward.heads h set stamp = c.stamp, value = coalesce(c.body, ''), written_ms = now_ms,
        expires_ms = now_ms + c.ttl, list = prefix || c.list, due_ms = now_ms + c.due,
        part_set = coalesce(seen.kept_set, case when c.n = any(part_changes) then nextval('onceward.part_sets') end)
      from (select ${CHANGES}, unnest(clears) as clear) c, lateral (
        select s.ctid as tid, s.part_set,
          case when c.expect is not null and not c.clear and c.body is not null then s.part_set end as kept_set
        from onceward.heads s
        where s.key = prefix || c.id and s.stamp <> c.stamp
          and (case when s.expires_ms > now_ms then s.stamp end) is not distinct from c.expect
          and case when c.expect is null or s.part_set is null then true
            else cardinality(onceward.in_the_way(s.part_set, c.n, part_changes, part_names, part_guards)) = 0 end
        offset 0) seen
      where h.ctid = seen.tid and c.n <> all(written)
      returning c.n, h.ctid as tid, c.body is null as deletes, h.part_set, nullif(seen.part_set, seen.kept_set) as discard
    )
    select written || array_agg(n), sets || array_agg(case when not deletes then part_set end),
      array_agg(discard) filter (where discard is not null), array_agg(tid) filter (where deletes)
    into written, sets, left_behind, emptied from updated;
  end if;

  if emptied is not null then
    delete from onceward.heads where ctid = any(emptied);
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
    from (select ${NUMBERED}, unnest(labels) as label, unnest(stamps) as stamp) c
    where c.label is not null and c.n = any(written);
  end if;

  if cardinality(written) < cardinality(ids) then
    return query
    select c.n,
      case when h.stamp = c.expect
        then nullif(onceward.in_the_way(h.part_set, c.n, part_changes, part_names, part_guards), '{}') end,
      h.stamp, h.value, greatest(0, now_ms - h.written_ms)::float8
    from (select ${NUMBERED}, unnest(expects) as expect) c
    left join lateral (select * from onceward.heads h where h.key = prefix || c.id offset 0) h on h.expires_ms > now_ms
    where c.n <> all(written);
  end if;
end $$;`

export const SWAP = IN_THE_WAY + CHANGE
