-- Redis runs each script after a clock, periods.lua, shard.lua and common.lua, whose locals it therefore sees.
std = 'lua51'
max_line_length = 120
read_globals = { 'redis', 'cjson', 'struct', 'KEYS', 'ARGV', 'now' }

local of_periods = { 'now_text', 'DAY', 'SLIDING', 'KEPT_LONGER', 'period' }
local of_shard = {
  'run_id', 'prefix', 'expiring', 'calls_key', 'enter', 'is_intact', 'epoch_in', 'MOST_ARGUMENTS', 'take',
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
files['crates/ledger'] = { read_globals = of_periods }
files[scripts] = { read_globals = of_shard, globals = { 'position' } }
files[scripts .. '/*.lua'] = { read_globals = of_common, globals = { 'changed_marks' } }
files[scripts .. '/periods.lua'] = { ignore = unused(of_periods) }
files[scripts .. '/shard.lua'] = { ignore = unused(of_shard) }
files[scripts .. '/common.lua'] = { ignore = unused(of_common) }
files[scripts .. '/admit.lua'] = {
  new_read_globals = { 'redis', 'struct', 'ARGV', 'now', 'now_text', 'KEPT_LONGER', 'period', 'define_admit_each' },
}
files['tests/data/bench.lua'] = { globals = { 'wrk', 'wrong', 'setup', 'init', 'request', 'response', 'done' } }
