-- Opens every script, after the clock. KEYS[1] is the shard's prefix and ARGV[1] the instance's run_id.
local run_id, now_text = ARGV[1], string.format('%d', now)
local marker_start = run_id .. '/'

-- The shard that is being worked on.
local prefix, expiring, calls_key

local function enter(shard_prefix)
  prefix, expiring, calls_key = shard_prefix, shard_prefix .. 'expiring', shard_prefix .. 'calls'
end

enter(KEYS[1])

-- Five keys always exist and never expire, so a Redis that evicts either leaves them alone or is noticed.
-- If one is missing, the shard has to be published afresh.
local function is_intact()
  local versions, entries = prefix .. 'versions', prefix .. 'entries'
  if redis.call('EXISTS', versions, entries, expiring, calls_key, prefix .. 'approvals') == 5 then
    return true
  end
  redis.call('DEL', prefix .. 'ready', prefix .. 'recovering')
  return false
end

-- The epoch in a marker, if the marker is there and names this instance.
local function epoch_in(marker_key)
  local marker = redis.call('GET', prefix .. marker_key) or ''
  return string.sub(marker, 1, #marker_start) == marker_start and is_intact() and string.sub(marker, #run_id + 2) or nil
end

local DAY = 86400000

-- Days from 1970-01-01 to the first of a month, counted in months since March of the year 0.
local function first_day(months)
  local year = math.floor(months / 12)
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return year * 365 + leap_days + math.floor((153 * (months % 12) + 2) / 5) - 719468
end

local SLIDING = 1000000000
-- Than its period: a count in steady use is then never taken for a new one.
local KEPT_LONGER = 60000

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

-- Lua can pass only a few thousand arguments.
local MOST_ARGUMENTS = 2000

local position = 1

local function take()
  position = position + 1
  return ARGV[position]
end
