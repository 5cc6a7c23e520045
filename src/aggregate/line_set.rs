//! Some of the lines of one group, by their positions. It is built and walked without a branch for each line.

use crate::parse::GROUP;

#[derive(Clone, Copy, Default)]
pub(super) struct LineSet(u64);

const _: () = assert!(GROUP == u64::BITS as usize);

impl LineSet {
    #[inline]
    pub fn first(count: usize) -> LineSet {
        LineSet(!u64::MAX.unbounded_shl(count as u32))
    }

    #[inline]
    pub fn insert_if(&mut self, position: usize, is_wanted: bool) {
        self.0 |= u64::from(is_wanted) << position;
    }

    #[inline]
    pub fn remove(&mut self, position: usize) {
        self.0 &= !(1 << position);
    }

    #[inline]
    pub fn contains(self, position: usize) -> bool {
        self.0 & 1 << position != 0
    }
}

impl Iterator for LineSet {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let position = std::num::NonZero::new(self.0)?.trailing_zeros() as usize;
        self.0 &= self.0 - 1;
        Some(position)
    }
}
