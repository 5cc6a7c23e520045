//! What a shard has resolved lines to, by their keys. A line's **key** is the line without its value,
//! in two parts: the head `api.hits:` and the tail `|c|#env:prod`. One series may have many keys.
//!
//! A line's cost is mostly waiting for memory. So the entries lie end to end in one buffer, each with its
//! key, and each step of a lookup runs for a whole group of lines, so that their waits overlap.

use std::hash::{BuildHasher, Hasher};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::target::PackedTarget;
use crate::collections::HashIndex;
use crate::parse::{GROUP, ScannedLine, ShortKey};
use crate::prefetch::prefetch;

/// An entry is a header, its key, and padding up to a multiple of this. Its id is its offset divided by this.
const ALIGN: usize = 4;
const HEADER_BYTES: usize = 8;

/// Its head and its tail.
pub(super) type Key<'a> = (&'a [u8], &'a [u8]);

#[derive(Debug, Default)]
pub(super) struct LineCache {
    index: HashIndex,
    /// After the last entry come as many zeros as a [`ShortKey`] has bytes, so that one can be read at any entry.
    entries: Vec<u8>,
    /// Where the last entry ends.
    end: usize,
    len: usize,
    /// The size of the removed entries, which are still in `entries`.
    garbage: usize,
    /// Where [`LineCache::sweep_next`] goes on.
    cursor: usize,
    seed: foldhash::fast::RandomState,
}

#[derive(Clone, Copy)]
struct Header {
    target: PackedTarget,
    key_bytes: u16,
}

impl Header {
    /// The format of an entry that has been removed.
    const REMOVED: u16 = u16::MAX;

    #[inline(always)]
    fn read(bytes: &[u8; HEADER_BYTES]) -> Header {
        let word = u64::from_le_bytes(*bytes);
        Header {
            target: PackedTarget { cell: word as u32, format: (word >> 32) as u16 },
            key_bytes: (word >> 48) as u16,
        }
    }

    fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let PackedTarget { cell, format } = self.target;
        (u64::from(cell) | u64::from(format) << 32 | u64::from(self.key_bytes) << 48).to_le_bytes()
    }

    fn entry_bytes(self) -> usize {
        (HEADER_BYTES + usize::from(self.key_bytes)).next_multiple_of(ALIGN)
    }
}

/// Into its head, which ends with the first colon, and its tail.
pub(super) fn split_key(key: &[u8]) -> Key<'_> {
    key.split_at(memchr::memchr(b':', key).map_or(0, |colon| colon + 1))
}

