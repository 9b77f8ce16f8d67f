-- The operations of the Valkey back end. Each runs atomically. This is a stored format, version 1:
--
--   flybridge:version        the format version
--   flybridge:usage          a hash: owner -> bytes
--   flybridge:values:OWNER   a hash: path -> value
--   flybridge:paths:OWNER    a sorted set of paths, all with score 0
--   flybridge:expiry:OWNER   a sorted set of paths, with the expiry time as the score
--
-- ARGV is the operation, the format version, the overhead of a record in bytes, the current time,
-- and then the operation's own arguments.

local operation, overhead_bytes, now = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[4])

local version = redis.call('GET', 'flybridge:version')
if not version then
  redis.call('SET', 'flybridge:version', ARGV[2])
elseif tonumber(version) > tonumber(ARGV[2]) then
  return redis.error_reply('FORMAT ' .. version)
end

local function build_key(kind, owner)
  return 'flybridge:' .. kind .. ':' .. owner
end

local function get_expiry(owner, path)
  return tonumber(redis.call('ZSCORE', build_key('expiry', owner), path))
end

local function get_value(owner, path)
  return (get_expiry(owner, path) or 0) > now and redis.call('HGET', build_key('values', owner), path)
end

-- Returns the bytes freed.
local function delete_record(owner, path)
  if redis.call('ZREM', build_key('expiry', owner), path) == 0 then
    return 0
  end
  local bytes = overhead_bytes + #path + redis.call('HSTRLEN', build_key('values', owner), path)
  redis.call('HDEL', build_key('values', owner), path)
  redis.call('ZREM', build_key('paths', owner), path)
  if redis.call('HINCRBY', 'flybridge:usage', owner, -bytes) <= 0 then
    redis.call('HDEL', 'flybridge:usage', owner)
  end
  return bytes
end

local function put_record(owner, path, value, expires_at)
  delete_record(owner, path)
  redis.call('HSET', build_key('values', owner), path, value)
  redis.call('ZADD', build_key('paths', owner), 0, path)
  redis.call('ZADD', build_key('expiry', owner), expires_at, path)
  redis.call('HINCRBY', 'flybridge:usage', owner, overhead_bytes + #path + #value)
end

local operations = {}

function operations.list(owner, first_path, end_path, limit)
  local records = {}
  repeat
    local key = build_key('paths', owner)
    local paths = redis.call('ZREVRANGEBYLEX', key, '(' .. end_path, '[' .. first_path, 'LIMIT', 0, limit - #records)
    for _, path in ipairs(paths) do
      local value = get_value(owner, path)
      if value then
        table.insert(records, { path, value, get_expiry(owner, path) })
      end
      end_path = path
    end
  until #paths == 0 or #records >= tonumber(limit)
  return records
end

function operations.write()
  for index = 5, #ARGV, 5 do
    local kind, owner, path, value, expires_at = unpack(ARGV, index, index + 4)
    if kind == 'put' then
      put_record(owner, path, value, expires_at)
    elseif kind == 'increment' then
      put_record(owner, path, string.format('%.0f', (tonumber(get_value(owner, path)) or 0) + value), expires_at)
    else
      redis.call('ZADD', build_key('expiry', owner), 'XX', expires_at, path)
    end
  end
  return 0
end

function operations.compare_and_swap(owner, path, value, expires_at, expected)
  if get_value(owner, path) ~= (expected or false) then
    return 0
  end
  put_record(owner, path, value, expires_at)
  return 1
end

function operations.list_usage()
  return redis.call('HGETALL', 'flybridge:usage')
end

function operations.evict(owner, min_bytes, max_count)
  local count, freed_bytes = 0, 0
  for _, path in ipairs(redis.call('ZRANGE', build_key('expiry', owner), 0, max_count - 1)) do
    if get_expiry(owner, path) > now and freed_bytes >= tonumber(min_bytes) then
      break
    end
    count, freed_bytes = count + 1, freed_bytes + delete_record(owner, path)
  end
  return count
end

return operations[operation](unpack(ARGV, 5, 9))
