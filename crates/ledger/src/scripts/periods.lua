-- Opens every script, after the clock.
local now_text = string.format('%d', now)

local DAY = 86400000

-- Days from 1970-01-01 to the first of a month, counted in months since March of the year 0.
local function first_day(months)
  local year = math.floor(months / 12)
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return year * 365 + leap_days + math.floor((153 * (months % 12) + 2) / 5) - 719468
end

local SLIDING = 1000000000
-- Than its period: a count in steady use is then never taken for a new one.
local KEPT_LONGER = 60000

-- The start of the period that holds `at`, and when a charge in it stops counting. A window is in
-- seconds, with 0 for a month. One that slides has SLIDING added, and is counted in thirtieths.
local function period(window, at)
  if window >= SLIDING then
    local length = (window - SLIDING) * 1000
    local part = math.floor(length / 30)
    return at - at % part, at - at % part + part + length
  elseif window > 0 then
    local length = window * 1000
    local origin = length % (7 * DAY) == 0 and 4 * DAY or 0
    local start = at - (at - origin) % length
    return start, start + length
  end
  local months = math.floor((at / DAY + 719468) / 30.436875) + 1
  while first_day(months) * DAY > at do
    months = months - 1
  end
  return first_day(months) * DAY, first_day(months + 1) * DAY
end
