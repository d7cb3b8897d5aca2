-- Reads counters, after resetting them if asked. A reset is logged, so that a recovery keeps it.
if not epoch_in('ready') then
  return false
end
local org, resets, found = take(), take() == 'reset', {}
while position < #ARGV do
  local key, window = take(), take()
  local count = count_of(key, tonumber(window))
  if resets then
    -- A new `since` keeps refunds of earlier charges away from the new count.
    count.since = string.format('%d', math.max(now, tonumber(count.since) + 1))
    count.used, count.earlier, count.changed = 0, nil, true
    record(org, 'reset ' .. count.since .. ' ' .. window, key)
  end
  found[#found + 1] = { count.since, string.format('%d', count.used) }
end
save_records(0)
save_counts()
return found
