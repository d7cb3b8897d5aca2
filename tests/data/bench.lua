-- For wrk. Its arguments are a file with the body, and one with a path and a token on each line.
local requests, turn, threads = {}, 0, {}
wrong = 0

function setup(thread)
  threads[#threads + 1] = thread
end

function init(args)
  local body = io.open(args[1]):read('*a')
  for line in io.lines(args[2]) do
    local path, token = line:match('(%S+) (%S+)')
    local headers = { ['Content-Type'] = 'application/json', Accept = 'application/json, text/event-stream' }
    headers.Authorization, headers['MCP-Protocol-Version'] = 'Bearer ' .. token, '2025-11-25'
    requests[#requests + 1] = wrk.format('POST', path, headers, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  if status ~= 200 or not body:find('"refunded"', 1, true) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get('wrong') + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format('%d %d %d %d', summary.requests, summary.duration, latency:percentile(50), failed))
end
