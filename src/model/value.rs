//! What a series gathered over some time, of any type, and its stored form.

use super::codec::{self, Damaged};
use super::{Gauge, Kind, Level, Micros, Number, Set, Stat, Timer, bin_of, is_in_future};
use crate::prefetch::prefetch;

#[derive(Clone, Debug)]
pub enum Value {
    Counter(Number),
    Gauge(Box<Gauge>),
    Set(Box<Set>),
    Timer(Box<Timer>),
}

impl Value {
    pub fn empty(kind: Kind) -> Value {
        match kind {
            Kind::Counter => Value::Counter(Number::default()),
            Kind::Gauge => Value::Gauge(Box::default()),
            Kind::Set => Value::Set(Box::default()),
            Kind::Timer => Value::Timer(Box::default()),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Value::Counter(_) => Kind::Counter,
            Value::Gauge(_) => Kind::Gauge,
            Value::Set(_) => Kind::Set,
            Value::Timer(_) => Kind::Timer,
        }
    }

    /// Adds what came later. A value of another type is ignored.
    pub fn merge(&mut self, later: &Value) {
        match (self, later) {
            (Value::Counter(number), Value::Counter(more)) => *number += *more,
            (Value::Gauge(gauge), Value::Gauge(more)) => gauge.merge(more),
            (Value::Set(set), Value::Set(more)) => set.merge(more),
            (Value::Timer(timer), Value::Timer(more)) => timer.merge(more),
            _ => {}
        }
    }

    /// Like [`Value::merge`], but a gauge reading that a wrong clock dated in the future does not
    /// outrank the readings that arrived after it. `later` must not be empty.
    pub fn merge_at(&mut self, later: &Value, now: Micros) {
        if let Value::Gauge(gauge) = self {
            let runs = gauge.relative.iter_mut().chain(&mut gauge.absolute);
            runs.filter(|run| is_in_future(run.stamp, now)).for_each(|run| run.stamp = 0);
        }
        self.merge(later);
    }

    /// Prefetches what it points to.
    #[inline(always)]
    pub fn prefetch(&self) {
        match self {
            Value::Counter(_) => {}
            Value::Gauge(gauge) => prefetch(&gauge.absolute),
            Value::Set(set) => prefetch(&**set),
            Value::Timer(timer) => {
                prefetch(&**timer);
                prefetch(&timer.unit);
            }
        }
    }

    /// Prefetches where a sketch's next sample will be written.
    #[inline(always)]
    pub fn prefetch_samples(&self) {
        match self {
            Value::Set(set) => set.prefetch(),
            Value::Timer(timer) => timer.prefetch(),
            Value::Counter(_) | Value::Gauge(_) => {}
        }
    }

    /// The memory that a sketch holds.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Value::Set(set) => set.heap_bytes(),
            Value::Timer(timer) => timer.heap_bytes(),
            Value::Counter(_) | Value::Gauge(_) => 0,
        }
    }

    /// Merges into a place that may still be empty.
    pub fn merge_into(self, place: &mut Option<Value>) {
        match place {
            Some(earlier) => earlier.merge(&self),
            None => *place = Some(self),
        }
    }

    /// The type's letter, then the value. Sketches are put in order first, hence `mut`.
    pub fn encode(&mut self, out: &mut Vec<u8>) {
        if self.encode_single_sample(out) {
            return;
        }
        out.push(self.kind().letter());
        match self {
            Value::Counter(number) if number.fraction == 0.0 => codec::put(out, &{ number.whole }),
            Value::Counter(number) => codec::put(out, &(number.whole, number.fraction)),
            Value::Gauge(gauge) if !gauge.is_plain() => codec::put(out, &(&gauge, gauge.level, gauge.lasts)),
            Value::Gauge(gauge) => codec::put(out, gauge),
            Value::Set(set) => set.encode(out),
            Value::Timer(timer) => timer.encode(out),
        }
    }

    /// A thin series has one sample in most flushes. That is written short, after the type's letter in capitals.
    fn encode_single_sample(&mut self, out: &mut Vec<u8>) -> bool {
        let is_single = |sample: f64, fields: [f64; 3]| fields.iter().all(|field| field.to_bits() == sample.to_bits());
        match self {
            Value::Gauge(gauge)
                if let Gauge { relative: None, absolute: Some(stat @ Stat { count: 1, .. }), .. } = **gauge
                    && gauge.is_plain()
                    && is_single(stat.last, [stat.sum, stat.min, stat.max]) =>
            {
                codec::put(out, &(b'G', stat.last, stat.stamp));
            }
            Value::Timer(timer) if timer.count == 1.0 && is_single(timer.min, [timer.sum, timer.max, timer.min]) => {
                let sample = (timer.unit, timer.min);
                if timer.sorted_bins() != [(bin_of(sample.1), 1.0)] {
                    return false;
                }
                codec::put(out, &(b'T', sample));
            }
            _ => return false,
        }
        true
    }

    pub fn kind_of(bytes: &[u8]) -> Result<Kind, Damaged> {
        bytes.first().map(u8::to_ascii_lowercase).and_then(Kind::from_letter).ok_or(Damaged)
    }

    pub fn decode(bytes: &[u8]) -> Result<Value, Damaged> {
        let kind = Value::kind_of(bytes)?;
        let (is_single, mut bytes) = (bytes[0].is_ascii_uppercase(), &bytes[1..]);
        Ok(match kind {
            Kind::Gauge if is_single => {
                let (value, stamp) = codec::take(&mut bytes)?;
                Value::Gauge(Box::new(Stat::of(value, stamp).into()))
            }
            Kind::Timer if is_single => {
                let (unit, sample) = codec::take(&mut bytes)?;
                let mut timer = Timer::from_sorted_bins(unit, vec![(bin_of(sample), 1.0)]);
                (timer.count, timer.sum, timer.min, timer.max) = (1.0, sample, sample, sample);
                Value::Timer(Box::new(timer))
            }
            Kind::Counter => {
                let whole = codec::take(&mut bytes)?;
                let fraction = if bytes.is_empty() { 0.0 } else { codec::take(&mut bytes)? };
                Value::Counter(Number { whole, fraction })
            }
            Kind::Gauge => {
                let gauge = codec::take(&mut bytes)?;
                let (level, lasts) = if bytes.is_empty() { (Level::default(), 0) } else { codec::take(&mut bytes)? };
                Value::Gauge(Box::new(Gauge { level, lasts, ..gauge }))
            }
            Kind::Set => Value::Set(Box::new(Set::decode(bytes)?)),
            Kind::Timer => Value::Timer(Box::new(Timer::decode(bytes)?)),
        })
    }
}
