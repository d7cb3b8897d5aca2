-- Drops entries that Postgres now holds from the head of the stream, unless that was already done.
local first_id, entries = take(), tonumber(take())
local head = redis.call('XRANGE', prefix .. 'calls', '-', '+', 'COUNT', 1)[1]
if not head or head[1] ~= first_id then
  return 0
end
local left = redis.call('XLEN', prefix .. 'calls') - entries
redis.call('XTRIM', prefix .. 'calls', 'MAXLEN', math.max(0, left))
if left <= 0 then
  redis.call('DEL', prefix .. 'backlog')
  return 1
end
while position < #ARGV do
  local org, bytes = take(), '-' .. take()
  redis.call('HINCRBY', prefix .. 'backlog', org, bytes)
  redis.call('HINCRBY', prefix .. 'backlog', 'all', bytes)
end
return 1
