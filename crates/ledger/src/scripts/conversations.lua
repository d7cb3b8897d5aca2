-- What gateways share of their conversations with servers: sessions, and mail for each other. All of it is sealed.
if not epoch_in('ready') then
  return false
end

local MAIL_SECONDS, MOST_LETTERS = 60, 200
-- What an entry takes beside its value.
local OVERHEAD_BYTES = 150

local operation, found = take(), {}
local org, allowance
if operation ~= 'collect' then
  org, allowance = take(), tonumber(take())
end

local function within_allowance(name, window, bytes)
  local budget = count_of(name .. org, window)
  bytes = bytes + OVERHEAD_BYTES
  if budget.used + bytes > allowance then
    return false
  end
  budget.used, budget.changed = budget.used + bytes, true
  save_counts()
  return true
end

if operation == 'recall' then
  while position < #ARGV do
    local name = 'session:' .. take()
    local session = recall(name)
    local ends = session and tonumber(string.match(redis.call('HGET', expiring, name), '^%d+'))
    if session and ends < now + DAY / 2 and within_allowance('sessions:', 3600, #session) then
      remember(name, session, now + DAY)
    end
    found[#found + 1] = session or ''
  end
elseif operation == 'swap' then
  local name, expected, new = 'session:' .. take(), take(), take()
  found[1] = recall(name) or ''
  if found[1] == expected then
    found[1] = new
    if new == '' then
      redis.call('HDEL', expiring, name)
    elseif within_allowance('sessions:', 3600, #new) then
      remember(name, new, now + DAY)
    else
      found[1] = nil
    end
  end
elseif operation == 'post' then
  local name, letter = prefix .. 'mail:' .. take(), take()
  if within_allowance('mail:', MAIL_SECONDS, #letter) then
    redis.call('RPUSH', name, letter)
    redis.call('LTRIM', name, -MOST_LETTERS, -1)
    redis.call('EXPIRE', name, MAIL_SECONDS)
    found[1] = ''
  end
else
  while position < #ARGV do
    local name = take()
    local letters = redis.call('LRANGE', prefix .. 'mail:' .. name, 0, -1)
    for _, letter in ipairs(letters) do
      found[#found + 1] = name
      found[#found + 1] = letter
    end
    if #letters > 0 then
      redis.call('DEL', prefix .. 'mail:' .. name)
    end
  end
end
return found
