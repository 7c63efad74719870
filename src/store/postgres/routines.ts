/**
 * Work is done in functions because the server caches their plans, which a pooler denies to prepared
 * statements. A cached plan may date from when the tables were empty, so every lookup is a lateral subquery
 * on a primary key (`offset 0` keeps it one), and plans that read a whole table are ruled out.
 */
export const BY_INDEX = `language plpgsql set plan_cache_mode = force_generic_plan set jit = off
  set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off`

/**
 * In: one array element per head (a null name) or part wanted. Out: those that exist, by their number.
 * It is one statement, so heads and parts are of one instant.
 */
const READ = `
create or replace function onceward.read(space text, ids text[], names text[])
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

/** Out: the keys of up to `most` live heads that are due on the list, the longest overdue first. */
const DUE = `
create or replace function onceward.due(due_list text, most bigint) returns setof text stable ${BY_INDEX} as $$
declare
  now_ms constant bigint := onceward.now_ms();
begin
  -- The subtraction keeps the planner off the expiry index.
  return query select key from onceward.heads
  where list = due_list and due_ms <= now_ms and expires_ms - now_ms > 0 order by due_ms limit most;
end $$;`

/**
 * Out: the first heads from key `low` up to `high`, until there are `most` or they pass `most_bytes`. Expired
 * ones come too, with no value, so that a page costs the same however many there are.
 */
const SCAN = `
create or replace function onceward.scan(low text, high text, most integer, most_bytes integer)
returns table (head_key text, head_stamp text, bytes bytea, age_ms float8) stable ${BY_INDEX} as $$
declare
  now_ms constant bigint := onceward.now_ms();
begin
  for head_key, head_stamp, bytes, age_ms in
    select key, stamp, case when expires_ms > now_ms then value end, greatest(0, now_ms - written_ms)
    from onceward.heads where key >= low and key < high order by key limit most
  loop
    return next;
    most_bytes := most_bytes - coalesce(length(bytes), 0);
    exit when most_bytes <= 0;
  end loop;
end $$;`

/**
 * Removes up to `most` each of expired heads, discarded parts and audit rows past their time, in every
 * namespace. Out: whether more is waiting. It never waits for a lock, and one instance sweeps at a time.
 */
const SWEEP = `
create or replace function onceward.sweep(most integer) returns boolean ${BY_INDEX} as $$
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

export const ROUTINES = READ + DUE + SCAN + SWEEP
