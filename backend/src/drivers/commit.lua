-- Applies guarded transactions in order, and returns the time and, for each, 1 or 0.
--
-- ARGV is a run of transactions: guard count, guards, write count, writes.
--   guard: key index, field, then -1 (absent), 0 (present), or a count and that many allowed values
--   write: command, key index, argument count, arguments
local call, args, keys, tonumber, unpack = redis.call, ARGV, KEYS, tonumber, unpack
local results, at, last = {}, 1, #args
while at <= last do
  local holds = true
  local guards = tonumber(args[at])
  at = at + 1
  for _ = 1, guards do
    local count = tonumber(args[at + 2])
    if holds then
      local key, field = keys[tonumber(args[at])], args[at + 1]
      if count > 0 then
        local value = call('HGET', key, field)
        holds = false
        for allowed = at + 3, at + 2 + count do
          holds = holds or value == args[allowed]
        end
      else
        holds = call('HEXISTS', key, field) == count + 1
      end
    end
    at = at + 3 + (count > 0 and count or 0)
  end
  local writes = tonumber(args[at])
  at = at + 1
  for _ = 1, writes do
    local count = tonumber(args[at + 2])
    if holds then
      call(args[at], keys[tonumber(args[at + 1])], unpack(args, at + 3, at + 2 + count))
    end
    at = at + 3 + count
  end
  results[#results + 1] = holds and 1 or 0
end
return {call('TIME'), results}
