-- How a script finds its shard and its arguments. KEYS[1] is the shard's prefix and ARGV[1] the instance's run_id.
local run_id = ARGV[1]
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

-- Lua can pass only a few thousand arguments.
local MOST_ARGUMENTS = 2000

local position = 1

local function take()
  position = position + 1
  return ARGV[position]
end
