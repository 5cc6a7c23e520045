//! A counter's value. Whole amounts add up exactly, apart from the fractional ones.

use std::{fmt, ops::AddAssign};

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, packed(8))]
pub struct Number {
    pub whole: i128,
    /// The sum of the amounts that were not whole. It may be of any size.
    pub fraction: f64,
}

impl Number {
    /// The value, if it is whole and all its digits mean something.
    pub fn as_whole(self) -> Option<i128> {
        let (small, whole) = (self.fraction.abs() < 1e18, self.fraction as i64);
        (small && whole as f64 == self.fraction).then(|| self.whole.saturating_add(whole.into()))
    }

    pub fn as_f64(self) -> f64 {
        self.whole as f64 + self.fraction
    }

    /// Whether a bucket can hold it: both stores keep counters within i64.
    pub fn fits(self) -> bool {
        i64::try_from(self.whole.saturating_add(self.fraction as i128)).is_ok()
    }

    /// Reads a decimal number, as Redis prints one.
    pub fn parse(text: &str) -> Option<Number> {
        match text.parse() {
            Ok(whole) => Some(Number { whole, fraction: 0.0 }),
            Err(_) => text.parse().ok().filter(|value: &f64| value.is_finite()).map(Number::from),
        }
    }
}

impl From<i64> for Number {
    fn from(whole: i64) -> Number {
        Number { whole: whole.into(), fraction: 0.0 }
    }
}

impl From<f64> for Number {
    fn from(fraction: f64) -> Number {
        Number { whole: 0, fraction }
    }
}

impl AddAssign for Number {
    fn add_assign(&mut self, other: Number) {
        self.whole = self.whole.saturating_add(other.whole);
        self.fraction += other.fraction;
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.as_whole() {
            Some(whole) => whole.fmt(out),
            None => self.as_f64().fmt(out),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.as_whole() {
            Some(whole) => serializer.serialize_i128(whole),
            None => serializer.serialize_f64(self.as_f64()),
        }
    }
}
