-- Everything that Onceward does to records. ARGV[1] names the job.
--
-- A head is a string: format (1 byte), stamp (16), has parts (1), TTL (6), value. Its parts are one hash, which counts
-- only while the head says so. A due list is a sorted set of head keys, scored by this server's clock.
--
-- KEYS[1] never exists. Redis Cluster therefore holds the script back while its slot is on the move, where a command
-- could be refused halfway through a change.
--
-- There is no shebang on purpose: with one, a full Redis would refuse replays and deletes too.

local call, sub, byte = redis.call, string.sub, string.byte
local NOTHING = KEYS[1]
local job = ARGV[1]

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function hasParts(head)
  return head and byte(head, 18) == 49
end

-- In:  KEYS[1 + i] and ARGV[3 + i] are the key and the new head of change i; other keys and part values follow.
--      ARGV[2] is 'closed' when nothing new may be stored. ARGV[3] is a JSON array with six entries for each change:
--      expected format and stamp, TTL (false deletes), list key index, due in ms, parts key index, edit of the parts.
-- Out: three entries for each change that was not applied: its number, then
--      (ms left, head or nil) for a conflict, (0, names) for occupied parts, or (0, 0) for lack of room.
if job == 'swap' then
  local plan = cjson.decode(ARGV[3])
  local count = #plan / 6
  local heads = call('MGET', unpack(KEYS, 2, count + 1))
  local out, written, lists, scores, room, time = {}, {}, {}, {}, nil, nil

  local function answer(i, left, what)
    local size = #out
    out[size + 1], out[size + 2], out[size + 3] = i, left, what
  end

  -- Redis checks its memory only until a script's first write. So ask once with a write that does nothing, and
  -- then pass the check for good: no change can be stopped halfway.
  local function checkRoom()
    local probe = redis.pcall('SET', NOTHING, '', 'XX')
    if probe then
      if not string.find(probe.err, 'OOM') then error(probe) end
      call('UNLINK', NOTHING)
    end
    room = not probe and ARGV[2] ~= 'closed'
  end

  -- WAIT covers only this connection's writes. An answer that rests on an earlier write needs one of its own.
  local function touch(key, head)
    if room == nil then checkRoom() end
    call('SETRANGE', key, '0', sub(head, 1, 1))
  end

  local function writeLists()
    for index, list in pairs(lists) do
      if list.leave[1] then call('ZREM', KEYS[index], unpack(list.leave)) end
      if list.join[1] then call('ZADD', KEYS[index], unpack(list.join)) end
    end
  end

  for i = 1, count do
    local key, new, head, at = KEYS[i + 1], ARGV[i + 3], heads[i], i * 6
    local expect, ttl, edit = plan[at - 5], plan[at - 4], plan[at]
    if written[key] then
      head = call('GET', key)
      writeLists()
      lists = {}
    end
    local found, had, taken = head and sub(head, 1, 17), hasParts(head), nil
    local parts = KEYS[plan[at - 1]]
    if found == expect and had and edit then
      for _, name in ipairs(edit.absent) do
        if call('HEXISTS', parts, name) == 1 then
          taken = taken or {}
          taken[#taken + 1] = name
        end
      end
    end

    if found ~= expect then
      if found == sub(new, 1, 17) then touch(key, head) else answer(i, head and call('PTTL', key) or 0, head) end
    elseif taken then
      touch(key, head)
      answer(i, 0, taken)
    else
      if room == nil then checkRoom() end
      local puts = edit and edit.put[1]
      -- Work that has begun may still renew its lease and finish, so a head may be replaced in a full Redis.
      if not room and ttl and (puts or not head) then
        answer(i, 0, 0)
      else
        written[key] = true
        if ttl then call('SET', key, new, 'PX', ttl) else call('UNLINK', key) end
        -- A hash may outlive its head by a moment, so a record's first parts start from an empty one.
        if had and (not ttl or edit and edit.clear) or puts and not had then
          call('UNLINK', parts)
          had = false
        end
        if had and edit and edit.drop[1] then call('HDEL', parts, unpack(edit.drop)) end
        if puts then
          local fields = {}
          for n, name in ipairs(edit.put) do fields[n * 2 - 1], fields[n * 2] = name, ARGV[edit.after + n] end
          call('HSET', parts, unpack(fields))
        elseif had then
          call('SETRANGE', key, '17', '1')
        end
        if puts or had then call('PEXPIRE', parts, ttl) end

        local index, due = plan[at - 3], plan[at - 2]
        if index then
          local list = lists[index]
          if not list then
            list = { join = {}, leave = {} }
            lists[index] = list
          end
          if due then
            time = time or now()
            scores[due] = scores[due] or string.format('%d', time + due)
            local size = #list.join
            list.join[size + 1], list.join[size + 2] = scores[due], key
          else
            list.leave[#list.leave + 1] = key
          end
        end
      end
    end
  end
  writeLists()
  return out
end

-- In:  KEYS[1 + i] is the key of read i. ARGV[2] is a JSON array with, for each, false or [parts key index, names].
-- Out: three entries for each read: ms left, head or nil, parts or nil.
if job == 'read' then
  local plan, out = cjson.decode(ARGV[2]), {}
  local heads = call('MGET', unpack(KEYS, 2, #plan + 1))
  for i, wanted in ipairs(plan) do
    local head = heads[i]
    out[i * 3 - 2] = head and call('PTTL', KEYS[i + 1]) or 0
    out[i * 3 - 1] = head
    out[i * 3] = wanted and hasParts(head) and call('HMGET', KEYS[wanted[1]], unpack(wanted[2]))
  end
  return out
end

-- In:  KEYS[2] is a due list. ARGV[2] entries are skipped, and at most ARGV[3] are given.
-- Out: head key and due time of entries whose time has come, earliest first.
if job == 'due' then
  local stop = math.min(call('ZCOUNT', KEYS[2], '-inf', now()), ARGV[2] + ARGV[3])
  return stop > 0 and call('ZRANGE', KEYS[2], ARGV[2], stop - 1, 'WITHSCORES') or {}
end

-- In:  KEYS[2] is a due list, and head keys follow. Those of expired records leave the list.
-- Out: 1 for each record that lives, else 0.
if job == 'prune' then
  local out = {}
  for i = 3, #KEYS do
    out[i - 2] = call('EXISTS', KEYS[i])
    if out[i - 2] == 0 then redis.pcall('ZREM', KEYS[2], KEYS[i]) end
  end
  return out
end

-- In:  KEYS[2] holds the layout of the namespace, and is set to ARGV[2] if it is new and there is room.
-- Out: the layout, then the commands above that this user may not run, which would stop a change halfway.
if job == 'open' then
  redis.pcall('SET', KEYS[2], ARGV[2], 'NX')
  local out = { call('GET', KEYS[2]) or ARGV[2] }
  for name, size in pairs({
    MGET = 1, PTTL = 1, EXISTS = 1, UNLINK = 1, SET = 2, PEXPIRE = 2, HEXISTS = 2, HMGET = 2, HDEL = 2, ZREM = 2,
    SETRANGE = 3, HSET = 3, ZADD = 3, ZCOUNT = 3, ZRANGE = 3, TIME = 0,
  }) do
    if not redis.acl_check_cmd(name, unpack({ NOTHING, '0', '0' }, 1, size)) then out[#out + 1] = name end
  end
  return out
end

-- Out: this server's clock, in ms since the epoch.
return now()
