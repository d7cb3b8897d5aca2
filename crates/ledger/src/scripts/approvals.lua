-- What happens to an approval between the call that opens it and the one that uses it, and what else
-- replicas tell each other of a request: its cancellation, and the task that it became.
local epoch = epoch_in('ready')
if not epoch then
  return false
end
local operation = take()
if operation == 'cancel' then
  redis.call('SET', prefix .. 'cancelled:' .. take(), string.format('%d', now), 'EX', 10)
  return {}
elseif operation == 'remember_task' then
  local name, origin, budget, allowance = take(), take(), count_of('tasks:' .. take(), 3600), tonumber(take())
  if budget.used + #origin <= allowance then
    remember('task:' .. name, origin, now + DAY)
    budget.used, budget.changed = budget.used + #origin, true
    save_counts()
  end
  return {}
elseif operation == 'recall_task' then
  return { recall('task:' .. take()) or '' }
elseif operation == 'cancelled_at' then
  return { redis.call('GET', prefix .. 'cancelled:' .. take()) or '0' }
end

local digest, wanted = take(), take()
local approval = approval_under(digest, epoch)
if operation == 'look' then
  local cancelled = prefix .. 'cancelled:' .. take()
  if redis.call('EXISTS', cancelled) == 1 then
    redis.call('DEL', cancelled)
    return { 'cancelled', '' }
  end
  if approval.id ~= wanted then
    return { 'gone', '' }
  elseif approval.is_dismissed then
    approval.is_dismissed = nil
    save_approval(digest, approval)
    return { 'dismissed', '' }
  end
  return { approval.by_caller and approval.state ~= 'used' and 'answered' or approval.state, approval.note }
end

if operation == 'void' then
  if approval.id == wanted then
    redis.call('HDEL', expiring, 'approval:' .. digest)
    redis.call('ZREM', prefix .. 'asking:' .. take(), digest)
  end
  return {}
end

-- Only a pending request can be decided, so a late retry can't bring a used approval back.
if approval.id == wanted and approval.state == 'pending' then
  local state, note, grant = take(), take(), take()
  if state == 'dismissed' then
    approval.is_dismissed = true
    save_approval(digest, approval)
    return {}
  elseif state == 'approved' then
    start_cover(approval)
  end
  approval.state, approval.note, approval.is_dismissed = state, note, nil
  -- The control plane knows of its own decisions, and has to be told of the caller's.
  if operation == 'answer' then
    approval.by_caller = true
    move_approval(take(), digest, approval, state, 'caller_' .. state)
  else
    save_approval(digest, approval)
  end
  redis.call('ZREM', prefix .. 'asking:' .. grant, digest)
end
return {}
