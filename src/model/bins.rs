//! The weights of a timer's bins. Adding is cheap, and they are put in order only when they are read, or need the room.

use std::cell::RefCell;

use super::codec::{self, Damaged};

/// The widest range of bins that is sorted by counting: 32 powers of two.
const COUNTED_BINS: usize = 2048;
/// Fewer bins than this are settled only when they are read.
const UNSETTLED_BINS: usize = 128;

#[derive(Clone, Debug, Default)]
pub(super) struct Bins {
    /// Each with its weight: sorted and distinct up to `settled`, then as they arrived.
    bins: Vec<(i32, f64)>,
    settled: usize,
}

impl Bins {
    pub fn from_sorted(bins: Vec<(i32, f64)>) -> Bins {
        Bins { settled: bins.len(), bins }
    }

    pub fn sorted(&mut self) -> &[(i32, f64)] {
        self.settle();
        &self.bins
    }

    /// In any order, and perhaps with repeats.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (i32, f64)> {
        self.bins.iter().copied()
    }

    pub fn renumbered(&self, new_bin: impl Fn(i32) -> i32) -> Bins {
        Bins { bins: self.iter().map(|(bin, weight)| (new_bin(bin), weight)).collect(), ..Bins::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bins.is_empty()
    }

    /// It keeps its room.
    #[inline]
    pub fn clear(&mut self) {
        self.bins.clear();
        self.settled = 0;
    }

    /// Prefetches where a new bin will be written.
    #[inline]
    pub fn prefetch(&self) {
        crate::prefetch::prefetch(self.bins.as_ptr_range().end);
    }

    pub fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<(i32, f64)>()
    }

    #[inline]
    pub fn merge(&mut self, other: &Bins) {
        self.make_room(other.bins.len());
        match other.bins[..] {
            // It spares a call to `memcpy`.
            [only] => self.bins.push(only),
            _ => self.bins.extend_from_slice(&other.bins),
        }
    }

    #[inline]
    fn make_room(&mut self, more: usize) {
        if self.bins.len() + more > self.bins.capacity() {
            self.settle_or_grow(more);
        }
    }

    #[inline]
    pub fn add(&mut self, bin: i32, weight: f64) {
        self.make_room(1);
        self.bins.push((bin, weight));
    }

    /// Many bins are settled when they fill their room, which grows only if that frees too little for settling to be rare.
    #[cold]
    fn settle_or_grow(&mut self, more: usize) {
        if self.bins.len() < UNSETTLED_BINS {
            return self.bins.reserve(more);
        }
        self.settle();
        if self.bins.len() * 4 / 3 + more > self.bins.capacity() {
            self.bins.reserve_exact(self.bins.len() * 3 / 4 + more);
        }
    }

    /// Sorts the bins and joins repeats.
    pub fn settle(&mut self) {
        if self.settled == self.bins.len() || self.bins.len() == 1 {
            self.settled = self.bins.len();
            return;
        }
        let (low, high) =
            self.bins.iter().fold((i32::MAX, i32::MIN), |(low, high), bin| (low.min(bin.0), high.max(bin.0)));
        // Real timings crowd into a few powers of two, where counting beats comparing.
        if self.bins.len() > 8 && (high.abs_diff(low) as usize) < COUNTED_BINS {
            settle_by_counting(&mut self.bins, low);
        } else {
            self.bins.sort_unstable_by_key(|bin| bin.0);
            self.bins.dedup_by(|repeat, first| {
                let same = repeat.0 == first.0;
                if same {
                    first.1 += repeat.1;
                }
                same
            });
        }
        self.settled = self.bins.len();
    }

    /// Each bin is its distance from the one before, then its weight: a whole number, or 0 and a float.
    pub fn encode(&self, out: &mut Vec<u8>) {
        if self.settled < self.bins.len() {
            let mut copy = self.clone();
            copy.settle();
            return copy.encode(out);
        }
        let mut previous = 0;
        for &(bin, weight) in &self.bins {
            let (distance, small) = (bin.wrapping_sub(std::mem::replace(&mut previous, bin)), weight as u8);
            if (0..64).contains(&distance) && small < 128 && f64::from(small) == weight && small > 0 {
                out.extend_from_slice(&[2 * distance as u8, small]);
            } else if weight >= 1.0 && weight as u64 as f64 == weight {
                codec::put(out, &(distance, weight as u64));
            } else {
                codec::put(out, &(distance, 0u64, weight));
            }
        }
    }

    /// Decodes what [`Bins::encode`] wrote.
    pub fn overwrite(&mut self, mut bytes: &[u8]) -> Result<(), Damaged> {
        self.clear();
        self.bins.reserve(bytes.len() / 2);
        let mut bin = 0i32;
        while !bytes.is_empty() {
            let (distance, weight) = match *bytes {
                // Two varints of one byte, the first a positive number in zigzag encoding.
                [distance @ ..128, whole @ 1..128, ..] if distance % 2 == 0 => {
                    bytes = &bytes[2..];
                    (i32::from(distance / 2), f64::from(whole))
                }
                _ => match codec::take::<(i32, u64)>(&mut bytes)? {
                    (distance, 0) => (distance, codec::take(&mut bytes)?),
                    (distance, whole) => (distance, whole as f64),
                },
            };
            bin = bin.checked_add(distance).filter(|_| distance > 0 || self.bins.is_empty()).ok_or(Damaged)?;
            self.bins.push((bin, weight));
        }
        self.settled = self.bins.len();
        Ok(())
    }
}

