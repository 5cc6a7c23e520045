#!lua
-- Applies part of a batch to one lane, if the writer's marker is the one that the part follows.
-- KEYS: the marker, the index, the expiries; then for each entry its buckets, finest first, and
--       for a gauge its present value
-- ARGV: the marker before ('' for none) and after; its TTL; the index's TTL; a byte for each entry;
--       then for each entry what its byte announces, and its value
-- An entry's byte is the sum of:
--   0 whole counter, 1 fractional counter, 2 gauge, 3 sketch
--   4 times the number of its finest buckets that may lack an expiry
--   16 if the series is to be listed: its text and its last minute come first
--   32 if its buckets' TTLs differ from the entry's before: their count and the TTLs come before that
-- Reply: the marker as it now is; keys that refused, each with the cause; sketches due for compaction

local call, try, byte, type, tonumber = redis.call, redis.pcall, string.byte, type, tonumber
local KEYS, ARGV = KEYS, ARGV

local marker = call('GET', KEYS[1]) or ''
if marker ~= ARGV[1] then
  return { marker, {}, {} }
end
-- The marker goes first: a full server refuses a script's first write or none.
call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])

local spoiled, bloated, ttls, buckets, listed = {}, {}, {}, 0, false

local function spoil(key, cause)
  spoiled[#spoiled + 1] = key .. ': ' .. cause
end

local function unpack_stored(key, format, size)
  local stored = try('GET', key)
  if type(stored) == 'table' or stored and #stored ~= size then
    spoil(key, 'it holds something other than a gauge')
    return false
  end
  return true, stored and { struct.unpack(format, stored) }
end

-- Readings are a count, sum, min, max, last and stamp.
local function merge(a, b)
  if not a or a[1] == 0 then
    return b
  elseif b[1] == 0 then
    return a
  end
  local later = b[6] >= a[6] and b or a
  return { a[1] + b[1], a[2] + b[2], math.min(a[3], b[3]), math.max(a[4], b[4]), later[5], later[6] }
end

local function gauge(k, value)
  local key = KEYS[k + buckets + 1]
  local usable, current = unpack_stored(key, '<dd', 16)
  if not usable then
    return
  end
  local base, stamp = current and current[1] or 0, current and current[2] or 0
  local r = { struct.unpack('<dddddd', value) }
  r = { r[1], r[2] + base * r[1], r[3] + base, r[4] + base, r[5] + base, math.max(r[6], stamp) }
  r = merge(r, { struct.unpack('<dddddd', value, 49) })
  if r[6] >= stamp then
    call('SET', key, struct.pack('<dd', r[5], r[6]), 'EX', ARGV[4])
  end
  for i = 1, buckets do
    local ok, stored = unpack_stored(KEYS[k + i], '<dddddd', 48)
    if ok then
      call('SET', KEYS[k + i], struct.pack('<dddddd', unpack(merge(stored, r), 1, 6)), 'EX', ttls[i])
    end
  end
end

local function sketch(k, frame, unsure)
  for i = 1, buckets do
    local key = KEYS[k + i]
    local size = try('APPEND', key, frame)
    if type(size) == 'table' then
      spoil(key, size.err)
    elseif size == #frame or i <= unsure then
      call('EXPIRE', key, ttls[i], 'NX')
    end
    -- At each kibibyte, see whether the later frames outweigh the first.
    if type(size) == 'number' and size % 1024 < #frame and size > #frame + 4 then
      if size > 2 * struct.unpack('<I4', call('GETRANGE', key, 0, 3)) + 1024 then
        bloated[#bloated + 1] = key
      end
    end
  end
end

local ops, k, a = ARGV[5], 3, 6
for entry = 1, #ops do
  local op, unsure = byte(ops, entry), 0
  if op >= 4 then
    if op >= 32 then
      buckets = tonumber(ARGV[a])
      for i = 1, buckets do
        ttls[i] = ARGV[a + i]
      end
      op, a = op - 32, a + buckets + 1
    end
    if op >= 16 then
      local named, dated = try('ZADD', KEYS[2], '0', ARGV[a]), try('ZADD', KEYS[3], 'GT', ARGV[a + 1], ARGV[a])
      if type(named) == 'table' or type(dated) == 'table' then
        spoil(KEYS[2], 'the index holds another type')
      end
      op, a, listed = op - 16, a + 2, true
    end
    unsure = (op - op % 4) / 4
    op = op % 4
  end
  local value = ARGV[a]
  if op < 2 then
    local command, amount = op == 0 and 'INCRBY' or 'INCRBYFLOAT', tonumber(value)
    for i = 1, buckets do
      local sum = try(command, KEYS[k + i], value)
      if sum == amount or i <= unsure or type(sum) ~= 'number' then
        -- INCRBY refuses a bucket that holds a fraction.
        if op == 0 and type(sum) == 'table' and not string.find(sum.err, 'overflow') then
          sum = try('INCRBYFLOAT', KEYS[k + i], value)
        end
        if type(sum) == 'table' then
          spoil(KEYS[k + i], sum.err)
        else
          call('EXPIRE', KEYS[k + i], ttls[i], 'NX')
        end
      end
    end
  elseif op == 2 then
    gauge(k, value)
    k = k + 1
  else
    sketch(k, value, unsure)
  end
  k, a = k + buckets, a + 1
end

if listed then
  for i = 2, 3 do
    call('EXPIRE', KEYS[i], ARGV[4], 'NX')
    call('EXPIRE', KEYS[i], ARGV[4], 'GT')
  end
end
return { ARGV[2], spoiled, bloated }
