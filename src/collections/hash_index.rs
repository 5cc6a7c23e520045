//! A map from 32-bit hashes to ids; the caller keeps the keys. It uses open addressing with linear
//! probing, and each search starts at a row of one cache line. Unlike a library's map it can prefetch
//! that row, so that many lookups wait for memory together. It grows by half, which wastes less than doubling.

use fearless_simd::prelude::*;
use fearless_simd::u32x8;

const WIDTH: usize = 8;
/// Below this many positions it grows at 5/8 full, for short probes; above, at 7/8, to save memory.
const SMALL: usize = 1 << 16;

/// The hashes are stored so that growing needs no keys.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
struct HashRow {
    hashes: [u32; WIDTH],
    /// Each is inverted, so that 0 is a vacant position.
    ids: [u32; WIDTH],
}

/// A row fills from its start, and only a full one spills into the next.
impl HashRow {
    #[inline]
    fn len(&self) -> usize {
        self.ids.iter().map(|id| u32::from(*id != 0)).sum::<u32>() as usize
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.ids[WIDTH - 1] != 0
    }
}

#[derive(Debug, Default)]
pub struct HashIndex {
    rows: Vec<HashRow>,
    len: usize,
}

impl HashIndex {
    /// About what each id takes, with its share of the vacant positions.
    pub const ENTRY_BYTES: usize = 12;

    /// An empty one, with room for as many ids as this one has.
    pub fn with_same_room(&self) -> HashIndex {
        HashIndex { rows: vec![HashRow::default(); self.len.div_ceil(4)], len: 0 }
    }

    fn size(&self) -> usize {
        self.rows.len() * WIDTH
    }

    #[inline(always)]
    fn row(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.rows.len() as u64) >> 32) as usize
    }

    #[inline]
    fn row_after(&self, number: usize) -> usize {
        if number + 1 == self.rows.len() { 0 } else { number + 1 }
    }

    fn after(&self, position: usize) -> usize {
        if position + 1 == self.size() { 0 } else { position + 1 }
    }

    /// The hash and id at a position.
    #[inline]
    fn get(&self, position: usize) -> Option<(u32, u32)> {
        let row = self.rows.get(position / WIDTH)?;
        Some((row.hashes[position % WIDTH], !row.ids[position % WIDTH])).filter(|entry| entry.1 != u32::MAX)
    }

    fn set(&mut self, position: usize, entry: Option<(u32, u32)>) {
        let row = &mut self.rows[position / WIDTH];
        (row.hashes[position % WIDTH], row.ids[position % WIDTH]) = entry.map_or((0, 0), |(hash, id)| (hash, !id));
    }

    /// Prefetches the position where a search for this hash starts.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        crate::prefetch::prefetch(self.rows.as_ptr().wrapping_add(self.row(hash)));
    }

    /// As [`HashIndex::prefetch`], for a hash that may be absent. In a large index that search often spills.
    #[inline(always)]
    pub fn prefetch_far(&self, hash: u32) {
        let start = self.rows.as_ptr().wrapping_add(self.row(hash));
        (0..3).for_each(|later| crate::prefetch::prefetch(start.wrapping_add(later)));
    }

    /// The position and id of the first entry with this hash that `accepts` takes.
    #[inline]
    pub fn find(&self, hash: u32, accepts: impl Fn(u32) -> bool) -> Option<(usize, u32)> {
        let mut number = self.row(hash);
        loop {
            let row = self.rows.get(number)?;
            // A loop that stopped at the match would be mispredicted.
            let mut matches =
                (0..WIDTH).fold(0u32, |bits, column| bits | u32::from(row.hashes[column] == hash) << column);
            while matches != 0 {
                let column = matches.trailing_zeros() as usize % WIDTH;
                if row.ids[column] != 0 && accepts(!row.ids[column]) {
                    return Some((number * WIDTH + column, !row.ids[column]));
                }
                matches &= matches - 1;
            }
            if !row.is_full() {
                return None;
            }
            number = self.row_after(number);
        }
    }

    /// The id of some entry with this hash, or `u32::MAX`. The row is searched without a branch, since
    /// one would be mispredicted.
    #[inline(always)]
    pub fn guess<S: Simd>(&self, simd: S, hash: u32) -> u32 {
        let Some(row) = self.rows.get(self.row(hash)) else { return u32::MAX };
        match u32x8::load_array_ref(simd, &row.hashes).simd_eq(hash).to_bitmask() {
            0 => self.find(hash, |_| true).map_or(u32::MAX, |found| found.1),
            matches => !row.ids[matches.trailing_zeros() as usize % WIDTH],
        }
    }

    pub fn insert(&mut self, hash: u32, id: u32) {
        let rows = self.rows.len();
        if self.len >= rows * if self.size() < SMALL { 5 } else { 7 } {
            let grown = HashIndex { rows: vec![HashRow::default(); rows + rows / 2 + 1], len: self.len };
            let old = std::mem::replace(self, grown);
            for row in &old.rows {
                (0..row.len()).for_each(|column| self.put((row.hashes[column], !row.ids[column])));
            }
        }
        self.put((hash, id));
        self.len += 1;
    }

    #[inline]
    fn put(&mut self, entry: (u32, u32)) {
        let mut number = self.row(entry.0);
        while self.rows[number].is_full() {
            number = self.row_after(number);
        }
        self.set(number * WIDTH + self.rows[number].len(), Some(entry));
    }

    /// Moves later entries back into the gap, so that no search stops short at it.
    pub fn remove(&mut self, hash: u32, id: u32) {
        let Some((mut gap, _)) = self.find(hash, |other| other == id) else { return };
        let size = self.size();
        let distance = |from: usize, to: usize| if to >= from { to - from } else { to + size - from };
        let mut position = self.after(gap);
        while let Some(entry) = self.get(position) {
            if distance(self.row(entry.0) * WIDTH, position) >= distance(gap, position) {
                self.set(gap, Some(entry));
                gap = position;
            }
            position = self.after(position);
        }
        self.set(gap, None);
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_it_holds_when_hashes_collide_and_wrap_around() {
        let (mut index, mut random, mut held) = (HashIndex::default(), fastrand::Rng::with_seed(6), Vec::new());
        for id in 0..3000 {
            let hash = if random.bool() { random.u32(..) } else { u32::MAX - random.u32(..2000) };
            index.insert(hash, id);
            held.push((hash, id));
            if random.u8(..3) == 0 {
                let (hash, id) = held.swap_remove(random.usize(..held.len()));
                index.remove(hash, id);
                assert_eq!(index.find(hash, |other| other == id), None);
            }
        }
        for (hash, id) in &held {
            assert!(index.find(*hash, |other| other == *id).is_some());
            let guess = fearless_simd::dispatch!(fearless_simd::Level::new(), simd => index.guess(simd, *hash));
            assert!(held.contains(&(*hash, guess)));
        }
    }
}
