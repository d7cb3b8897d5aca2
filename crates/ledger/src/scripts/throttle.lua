-- Counts one attempt, or with a step of -1 takes one back. Gives 0 if it is within the limit, and
-- otherwise the seconds until it would be.
local count = count_of('throttle:' .. take(), tonumber(take()))
local max, step = tonumber(take()), tonumber(take())
if count.used + step > max then
  return math.ceil((count.ends - now) / 1000)
end
count.used, count.changed = math.max(0, count.used + step), true
save_counts()
return 0
