#!lua flags=allow-oom
-- Reads the format record, and makes it if there is none. A newer one is left untouched.
-- KEYS: the format record
-- ARGV: this format; an id for a new store; the time, or '' to record nothing; retention fields...
-- Reply: a command that this user may not run, or ''; the record's fields and values

local key = KEYS[1]
-- All that apply.lua runs. It writes its marker first, so a missing permission would lose entries.
local needed = {
  { 'GET', key }, { 'SET', key, '' }, { 'INCRBY', key, 1 }, { 'INCRBYFLOAT', key, 1 }, { 'APPEND', key, '' },
  { 'GETRANGE', key, 0, 1 }, { 'EXPIRE', key, 1 }, { 'ZADD', key, 0, '' }, { 'MGET', key }, { 'EXISTS', key },
  { 'SETRANGE', key, 0, '' },
}
for _, command in ipairs(needed) do
  if not redis.acl_check_cmd(unpack(command)) then
    return { command[1], {} }
  end
end

local version = redis.call('HGET', key, 'version')
if not version then
  version = ARGV[1]
  redis.call('HSET', key, 'version', version, 'id', ARGV[2])
end
if version == ARGV[1] and ARGV[3] ~= '' then
  for i = 4, #ARGV do
    if tonumber(redis.call('HGET', key, ARGV[i]) or 0) < tonumber(ARGV[3]) then
      redis.call('HSET', key, ARGV[i], ARGV[3])
    end
  end
end
return { '', redis.call('HGETALL', key) }
