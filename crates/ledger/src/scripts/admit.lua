-- Settles finished calls and admits new ones, for one gateway's batch. `admit/batch.rs` writes the
-- arguments and reads the answer.
local lane_key, sequence = prefix .. 'lane:' .. take(), tonumber(take())

-- A lane has one batch under way at a time, so remembering its last one makes a resend harmless.
local last_sequence, last_answer = string.match(redis.call('GET', lane_key) or '', '^(%d+) (.*)$')
if last_sequence and tonumber(last_sequence) >= sequence then
  return last_answer
end

local epoch = epoch_in('ready')
if not epoch then
  return false
end

local is_late = now > tonumber(take())
local org_bound, shard_bound, refusals_stored = tonumber(take()), tonumber(take()), tonumber(take())
local once_seconds = take()

local function settle()
  local org, body, charged_in, once = take(), take(), take(), take()
  -- A charge from before a recovery may have been lost with its record, so it isn't given back.
  local is_current = charged_in == epoch
  for _ = 1, tonumber(take()) do
    local key, window, since, amount = take(), tonumber(take()), take(), tonumber(take())
    local count = count_of(key, window)
    if is_current and count.since == since then
      count.used, count.changed = math.max(0, count.used - amount), true
    end
  end
  if once ~= '' then
    redis.call('DEL', prefix .. 'once:' .. once)
  end
  record(org, is_current and 'outcome' or 'late_outcome', body)
end

local bases = {}

-- A basis is `<organization> <grant>=<version> <server>=<version> ...`: all that a decision rests on.
local function read_basis(text)
  local basis = bases[text]
  if not basis then
    local org, grant = string.match(text, '^(%S+) ([^=]+)')
    local ids, versions = {}, {}
    for id, version in string.gmatch(text, ' ([^=]+)=(%d+)') do
      ids[#ids + 1], versions[#ids + 1] = id, version
    end
    basis = { org = org, grant = grant }
    for index, version in ipairs(redis.call('HMGET', prefix .. 'versions', unpack(ids))) do
      if (version or '0') ~= versions[index] then
        basis.objection = 'stale'
      end
    end
    local backlog = redis.call('HMGET', prefix .. 'backlog', org, 'all')
    if tonumber(backlog[1] or 0) >= org_bound or tonumber(backlog[2] or 0) >= shard_bound then
      basis.objection = basis.objection or 'backlog'
    end
    bases[text] = basis
  end
  return basis
end

local tallies = {}

local function record_refusal(basis, answer, body)
  local count = count_of('refusals:' .. basis.grant, 60)
  if count.used < refusals_stored then
    count.used, count.changed = count.used + 1, true
    record(basis.org, answer, body)
  else
    tallies[basis] = (tallies[basis] or 0) + 1
  end
  return answer
end

local function admit()
  local basis, effect, body, once, once_epoch = read_basis(take()), take(), take(), take(), take()
  local charges, amounts, full = {}, {}, nil
  for index = 1, tonumber(take()) do
    local key, window, max, amount = take(), tonumber(take()), tonumber(take()), tonumber(take())
    local count = count_of(key, window)
    -- Subtracting keeps every term exact in a double.
    if not full and amount > max - count.used then
      full = string.format('full %d %d', index - 1, math.ceil((count.ends - now) / 1000))
    end
    charges[index], amounts[index] = count, amount
  end

  if is_late then
    return 'late'
  elseif basis.objection then
    return basis.objection
  elseif full or effect ~= 'forward' then
    return record_refusal(basis, full or 'refused', body)
  elseif once ~= '' then
    if once_epoch ~= epoch or not redis.call('SET', prefix .. 'once:' .. once, '', 'NX', 'EX', once_seconds) then
      return 'used'
    end
  end

  local answer = 'admitted'
  for index, count in ipairs(charges) do
    count.used, count.changed = count.used + amounts[index], true
    answer = answer .. ' ' .. count.since
  end
  record(basis.org, answer, body)
  return answer
end

for _ = 1, tonumber(take()) do
  settle()
end
local answers = { fields[2], epoch }
for _ = 1, tonumber(take()) do
  answers[#answers + 1] = admit()
end
for basis, count in pairs(tallies) do
  record(basis.org, 'tally ' .. count, basis.grant)
end

-- Records go first: if Redis is out of memory, it refuses the first write and nothing has changed.
save_records()
save_counts()
local answer = table.concat(answers, ',')
redis.call('SET', lane_key, ARGV[3] .. ' ' .. answer, 'EX', 3600)
return answer
