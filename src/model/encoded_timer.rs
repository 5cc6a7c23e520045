//! A timer that is added to often and read seldom. Its parts are kept encoded, one after another, so
//! adding one touches little memory. They are merged whenever they have doubled.

use super::{Timer, Value, ValueDecoder, ValueRef, codec};

/// Less than this is not worth merging.
const MIN_MERGED_BYTES: usize = 2048;

#[derive(Debug, Default)]
pub struct EncodedTimer {
    /// Each part's length as four bytes, and the part as a [`Value`].
    parts: Vec<u8>,
}

fn take_part<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], codec::Damaged> {
    let length = u32::from_le_bytes(codec::take(bytes)?);
    bytes.split_off(..length as usize).ok_or(codec::Damaged)
}

impl EncodedTimer {
    #[inline]
    pub fn add(&mut self, timer: &Timer) {
        self.add_with(|out| ValueRef::Timer(timer).encode(out));
    }

    /// For an encoded [`Value`].
    #[inline]
    pub fn add_encoded(&mut self, timer: &[u8]) {
        self.add_with(|out| out.extend_from_slice(timer));
    }

    #[inline]
    fn add_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.parts.len();
        self.append(write);
        if start >= MIN_MERGED_BYTES && take_part(&mut &self.parts[..]).is_ok_and(|first| start > 2 * first.len()) {
            let mut merged = self.merged(&mut ValueDecoder::default());
            self.parts.clear();
            self.append(|out| merged.encode(out));
        }
    }

    #[inline]
    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.parts.len() + 4;
        self.parts.extend_from_slice(&[0; 4]);
        write(&mut self.parts);
        let length = (self.parts.len() - start) as u32;
        self.parts[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    pub fn merged(&self, decoder: &mut ValueDecoder) -> Value {
        let mut merged = Value::Timer(Box::new(Timer::with_capacity(self.parts.len() / 2)));
        for part in codec::records(&self.parts, take_part).flatten() {
            decoder.decode(part).into_iter().for_each(|part| merged.merge(part));
        }
        merged
    }

    /// Prefetches where the next part will be written.
    pub fn prefetch(&self) {
        crate::prefetch::prefetch(self.parts.as_ptr_range().end);
    }

    pub fn heap_bytes(&self) -> usize {
        self.parts.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Unit;

    #[test]
    fn it_equals_the_merge_of_its_parts_and_stays_small() {
        let (mut encoded, mut wanted, mut random) =
            (EncodedTimer::default(), Timer::default(), fastrand::Rng::with_seed(1));
        for _ in 0..2000 {
            let mut part = Timer::new(if random.u8(..) > 0 { Unit::Milliseconds } else { Unit::Seconds });
            (0..random.u8(1..20)).for_each(|_| part.add(f64::from(random.u8(..)), 1.0));
            encoded.add(&part);
            wanted.merge(&part);
        }
        let Value::Timer(mut merged) = encoded.merged(&mut ValueDecoder::default()) else { panic!() };
        let fields = |timer: &Timer| (timer.unit, timer.count, timer.sum, timer.min, timer.max);
        assert_eq!((fields(&merged), merged.sorted_bins()), (fields(&wanted), wanted.sorted_bins()));
        assert!(encoded.heap_bytes() < 8192, "{}", encoded.heap_bytes());
    }
}
