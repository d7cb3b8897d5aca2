-- Redis runs each script after a clock, shard.lua and common.lua, whose locals it therefore sees.
std = 'lua51'
max_line_length = 120
read_globals = { 'redis', 'cjson', 'struct', 'KEYS', 'ARGV', 'now' }

local of_shard = {
  'run_id', 'now_text', 'prefix', 'expiring', 'calls_key', 'enter', 'is_intact', 'epoch_in', 'DAY', 'SLIDING',
  'KEPT_LONGER', 'period', 'MOST_ARGUMENTS', 'take',
}
local of_common = {
  'forget_last_shard', 'set_version', 'recall', 'remember', 'count_named', 'count_of', 'NONE', 'used_lately',
  'save_counts', 'marks_of', 'marks_text', 'has_room_for', 'set_mark', 'save_marks', 'record', 'save_records',
  'approval_under', 'save_approval', 'start_cover', 'move_approval', 'open_approval',
}

local function unused(names)
  local warnings = {}
  for index, name in ipairs(names) do
    warnings[index] = '2[13]1/' .. name
  end
  return warnings
end

local scripts = 'crates/ledger/src/scripts'
files[scripts] = { read_globals = of_shard, globals = { 'position' } }
files[scripts .. '/*.lua'] = { read_globals = of_common, globals = { 'changed_marks' } }
files[scripts .. '/shard.lua'] = { ignore = unused(of_shard) }
files[scripts .. '/common.lua'] = { ignore = unused(of_common) }
files[scripts .. '/admit.lua'] = { not_globals = of_common, read_globals = { 'define_admit_each' } }
files['tests/data/bench.lua'] = { globals = { 'wrk', 'wrong', 'setup', 'init', 'request', 'response', 'done' } }
