-- The steps of publishing a shard afresh. Replicas that recover at once share one epoch, and a step
-- does nothing once that recovery has ended or Redis has lost its data again.
local step, epoch = take(), take()

if step == 'begin' then
  if epoch_in('ready') then
    return false
  end
  if not epoch_in('recovering') then
    redis.call('SET', prefix .. 'recovering', run_id .. ' ' .. epoch)
  end
  return epoch_in('recovering')
end

if epoch_in('recovering') ~= epoch then
  return false
end

if step == 'restore' then
  while position < #ARGV do
    local key, window, since, used = take(), tonumber(take()), take(), tonumber(take())
    local count = count_of(key, window)
    if tonumber(since) >= tonumber(count.since) then
      local _, ends = period(window, tonumber(since))
      count.since, count.used, count.ends, count.changed = since, used, ends, true
    end
  end
  save_counts()
elseif step == 'reopen' then
  while position < #ARGV do
    open_approval(take(), epoch, take(), take(), take())
  end
else
  if redis.call('XLEN', prefix .. 'calls') > 0 then
    return false
  end
  -- New entries must come after the last one stored, even if this instance's clock is behind.
  redis.pcall('XADD', prefix .. 'calls', take(), 'at', 0)
  redis.call('XTRIM', prefix .. 'calls', 'MAXLEN', 0)
  redis.call('DEL', prefix .. 'backlog')
  redis.call('RENAME', prefix .. 'recovering', prefix .. 'ready')
end
return epoch
