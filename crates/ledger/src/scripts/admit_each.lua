-- Settles and admits the calls of one part, each in its turn. With shard.lua and common.lua, it is the body of
-- a function that admit.lua calls only when it needs them, since defining all this costs as much as a call.
local is_stale, is_late, org_bound, short_backlog, shard_bound, refusals_stored, once_ends = ...

-- Of the part that is being worked on, with how far its terms, records and bases have been read.
-- The count that ARGV[names_from + n] names is stored as found[2 + n].
local epoch, edition, shard_backlog, tallies, found, names_from
local terms, terms_at, records, records_at, bases, bases_at

-- Of the run that is being worked on, with an item in each list for each of its charges.
local org, basis, effect, objection, once, ask, marking, size, new_counts
local charged, kinds, maxes, amounts, are_new = { 0, 0 }, { 0, 0 }, { 0, 0 }, { 0, 0 }, { 0, 0 }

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
  local owner, body, charged_in, unspent_token, call = take(), take(), take(), take(), take()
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
  if unspent_token ~= '' then
    redis.call('HDEL', expiring, 'once:' .. unspent_token)
  end
  local approval = unspent_id ~= '' and approval_under(unspent_digest, epoch) or {}
  if approval.id == unspent_id and approval.state == 'used' then
    move_approval(owner, unspent_digest, approval, 'approved')
  end
  record(owner, is_current and 'outcome' or 'late_outcome', body)
end

local function is_backlogged()
  local bound = org_bound - short_backlog
  return shard_backlog >= shard_bound
    or shard_backlog >= org_bound and tonumber(redis.call('HGET', prefix .. 'backlog', org) or 0) >= bound
end

local function grant_id()
  return string.match(basis, '^[^=]+')
end

local function record_refusal(answer, body)
  local grant = grant_id()
  local count = count_of('refusals:' .. grant, 60)
  if count.used < refusals_stored then
    count.used, count.changed = count.used + 1, true
    record(org, answer, body)
  else
    tallies = tallies or {}
    local tally = tallies[grant] or { org = org, refusals = 0 }
    tallies[grant], tally.refusals = tally, tally.refusals + 1
  end
  return answer
end

-- Opens, joins or uses up an approval. Gives the answer, and whether the call may go on.
local function approve()
  local approval = approval_under(ask.digest, epoch)
  local id, state = approval.state ~= 'used' and approval.id or nil, approval.state
  local covered_in, covering = string.match(ask.cover ~= '' and recall('cover:' .. ask.cover) or '', '^(%S+) (%S+)$')
  if covered_in == epoch and state ~= 'approved' and state ~= 'rejected' then
    if state == 'pending' then
      move_approval(org, ask.digest, approval, 'used')
      redis.call('ZREM', prefix .. 'asking:' .. grant_id(), ask.digest)
    end
    if state then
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
    move_approval(org, ask.digest, approval, 'used')
    return 'approved ' .. id, true
  elseif id then
    if state == 'pending' and approval.cover and approval.cover ~= ask.cover then
      -- The policy has a new version, and the call is asked about under that.
      approval.cover = ask.cover
      save_approval(ask.digest, approval)
    end
    return (state == 'pending' and 'joined' or state) .. ' ' .. id
  end
  local asking, budget = prefix .. 'asking:' .. grant_id(), count_of('asked:' .. org, 3600)
  if redis.call('ZCOUNT', asking, string.format('(%d', now), '+inf') >= ask.most_open or budget.used >= org_bound then
    return 'crowded'
  end
  local expires = string.format('%d', now + ask.timeout)
  redis.call('XADD', prefix .. 'approvals', '*', 'opened ' .. expires, ask.event)
  redis.call('ZREMRANGEBYSCORE', asking, 0, string.format('%d', now))
  open_approval(ask.digest, epoch, ask.id, grant_id(), expires, ask.cover, ask.cover_seconds)
  budget.used, budget.changed = budget.used + #ask.event, true
  return 'pending ' .. ask.id
end

-- The places of the first real charge and the first shadow charge that have no room.
local function first_full()
  local full, shadow_full
  for index = size, 1, -1 do
    -- Subtracting keeps every term exact in a double.
    if amounts[index] > maxes[index] - charged[index].used then
      if kinds[index] == 'real' then
        full = index
      else
        shadow_full = index
      end
    end
  end
  return full, shadow_full
end

-- When enough of a charge's count will have ended for it to fit.
local function room_at(index)
  local count = charged[index]
  local used = count.used
  for _, part in ipairs(count.earlier or NONE) do
    used = used - part.used
    if amounts[index] <= maxes[index] - used then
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

local function charge_new_counts()
  local budget = count_of('new:' .. org, 86400)
  if budget.used + new_counts > NEW_COUNTS_A_DAY then
    return false
  end
  budget.used, budget.changed, new_counts = budget.used + new_counts, true, 0
  return true
end

-- What is only tried out has a budget of its own, and never refuses a call.
local function charge_new_shadow_count()
  local budget = count_of('new-shadow:' .. org, 86400)
  if budget.used >= NEW_COUNTS_A_DAY then
    return false
  end
  budget.used, budget.changed = budget.used + 1, true
  return true
end

