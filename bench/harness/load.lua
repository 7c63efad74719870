-- Arguments: body file, content type, key prefix ('' for no key), distinct keys (0: every key is new),
-- distinct paths and tenants.
local head, tail, prefix, keys, spread
local sent = 0

function init(args)
  local body = io.open(args[1], 'rb'):read('*a')
  prefix, keys, spread = args[3], tonumber(args[4]), tonumber(args[5])
  head = ' HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer sk-bench-0123456789abcdef0123456789abcdef\r\n'
    .. 'Content-Type: ' .. args[2] .. '\r\nContent-Length: ' .. #body .. '\r\n'
  tail = '\r\n' .. body
end

function request()
  sent = sent + 1
  local key = prefix ~= '' and 'Idempotency-Key: ' .. prefix .. (keys > 0 and sent % keys or sent) .. '\r\n' or ''
  if spread == 1 then return 'POST /v1/chat' .. head .. key .. tail end
  return 'POST /v1/r' .. sent % 200 .. '/7' .. head .. key .. 'X-Tenant: t' .. sent % spread .. '\r\n' .. tail
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('RESULT {"requests":%d,"micros":%d,"failed":%d,"p99Ms":%f}\n', summary.requests, summary.duration,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout, latency:percentile(99) / 1000))
end
