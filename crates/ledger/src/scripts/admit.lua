-- Settles finished calls and admits new ones, for one gateway's batch, which has a part for each of
-- its shards. `admit/lane.rs` and `admit/part.rs` write the arguments, and the last is about the batch.
local batch = ARGV[#ARGV]
local lane, sequence, is_remembered, voided, deadline, org_bound, shard_bound, refusals_stored, once_seconds, ends_at =
  struct.unpack('>sdBI4ddddd', batch)

-- A lane has one batch under way at a time, so remembering its last one makes a resend harmless.
local lane_key = prefix .. 'lane:' .. lane
local last_batch = redis.call('GET', lane_key) or '0 '
local last_sequence = tonumber(string.match(last_batch, '^%d+'))
if last_sequence >= sequence then
  return string.match(last_batch, ' (.*)$')
end

-- If the lane's last batch is missing, this instance may have been given an old copy of its own
-- data. The lane then names the publications that it has used, and any that is still here is void.
if is_remembered == 1 and last_sequence < sequence - 1 then
  return false
end
for _ = 1, voided do
  enter(take())
  -- Whichever instance it names: that one may take over again, with this data.
  if string.match(redis.call('GET', prefix .. 'ready') or '', '/(.*)$') == take() then
    redis.call('DEL', prefix .. 'ready')
  end
end

local is_late = now > deadline
-- A backlog this short isn't itemized, so an organization may have this much more than it is seen to.
local short_backlog = org_bound / 64

-- A basis is all that a decision rests on: some entries' ids, the grant's first, each with its version.
local function is_stale(bases)
  local ids, versions = {}, {}
  for id, version in string.gmatch(bases, '(%S+)=(%S+)') do
    ids[#ids + 1], versions[#versions + 1] = id, version
  end
  for index, current in ipairs(redis.call('HMGET', prefix .. 'versions', unpack(ids))) do
    if (current or '0') ~= versions[index] then
      return true
    end
  end
end

-- How the text of a count in its current period starts, by its window.
local heads = {}
local changes = { '', '', '', '' }

-- Fills `changes` with every count as the part's totals would leave it. False if one has no room, or
-- needs more than adding to: it is new, was reset, or has several parts.
local function add_totals(terms, at, names, found, names_from)
  for place = 1, names do
    local name, stored, window, max, total = ARGV[names_from + place], found[2 + place] or ''
    window, max, total, at = struct.unpack('>I4dd', terms, at)
    local head = heads[window]
    if not head then
      local start, ends = period(window, now)
      head = string.format('%d %d ', ends + KEPT_LONGER, start)
      heads[window] = head
    end
    local used = string.sub(stored, 1, #head) == head and tonumber(string.sub(stored, #head + 1))
    -- A count whose period has ended starts again. One with a `#` is for one value, and may count as new.
    if not used and not string.find(name, '#', 1, true) then
      local since = string.match(stored, '^%d+ (%d+) %d+$')
      used = since and select(2, period(window, tonumber(since))) <= now and 0
    end
    if not used or total > max - used then
      return false
    end
    changes[2 * place - 1], changes[2 * place] = name, string.format('%s%d', head, used + total)
  end
  return true
end

local admit_each

-- Gives the epoch, the edition and the calls' answers, or nothing for a shard that isn't ready.
local function admit_part()
  local terms, records, bases = take(), take(), take()
  local shard_prefix, is_plain, confirmed_in, names, totals_at = struct.unpack('>sBdI4', terms)
  enter(shard_prefix)
  local epoch, names_from = epoch_in('ready'), position
  if not epoch then
    return ''
  end
  position = position + names
  local last_read = math.min(position, names_from + MOST_ARGUMENTS)
  local found = redis.call('HMGET', expiring, 'edition', 'backlog', unpack(ARGV, names_from + 1, last_read))
  local edition, backlog = tonumber(found[1]), tonumber(found[2]) or 0

  -- Most parts are taken whole: every call is charged to its current periods, and all share one heading.
  -- That names no organization, so it serves only while the backlog isn't itemized.
  local longer_backlog = backlog + #'whole' + #records
  if is_plain == 1 and not is_late and longer_backlog < math.min(short_backlog, shard_bound)
    and (confirmed_in == edition or bases == '' or not is_stale(bases))
    and add_totals(terms, totals_at, names, found, names_from)
  then
    redis.call('XADD', calls_key, '*', 'at', now_text, 'whole', records)
    redis.call('HSET', expiring, 'backlog', string.format('%d', longer_backlog), unpack(changes, 1, 2 * names))
    return epoch .. ',' .. (found[1] or '') .. ',whole'
  end

  admit_each = admit_each or define_admit_each(
    is_stale, is_late, org_bound, short_backlog, shard_bound, refusals_stored, now + once_seconds * 1000
  )
  local answers = admit_each(epoch, edition, backlog, found, names_from, terms, totals_at + 20 * names, records, bases)
  return epoch .. ',' .. (found[1] or '') .. answers
end

local answer = now_text
-- The rest of it says where each part's arguments end.
for at = ends_at, #batch, 4 do
  -- A shard that fails must not have the parts before it sent again.
  local has_run, said = pcall(admit_part)
  answer = answer .. '\n' .. (has_run and said or '!' .. string.gsub(tostring(said.err or said), '\n', ' '))
  position = struct.unpack('>I4', batch, at)
end
redis.call('SET', lane_key, string.format('%d ', sequence) .. answer, 'EX', '604800')
return answer
