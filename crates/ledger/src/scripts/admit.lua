-- Settles finished calls and admits new ones, for one gateway's batch, which has a part for each of
-- its shards. `admit/lane.rs` and `admit/batch.rs` write the arguments and read the answer.
local lane_key, sequence = prefix .. 'lane:' .. take(), take()

-- A lane has one batch under way at a time, so remembering its last one makes a resend harmless.
local last_sequence, last_answer = string.match(redis.call('GET', lane_key) or '0 ', '^(%d+) (.*)$')
if tonumber(last_sequence) >= tonumber(sequence) then
  return last_answer
end

-- If the lane's last batch is missing, this instance may have been given an old copy of its own
-- data. The lane then names the publications that it has used, and any that is still here is void.
if take() == '1' and tonumber(last_sequence) < sequence - 1 then
  return false
end
for _ = 1, tonumber(take()) do
  enter(take())
  -- Whichever instance it names: that one may take over again, with this data.
  if string.match(redis.call('GET', prefix .. 'ready') or '', '/(.*)$') == take() then
    redis.call('DEL', prefix .. 'ready')
  end
end

-- Of the shard that is being worked on.
local epoch, shard_backlog, tallies

local is_late = now > tonumber(take())
local org_bound, shard_bound, refusals_stored = tonumber(take()), tonumber(take()), tonumber(take())
local once_ends = now + take() * 1000

-- False if it had been used already.
local function use_once(name)
  if recall('once:' .. name) then
    return false
  end
  remember('once:' .. name, '', once_ends)
  return true
end

local function refund(count, since, amount)
  local given_back = count.since == since and math.min(amount, used_lately(count)) or 0
  for _, part in ipairs(count.earlier or NONE) do
    if part.since == since then
      given_back = math.min(amount, part.used)
      part.used = part.used - given_back
    end
  end
  count.used, count.changed = count.used - given_back, count.changed or given_back > 0
end

local function settle()
  local org, body, charged_in, once, call = take(), take(), take(), take(), take()
  local unspent_digest, unspent_id = take(), take()
  if call ~= '' and not use_once('settled:' .. call) then
    for _ = 1, tonumber(take()) * 4 do
      take()
    end
    return
  end
  -- A charge from before a recovery may have been lost with its record, so it isn't given back.
  local is_current = charged_in == epoch
  for _ = 1, tonumber(take()) do
    local key, window, since, amount = take(), tonumber(take()), take(), tonumber(take())
    if is_current then
      refund(count_of(key, window), since, amount)
    end
  end
  if once ~= '' then
    redis.call('HDEL', expiring, 'once:' .. once)
  end
  local approval = unspent_id ~= '' and approval_under(unspent_digest, epoch) or {}
  if approval.id == unspent_id and approval.state == 'used' then
    move_approval(org, unspent_digest, approval, 'approved')
  end
  record(org, is_current and 'outcome' or 'late_outcome', body)
end

-- A basis is all that a decision rests on: an organization, some entries' ids (the grant's first), and their versions.
local function read_basis(run)
  local org, size = take(), tonumber(take())
  run.org, run.grant = org, ARGV[position + 1]
  local found = redis.call('HMGET', prefix .. 'versions', unpack(ARGV, position + 1, position + size))
  for index = 1, size do
    if (found[index] or '0') ~= ARGV[position + size + index] then
      run.objection = 'stale'
    end
  end
  position = position + 2 * size
  shard_backlog = shard_backlog or tonumber(redis.call('HGET', prefix .. 'backlog', 'all') or 0)
  if shard_backlog >= shard_bound
    or shard_backlog >= org_bound and tonumber(redis.call('HGET', prefix .. 'backlog', org) or 0) >= org_bound then
    run.objection = run.objection or 'backlog'
  end
end

local function record_refusal(run, answer, body)
  local count = count_of('refusals:' .. run.grant, 60)
  if count.used < refusals_stored then
    count.used, count.changed = count.used + 1, true
    record(run.org, answer, body)
  else
    tallies = tallies or {}
    local tally = tallies[run.grant] or { org = run.org, refusals = 0 }
    tallies[run.grant], tally.refusals = tally, tally.refusals + 1
  end
  return answer
end

