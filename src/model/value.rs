//! What a series gathered over some time, of any type, and its stored form.

use super::codec::{self, Damaged};
use super::{Gauge, Kind, Level, Micros, Number, Set, Stat, Timer, bin_of, is_in_future};

#[derive(Clone, Debug)]
pub enum Value {
    Counter(Number),
    Gauge(Box<Gauge>),
    Set(Box<Set>),
    Timer(Box<Timer>),
}

/// A [`Value`] that is kept in some other form.
#[derive(Clone, Copy, Debug)]
pub enum ValueRef<'a> {
    Counter(Number),
    Gauge(&'a Gauge),
    Set(&'a Set),
    Timer(&'a Timer),
}

impl ValueRef<'_> {
    pub fn owned(self) -> Value {
        match self {
            ValueRef::Counter(number) => Value::Counter(number),
            ValueRef::Gauge(gauge) => Value::Gauge(Box::new(*gauge)),
            ValueRef::Set(set) => Value::Set(Box::new(set.clone())),
            ValueRef::Timer(timer) => Value::Timer(Box::new(timer.clone())),
        }
    }

    /// The type's letter, then the value. A thin series has one sample in most flushes. That is written
    /// short, after the letter in capitals. A sketch that is not settled has to be copied.
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        let is_single = |sample: f64, fields: [f64; 3]| fields.iter().all(|field| field.to_bits() == sample.to_bits());
        match self {
            ValueRef::Counter(number) if number.fraction == 0.0 => codec::put(out, &(b'c', number.whole)),
            ValueRef::Counter(number) => codec::put(out, &(b'c', number.whole, number.fraction)),
            ValueRef::Gauge(gauge) if !gauge.is_plain() => codec::put(out, &(b'g', gauge, gauge.level, gauge.lasts)),
            ValueRef::Gauge(Gauge { relative: None, absolute: Some(stat @ Stat { count: 1, .. }), .. })
                if is_single(stat.last, [stat.sum, stat.min, stat.max]) =>
            {
                codec::put(out, &(b'G', stat.last, stat.stamp));
            }
            ValueRef::Gauge(gauge) => codec::put(out, &(b'g', gauge)),
            ValueRef::Set(set) => {
                out.push(b's');
                set.encode(out);
            }
            ValueRef::Timer(timer)
                if timer.count == 1.0
                    && is_single(timer.min, [timer.sum, timer.max, timer.min])
                    && timer.has_only(bin_of(timer.min)) =>
            {
                codec::put(out, &(b'T', timer.unit, timer.min));
            }
            ValueRef::Timer(timer) => {
                out.push(b't');
                timer.encode(out);
            }
        }
    }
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

    #[inline]
    pub fn borrowed(&self) -> ValueRef<'_> {
        match self {
            Value::Counter(number) => ValueRef::Counter(*number),
            Value::Gauge(gauge) => ValueRef::Gauge(gauge),
            Value::Set(set) => ValueRef::Set(set),
            Value::Timer(timer) => ValueRef::Timer(timer),
        }
    }

    /// Adds what came later. A value of another type is ignored.
    pub fn merge(&mut self, later: &Value) {
        self.merge_ref(later.borrowed());
    }

    #[inline]
    pub fn merge_ref(&mut self, later: ValueRef) {
        match (self, later) {
            (Value::Counter(number), ValueRef::Counter(more)) => *number += more,
            (Value::Gauge(gauge), ValueRef::Gauge(more)) => gauge.merge(more),
            (Value::Set(set), ValueRef::Set(more)) => set.merge(more),
            (Value::Timer(timer), ValueRef::Timer(more)) => timer.merge(more),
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

    /// As [`ValueRef::encode`]. A sketch is settled in place, hence `mut`.
    pub fn encode(&mut self, out: &mut Vec<u8>) {
        match self {
            Value::Set(set) => set.settle(),
            Value::Timer(timer) => timer.settle(),
            Value::Counter(_) | Value::Gauge(_) => {}
        }
        self.borrowed().encode(out);
    }

    #[inline]
    pub fn kind_of(bytes: &[u8]) -> Result<Kind, Damaged> {
        bytes.first().map(u8::to_ascii_lowercase).and_then(Kind::from_letter).ok_or(Damaged)
    }

    pub fn decode(bytes: &[u8]) -> Result<Value, Damaged> {
        let mut value = Value::empty(Value::kind_of(bytes)?);
        value.overwrite(bytes).map(|()| value)
    }

    /// For bytes of its own type.
    #[inline]
    fn overwrite(&mut self, bytes: &[u8]) -> Result<(), Damaged> {
        let (is_single, mut bytes) = (bytes[0].is_ascii_uppercase(), &bytes[1..]);
        match self {
            Value::Counter(number) => {
                let whole = codec::take(&mut bytes)?;
                *number = Number { whole, fraction: if bytes.is_empty() { 0.0 } else { codec::take(&mut bytes)? } };
            }
            Value::Gauge(gauge) if is_single => {
                let (value, stamp) = codec::take(&mut bytes)?;
                **gauge = Stat::of(value, stamp).into();
            }
            Value::Gauge(gauge) => {
                let readings = codec::take(&mut bytes)?;
                let (level, lasts) = if bytes.is_empty() { (Level::default(), 0) } else { codec::take(&mut bytes)? };
                **gauge = Gauge { level, lasts, ..readings };
            }
            Value::Set(set) => set.overwrite(bytes)?,
            Value::Timer(timer) if is_single => {
                let (unit, sample) = codec::take(&mut bytes)?;
                timer.set_only(unit, sample);
            }
            Value::Timer(timer) => timer.overwrite(bytes)?,
        }
        Ok(())
    }
}

/// Decodes one value after another into the same memory.
pub struct ValueDecoder([Value; 4]);

impl Default for ValueDecoder {
    fn default() -> ValueDecoder {
        ValueDecoder(Kind::ALL.map(Value::empty))
    }
}

impl ValueDecoder {
    #[inline]
    pub fn decode(&mut self, bytes: &[u8]) -> Result<&mut Value, Damaged> {
        let value = &mut self.0[Value::kind_of(bytes)? as usize];
        value.overwrite(bytes).map(|()| value)
    }
}
