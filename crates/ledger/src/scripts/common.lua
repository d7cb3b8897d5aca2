-- What the scripts read and change in a shard: versions, counts, marks, records and approvals.

-- What has been read of the shard, or is still to be written. Growing a table costs as much as a
-- command, so the two lists serve one shard after another.
local counts, holders = {}, nil
local fields, fields_used, changes = { '', '', '', '', '', '' }, 2, { '', '', '', '' }

local function forget_last_shard()
  counts, holders, fields_used = {}, nil, 2
end

-- Nil removes it. The edition moves on with every version, so that admitting can compare one number
-- for as long as nothing in the shard has changed. `is_intact` must have run, as this writes to two keys.
local function set_version(id, version)
  if version then
    redis.call('HSET', prefix .. 'versions', id, version)
  else
    redis.call('HDEL', prefix .. 'versions', id)
  end
  -- By an uneven step, so that an old copy of the data doesn't come to the same editions again.
  redis.call('HINCRBY', expiring, 'edition', string.format('%d', 1 + now % 65536))
end

-- Counts and used tokens expire by a time in their value. With a TTL of their own they would be the
-- first keys that Redis evicts, and a missing count reads as zero.
local function recall(name)
  local ends, value = string.match(redis.call('HGET', expiring, name) or '', '^(%d+) (.*)$')
  return ends and tonumber(ends) > now and value or nil
end

-- Each new field pays for a look at the next few, so expired ones never pile up. One with no colon lasts.
local function sweep()
  local cursor, found = unpack(redis.call('HSCAN', expiring, redis.call('HGET', expiring, '') or 0, 'COUNT', 8))
  for index = 1, #found, 2 do
    if string.find(found[index], ':') and tonumber(string.match(found[index + 1], '^%d+')) <= now then
      redis.call('HDEL', expiring, found[index])
    end
  end
  redis.call('HSET', expiring, '', cursor)
end

local function remember(name, value, ends)
  if redis.call('HSET', expiring, name, string.format('%d ', ends) .. value) == 1 then
    sweep()
  end
end

-- Fills in a count from its stored parts, where they aren't just the current one.
local function add_parts(count, window, start, stored)
  local last
  for since, used in string.gmatch(stored, '(%d+) (%d+)') do
    local _, part_ends = period(window, tonumber(since))
    if part_ends > now then
      if last then
        count.earlier = count.earlier or {}
        table.insert(count.earlier, last)
      end
      last, count.used = { since = since, used = tonumber(used), ends = part_ends }, count.used + used
    end
  end
  if last and tonumber(last.since) >= start then
    count.since, count.ends = last.since, last.ends
  elseif last then
    count.earlier = count.earlier or {}
    table.insert(count.earlier, last)
  end
end

-- The current period of the window that was last met, which most counts share, and how their text starts.
local last_window, last_start, last_ends, last_since, last_head

