-- Settles finished calls and admits new ones, for one gateway's batch, which has a part for each of
-- its shards. `admit/lane.rs` and `admit/part.rs` write the arguments: after the run_id, the keys of
-- the lane, of each part's marker and of each part's stream, then the parts, and last the batch's terms.
local batch = ARGV[#ARGV]
local sequence, is_remembered, parts, voided, deadline, org_bound, shard_bound, refusals_stored, once_seconds,
  parts_at = struct.unpack('>dBI4I4ddddd', batch)

-- A lane has one batch under way at a time, so remembering its last one makes a resend harmless.
local held = redis.call('MGET', unpack(ARGV, 2, 2 + parts))
local last_sequence, renewed, answer_at = 0, nil, nil
if held[1] then
  last_sequence, renewed, answer_at = struct.unpack('>dd', held[1])
end
if last_sequence >= sequence then
  return string.sub(held[1], answer_at)
end

-- If the lane's last batch is missing, this instance may have been given an old copy of its own
-- data. The lane then names the publications that it has used, and any that is still here is void.
if is_remembered == 1 and last_sequence < sequence - 1 then
  return false
end
for place = 3 + 2 * parts, 2 + 2 * parts + 2 * voided, 2 do
  -- Whichever instance it names: that one may take over again, with this data.
  if string.match(redis.call('GET', ARGV[place]) or '', '/(.*)$') == ARGV[place + 1] then
    redis.call('DEL', ARGV[place])
  end
end

local is_late = now > deadline
-- A backlog this short isn't itemized, so an organization may have this much more than it is seen to.
local short_backlog = org_bound / 64

-- A basis is all that a decision rests on: some entries' ids, the grant's first, each with its version.
local function is_stale(prefix, bases)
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

-- Most parts are taken whole: every call is charged to its current periods, and all share one heading.
-- That names no organization, so it serves only while the backlog is under `room`, and isn't itemized.
-- Gives the edition, or nothing if the part's calls have to be taken one by one.
local function admit_whole(first, calls_key, room)
  local terms, records, bases = ARGV[first], ARGV[first + 1], ARGV[first + 2]
  local prefix, confirmed_in, names, at = struct.unpack('>ssI4', terms)
  local expiring = prefix .. 'expiring'
  local found = redis.call('HMGET', expiring, 'edition', 'backlog', unpack(ARGV, first + 3, first + 2 + names))
  local edition, backlog = found[1], (tonumber(found[2]) or 0) + #'whole' + #records
  -- With no edition, the hash has been evicted.
  if not edition or backlog >= room or edition ~= confirmed_in and bases ~= '' and is_stale(prefix, bases) then
    return
  end
  for place = 1, names do
    local name, stored, window, max, total = ARGV[first + 2 + place], found[2 + place] or ''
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
    -- Any other needs more than adding to: it is new, was reset, or has several parts.
    if not used or total > max - used then
      return
    end
    changes[2 * place - 1], changes[2 * place] = name, string.format('%s%d', head, used + total)
  end
  redis.call('XADD', calls_key, '*', 'at', now_text, 'whole', records)
  redis.call('HSET', expiring, 'backlog', string.format('%d', backlog), unpack(changes, 1, 2 * names))
  return edition
end

-- Adding to a stream that was evicted would hide the loss.
local may_take_whole = not is_late and voided == 0
  and redis.call('EXISTS', unpack(ARGV, 3 + parts, 2 + 2 * parts)) == parts
local marker_start, room, admit_each = ARGV[1] .. '/', math.min(short_backlog, shard_bound), nil

-- Gives the epoch, the edition and the calls' answers, or nothing for a shard that isn't ready.
local function admit_part(part, first, is_plain)
  local marker = held[1 + part] or ''
  local edition = may_take_whole and is_plain == 1 and string.sub(marker, 1, #marker_start) == marker_start
    and admit_whole(first, ARGV[2 + parts + part], room)
  if edition then
    return string.sub(marker, #marker_start + 1) .. ',' .. edition .. ',whole'
  end
  admit_each = admit_each or define_admit_each(
    is_stale, is_late, org_bound, short_backlog, shard_bound, refusals_stored, now + once_seconds * 1000
  )
  return admit_each(first)
end

local answer = now_text
for part = 1, parts do
  -- A shard that fails must not have the parts before it sent again.
  local has_run, said = pcall(admit_part, part, struct.unpack('>I4B', batch, parts_at + 5 * (part - 1)))
  answer = answer .. '\n' .. (has_run and said or '!' .. string.gsub(tostring(said.err or said), '\n', ' '))
end

-- It is kept for a week. Writing over an answer of the same length costs less, and leaves that time running.
if renewed and math.abs(now - renewed) < 3600000 and #answer == #held[1] - answer_at + 1 then
  redis.call('SETRANGE', ARGV[2], '0', struct.pack('>dd', sequence, renewed) .. answer)
else
  redis.call('SET', ARGV[2], struct.pack('>dd', sequence, now) .. answer, 'EX', '604800')
end
return answer
