-- What happens to an approval between the call that opens it and the one that uses it.
local epoch = epoch_in('ready')
if not epoch then
  return false
end
local operation = take()

if operation == 'cancel' then
  redis.call('SET', prefix .. 'cancelled:' .. take(), '', 'EX', 10)
  return {}
end

local digest, wanted = take(), take()
local id, state, note = approval_under(digest, epoch)

if operation == 'look' then
  local cancelled = prefix .. 'cancelled:' .. take()
  if redis.call('EXISTS', cancelled) == 1 then
    redis.call('DEL', cancelled)
    return { 'cancelled', '' }
  end
  return id == wanted and { state, note } or { 'gone', '' }
end

-- Its state only moves forward, so a late retry can't bring a used approval back.
if id == wanted and state == 'pending' then
  redis.call('HSET', prefix .. 'approval:' .. digest, 'state', take(), 'note', take())
  redis.call('ZREM', prefix .. 'asking:' .. take(), digest)
end
return {}
