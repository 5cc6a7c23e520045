//! Cuts a datagram into lines, and each line around its value, 32 bytes at a time.

use wide::u8x32;

use super::{Amount, amount};

const WINDOW: usize = 64;

/// A line, untrimmed and without its newline.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scanned<'a> {
    pub line: &'a [u8],
    /// The first colon, and the first bar after it. Either lies past the line if there is none.
    colon: usize,
    bar: usize,
}

impl<'a> Scanned<'a> {
    /// The line up to and with its first colon, the value, and all from the bar that ends it.
    #[inline]
    pub fn parts(&self) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
        let (front, tail) = self.line.split_at_checked(self.bar).filter(|(_, tail)| !tail.is_empty())?;
        let (head, value) = front.split_at_checked(self.colon + 1)?;
        Some((head, value, tail))
    }

    /// The line without a timestamp of ten digits at its end, where clients put it, and that time.
    #[inline(always)]
    pub fn undated(self) -> (Scanned<'a>, Option<i64>) {
        if let Some((line, [b'|', b'T', digits @ ..])) = self.line.split_last_chunk::<12>()
            // What is trimmed from the end of a line is not trimmed before a field.
 && line.last().is_some_and(u8::is_ascii_graphic)
 && let Some(Amount::Whole(seconds)) = amount(digits)
        {
            return (Scanned { line, ..self }, Some(seconds));
        }
        (self, None)
    }
}

pub fn scan(bytes: &[u8]) -> impl Iterator<Item = Scanned<'_>> {
    Lines(bytes)
}

struct Lines<'a>(&'a [u8]);

impl<'a> Iterator for Lines<'a> {
    type Item = Scanned<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Scanned<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let scanned = first_line(self.0);
        self.0 = self.0.get(scanned.line.len() + 1..).unwrap_or_default();
        Some(scanned)
    }
}

#[inline(always)]
fn first_line(bytes: &[u8]) -> Scanned<'_> {
    let mut padded;
    let window = match bytes.first_chunk::<WINDOW>() {
        Some(window) => window,
        None => {
            padded = [b'\n'; WINDOW];
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        }
    };
    let (halves, _) = window.as_chunks::<32>();
    let (low, high) = (u8x32::from(halves[0]), u8x32::from(halves[1]));
    let places = |byte: u8| {
        let wanted = u8x32::splat(byte);
        u64::from(low.simd_eq(wanted).to_bitmask()) | u64::from(high.simd_eq(wanted).to_bitmask()) << 32
    };
    let colons = places(b':');
    let bars_after = places(b'|') & !(colons ^ colons.wrapping_sub(1));
    let first = |mask: u64| mask.trailing_zeros() as usize;
    let (mut end, mut colon, mut bar) = (first(places(b'\n')), first(colons), first(bars_after));
    if end == WINDOW {
        end = find(b'\n', bytes, WINDOW);
        if bar == WINDOW {
            colon = find(b':', &bytes[..end], colon);
            bar = find(b'|', &bytes[..end], colon);
        }
    }
    Scanned { line: &bytes[..end], colon, bar }
}

#[inline]
fn find(byte: u8, bytes: &[u8], from: usize) -> usize {
    memchr::memchr(byte, &bytes[from..]).map_or(bytes.len(), |place| from + place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_plain_splitting() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let filler = random.u8(1..100);
            let byte = |_| [b':', b'|', b'\n'].get(random.u8(..3 + filler) as usize).copied().unwrap_or(b'x');
            let text = String::from_utf8((0..usize::from(filler) * 3).map(byte).collect()).unwrap();
            let lines: Vec<_> = scan(text.as_bytes()).collect();
            assert_eq!(lines.len(), text.lines().count());
            for (scanned, line) in lines.iter().zip(text.lines()) {
                let value =
                    line.split_once(':').and_then(|(_, rest)| rest.split_once('|')).map(|parts| parts.0.as_bytes());
                assert_eq!((scanned.line, scanned.parts().map(|parts| parts.1)), (line.as_bytes(), value));
            }
        }
    }
}
