-- Reads, sets or clears one caller's marks outside an admit. Changes are logged, so that a recovery keeps them.
if not epoch_in('ready') then
  return false
end

local operation, org, holder = take(), take(), take()
local marks = marks_of(org, holder)
local before = marks_text(marks)
if operation == 'set' then
  local body, call, tool, is_news = take(), take(), take(), false
  while position < #ARGV do
    local name, ends = take(), now + take() * 1000
    -- A stream of messages with finds would otherwise fill the log.
    is_news = is_news or not marks[name] or math.floor(ends / 1000) > math.floor(marks[name].ends / 1000)
    if not set_mark(marks, name, ends, tool, string.format('%s %d ', call, now)) then
      return { 'full' }
    end
  end
  if is_news then
    record(org, 'marked ' .. holder, body)
  end
elseif operation == 'clear' then
  local name = take()
  for own in pairs(marks) do
    if name == '' or own == name then
      marks[own] = nil
    end
  end
  changed_marks[marks] = true
  record(org, 'cleared ' .. holder, name)
end
save_records(0)
save_marks()
return { 'done', before }
