//! Cuts text into lines, and each line around its value, with the widest vectors that the processor has.
//!
//! Where a line ends cannot be predicted, so a typical line is scanned without a branch that
//! depends on its length.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::ShortKey;

/// Lines that are scanned, and then looked up, together.
pub const GROUP: usize = 64;
pub(super) const WINDOW: usize = 64;

/// A line, untrimmed and without its newline.
#[derive(Clone, Copy, Debug)]
pub struct ScannedLine<'a> {
    pub line: &'a [u8],
    /// The length of the key's head, which is where the value starts.
    head: u32,
    value_bytes: u32,
    /// 0 if it has no key.
    key_bytes: u32,
    has_timestamp: bool,
    /// Valid if the key fits.
    short: ShortKey,
}

const TIMESTAMP_BYTES: usize = "|T1234567890".len();

impl<'a> ScannedLine<'a> {
    const EMPTY: ScannedLine<'static> = ScannedLine {
        line: &[],
        head: 0,
        value_bytes: 0,
        key_bytes: 0,
        has_timestamp: false,
        short: ShortKey([0; ShortKey::BYTES]),
    };

    /// All between the first colon and the next bar. It is empty if the line has no such part.
    #[inline(always)]
    pub fn value(&self) -> &'a [u8] {
        &self.line[self.head as usize..][..self.value_bytes as usize]
    }

    /// A timestamp of ten digits at the end, where clients put it. It is not part of the key.
    #[inline(always)]
    pub fn seconds(&self) -> Option<i64> {
        let digits = self.line.last_chunk::<10>().filter(|_| self.has_timestamp)?;
        Some(digits.iter().fold(0, |seconds, digit| 10 * seconds + i64::from(digit - b'0')))
    }

    /// The line without its value: up to and with the first colon, and from the bar after the value.
    #[inline]
    pub fn key(&self) -> Option<(&'a [u8], &'a [u8])> {
        let (head, rest) = self.line.split_at(self.head as usize);
        (self.key_bytes > 0).then(|| (head, &rest[self.value_bytes as usize..][..self.key_bytes() - head.len()]))
    }

    #[inline(always)]
    pub fn key_bytes(&self) -> usize {
        self.key_bytes as usize
    }

    /// The key, if it fits.
    #[inline(always)]
    pub fn short(&self) -> Option<&ShortKey> {
        (1..=ShortKey::BYTES).contains(&self.key_bytes()).then_some(&self.short)
    }
}

pub struct Scanner<'a> {
    rest: &'a [u8],
    lines: [ScannedLine<'a>; GROUP],
    level: Level,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Scanner<'a> {
        Scanner { rest: text, lines: [ScannedLine::EMPTY; GROUP], level: Level::new() }
    }

    /// The next lines, up to [`GROUP`] of them.
    #[inline(never)]
    pub fn next_group(&mut self) -> Option<&[ScannedLine<'a>]> {
        if self.rest.is_empty() {
            return None;
        }
        let (count, used) = dispatch!(self.level, simd => scan(simd, self.rest, &mut self.lines));
        self.rest = self.rest.get(used..).unwrap_or_default();
        Some(&self.lines[..count])
    }
}

/// Fills `lines`. Returns how many it found, and how many bytes of `text` they take.
#[inline(always)]
fn scan<'a, S: Simd>(simd: S, text: &'a [u8], lines: &mut [ScannedLine<'a>; GROUP]) -> (usize, usize) {
    let mut ends = [0; GROUP + WINDOW];
    let (count, mut start) = (find_ends(simd, text, &mut ends), 0);
    for (scanned, end) in lines.iter_mut().zip(&ends[..count]) {
        split_line(simd, &text[start..], *end - start, scanned);
        start = end + 1;
    }
    (count, start)
}

/// The first 64 bytes of `text`, padded with newlines.
#[inline(always)]
pub(super) fn window<S: Simd>(simd: S, text: &[u8]) -> u8x64<S> {
    match text.first_chunk() {
        Some(window) => u8x64::load_array_ref(simd, window),
        None => u8x64::load_array(simd, padded(text)),
    }
}

#[cold]
fn padded(text: &[u8]) -> [u8; WINDOW] {
    let mut window = [b'\n'; WINDOW];
    window[..text.len()].copy_from_slice(text);
    window
}

/// Writes the position of each line's end to `ends`, and returns the number of lines, up to [`GROUP`].
#[inline(always)]
fn find_ends<S: Simd>(simd: S, text: &[u8], ends: &mut [usize; GROUP + WINDOW]) -> usize {
    let (mut count, mut at) = (0, 0);
    while count < GROUP && at <= text.len() {
        let mut newlines = window(simd, &text[at..]).simd_eq(b'\n').to_bitmask();
        let found = newlines.count_ones() as usize;
        // Positions are written four at a time, to save branches. The next window overwrites the surplus.
        for four in ends[count..][..WINDOW].as_chunks_mut::<4>().0 {
            for end in four {
                *end = at + newlines.trailing_zeros() as usize;
                newlines &= newlines.wrapping_sub(1);
            }
            if newlines == 0 {
                break;
            }
        }
        (count, at) = (count + found, at + WINDOW);
    }
    let last = text.len() - usize::from(text.ends_with(b"\n"));
    let ends = &ends[..count.min(GROUP)];
    if at < text.len() { ends.len() } else { ends.partition_point(|end| *end <= last) }
}

