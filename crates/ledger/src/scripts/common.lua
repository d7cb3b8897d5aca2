-- Opens every script, after the clock. KEYS[1] is the shard's prefix and ARGV[1] the instance's run_id.
local prefix, run_id = KEYS[1], ARGV[1]

-- The epoch in a marker, if the marker is there and names this instance.
local function epoch_in(marker_key)
  local instance, epoch = string.match(redis.call('GET', prefix .. marker_key) or '', '^(%S+) (%S+)$')
  return instance == run_id and epoch or nil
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
    local since, used = string.match(redis.call('GET', prefix .. 'c:' .. key) or '', '^(%d+) (%d+)$')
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
      local value = string.format('%s %d', count.since, count.used)
      redis.call('SET', prefix .. 'c:' .. key, value, 'PX', string.format('%d', count.ends - now + 60000))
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

-- The approval under this digest: its id, state and note. One from before a recovery is void, since
-- it may have been used since that copy was made.
local function approval_under(digest, epoch)
  local found = redis.call('HMGET', prefix .. 'approval:' .. digest, 'epoch', 'id', 'state', 'note')
  if found[1] == epoch then
    return found[2], found[3], found[4]
  end
end

local function open_approval(digest, epoch, id, grant, expires)
  local key, asking = prefix .. 'approval:' .. digest, prefix .. 'asking:' .. grant
  redis.call('HSET', key, 'epoch', epoch, 'id', id, 'state', 'pending', 'note', '')
  redis.call('PEXPIREAT', key, expires)
  redis.call('ZADD', asking, expires, digest)
  redis.call('PEXPIREAT', asking, redis.call('ZRANGE', asking, -1, -1, 'WITHSCORES')[2])
end

local position = 1

local function take()
  position = position + 1
  return ARGV[position]
end
