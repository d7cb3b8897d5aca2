-- Opens every script, after the clock. KEYS[1] is the shard's prefix and ARGV[1] the instance's run_id.
local run_id, now_text = ARGV[1], string.format('%d', now)

-- The shard that is being worked on, and what has been read of it or is still to be written.
local prefix, expiring, counts, holders, fields, added

local function enter(shard_prefix)
  prefix, expiring = shard_prefix, shard_prefix .. 'expiring'
  counts, holders, fields, added = {}, {}, { 'at', now_text }, {}
end

enter(KEYS[1])

-- Five keys always exist and never expire, so a Redis that evicts either leaves them alone or is noticed.
-- If one is missing, the shard has to be published afresh.
local function is_intact()
  local calls, approvals = prefix .. 'calls', prefix .. 'approvals'
  if redis.call('EXISTS', prefix .. 'versions', prefix .. 'entries', expiring, calls, approvals) == 5 then
    return true
  end
  redis.call('DEL', prefix .. 'ready', prefix .. 'recovering')
  return false
end

-- The epoch in a marker, if the marker is there and names this instance.
local function epoch_in(marker_key)
  local marker = redis.call('GET', prefix .. marker_key) or ''
  return string.sub(marker, 1, #run_id + 1) == run_id .. '/' and is_intact() and string.sub(marker, #run_id + 2) or nil
end

-- Counts and used tokens expire by a time in their value. With a TTL of their own they would be the
-- first keys that Redis evicts, and a missing count reads as zero.
local function recall(name)
  local ends, value = string.match(redis.call('HGET', expiring, name) or '', '^(%d+) (.*)$')
  return ends and tonumber(ends) > now and value or nil
end

-- Each new field pays for a look at the next few, so expired ones never pile up.
local function sweep()
  local cursor, found = unpack(redis.call('HSCAN', expiring, redis.call('HGET', expiring, '') or 0, 'COUNT', 8))
  for index = 1, #found, 2 do
    if found[index] ~= '' and tonumber(string.match(found[index + 1], '^%d+')) <= now then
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

local DAY = 86400000

-- Days from 1970-01-01 to the first of a month, counted in months since March of the year 0.
local function first_day(months)
  local year = math.floor(months / 12)
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return year * 365 + leap_days + math.floor((153 * (months % 12) + 2) / 5) - 719468
end

local SLIDING = 1000000000

-- The start of the period that holds `at`, and when a charge in it stops counting. A window is in
-- seconds, with 0 for a month. One that slides has SLIDING added, and is counted in thirtieths.
local function period(window, at)
  if window >= SLIDING then
    local length = (window - SLIDING) * 1000
    local part = math.floor(length / 30)
    return at - at % part, at - at % part + part + length
  elseif window > 0 then
    local length = window * 1000
    local origin = length % (7 * DAY) == 0 and 4 * DAY or 0
    local start = at - (at - origin) % length
    return start, start + length
  end
  local months = math.floor((at / DAY + 719468) / 30.436875) + 1
  while first_day(months) * DAY > at do
    months = months - 1
  end
  return first_day(months) * DAY, first_day(months + 1) * DAY
end

-- Fills in a count from its stored parts, where they aren't just the current one.
local function add_parts(count, window, start, stored)
  local last
  count.since = string.format('%d', start)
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

-- A counter as of now, read once however often the script uses it. `used` is all of it, and `since`
-- and `ends` are its current part's. Only a sliding one has `earlier` parts, the oldest first.
local function count_of(key, window)
  local name = 'c:' .. key
  local count = counts[name]
  if not count then
    local start, ends = period(window, now)
    local stored = redis.call('HGET', expiring, name) or ''
    local since, used = string.match(stored, '^%d+ (%d+) (%d+)$')
    count = { since = since, used = 0, ends = ends, is_new = false, changed = false }
    if tonumber(since) == start then
      count.used = tonumber(used)
    else
      local kept_until, parts = string.match(stored, '^(%d+) (.*)$')
      count.is_new = not kept_until or tonumber(kept_until) <= now
      add_parts(count, window, start, count.is_new and '' or parts)
    end
    counts[name] = count
  end
  return count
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

-- Lua can pass only a few thousand arguments.
local MOST_ARGUMENTS = 2000

local function save_counts()
  local changes = {}
  for name, count in pairs(counts) do
    if count.changed then
      local text = ''
      for _, part in ipairs(count.earlier or NONE) do
        text = string.format('%s%s %d ', text, part.since, part.used)
      end
      changes[#changes + 1] = name
      changes[#changes + 1] = string.format('%d %s%s %d', count.ends + 60000, text, count.since, used_lately(count))
    end
  end
  local new = 0
  for first = 1, #changes, MOST_ARGUMENTS do
    new = new + redis.call('HSET', expiring, unpack(changes, first, math.min(#changes, first + MOST_ARGUMENTS - 1)))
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
  for key, marks in pairs(holders) do
    if changed_marks[marks] then
      remember(key, marks_text(marks))
    end
  end
end

-- A record is a heading, `<organization> <kind> <details>`, and a body. Lines of JSON may share a heading.
local function record(org, what, body)
  local heading = org .. ' ' .. what
  fields[#fields + 1] = heading
  fields[#fields + 1] = body
  added[org] = (added[org] or 0) + #heading + #body
end

local function save_records()
  if #fields > 2 then
    redis.call('XADD', prefix .. 'calls', '*', unpack(fields))
    local total = 0
    for org, bytes in pairs(added) do
      redis.call('HINCRBY', prefix .. 'backlog', org, string.format('%d', bytes))
      total = total + bytes
    end
    redis.call('HINCRBY', prefix .. 'backlog', 'all', string.format('%d', total))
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

local position = 1

local function take()
  position = position + 1
  return ARGV[position]
end
