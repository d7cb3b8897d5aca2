-- The steps of publishing a shard afresh. Replicas that recover at once share one epoch, and a step
-- does nothing once that recovery has ended or Redis has lost its data again.
local step, epoch = take(), take()

if step == 'begin' then
  -- Records that are still here have to be stored first, or the totals would lack their charges.
  if epoch_in('ready') or redis.call('XLEN', prefix .. 'calls') > 0 then
    return false
  end
  if not epoch_in('recovering') then
    redis.call('DEL', prefix .. 'ready')
    for _, name in ipairs(LASTING_HASHES) do
      redis.call('HSET', prefix .. name, '', 0)
    end
    for _, name in ipairs(LASTING_STREAMS) do
      if redis.call('EXISTS', prefix .. name) == 0 then
        redis.call('XADD', prefix .. name, 'MAXLEN', 0, '0-1', 'at', 0)
      end
    end
    redis.call('SET', prefix .. 'recovering', run_id .. '/' .. epoch)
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
    local digest, id, grant, expires, state, note = take(), take(), take(), take(), take(), take()
    if state == 'pending' then
      open_approval(digest, epoch, id, grant, expires)
    else
      save_approval(digest, { epoch = epoch, id = id, state = state, note = note, turn = 0, expires = expires })
    end
  end
else
  -- New entries must come after the last one stored, even if this instance's clock is behind.
  redis.pcall('XADD', prefix .. 'calls', take(), 'at', 0)
  redis.call('XTRIM', prefix .. 'calls', 'MAXLEN', 0)
  redis.call('DEL', prefix .. 'backlog')
  redis.call('RENAME', prefix .. 'recovering', prefix .. 'ready')
end
return epoch