-- Opens, joins or uses up an approval. Gives the answer, and whether the call may go on.
local function approve(run, ask)
  local approval = approval_under(ask.digest, epoch)
  local id, state = approval.state ~= 'used' and approval.id or nil, approval.state
  local covered_in, covering = string.match(ask.cover ~= '' and recall('cover:' .. ask.cover) or '', '^(%S+) (%S+)$')
  if covered_in == epoch and state ~= 'approved' and state ~= 'rejected' then
    if state == 'used' then
      -- Or this call, if it isn't sent, would bring an identical one's approval back.
      redis.call('HDEL', expiring, 'approval:' .. ask.digest)
    end
    return 'covered ' .. covering, true
  elseif ask.event == '' and id ~= ask.id then
    return 'gone'
  elseif state == 'rejected' and approval.by_caller then
    -- Whoever said no is at the client, so they may be asked again.
    redis.call('HDEL', expiring, 'approval:' .. ask.digest)
    return 'rejected ' .. id
  elseif state == 'approved' then
    -- A request that was reopened after a recovery doesn't know its cover.
    approval.cover, approval.cover_seconds = approval.cover or ask.cover, ask.cover_seconds
    start_cover(approval)
    move_approval(run.org, ask.digest, approval, 'used')
    return 'approved ' .. id, true
  elseif id then
    return (state == 'pending' and 'joined' or state) .. ' ' .. id
  end
  local asking, budget = prefix .. 'asking:' .. run.grant, count_of('asked:' .. run.org, 3600)
  if redis.call('ZCOUNT', asking, string.format('(%d', now), '+inf') >= ask.most_open or budget.used >= org_bound then
    return 'crowded'
  end
  local expires = string.format('%d', now + ask.timeout)
  redis.call('XADD', prefix .. 'approvals', '*', 'opened ' .. expires, ask.event)
  redis.call('ZREMRANGEBYSCORE', asking, 0, string.format('%d', now))
  open_approval(ask.digest, epoch, ask.id, run.grant, expires, ask.cover, ask.cover_seconds)
  budget.used, budget.changed = budget.used + #ask.event, true
  return 'pending ' .. ask.id
end

-- The places of the first real charge and the first shadow charge that have no room.
local function first_full(run)
  local full, shadow_full
  for index = #run.charges, 1, -1 do
    local charge = run.charges[index]
    -- Subtracting keeps every term exact in a double.
    if charge.amount > charge.max - charge.count.used then
      if charge.kind == 'real' then
        full = index
      else
        shadow_full = index
      end
    end
  end
  return full, shadow_full
end

-- When enough of a count will have ended for this much more to fit.
local function room_at(charge)
  local count = charge.count
  local used = count.used
  for _, part in ipairs(count.earlier or NONE) do
    used = used - part.used
    if charge.amount <= charge.max - used then
      return part.ends
    end
  end
  return count.ends
end

-- `read` has `+name` for each mark that the decision took the caller to have, and `-name` for each other.
local function marks_objection(marks, read, set)
  for sign, name in string.gmatch(read, '(%S)(%S+)') do
    if (sign == '+') ~= (marks[name] ~= nil) then
      local answer = 'marks'
      for own in pairs(marks) do
        answer = answer .. ' ' .. own
      end
      return answer
    end
  end
  for name in string.gmatch(set, '(%S+)=') do
    if not has_room_for(marks, name) then
      return 'overmarked'
    end
  end
end

-- Callers choose the values that `per` counts for, so there has to be an end to new counts.
local NEW_COUNTS_A_DAY = 200000

local function charge_new_counts(run)
  local budget = count_of('new:' .. run.org, 86400)
  if budget.used + run.new_counts > NEW_COUNTS_A_DAY then
    return false
  end
  budget.used, budget.changed, run.new_counts = budget.used + run.new_counts, true, 0
  return true
end

-- What is only tried out has a budget of its own, and never refuses a call.
local function charge_new_shadow_count(org)
  local budget = count_of('new-shadow:' .. org, 86400)
  if budget.used >= NEW_COUNTS_A_DAY then
    return false
  end
  budget.used, budget.changed = budget.used + 1, true
  return true
end

