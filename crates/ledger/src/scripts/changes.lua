-- Tool definitions that a gateway has met and no pin covers. A hold takes effect here and now, since
-- its version is part of every decision's basis; the control plane takes it over from the event.
if not epoch_in('ready') then
  return false
end
local MOST_WAITING = 1000

local operation, holds_id, org = take(), take(), take()
local events = prefix .. 'events:' .. org
local holds = prefix .. 'holds:' .. holds_id
local version = tonumber(redis.call('HGET', prefix .. 'versions', holds_id) or 0)
local before = version

-- A time, so that a version from before Redis was emptied is never used again.
local function bump()
  version = math.max(now, before + 1)
  set_version(holds_id, string.format('%d', version))
end

if operation == 'report' then
  local server, allowance, budget = take(), tonumber(take()), count_of('changes:' .. org, 3600)
  local reported, lacks_hold = {}, false
  while position < #ARGV do
    local name, digest, is_held, event = take(), take(), take() == '1', take()
    local seen = prefix .. 'seen:' .. holds_id .. redis.sha1hex(name)
    local needs_hold = is_held and redis.call('HGET', holds, name) ~= digest
    -- What the control plane hasn't taken over is reported again each minute.
    if needs_hold or redis.call('GET', seen) ~= digest then
      if budget.used + #event <= allowance then
        budget.used, budget.changed = budget.used + #event, true
        reported[#reported + 1] = event
        redis.call('SET', seen, digest, 'EX', 60)
        if needs_hold then
          redis.call('HSET', holds, name, digest)
          bump()
        end
      else
        lacks_hold = lacks_hold or needs_hold
      end
    end
  end
  if #reported > 0 then
    redis.call('XADD', events, '*', server, '[' .. table.concat(reported, ',') .. ']')
    redis.call('SADD', prefix .. 'with_events', org)
  end
  save_counts()
  if lacks_hold then
    return { '-1', {} }
  end
elseif operation == 'refresh' then
  if redis.call('XLEN', events) < MOST_WAITING then
    redis.call('XADD', events, '*', take(), '[]')
    redis.call('SADD', prefix .. 'with_events', org)
  end
elseif operation == 'finish' then
  redis.call('XDEL', events, take())
  if redis.call('XLEN', events) == 0 then
    redis.call('DEL', events)
    redis.call('SREM', prefix .. 'with_events', org)
  end
  while position < #ARGV do
    local name, digest = take(), take()
    if redis.call('HGET', holds, name) == digest then
      redis.call('HDEL', holds, name)
      bump()
    end
  end
end
return { string.format('%d', version), redis.call('HKEYS', holds) }