-- A counter as of now, read once however often the script uses it. `used` is all of it, and `since`
-- and `ends` are its current part's. Only a sliding one has `earlier` parts, the oldest first.
-- `stored` is what Redis has under the name, if that has been asked for already.
local function count_named(name, window, stored)
  local count = counts[name]
  if count then
    return count
  elseif stored == nil then
    stored = redis.call('HGET', expiring, name)
  end
  if window ~= last_window then
    last_window, last_start, last_ends = window, period(window, now)
    last_since = string.format('%d', last_start)
    last_head = string.format('%d %s ', last_ends + KEPT_LONGER, last_since)
  end
  local is_current = stored and string.sub(stored, 1, #last_head) == last_head
  local used = is_current and tonumber(string.sub(stored, #last_head + 1))
  count = { since = last_since, used = used or 0, ends = last_ends, changed = false }
  if not used then
    local kept_until, parts = string.match(stored or '', '^(%d+) (.*)$')
    count.is_new = not kept_until or tonumber(kept_until) <= now
    add_parts(count, window, last_start, count.is_new and '' or parts)
  end
  counts[name] = count
  return count
end

local function count_of(key, window)
  return count_named('c:' .. key, window)
end

local NONE = {}

-- What its current part holds.
local function used_lately(count)
  local used = count.used
  for _, part in ipairs(count.earlier or NONE) do
    used = used - part.used
  end
  return used
end

local function count_text(count)
  if count.since == last_since and count.ends == last_ends and not count.earlier then
    return last_head .. string.format('%d', count.used)
  end
  local text = ''
  for _, part in ipairs(count.earlier or NONE) do
    text = string.format('%s%s %d ', text, part.since, part.used)
  end
  return string.format('%d %s%s %d', count.ends + KEPT_LONGER, text, count.since, used_lately(count))
end

local function save_counts()
  local size, new = 0, 0
  for name, count in next, counts do
    if count.changed then
      changes[size + 1], changes[size + 2], size = name, count_text(count), size + 2
    end
  end
  for first = 1, size, MOST_ARGUMENTS do
    new = new + redis.call('HSET', expiring, unpack(changes, first, math.min(size, first + MOST_ARGUMENTS - 1)))
  end
  for _ = 1, new do
    sweep()
  end
end

local MOST_MARKS, CALLS_KEPT = 256, 4
local changed_marks = {}

-- A caller's marks by name, each with `ends` and `calls`. They are stored a line each, as
-- `<name> <ends>` and then, for each call, `<tab><tool><unit separator><id> <time> <subject>`.
local function marks_of(org, holder)
  local key = 'm:' .. org .. ':' .. holder
  holders = holders or {}
  if not holders[key] then
    holders[key] = {}
    for name, ends, calls in string.gmatch(recall(key) or '', '([^ \n]+) (%d+)([^\n]*)') do
      holders[key][name] = tonumber(ends) > now and { ends = tonumber(ends), calls = calls } or nil
    end
  end
  return holders[key]
end

-- With when the last of them ends.
local function marks_text(marks)
  local text, ends = '', now
  for name, mark in pairs(marks) do
    text, ends = string.format('%s%s %d', text, name, mark.ends) .. mark.calls .. '\n', math.max(ends, mark.ends)
  end
  return text, ends
end

local function has_room_for(marks, name)
  local count = 0
  for _ in pairs(marks[name] and NONE or marks) do
    count = count + 1
  end
  return count < MOST_MARKS
end

-- It keeps the latest call of each of a few tools. False if the caller has too many marks.
local function set_mark(marks, name, ends, tool, call)
  if not has_room_for(marks, name) then
    return false
  end
  local mark, own, kept = marks[name] or { ends = 0, calls = '' }, '\t' .. tool .. '\31', 1
  local calls = own .. call
  for earlier in string.gmatch(mark.calls, '\t[^\t]*') do
    if kept < CALLS_KEPT and string.sub(earlier, 1, #own) ~= own then
      calls, kept = calls .. earlier, kept + 1
    end
  end
  marks[name], changed_marks[marks] = { ends = math.max(mark.ends, ends), calls = calls }, true
  return true
end

local function save_marks()
  for key, marks in next, holders or NONE do
    if changed_marks[marks] then
      remember(key, marks_text(marks))
    end
  end
end

-- A record is a heading, `<organization> <kind> <details>`, and a body. Packed ones may share a heading.
local function record(org, what, body)
  fields[fields_used + 1], fields[fields_used + 2], fields_used = org .. ' ' .. what, body, fields_used + 2
end

-- The records add to the shard's backlog. Unless they fit into `room`, each adds to its organization's too.
local function save_records(room)
  if fields_used == 2 then
    return
  end
  local total = 0
  for index = 3, fields_used do
    total = total + #fields[index]
  end
  fields[1], fields[2] = total < room and 'at' or 'itemized', now_text
  redis.call('XADD', calls_key, '*', unpack(fields, 1, fields_used))
  redis.call('HINCRBY', expiring, 'backlog', string.format('%d', total))
  if total >= room then
    local added = {}
    for index = 3, fields_used, 2 do
      local org = string.match(fields[index], '^%S+')
      added[org] = (added[org] or 0) + #fields[index] + #fields[index + 1]
    end
    for org, bytes in next, added do
      redis.call('HINCRBY', prefix .. 'backlog', org, string.format('%d', bytes))
    end
  end
end

-- The approval under this digest, with `id`, `state`, `note`, `turn` and `expires`. One from before
-- a recovery is void, since it may have been used since that copy was made.
local function approval_under(digest, epoch)
  local found = cjson.decode(recall('approval:' .. digest) or '{}')
  return found.epoch == epoch and found or {}
end

local function save_approval(digest, approval)
  remember('approval:' .. digest, cjson.encode(approval), tonumber(approval.expires))
end

-- From now on the approval lets through the calls that it covers, if it covers any.
local function start_cover(approval)
  if approval.cover and approval.cover ~= '' then
    remember('cover:' .. approval.cover, approval.epoch .. ' ' .. approval.id, now + approval.cover_seconds * 1000)
  end
  approval.cover = approval.cover and ''
end

-- The turn orders these events for replicas that store them at the same time.
local function move_approval(org, digest, approval, state, event)
  approval.state, approval.turn = state, approval.turn + 1
  redis.call('XADD', prefix .. 'approvals', '*', event or state, org .. ' ' .. approval.id .. ' ' .. approval.turn)
  save_approval(digest, approval)
end

local function open_approval(digest, epoch, id, grant, expires, cover, cover_seconds)
  local asking = prefix .. 'asking:' .. grant
  local approval = { epoch = epoch, id = id, state = 'pending', note = '', turn = 0, expires = expires }
  approval.cover, approval.cover_seconds = cover, cover_seconds
  save_approval(digest, approval)
  redis.call('ZADD', asking, expires, digest)
  redis.call('PEXPIREAT', asking, redis.call('ZRANGE', asking, -1, -1, 'WITHSCORES')[2])
end