/// Finds the value, timestamp and key of the line in the first `length` bytes of `text`.
#[inline(always)]
fn split_line<'a, S: Simd>(simd: S, text: &'a [u8], length: usize, scanned: &mut ScannedLine<'a>) {
    const INDEXES: [u8; WINDOW] = {
        let (mut indexes, mut index) = ([0; WINDOW], 0);
        while index < WINDOW {
            indexes[index] = index as u8;
            index += 1;
        }
        indexes
    };
    let line = &text[..length];
    let has_timestamp = ends_in_timestamp(line);
    let without_timestamp = &line[..length - if has_timestamp { TIMESTAMP_BYTES } else { 0 }];
    let front = window(simd, text);
    let colons = front.simd_eq(b':').to_bitmask();
    // `x ^ (x - 1)` has every bit set up to the lowest one of `x`.
    let bars_after = front.simd_eq(b'|').to_bitmask() & !(colons ^ colons.wrapping_sub(1));
    let mut value = colons.trailing_zeros() as usize + 1..bars_after.trailing_zeros() as usize;
    if value.end >= without_timestamp.len().min(WINDOW) {
        value = find_value_slowly(without_timestamp);
    }
    let key_bytes = if value.is_empty() { 0 } else { without_timestamp.len() - value.len() };
    let indexes = u8x64::load_array(simd, INDEXES);
    // The key: bytes before the value come from the line, and the rest from the line shifted by the value's length.
    let joined = indexes.simd_lt(value.start as u8).select(front, window(simd, &text[value.len()..]));
    let short =
        ShortKey(indexes.simd_lt(key_bytes as u8).select(joined, u8x64::splat(simd, ShortKey::FILLER)).to_array());
    let [head, value_bytes, key_bytes] = [value.start, value.len(), key_bytes].map(|length| length as u32);
    *scanned = ScannedLine { line, head, value_bytes, key_bytes, has_timestamp, short };
}

/// For a line whose value does not end within the first window, or that has none.
#[inline(never)]
fn find_value_slowly(line: &[u8]) -> Range<usize> {
    let start = memchr::memchr(b':', line).map_or(line.len(), |colon| colon + 1);
    start..start + memchr::memchr(b'|', &line[start..]).unwrap_or(0)
}

#[inline(always)]
fn ends_in_timestamp(line: &[u8]) -> bool {
    let Some((before, [b'|', b'T', digits @ ..])) = line.split_last_chunk::<TIMESTAMP_BYTES>() else { return false };
    // Padding before the timestamp is part of a field, but at the end of a key it would look like padding
    // that the parser trims. Such a line keeps its timestamp in its key.
    digits.iter().fold(true, |all, digit| all & digit.is_ascii_digit())
        && before.last().is_some_and(u8::is_ascii_graphic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_plain_splitting_at_each_vector_width() {
        let mut random = fastrand::Rng::with_seed(3);
        for level in [Level::new(), Level::baseline()].repeat(3000) {
            let (filler, length) = (random.usize(1..100), random.usize(..1000));
            let piece = |_| *[":", "|", "\n", "|T1800000000\n"].get(random.usize(..4 + filler)).unwrap_or(&"x");
            let text: String = (0..length).map(piece).collect();
            let (mut scanner, mut lines) = (Scanner { level, ..Scanner::new(text.as_bytes()) }, Vec::new());
            while let Some(group) = scanner.next_group() {
                lines.extend_from_slice(group);
            }
            assert_eq!(lines.len(), text.lines().count());
            for (scanned, line) in lines.iter().zip(text.lines()) {
                let without_timestamp = line.strip_suffix("|T1800000000").filter(|before| !before.is_empty());
                assert_eq!(
                    (scanned.line, scanned.seconds()),
                    (line.as_bytes(), without_timestamp.map(|_| 1_800_000_000))
                );
                let (bytes, text) = (line.as_bytes(), without_timestamp.unwrap_or(line));
                let found =
                    text.split_once(':').and_then(|(name, rest)| Some((name.len() + 1, rest.split_once('|')?.0)));
                let (head, value) = found.unwrap_or_default();
                let key = (!value.is_empty()).then(|| (&bytes[..head], &bytes[head + value.len()..text.len()]));
                assert_eq!((scanned.value(), scanned.key()), (value.as_bytes(), key));
                assert_eq!(scanned.short().copied(), key.and_then(|(head, tail)| ShortKey::join(head, tail)));
            }
        }
    }
}
