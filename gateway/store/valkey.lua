-- Runs a group of limiter operations as one step, on the server's clock, and answers each with a list of numbers.
-- Times are microseconds. A bucket is the moment at which it will be full, and expires then.
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local lease = tonumber(ARGV[2])
local MINUTE, CENTURY = 60e6, 3e15

local function whole(number) -- Lua itself would round it to 14 digits
  return string.format('%.0f', number)
end

local function owed(key)
  return math.max(0, (redis.call('GET', key) or now) - now)
end

local function owe(key, time)
  time = math.min(time, CENTURY)
  redis.call('SET', key, whole(now + time), 'PX', whole(time / 1000 + 1))
end

local function renew(scope, id)
  redis.call('ZADD', 'gateway:running:' .. scope, whole(now + lease), id)
  redis.call('PEXPIRE', 'gateway:running:' .. scope, whole(lease / 1000))
end

local run = {}

-- Answers with each scope's level. It takes from the buckets exactly when `judge` admits a call at those levels.
function run.admit(id, scopes)
  local levels, calls, fits = {}, {}, true
  for i, scope in ipairs(scopes) do
    local name, interval, burst, counts_tokens, concurrent = unpack(scope)
    local tokens, running = counts_tokens and owed('gateway:tokens:' .. name) or 0, 0
    if concurrent > 0 then
      redis.call('ZREMRANGEBYSCORE', 'gateway:running:' .. name, '-inf', whole(now))
      running = redis.call('ZCARD', 'gateway:running:' .. name)
    end
    calls[i] = owed('gateway:calls:' .. name)
    fits = fits and calls[i] + interval <= burst * interval and tokens < MINUTE
      and (concurrent == 0 or running < concurrent)
    levels[i] = string.format('%.0f,%.0f,%d', calls[i], tokens, running)
  end
  for i, scope in ipairs(fits and scopes or {}) do
    owe('gateway:calls:' .. scope[1], calls[i] + scope[2])
    if scope[5] > 0 then renew(scope[1], id) end
  end
  return table.concat(levels, ',')
end

function run.finish(id, leases, debts)
  for _, name in ipairs(leases) do redis.call('ZREM', 'gateway:running:' .. name, id) end
  for name, debt in pairs(debts) do owe('gateway:tokens:' .. name, owed('gateway:tokens:' .. name) + debt) end
end

function run.renew(leases)
  for id, names in pairs(leases) do
    for _, name in ipairs(names) do renew(name, id) end
  end
end

function run.release(leases)
  for id, names in pairs(leases) do run.finish(id, names, {}) end
end

function run.bump(name, milliseconds)
  local count = redis.call('INCR', 'gateway:count:' .. name)
  redis.call('PEXPIRE', 'gateway:count:' .. name, whole(milliseconds))
  return count
end

function run.count(name)
  return redis.call('GET', 'gateway:count:' .. name) or 0
end

function run.clear(name)
  redis.call('DEL', 'gateway:count:' .. name)
end

local answers = {}
for i, operation in ipairs(cjson.decode(ARGV[1])) do
  answers[i] = '[' .. (run[operation[1]](unpack(operation, 2)) or '') .. ']'
end
return '[' .. table.concat(answers, ',') .. ']'
