//! What a spelling was resolved to, and how its values are read.

use crate::model::Micros;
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
    Count(i64),
    /// A count that is not whole.
    Fraction(f64),
    Set(f64),
    Shift(f64),
    Observe {
        value: f64,
        weight: f64,
    },
    Member(&'a [u8]),
}

impl Target {
    /// For a sample with this time of its own. A dated gauge is absolute.
    #[inline(always)]
    pub fn at(self, time: Option<Micros>) -> Target {
        if time.is_some() && self.op == Op::Gauge { Target { op: Op::AbsoluteGauge, ..self } } else { self }
    }

    /// Hands a good value to `take`. Inlined at each of these calls, that need not ask again what it is given.
    #[inline(always)]
    pub fn read<'a>(&self, text: &'a [u8], scale: f64, take: impl FnOnce(Reading<'a>)) -> Result<(), Reason> {
        if self.op == Op::Member {
            if text.is_empty() || !text.is_ascii() && str::from_utf8(text).is_err() {
                return Err(Reason::BadValue);
            }
            take(Reading::Member(text));
            return Ok(());
        }
        let bounded = |size: f64| if size <= LARGEST { Ok(()) } else { Err(Reason::Overflow) };
        match (self.op, amount(text).ok_or(Reason::BadValue)?) {
            (Op::Count, Amount::Whole(whole)) if self.weight * scale == 1.0 => take(Reading::Count(whole)),
            (Op::Count, amount) => take(weighted(amount, self.weight * scale).ok_or(Reason::Overflow)?),
            (Op::Gauge, amount) if matches!(text, [b'+' | b'-', ..]) => {
                let delta = amount.as_f64() * scale;
                bounded(delta.abs())?;
                take(Reading::Shift(delta));
            }
            (Op::Gauge | Op::AbsoluteGauge, amount) => {
                let level = amount.as_f64() * scale;
                // A level is not added to anything, so it may be as large as a float.
                bounded(level * 0.0)?;
                take(Reading::Set(level));
            }
            (op, amount) => {
                let value = if op == Op::TimeInSeconds { amount.as_f64() / 1000.0 } else { amount.as_f64() } * scale;
                bounded(value.abs().max(1.0) * self.weight)?;
                take(Reading::Observe { value, weight: self.weight });
            }
        }
        Ok(())
    }
}

#[inline]
fn weighted(amount: Amount, factor: f64) -> Option<Reading<'static>> {
    const BEYOND: f64 = i64::MAX as f64;
    let is_whole = |real: f64| real.abs() < BEYOND && real as i64 as f64 == real;
    match (amount, amount.as_f64() * factor) {
        (Amount::Whole(whole), _) if is_whole(factor) => whole.checked_mul(factor as i64).map(Reading::Count),
        (_, real) if is_whole(real) => Some(Reading::Count(real as i64)),
        (_, real) => (real.abs() < BEYOND).then_some(Reading::Fraction(real)),
    }
}