-- A packed record starts with its kind, its organization and its id.
local function call_id(body)
  return string.format('%08x-%04x-%04x-%04x-%04x%08x', struct.unpack('>I4I2I2I2I2I4', body, 20))
end

local function admit(body, full, shadow_full)
  if is_late then
    return 'late'
  elseif objection then
    return objection
  elseif full then
    return record_refusal(string.format('full %d %d', full - 1, math.ceil((room_at(full) - now) / 1000)), body)
  elseif effect == 'refuse' then
    return record_refusal('refused', body)
  elseif new_counts > 0 and not charge_new_counts() then
    return 'counts'
  elseif once and (once.epoch ~= epoch or not use_once(once.name)) then
    return record_refusal('used', body)
  end

  local answer, may_go = 'admitted', true
  if ask then
    answer, may_go = approve()
  end
  if not may_go then
    return answer == 'gone' and answer or record_refusal(answer, body)
  end
  for index = 1, size do
    local count, kind = charged[index], kinds[index]
    if kind == 'spared' or kind == 'shadow' and (shadow_full or are_new[index] and not charge_new_shadow_count()) then
      answer = answer .. (index == shadow_full and ' full' or ' -')
    else
      count.used, count.changed, are_new[index] = count.used + amounts[index], true, false
      answer = answer .. ' ' .. count.since
    end
  end
  if marking then
    local call = call_id(body) .. ' ' .. now_text .. ' ' .. marking.subject
    for name, seconds in string.gmatch(marking.set, '(%S+)=(%d+)') do
      set_mark(marking.marks, name, now + seconds * 1000, marking.tool, call)
    end
  end
  record(org, answer, body)
  return answer
end

local function next_records(length)
  records_at = records_at + length
  return string.sub(records, records_at - length, records_at - 1)
end

-- A run is calls that charge the same counters. If they all fit, they cost no more than one does.
local function admit_run()
  local confirmed_in, has_marking, basis_length, calls, length, at
  org, effect, confirmed_in, has_marking, basis_length, size, calls, length, at =
    struct.unpack('>ssdBI4I4I4I4', terms, terms_at)
  basis, bases_at, new_counts = string.sub(bases, bases_at, bases_at + basis_length - 1), bases_at + basis_length, 0
  objection = confirmed_in ~= edition and is_stale(prefix, basis) and 'stale' or is_backlogged() and 'backlog'
  once = effect == 'continue' and { name = take(), epoch = take() }
  ask = effect == 'ask' and {
    digest = take(), id = take(), event = take(), timeout = take() * 1000, most_open = tonumber(take()),
    cover = take(), cover_seconds = tonumber(take()),
  }
  marking = has_marking == 1 and { marks = marks_of(org, take()), set = take(), tool = take(), subject = take() }
  if marking then
    local read = take()
    objection = objection or marks_objection(marking.marks, read, marking.set)
  end
  for index = 1, size do
    local place, window
    place, kinds[index], window, maxes[index], amounts[index], at = struct.unpack('>I4sI4dd', terms, at)
    local name = ARGV[names_from + place]
    local count = count_named(name, window, found[2 + place])
    charged[index] = count
    are_new[index] = count.is_new and not count.changed and string.find(name, '^c:[^:]*:[^:]*:%d+#')
    if are_new[index] and kinds[index] == 'real' then
      new_counts = new_counts + 1
    end
  end
  terms_at = at + calls * (4 + 8 * size)
  local full, shadow_full = first_full()
  if not full and not shadow_full then
    return admit(next_records(length))
  end
  local answers = {}
  for call = 1, calls do
    length, at = struct.unpack('>I4', terms, at)
    for index = 1, size do
      amounts[index], at = struct.unpack('>d', terms, at)
    end
    answers[call] = admit(next_records(length), first_full())
  end
  return table.concat(answers, ';')
end

-- Takes the place of the part's first argument, and gives its line of the answer.
return function(first)
  position = first - 1
  terms, records, bases = take(), take(), take()
  local shard_prefix, _, names, totals_at = struct.unpack('>ssI4', terms)
  enter(shard_prefix)
  epoch = epoch_in('ready')
  if not epoch then
    return ''
  end
  names_from, position = position, position + names
  local last_read = math.min(position, names_from + MOST_ARGUMENTS)
  found = redis.call('HMGET', expiring, 'edition', 'backlog', unpack(ARGV, names_from + 1, last_read))
  edition, shard_backlog = tonumber(found[1]), tonumber(found[2]) or 0
  tallies, records_at, bases_at = nil, 1, 1
  forget_last_shard()
  local organizations, settlements, runs
  organizations, settlements, runs, terms_at = struct.unpack('>I4I4I4', terms, totals_at + 20 * names)
  for _ = 1, organizations do
    local owner, length
    owner, length, terms_at = struct.unpack('>sI4', terms, terms_at)
    record(owner, 'outcome', next_records(length))
  end
  for _ = 1, settlements do
    settle()
  end
  local answer = epoch .. ',' .. (found[1] or '')
  for _ = 1, runs do
    answer = answer .. ',' .. admit_run()
  end
  for grant, tally in next, tallies or NONE do
    record(tally.org, 'tally ' .. tally.refusals, grant)
  end
  -- If Redis is out of memory, it refuses the script's first write, and then nothing has changed.
  save_records(short_backlog - shard_backlog)
  save_counts()
  save_marks()
  return answer
end
