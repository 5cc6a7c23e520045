//! Hashes, and the ids that they stand for: open addressing with
//! linear probing. Unlike a library's map it can say where a hash will be looked for, which lets
//! many lookups wait for memory together, and it grows by half, which wastes less.

const VACANT: u32 = u32::MAX;
/// Up to this size, room is cheap and short probes matter more.
const SMALL: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct Index {
    /// Hashes and ids. With the hash at hand, growing never reads a key.
    places: Vec<(u32, u32)>,
    len: usize,
}

impl Index {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.places.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        if place + 1 == self.places.len() { 0 } else { place + 1 }
    }

    /// Prefetches the place where a search for this hash starts.
    #[inline(always)]
    pub fn touch(&self, hash: u32) {
        self.places.get(self.home(hash)).into_iter().for_each(super::prefetch);
    }

    /// The place and id of the first entry with this hash that `accepts` takes.
    #[inline]
    pub fn find(&self, hash: u32, accepts: impl Fn(u32) -> bool) -> Option<(usize, u32)> {
        let mut place = self.home(hash);
        loop {
            let (other, id) = *self.places.get(place).filter(|entry| entry.1 != VACANT)?;
            if other == hash && accepts(id) {
                return Some((place, id));
            }
            place = self.after(place);
        }
    }

    /// The first id with this hash, or `u32::MAX`. Whether an entry is at its home or just after
    /// cannot be predicted, so those two are told apart without a branch.
    #[inline(always)]
    pub fn guess(&self, hash: u32) -> u32 {
        if let Some([first, second]) = self.places.get(self.home(hash)..).and_then(|places| places.first_chunk()) {
            let (other, id) = *std::hint::select_unpredictable(first.0 == hash, first, second);
            if other == hash && id != VACANT {
                return id;
            }
        }
        self.find(hash, |_| true).map_or(VACANT, |found| found.1)
    }

    pub fn insert(&mut self, hash: u32, id: u32) {
        let size = self.places.len();
        if self.len >= if size < SMALL { size / 2 } else { size / 8 * 7 } {
            let old = std::mem::replace(&mut self.places, vec![(0, VACANT); size + size / 2 + 8]);
            old.into_iter().filter(|entry| entry.1 != VACANT).for_each(|entry| self.put(entry));
        }
        self.put((hash, id));
        self.len += 1;
    }

    fn put(&mut self, entry: (u32, u32)) {
        let mut place = self.home(entry.0);
        while self.places[place].1 != VACANT {
            place = self.after(place);
        }
        self.places[place] = entry;
    }

    /// Moves later entries back into the gap, so that no search stops short at it.
    pub fn remove(&mut self, hash: u32, id: u32) {
        let Some((mut gap, _)) = self.find(hash, |other| other == id) else { return };
        let size = self.places.len();
        let distance = |from: usize, to: usize| if to >= from { to - from } else { to + size - from };
        let mut place = self.after(gap);
        while self.places[place].1 != VACANT {
            if distance(self.home(self.places[place].0), place) >= distance(gap, place) {
                self.places[gap] = self.places[place];
                gap = place;
            }
            place = self.after(place);
        }
        self.places[gap] = (0, VACANT);
        self.len -= 1;
    }
}
