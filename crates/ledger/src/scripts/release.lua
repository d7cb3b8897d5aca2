-- Drops entries that Postgres now holds from the head of the stream, unless that was already done.
local first_id, entries, total = take(), tonumber(take()), take()
local head = redis.call('XRANGE', prefix .. 'calls', '-', '+', 'COUNT', 1)[1]
if not head or head[1] ~= first_id then
  return 0
end
local left = redis.call('XLEN', prefix .. 'calls') - entries
redis.call('XTRIM', prefix .. 'calls', 'MAXLEN', math.max(0, left))
-- Writing would bring an evicted hash back with most of it missing.
if left <= 0 or not is_intact() then
  redis.call('DEL', prefix .. 'backlog')
  redis.call('HDEL', expiring, 'backlog')
  return 1
end
redis.call('HINCRBY', expiring, 'backlog', total)
while position < #ARGV do
  redis.call('HINCRBY', prefix .. 'backlog', take(), take())
end
return 1
