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
    for _, name in ipairs({ 'versions', 'entries', 'expiring' }) do
      redis.call('HSET', prefix .. name, '', 0)
    end
    -- At random, so that no gateway takes it for an edition of another epoch.
    redis.call('HSET', expiring, 'edition', take())
    -- The log says what the counts and marks are. An old copy may have some that were reset or cleared since.
    local cursor = '0'
    repeat
      local page = redis.call('HSCAN', expiring, cursor, 'MATCH', '[cm]:*', 'COUNT', 500)
      local found = page[2]
      cursor = page[1]
      for index = 1, #found, 2 do
        redis.call('HDEL', expiring, found[index])
      end
    until cursor == '0'
    for _, name in ipairs({ 'calls', 'approvals' }) do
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
    local _, ends = period(window, tonumber(since))
    if tonumber(since) >= tonumber(count.since) then
      count.since, count.used, count.ends, count.changed = since, count.used - used_lately(count) + used, ends, true
    elseif window >= SLIDING and ends > now then
      local parts = { { since = since, used = used, ends = ends } }
      for _, part in ipairs(count.earlier or NONE) do
        if part.since == since then
          count.used = count.used - part.used
        else
          parts[#parts + 1] = part
        end
      end
      table.sort(parts, function(one, other) return tonumber(one.since) < tonumber(other.since) end)
      count.earlier, count.used, count.changed = parts, count.used + used, true
    end
  end
  save_counts()
elseif step == 'mark' then
  while position < #ARGV do
    local marks, name, ends, tool, call = marks_of(take(), take()), take(), tonumber(take()), take(), take()
    if ends > now then
      set_mark(marks, name, ends, tool, call)
    end
  end
  save_marks()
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
  redis.call('HDEL', expiring, 'backlog')
  redis.call('RENAME', prefix .. 'recovering', prefix .. 'ready')
end
return epoch
