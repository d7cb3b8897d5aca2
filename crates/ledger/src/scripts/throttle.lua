-- Counts one attempt. Gives 0 if it is within the limit, and otherwise the seconds until it would be.
local count = count_of('throttle:' .. take(), tonumber(take()))
if count.used >= tonumber(take()) then
  return math.ceil((count.ends - now) / 1000)
end
count.used, count.changed = count.used + 1, true
save_counts()
return 0
