-- Reports a refused upstream token. It is reported again if it recurs, so old reports may be dropped.
if redis.call('SET', prefix .. 'troubled:' .. take(), '', 'NX', 'EX', 5) then
  redis.call('XADD', prefix .. 'troubles', 'MAXLEN', '~', 10000, '*', 'trouble', take())
end
return 1
