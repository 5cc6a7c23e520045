-- Opens each of the reconciler's scripts, and takes its own keys and arguments off theirs.
-- KEYS: last, the slot's fence
-- ARGV: first, the leader's fence and its TTL
-- Reply: nil if the slot has seen a higher fence

local fence_key, fence, fence_ttl = table.remove(KEYS), table.remove(ARGV, 1), table.remove(ARGV, 1)
if tonumber(fence) < (tonumber(redis.call('GET', fence_key)) or 0) then
  return false
end

-- To be called before a write. A slot with nothing to do thus gets no key.
local function raise_fence()
  redis.call('SET', fence_key, fence, 'EX', fence_ttl)
end