impl LineCache {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.end - self.garbage + self.len * HashIndex::ENTRY_BYTES
    }

    #[inline(always)]
    fn hash_short(&self, short: &ShortKey) -> u32 {
        let mut hasher = self.seed.build_hasher();
        short.0.as_chunks().0.iter().for_each(|part| hasher.write_u128(u128::from_le_bytes(*part)));
        (hasher.finish() >> 32) as u32
    }

    #[inline]
    fn hash(&self, (head, tail): Key) -> u32 {
        if let Some(short) = ShortKey::join(head, tail) {
            return self.hash_short(&short);
        }
        let mut hasher = self.seed.build_hasher();
        hasher.write(head);
        hasher.write(tail);
        (hasher.finish() >> 32) as u32
    }

    /// The header at an offset, and all that follows it.
    #[inline(always)]
    fn entry(&self, offset: usize) -> Option<(Header, &[u8])> {
        let (header, rest) = self.entries.get(offset..)?.split_first_chunk()?;
        Some((Header::read(header), rest))
    }

    #[inline]
    fn target_if_same(&self, id: u32, (head, tail): Key) -> Option<PackedTarget> {
        let (header, rest) = self.entry(id as usize * ALIGN)?;
        (rest.get(..header.key_bytes.into())?.split_at_checked(head.len())? == (head, tail)).then_some(header.target)
    }

    pub fn find(&self, key: Key) -> Option<PackedTarget> {
        self.find_hashed(self.hash(key), key)
    }

    #[inline]
    fn find_hashed(&self, hash: u32, key: Key) -> Option<PackedTarget> {
        let (_, id) = self.index.find(hash, |id| self.target_if_same(id, key).is_some())?;
        Some(self.entry(id as usize * ALIGN)?.0.target)
    }

    /// Gives each line the target of its key. When two hashes collide it may miss a key that is there,
    /// and the line takes the slow path. `prefetch_cell` is called with each likely cell, early.
    #[inline(always)]
    pub fn find_group(
        &self,
        lines: &[ScannedLine],
        targets: &mut [Option<PackedTarget>; GROUP],
        prefetch_cell: impl Fn(u32),
    ) {
        dispatch!(Level::new(), simd => self.find_group_with(simd, lines, targets, &prefetch_cell));
    }

    #[inline(always)]
    fn find_group_with<S: Simd>(
        &self,
        simd: S,
        lines: &[ScannedLine],
        targets: &mut [Option<PackedTarget>; GROUP],
        prefetch_cell: &impl Fn(u32),
    ) {
        let (mut ids, mut long, mut longs) = ([0; GROUP], [0u8; GROUP], 0);
        let ids = &mut ids[..lines.len()];
        self.guess_entries(simd, lines, ids);
        for (position, ((id, line), found)) in ids.iter().zip(lines).zip(targets.iter_mut()).enumerate() {
            *found = None;
            let Some((header, key)) = self.entry(*id as usize * ALIGN) else { continue };
            prefetch_cell(header.target.cell);
            let key_bytes = usize::from(header.key_bytes);
            if key_bytes != line.key_bytes() {
                continue;
            }
            match (line.short(), key.first_chunk()) {
                (Some(short), Some(stored)) => {
                    let same = u8x64::load_array_ref(simd, stored).simd_eq(u8x64::load_array_ref(simd, &short.0));
                    *found = (same.to_bitmask().trailing_ones() as usize >= key_bytes).then_some(header.target);
                }
                _ => {
                    // Always three prefetches, spread over the key: a loop by its length would be mispredicted.
                    (1..=3).for_each(|third| prefetch(key.as_ptr().wrapping_add(key_bytes * third / 3)));
                    long[longs] = position as u8;
                    longs += 1;
                }
            }
        }
        for position in long[..longs].iter().map(|position| usize::from(*position)) {
            targets[position] = lines[position].key().and_then(|key| self.target_if_same(ids[position], key));
        }
    }

    /// Writes the id of each line's likely entry to `ids`, and prefetches that entry.
    #[inline(always)]
    fn guess_entries<S: Simd>(&self, simd: S, lines: &[ScannedLine], ids: &mut [u32]) {
        for (hash, line) in ids.iter_mut().zip(lines) {
            *hash = match line.short() {
                Some(short) => self.hash_short(short),
                None => line.key().map_or(0, |long| self.hash(long)),
            };
            self.index.prefetch(*hash);
        }
        for id in ids {
            *id = self.index.guess(simd, *id);
            let entry = self.entries.as_ptr().wrapping_add(*id as usize * ALIGN);
            prefetch(entry);
            prefetch(entry.wrapping_add(HEADER_BYTES + size_of::<ShortKey>() - 1));
        }
    }

    /// Adds a key, unless it is in the cache, or too long.
    pub fn insert(&mut self, key @ (head, tail): Key, target: PackedTarget) {
        let (Ok(key_bytes), Ok(id)) = ((head.len() + tail.len()).try_into(), i32::try_from(self.end / ALIGN)) else {
            return;
        };
        let (header, hash) = (Header { target, key_bytes }, self.hash(key));
        if self.find_hashed(hash, key).is_some() {
            return;
        }
        self.entries.truncate(self.end);
        [&header.to_bytes(), head, tail].into_iter().for_each(|part| self.entries.extend_from_slice(part));
        (self.end, self.len) = (self.end + header.entry_bytes(), self.len + 1);
        self.entries.resize(self.end + size_of::<ShortKey>(), 0);
        self.index.insert(hash, id.unsigned_abs());
    }

    /// Looks at one more entry, and removes it if it `is_stale`. False once it has seen them all.
    pub fn sweep_next(&mut self, is_stale: impl FnOnce(u32) -> bool) -> bool {
        let Some((mut header, rest)) = self.entry(self.cursor).filter(|_| self.cursor < self.end) else {
            self.cursor = 0;
            if self.garbage > self.end / 3 {
                self.compact();
            }
            return false;
        };
        if header.target.format != Header::REMOVED && is_stale(header.target.cell) {
            let hash = self.hash(split_key(&rest[..header.key_bytes.into()]));
            self.index.remove(hash, (self.cursor / ALIGN) as u32);
            header.target.format = Header::REMOVED;
            self.entries[self.cursor..][..HEADER_BYTES].copy_from_slice(&header.to_bytes());
            (self.garbage, self.len) = (self.garbage + header.entry_bytes(), self.len - 1);
        }
        self.cursor += header.entry_bytes();
        true
    }

    fn compact(&mut self) {
        let (old, mut offset) = (std::mem::take(self), 0);
        while let Some((header, rest)) = old.entry(offset).filter(|_| offset < old.end) {
            if header.target.format != Header::REMOVED {
                self.insert(split_key(&rest[..header.key_bytes.into()]), header.target);
            }
            offset += header.entry_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::Scanner;

    #[test]
    fn every_byte_of_every_length_tells_keys_apart() {
        let mut keys = Vec::new();
        for (head, tail) in (1..70).flat_map(|head| (1..6).map(move |tail| (head, tail))) {
            for changed in 0..=head + tail {
                let bytes: Vec<u8> = (0..head + tail).map(|position| u8::from(position == changed)).collect();
                keys.push(([&bytes[..head], b":"].concat(), [b"|", &bytes[head..]].concat()));
            }
        }
        let mut cache = LineCache::default();
        for (cell, (head, tail)) in (0..).zip(&keys) {
            assert!(cache.find((head, tail)).is_none());
            cache.insert((head, tail), PackedTarget { cell, format: 0 });
        }
        // The second sweep leaves so much garbage that the entries are moved.
        for kept in [|cell| cell % 8 != 0, |cell| cell % 2 != 0] as [fn(u32) -> bool; 2] {
            while cache.sweep_next(|cell| !kept(cell)) {}
            let mut missed = 0;
            for (cell, (head, tail)) in (0..).zip(&keys) {
                let wanted = kept(cell).then_some(cell);
                assert_eq!(cache.find((head, tail)).map(|target| target.cell), wanted);
                let (line, mut targets) = ([head, &b"1"[..], tail].concat(), [None; GROUP]);
                cache.find_group(Scanner::new(&line).next_group().unwrap(), &mut targets, drop);
                assert!(targets[0].is_none_or(|target| Some(target.cell) == wanted));
                missed += usize::from(targets[0].is_none() && wanted.is_some());
            }
            assert!(missed < 10, "only colliding hashes may miss, and {missed} did");
        }
    }
}
