-- Redis runs each script after a clock and common.lua, whose locals it therefore sees.
std = 'lua51'
max_line_length = 120
read_globals = { 'redis', 'cjson', 'struct', 'KEYS', 'ARGV', 'now' }

files['crates/ledger/src/scripts/common.lua'] = {
  ignore = { '211/epoch_in', '211/count_of', '211/save_counts', '211/record', '211/save_records', '211/take',
    '211/approval_under', '211/open_approval', '211/marks_of', '211/set_mark', '211/save_marks', '211/start_cover',
    '211/move_approval', '211/set_version' },
}
files['crates/ledger/src/scripts'] = {
  read_globals = {
    'prefix', 'run_id', 'now_text', 'fields', 'epoch_in', 'period', 'count_of', 'DAY', 'save_counts', 'record',
    'save_records', 'take', 'approval_under', 'open_approval', 'save_approval', 'expiring', 'recall', 'remember',
    'is_intact', 'LASTING_HASHES', 'LASTING_STREAMS', 'NONE', 'SLIDING', 'used_lately', 'marks_of', 'marks_text',
    'has_room_for', 'set_mark', 'save_marks', 'start_cover', 'move_approval', 'enter', 'set_version',
    'count_named', 'MOST_ARGUMENTS',
  },
  globals = { 'changed_marks', 'position' },
}
files['tests/data/bench.lua'] = { globals = { 'wrk', 'wrong', 'setup', 'init', 'request', 'response', 'done' } }
