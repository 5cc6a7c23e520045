//! Finds separators that are a few bytes apart. `memchr` starts anew for each, while this reads 64 bytes at once.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::scan::{WINDOW, window};

/// The positions of two bytes in a text. Neither may be a newline.
pub struct Separators<'a> {
    text: &'a [u8],
    wanted: [u8; 2],
    /// The end of the window that was read last.
    end: usize,
    /// A bit for each match in that window that is still to be given.
    matches: u64,
}

impl<'a> Separators<'a> {
    #[inline]
    pub fn new(text: &'a [u8], wanted: [u8; 2]) -> Separators<'a> {
        Separators { text, wanted, end: 0, matches: 0 }
    }
}

fn matches_in_window(text: &[u8], [one, other]: [u8; 2]) -> u64 {
    dispatch!(Level::new(), simd => {
        let bytes = window(simd, text);
        bytes.simd_eq(one).to_bitmask() | bytes.simd_eq(other).to_bitmask()
    })
}

impl Iterator for Separators<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while self.matches == 0 {
            let rest = self.text.get(self.end..).filter(|rest| !rest.is_empty())?;
            (self.matches, self.end) = (matches_in_window(rest, self.wanted), self.end + WINDOW);
        }
        let position = self.end - WINDOW + self.matches.trailing_zeros() as usize;
        self.matches &= self.matches - 1;
        Some(position)
    }
}

/// Gives the range of each tag, and where its key ends. That is the tag's own end if it has no value.
#[inline]
pub(super) fn for_each_tag(text: &[u8], [after_tag, after_key]: [u8; 2], mut take: impl FnMut(Range<usize>, usize)) {
    let (mut start, mut key_end) = (0, None);
    for end in Separators::new(text, [after_tag, after_key]).chain([text.len()]) {
        if text.get(end) == Some(&after_key) {
            key_end.get_or_insert(end);
        } else {
            take(std::mem::replace(&mut start, end + 1)..end, key_end.take().unwrap_or(end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_memchr_at_every_length() {
        let mut random = fastrand::Rng::with_seed(8);
        for length in (0..200).flat_map(|length| [length; 10]) {
            let odds = random.usize(2..100);
            let text: Vec<u8> = (0..length).map(|_| *b",:".get(random.usize(..odds)).unwrap_or(&b'x')).collect();
            assert!(Separators::new(&text, *b",:").eq(memchr::memchr2_iter(b',', b':', &text)));
        }
    }
}