local function admit(run, body, full, shadow_full)
  if is_late then
    return 'late'
  elseif run.objection then
    return run.objection
  elseif full then
    local wait = math.ceil((room_at(run.charges[full]) - now) / 1000)
    return record_refusal(run, string.format('full %d %d', full - 1, wait), body)
  elseif run.effect == 'refuse' then
    return record_refusal(run, 'refused', body)
  elseif run.new_counts > 0 and not charge_new_counts(run) then
    return 'counts'
  elseif run.effect == 'continue' and (run.once_epoch ~= epoch or not use_once(run.once)) then
    return record_refusal(run, 'used', body)
  end

  local answer, may_go = 'admitted', true
  if run.ask then
    answer, may_go = approve(run, run.ask)
  end
  if not may_go then
    return answer == 'gone' and answer or record_refusal(run, answer, body)
  end
  for index = 1, #run.charges do
    local charge = run.charges[index]
    local count = charge.count
    if charge.kind == 'spared'
      or charge.kind == 'shadow' and (shadow_full or charge.is_new and not charge_new_shadow_count(run.org)) then
      answer = answer .. (index == shadow_full and ' full' or ' -')
    else
      count.used, count.changed, count.is_new, charge.is_new = count.used + charge.amount, true, false, false
      answer = answer .. ' ' .. count.since
    end
  end
  if run.marks then
    local call = string.match(body, '^{"id":"([^"]+)') .. ' ' .. now_text .. ' ' .. run.subject
    for name, seconds in string.gmatch(run.set, '(%S+)=(%d+)') do
      set_mark(run.marks, name, now + seconds * 1000, run.tool, call)
    end
  end
  record(run.org, answer, body)
  return answer
end

-- A run is calls that charge the same counters. If they all fit, they cost no more than one does.
local function admit_run()
  local run = { org = '', grant = '', effect = take(), bodies = take(), charges = {}, new_counts = 0 }
  read_basis(run)
  if run.effect == 'continue' then
    run.once, run.once_epoch = take(), take()
  elseif run.effect == 'ask' then
    run.ask = { digest = take(), id = take(), event = take(), timeout = take() * 1000, most_open = tonumber(take()) }
    run.ask.cover, run.ask.cover_seconds = take(), tonumber(take())
  end
  local holder = take()
  if holder ~= '' then
    local read = take()
    run.marks, run.set, run.tool, run.subject = marks_of(run.org, holder), take(), take(), take()
    run.objection = run.objection or marks_objection(run.marks, read, run.set)
  end
  for index = 1, tonumber(take()) do
    local key, window, max, kind, total, each = unpack(ARGV, position + 1, position + 6)
    position = position + 6
    local count = count_of(key, tonumber(window))
    run.charges[index] = { count = count, max = tonumber(max), kind = kind, amount = tonumber(total), each = each }
    if count.is_new and string.find(key, '^[^:]*:[^:]*:%d+#') then
      run.charges[index].is_new, run.new_counts = true, run.new_counts + (kind == 'real' and 1 or 0)
    end
  end
  local full, shadow_full = first_full(run)
  if not full and not shadow_full then
    return admit(run, run.bodies)
  end
  local answers = {}
  for _, charge in ipairs(run.charges) do
    charge.next_amount = string.gmatch(charge.each, '%d+')
  end
  for body in string.gmatch(run.bodies, '[^\n]+') do
    for _, charge in ipairs(run.charges) do
      charge.amount = tonumber(charge.next_amount())
    end
    answers[#answers + 1] = admit(run, body, first_full(run))
  end
  return table.concat(answers, ';')
end

-- Gives the epoch and each run's answer, or nothing for a shard that isn't ready.
local function admit_part()
  enter(take())
  epoch, shard_backlog, tallies = epoch_in('ready'), nil, nil
  if not epoch then
    return ''
  end
  for _ = 1, tonumber(take()) do
    record(take(), 'outcome', take())
  end
  for _ = 1, tonumber(take()) do
    settle()
  end
  local answer = epoch
  for _ = 1, tonumber(take()) do
    answer = answer .. ',' .. admit_run()
  end
  for grant, tally in pairs(tallies or NONE) do
    record(tally.org, 'tally ' .. tally.refusals, grant)
  end
  -- If Redis is out of memory, it refuses the script's first write, and then nothing has changed.
  save_records()
  save_counts()
  save_marks()
  return answer
end

-- The last arguments say where each part ends, and how many there are.
local answers = { now_text }
for place = #ARGV - ARGV[#ARGV], #ARGV - 1 do
  -- A shard that fails must not have the parts before it sent again.
  local has_run, answer = pcall(admit_part)
  answers[#answers + 1] = has_run and answer or '!' .. string.gsub(tostring(answer.err or answer), '\n', ' ')
  position = tonumber(ARGV[place])
end
local answer = table.concat(answers, '\n')
redis.call('SET', lane_key, sequence .. ' ' .. answer, 'EX', '3600')
return answer
