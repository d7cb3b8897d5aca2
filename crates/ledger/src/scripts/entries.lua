-- Publishes and fetches entries: grants, policies, servers, passes and connections.
local operation = take()

if operation == 'publish' or operation == 'withdraw' then
  -- Writing would bring an evicted hash back with most of it missing.
  is_intact()
end
if operation == 'publish' then
  -- Versions only rise and a deleted entry keeps its own, so a late retry brings nothing back.
  while position < #ARGV do
    local id, version, data = take(), take(), take()
    if tonumber(version) >= tonumber(redis.call('HGET', prefix .. 'versions', id) or 0) then
      -- Out of memory, Redis refuses only a script's first write, and never a deletion. So a
      -- revocation, or any small entry that replaces another, always gets through.
      if data == '' or #data <= 4096 and redis.call('HEXISTS', prefix .. 'entries', id) == 1 then
        redis.call('HDEL', prefix .. 'entries', id)
      end
      redis.call('HSET', prefix .. 'entries', id, data)
      set_version(id, version)
    end
  end
  return 1
elseif operation == 'withdraw' then
  while position < #ARGV do
    local id = take()
    redis.call('HDEL', prefix .. 'entries', id)
    set_version(id, nil)
  end
  return 1
end

if not epoch_in('ready') then
  return false
end
local found = {}
while position < #ARGV do
  local id = take()
  local version = redis.call('HGET', prefix .. 'versions', id) or '0'
  found[#found + 1] = { version, operation == 'fetch' and redis.call('HGET', prefix .. 'entries', id) or '' }
end
return found
