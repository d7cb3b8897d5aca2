-- Opens every script, after the clock. KEYS[1] is the shard's prefix and ARGV[1] the instance's run_id.
local prefix, run_id = KEYS[1], ARGV[1]

-- These always exist and never expire, so a Redis that evicts either leaves them alone or is noticed.
local LASTING_HASHES, LASTING_STREAMS = { 'versions', 'entries', 'expiring' }, { 'calls', 'approvals' }

-- Whether they are all there. If not, the shard has to be published afresh.
local function is_intact()
  local names = {}
  for _, group in ipairs({ LASTING_HASHES, LASTING_STREAMS }) do
    for _, name in ipairs(group) do
      names[#names + 1] = prefix .. name
    end
  end
  if redis.call('EXISTS', unpack(names)) == #names then
    return true
  end
  redis.call('DEL', prefix .. 'ready', prefix .. 'recovering')
  return false
end

-- The epoch in a marker, if the marker is there and names this instance.
local function epoch_in(marker_key)
  local instance, epoch = string.match(redis.call('GET', prefix .. marker_key) or '', '^(%S+)/(%S+)$')
  return instance == run_id and is_intact() and epoch or nil
end

-- Counts and used tokens expire by a time in their value. With a TTL of their own they would be the
-- first keys that Redis evicts, and a missing count reads as zero.
local expiring = prefix .. 'expiring'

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

-- The start and end of the period that holds `at`. A window is in seconds, with 0 for a month.
local function period(window, at)
  if window > 0 then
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

local counts = {}

-- A counter as of now, read once however often the script uses it.
local function count_of(key, window)
  local count = counts[key]
  if not count then
    local start = period(window, now)
    local since, used = string.match(recall('c:' .. key) or '', '^(%d+) (%d+)$')
    if not since or tonumber(since) < start then
      since, used = string.format('%d', start), 0
    end
    local _, ends = period(window, tonumber(since))
    count = { since = since, used = tonumber(used), ends = ends }
    counts[key] = count
  end
  return count
end

local function save_counts()
  for key, count in pairs(counts) do
    if count.changed then
      remember('c:' .. key, string.format('%s %d', count.since, count.used), count.ends + 60000)
    end
  end
end

local fields, added = { 'at', string.format('%d', now) }, {}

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
      redis.call('HINCRBY', prefix .. 'backlog', org, bytes)
      total = total + bytes
    end
    redis.call('HINCRBY', prefix .. 'backlog', 'all', total)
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

local function open_approval(digest, epoch, id, grant, expires)
  local asking = prefix .. 'asking:' .. grant
  save_approval(digest, { epoch = epoch, id = id, state = 'pending', note = '', turn = 0, expires = expires })
  redis.call('ZADD', asking, expires, digest)
  redis.call('PEXPIREAT', asking, redis.call('ZRANGE', asking, -1, -1, 'WITHSCORES')[2])
end

local position = 1

local function take()
  position = position + 1
  return ARGV[position]
end
