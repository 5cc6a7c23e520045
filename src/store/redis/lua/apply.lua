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

-- A gauge's bucket is a count, sum, min, max, last and stamp; its present value a last and stamp.
-- Its argument is two such runs of readings: offsets from the present value, then absolute ones.
local READINGS, PRESENT = '<dddddd', '<dd'
local pack, open = struct.pack, struct.unpack

-- Adds to stored readings some that came later.
local function merge(stored, count, sum, min, max, last, stamp)
  local count0, sum0, min0, max0, last0, stamp0 = open(READINGS, stored)
  if stamp0 > stamp then
    last, stamp = last0, stamp0
  end
  return count0 + count, sum0 + sum, min0 < min and min0 or min, max0 > max and max0 or max, last, stamp
end

-- MGET gives false for a key of another type, as for none.
local function is_usable(key, stored, size)
  if stored and #stored == size or not stored and call('EXISTS', key) == 0 then
    return true
  end
  spoil(key, 'it holds something other than a gauge')
end

local function gauge(k, value)
  local stored = call('MGET', unpack(KEYS, k + 1, k + buckets + 1))
  local present, key, base, since = stored[buckets + 1], KEYS[k + buckets + 1], 0, 0
  if not is_usable(key, present, 16) then
    return
  elseif present then
    base, since = open(PRESENT, present)
  end
  local count, sum, min, max, last, stamp = open(READINGS, value)
  if count == 0 then
    count, sum, min, max, last, stamp = open(READINGS, value, 49)
  else
    sum, min, max, last, stamp = sum + base * count, min + base, max + base, last + base, math.max(stamp, since)
    if open('<d', value, 49) > 0 then
      local shifted = pack(READINGS, count, sum, min, max, last, stamp)
      count, sum, min, max, last, stamp = merge(shifted, open(READINGS, value, 49))
    end
  end
  if stamp >= since then
    call('SET', key, pack(PRESENT, last, stamp), 'EX', ARGV[4])
  end
  for i = 1, buckets do
    key = KEYS[k + i]
    if is_usable(key, stored[i], 48) then
      if stored[i] then
        call('SETRANGE', key, '0', pack(READINGS, merge(stored[i], count, sum, min, max, last, stamp)))
      else
        call('SET', key, pack(READINGS, count, sum, min, max, last, stamp), 'EX', ttls[i])
      end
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
