//! A sample's number. Integers keep all 64 bits.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParsedNumber {
    Whole(i64),
    Real(f64),
}

impl ParsedNumber {
    #[inline]
    pub fn as_f64(self) -> f64 {
        match self {
            ParsedNumber::Whole(whole) => whole as f64,
            ParsedNumber::Real(real) => real,
        }
    }
}

const POWERS_OF_TEN: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];

/// `None` unless the bytes are one finite number.
#[inline(always)]
pub fn amount(bytes: &[u8]) -> Option<ParsedNumber> {
    match bytes {
        [digit @ b'0'..=b'9'] => Some(ParsedNumber::Whole((digit - b'0').into())),
        _ if let Some(number) = parse_word(bytes) => Some(number),
        _ => parse_digits(bytes),
    }
}

/// Both operands are exact as floats, so their quotient is the correctly rounded value.
#[inline(always)]
fn with_decimals(digits: i64, decimals: usize) -> ParsedNumber {
    if decimals == 0 {
        ParsedNumber::Whole(digits)
    } else {
        ParsedNumber::Real(digits as f64 / POWERS_OF_TEN[decimals])
    }
}

/// Four to eight digits, of which one may be a point, all in one word. A loop's end would be mispredicted.
#[inline(always)]
fn parse_word(bytes: &[u8]) -> Option<ParsedNumber> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let unused_bits = 8 * 8usize.checked_sub(bytes.len())?;
    let [first, last] = [bytes.first_chunk()?, bytes.last_chunk()?].map(|four| u32::from_le_bytes(*four) ^ 0x3030_3030);
    // The digits' values, with the last in the top byte and zeros before the first.
    let word = u64::from(first) << unused_bits | u64::from(last) << 32;
    let not_digits = (((word & (0x7f * EACH)) + 0x76 * EACH) | word) & (0x80 * EACH);
    // All the bits up to the end of the first byte that is no digit, or none.
    let through_point = if not_digits == 0 { 0 } else { not_digits ^ (not_digits - 1) };
    let (point, decimals) = (through_point ^ through_point >> 8, through_point.leading_zeros() as usize / 8 % 8);
    if not_digits & !through_point != 0 || (word ^ (u64::from(b'.' ^ b'0') * EACH)) & point != 0 || through_point == !0
    {
        return None;
    }
    let digits = word & !through_point | (word << 8) & through_point;
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(with_decimals(((fours * 10_000 + (fours >> 32)) & 0xffff_ffff) as i64, decimals))
}

#[inline]
fn parse_digits(bytes: &[u8]) -> Option<ParsedNumber> {
    if bytes.is_empty() {
        return None;
    }
    let (mut digits, mut decimals) = (0i64, 0);
    for (index, byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' if index < POWERS_OF_TEN.len() => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if decimals == 0 && index + 1 < bytes.len() => decimals = bytes.len() - index - 1,
            // A line with several values is first tried as if it had one.
            b':' => return None,
            _ => return parse_slowly(bytes),
        }
    }
    Some(with_decimals(digits, decimals))
}

/// Signs, exponents and long numbers.
fn parse_slowly(bytes: &[u8]) -> Option<ParsedNumber> {
    let text = str::from_utf8(bytes).ok()?;
    let whole = text.parse().ok().map(ParsedNumber::Whole);
    whole.or_else(|| text.parse().ok().filter(|real: &f64| real.is_finite()).map(ParsedNumber::Real))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..100_000 {
            let length = random.usize(..22).min(random.usize(..30));
            let bytes: Vec<u8> =
                (0..length).map(|_| *random.choice(b"01234567890123456789012345678..-+e/:\xb0").unwrap()).collect();
            assert_eq!(amount(&bytes), parse_slowly(&bytes), "{}", bytes.escape_ascii());
        }
    }
}
