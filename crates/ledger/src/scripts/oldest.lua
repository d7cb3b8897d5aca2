-- Whether the shard is ready, and the id of its oldest entry of records.
local head = redis.call('XRANGE', prefix .. 'calls', '-', '+', 'COUNT', 1)[1]
return { epoch_in('ready') and 1 or 0, head and head[1] or '' }