/// For bins from `low` to less than [`COUNTED_BINS`] above it.
fn settle_by_counting(bins: &mut Vec<(i32, f64)>, low: i32) {
    thread_local! {
        /// All zero between calls.
        static WEIGHTS: RefCell<Box<[f64; COUNTED_BINS]>> = RefCell::new(Box::new([0.0; COUNTED_BINS]));
    }
    WEIGHTS.with_borrow_mut(|weights| {
        let mut used = [0u64; COUNTED_BINS / 64];
        for (bin, weight) in bins.drain(..) {
            let offset = bin.abs_diff(low) as usize % COUNTED_BINS;
            weights[offset] += weight;
            used[offset / 64] |= 1 << (offset % 64);
        }
        for (word, mut bits) in used.into_iter().enumerate() {
            bins.extend((0..bits.count_ones()).map(|_| {
                let offset = (64 * word + bits.trailing_zeros() as usize) % COUNTED_BINS;
                bits &= bits - 1;
                (low + offset as i32, std::mem::take(&mut weights[offset]))
            }));
        }
    });
}

#[cfg(test)]
mod tests {
    use crate::model::{Timer, bin_of};

    #[test]
    fn each_bin_has_its_weight_however_samples_are_added_and_merged() {
        let mut random = fastrand::Rng::with_seed(2);
        for spread in [0.0, 0.5, 4.0, 9.0, 60.0] {
            let (mut timers, mut wanted) = (vec![Timer::default(); 3], vec![std::collections::BTreeMap::new(); 3]);
            for _ in 0..30_000 {
                let (one, weight) = (random.usize(..3), f64::from(random.u8(1..200)) / 2.0);
                let sample = (random.f64() * spread).exp() * [1.0, 0.0, -1.0].get(random.usize(..300)).unwrap_or(&1.0);
                timers[one].add(sample, weight);
                *wanted[one].entry(bin_of(sample)).or_insert(0.0) += weight;
                if one > 0 && random.usize(..if one == 1 { 40 } else { 3000 }) == 0 {
                    let part = timers[one].clone();
                    timers[0].merge(&part);
                    timers[one].clear();
                    for (bin, weight) in std::mem::take(&mut wanted[one]) {
                        *wanted[0].entry(bin).or_insert(0.0) += weight;
                    }
                }
            }
            for (mut timer, wanted) in timers.into_iter().zip(wanted) {
                let (mut bytes, mut decoded) = (Vec::new(), Timer::default());
                timer.encode(&mut bytes);
                decoded.overwrite(&bytes).unwrap();
                assert_eq!([timer.sorted_bins(), decoded.sorted_bins()], [Vec::from_iter(wanted).as_slice(); 2]);
            }
        }
    }
}
