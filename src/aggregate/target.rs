//! What a spelling was resolved to, and how its values are read.

use crate::model::{Micros, Number};
use crate::parse::{Amount, Reason, amount};

/// Sums of values this large still cannot reach infinity.
const LARGEST: f64 = 1e290;
/// The cell of a spelling that a rule drops.
pub(super) const DROPPED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Op {
    Count,
    /// A sign makes the value a delta.
    Gauge,
    AbsoluteGauge,
    Time,
    /// Mapped milliseconds.
    TimeInSeconds,
    Member,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub weight: f64,
    pub cell: u32,
    /// A place in the shard's list of scales; 0 is no scale.
    pub scale: u16,
    pub op: Op,
}

/// A value that has passed every check.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reading<'a> {
    Count(Number),
    Set(f64),
    Shift(f64),
    Observe { value: f64, weight: f64 },
    Member(&'a [u8]),
}

impl Target {
    /// For a sample with this time of its own. A dated gauge is absolute.
    #[inline(always)]
    pub fn at(self, time: Option<Micros>) -> Target {
        if time.is_some() && self.op == Op::Gauge { Target { op: Op::AbsoluteGauge, ..self } } else { self }
    }

    #[inline(always)]
    pub fn read<'a>(&self, text: &'a [u8], scales: &[f64]) -> Result<Reading<'a>, Reason> {
        if self.op == Op::Member {
            let valid = !text.is_empty() && (text.is_ascii() || str::from_utf8(text).is_ok());
            return if valid { Ok(Reading::Member(text)) } else { Err(Reason::BadValue) };
        }
        let amount = amount(text).ok_or(Reason::BadValue)?;
        let scale = scales[usize::from(self.scale)];
        if self.op == Op::Count {
            return count(amount, self.weight * scale).map(Reading::Count).ok_or(Reason::Overflow);
        }
        let value = if self.op == Op::TimeInSeconds { amount.as_f64() / 1000.0 } else { amount.as_f64() } * scale;
        let (reading, size) = match self.op {
            Op::Gauge if matches!(text, [b'+' | b'-', ..]) => (Reading::Shift(value), value.abs()),
            // A level is not added to anything, so it may be as large as a float.
            Op::Gauge | Op::AbsoluteGauge => (Reading::Set(value), value * 0.0),
            _ => (Reading::Observe { value, weight: self.weight }, value.abs().max(1.0) * self.weight),
        };
        if size <= LARGEST { Ok(reading) } else { Err(Reason::Overflow) }
    }
}

#[inline(always)]
fn count(amount: Amount, factor: f64) -> Option<Number> {
    const BEYOND: f64 = i64::MAX as f64;
    match amount {
        Amount::Whole(whole) if factor == 1.0 => Some(whole.into()),
        Amount::Whole(whole) if factor.abs() < BEYOND && factor as i64 as f64 == factor => {
            whole.checked_mul(factor as i64).map(Number::from)
        }
        _ => {
            let real = amount.as_f64() * factor;
            (real.abs() < BEYOND).then(|| if real as i64 as f64 == real { (real as i64).into() } else { real.into() })
        }
    }
}
