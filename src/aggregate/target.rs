//! Which cell a line's samples go to, and how their text becomes an update of that cell.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::model::{Kind, Micros};
use crate::parse::{ParsedNumber, Reason, amount};

/// Sums of values this large still cannot reach infinity.
const MAX_MAGNITUDE: f64 = 1e290;
/// Stands for the cell of a line that a mapping rule drops.
pub(super) const DROPPED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SampleOp {
    Count,
    /// A sign makes the value a delta.
    Gauge,
    /// From a Datadog client, which sends negative values as they are.
    DatadogGauge,
    AbsoluteGauge,
    Time,
    /// Sent as `ms` and matched by a mapping rule, which converts it to seconds.
    TimeInSeconds,
    Member,
}

impl SampleOp {
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            SampleOp::Count => Kind::Counter,
            SampleOp::Gauge | SampleOp::DatadogGauge | SampleOp::AbsoluteGauge => Kind::Gauge,
            SampleOp::Time | SampleOp::TimeInSeconds => Kind::Timer,
            SampleOp::Member => Kind::Set,
        }
    }
}

/// How the text of a value is read.
#[derive(Clone, Copy, Debug)]
pub(super) struct SampleFormat {
    pub op: SampleOp,
    /// One over the sample rate.
    pub weight: f64,
    /// That of the mapping rule.
    pub scale: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SampleTarget {
    pub cell: u32,
    pub format: SampleFormat,
}

/// A [`SampleTarget`] as the cache holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct PackedTarget {
    pub cell: u32,
    /// An index in the shard's [`Formats`].
    pub format: u16,
}

/// The distinct formats of a shard's cached lines.
#[derive(Default)]
pub(super) struct Formats {
    all: Vec<SampleFormat>,
    indexes: HashMap<(SampleOp, u64, u64), u16>,
}

impl Formats {
    /// `None` if there is no room for a new format. Clients choose their sample rates, so those get only half of it.
    pub fn pack(&mut self, SampleTarget { cell, format }: SampleTarget) -> Option<PackedTarget> {
        let index = match self.indexes.entry((format.op, format.weight.to_bits(), format.scale.to_bits())) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let index = u16::try_from(self.all.len())
                    .ok()
                    .filter(|index| *index < if format.weight == 1.0 { u16::MAX } else { 1 << 15 })?;
                self.all.push(format);
                *new.insert(index)
            }
        };
        Some(PackedTarget { cell, format: index })
    }

    #[inline(always)]
    pub fn unpack(&self, PackedTarget { cell, format }: PackedTarget) -> SampleTarget {
        SampleTarget { cell, format: self.all[usize::from(format)] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sign {
    Plus,
    Minus,
    /// It is a change only if the gauge has had a `Plus`, and otherwise its new value.
    DatadogMinus,
}

/// A value that has passed every check.
#[derive(Clone, Copy, Debug)]
pub(super) enum Update<'a> {
    Count(i64),
    /// A count that is not whole.
    Fraction(f64),
    /// A gauge's new value.
    Set(f64),
    /// A change to a gauge.
    Shift(f64, Sign),
    Observe {
        value: f64,
        weight: f64,
    },
    Member(&'a [u8]),
}

impl SampleFormat {
    /// The format of a sample with this timestamp, if any. In a dated gauge a sign does not mean a change.
    #[inline(always)]
    pub fn at(self, time: Option<Micros>) -> SampleFormat {
        if time.is_some() && matches!(self.op, SampleOp::Gauge | SampleOp::DatadogGauge) {
            SampleFormat { op: SampleOp::AbsoluteGauge, ..self }
        } else {
            self
        }
    }

    /// Parses a value and, if it is valid, passes it to `take`. That is a callback so that it is inlined
    /// into each arm here, and need not match on the update again.
    #[inline(always)]
    pub fn read<'a>(&self, text: &'a [u8], take: impl FnOnce(Update<'a>)) -> Result<(), Reason> {
        if self.op == SampleOp::Member {
            if text.is_empty() || !text.is_ascii() && str::from_utf8(text).is_err() {
                return Err(Reason::BadValue);
            }
            take(Update::Member(text));
            return Ok(());
        }
        let scale = self.scale;
        let bounded = |size: f64| if size <= MAX_MAGNITUDE { Ok(()) } else { Err(Reason::Overflow) };
        match (self.op, amount(text).ok_or(Reason::BadValue)?) {
            (SampleOp::Count, ParsedNumber::Whole(whole)) if self.weight * scale == 1.0 => take(Update::Count(whole)),
            (SampleOp::Count, amount) => take(weighted(amount, self.weight * scale).ok_or(Reason::Overflow)?),
            (SampleOp::Gauge | SampleOp::DatadogGauge, amount) if matches!(text, [b'+' | b'-', ..]) => {
                let delta = amount.as_f64() * scale;
                bounded(delta.abs())?;
                let minus = if self.op == SampleOp::Gauge { Sign::Minus } else { Sign::DatadogMinus };
                take(Update::Shift(delta, if text[0] == b'+' { Sign::Plus } else { minus }));
            }
            (SampleOp::Gauge | SampleOp::DatadogGauge | SampleOp::AbsoluteGauge, amount) => {
                let level = amount.as_f64() * scale;
                // A level is not added to anything, so any finite one will do. Infinity times 0 is NaN, which fails.
                bounded(level * 0.0)?;
                take(Update::Set(level));
            }
            (op, amount) => {
                let value =
                    if op == SampleOp::TimeInSeconds { amount.as_f64() / 1000.0 } else { amount.as_f64() } * scale;
                bounded(value.abs().max(1.0) * self.weight)?;
                take(Update::Observe { value, weight: self.weight });
            }
        }
        Ok(())
    }
}

/// A counter sample times its weight and scale. `None` if that is beyond 64 bits.
#[inline]
fn weighted(amount: ParsedNumber, factor: f64) -> Option<Update<'static>> {
    const I64_LIMIT: f64 = i64::MAX as f64;
    let is_whole = |real: f64| real.abs() < I64_LIMIT && real as i64 as f64 == real;
    match (amount, amount.as_f64() * factor) {
        (ParsedNumber::Whole(whole), _) if is_whole(factor) => whole.checked_mul(factor as i64).map(Update::Count),
        (_, real) if is_whole(real) => Some(Update::Count(real as i64)),
        (_, real) => (real.abs() < I64_LIMIT).then_some(Update::Fraction(real)),
    }
}
