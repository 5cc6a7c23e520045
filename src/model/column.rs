//! One series' buckets of one step, in order, as an array for each field. Stores read into these, and
//! queries sum whole arrays without making a [`Value`] of each bucket.

use std::ops::Range;

use super::{Gauge, Kind, Level, Micros, Number, Set, Stat, Timer, Unit, Value};

/// How much of each bucket is wanted. A store may give more, and decodes less if less is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Of a gauge, only `last`. Otherwise as [`Detail::Summary`].
    Last,
    /// Of a gauge, also `min` and `max`.
    Extremes,
    /// Of a gauge, all but `min`, `max` and its sums. That is enough to know its level at any time.
    Times,
    /// All but a timer's bins.
    Summary,
    Full,
}

impl Detail {
    pub fn has_extremes(self) -> bool {
        self == Detail::Extremes || self >= Detail::Summary
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    /// The indexes of the buckets that have samples, rising. Each array of `values` has an item for
    /// each of them, unless `detail` leaves it empty.
    pub buckets: Vec<u32>,
    pub values: ColumnValues,
    pub detail: Detail,
    /// Buckets whose stored bytes cannot be read. What `values` has for them is incomplete.
    pub unreadable: Vec<Range<u32>>,
}

#[derive(Clone, Debug)]
pub enum ColumnValues {
    Counter(Counters),
    Gauge(Gauges),
    Set(Vec<Set>),
    Timer(Timers),
}

/// A bucket's amount is its `whole` plus its `rest`.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub whole: Vec<i64>,
    /// Fractions, and what does not fit 64 bits. It is empty if every bucket's is zero.
    pub rest: Vec<Number>,
}

/// The fields of a [`Stat`].
#[derive(Clone, Debug, Default)]
pub struct Gauges {
    pub last: Vec<f64>,
    pub count: Vec<u64>,
    pub sum: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
    pub stamp: Vec<Micros>,
    /// Set for an hour or a day once compaction has summarised its minutes, and unset by a later sample.
    pub level: Vec<Option<Level>>,
    /// [`Gauge::lasts`], at any detail. Zeros at the end may be left out.
    pub lasts: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Timers {
    pub unit: Vec<Unit>,
    pub count: Vec<f64>,
    pub sum: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
    /// Where each bucket's bins end in `bins` and `weights`. Within a bucket, bins rise.
    pub ends: Vec<u32>,
    pub bins: Vec<i32>,
    pub weights: Vec<f64>,
}

impl Counters {
    pub fn get(&self, position: usize) -> Number {
        let mut number = Number::from(self.whole[position]);
        number += self.rest.get(position).copied().unwrap_or_default();
        number
    }

    fn push(&mut self, number: Number) {
        let whole = i64::try_from(number.whole).unwrap_or(0);
        let rest = Number { whole: number.whole - i128::from(whole), ..number };
        if rest != Number::default() || !self.rest.is_empty() {
            self.rest.resize(self.whole.len(), Number::default());
            self.rest.push(rest);
        }
        self.whole.push(whole);
    }
}

impl Gauges {
    /// Needs [`Detail::Summary`].
    pub fn get(&self, position: usize) -> Stat {
        let [sum, min, max, last] = [&self.sum, &self.min, &self.max, &self.last].map(|field| field[position]);
        Stat { count: self.count[position], sum, min, max, last, stamp: self.stamp[position] }
    }

    #[inline]
    pub fn lasts(&self, position: usize) -> u32 {
        self.lasts.get(position).copied().unwrap_or(0)
    }

    /// The last of these positions that has a stored sum. Earlier minutes say nothing of how steadily a gauge reports.
    #[inline]
    pub fn last_sum(&self, positions: Range<usize>) -> Option<usize> {
        (positions.start..positions.end.min(self.lasts.len())).rfind(|position| self.lasts[*position] > 0)
    }

    fn push(&mut self, gauge: &Gauge, stat: Stat, detail: Detail) {
        if gauge.lasts > 0 {
            self.lasts.resize(self.last.len(), 0);
            self.lasts.push(gauge.lasts);
        }
        self.last.push(stat.last);
        if detail.has_extremes() {
            self.min.push(stat.min);
            self.max.push(stat.max);
        }
        if detail >= Detail::Times {
            self.count.push(stat.count);
            self.stamp.push(stat.stamp);
            self.level.push(Some(gauge.level).filter(|level| level.minutes > 0));
        }
        if detail >= Detail::Summary {
            self.sum.push(stat.sum);
        }
    }
}

impl Timers {
    /// The positions of a bucket's bins. Needs [`Detail::Full`].
    pub fn bins_of(&self, position: usize) -> Range<usize> {
        position.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[position] as usize
    }

    /// Needs [`Detail::Full`].
    pub fn get(&self, position: usize) -> Timer {
        let bins = self.bins_of(position).map(|bin| (self.bins[bin], self.weights[bin])).collect();
        let mut timer = Timer::from_sorted_bins(self.unit[position], bins);
        [timer.count, timer.sum, timer.min, timer.max] =
            [&self.count, &self.sum, &self.min, &self.max].map(|field| field[position]);
        timer
    }

    fn push(&mut self, timer: &mut Timer, detail: Detail) {
        self.unit.push(timer.unit);
        self.count.push(timer.count);
        self.sum.push(timer.sum);
        self.min.push(timer.min);
        self.max.push(timer.max);
        if detail == Detail::Full {
            let bins = timer.sorted_bins();
            self.bins.extend(bins.iter().map(|bin| bin.0));
            self.weights.extend(bins.iter().map(|bin| bin.1));
            self.ends.push(self.bins.len() as u32);
        }
    }
}

impl Column {
    pub fn new(kind: Kind, detail: Detail) -> Column {
        let values = match kind {
            Kind::Counter => ColumnValues::Counter(Counters::default()),
            Kind::Gauge => ColumnValues::Gauge(Gauges::default()),
            Kind::Set => ColumnValues::Set(Vec::new()),
            Kind::Timer => ColumnValues::Timer(Timers::default()),
        };
        Column { buckets: Vec::new(), values, detail, unreadable: Vec::new() }
    }

    pub fn kind(&self) -> Kind {
        match self.values {
            ColumnValues::Counter(_) => Kind::Counter,
            ColumnValues::Gauge(_) => Kind::Gauge,
            ColumnValues::Set(_) => Kind::Set,
            ColumnValues::Timer(_) => Kind::Timer,
        }
    }

    /// The bucket at this position in `buckets`. Needs [`Detail::Full`], or for a gauge [`Detail::Summary`].
    pub fn value(&self, position: usize) -> Value {
        match &self.values {
            ColumnValues::Counter(counters) => Value::Counter(counters.get(position)),
            ColumnValues::Gauge(gauges) => {
                let level = gauges.level[position].unwrap_or_default();
                Value::Gauge(Box::new(Gauge { level, lasts: gauges.lasts(position), ..gauges.get(position).into() }))
            }
            ColumnValues::Set(sets) => Value::Set(Box::new(sets[position].clone())),
            ColumnValues::Timer(timers) => Value::Timer(Box::new(timers.get(position))),
        }
    }

    /// Each bucket's index and [value](Column::value).
    pub fn parts(&self) -> impl Iterator<Item = (u32, Value)> {
        self.buckets.iter().enumerate().map(|(position, index)| (*index, self.value(position)))
    }

    /// Adds parts of buckets, given in their order of arrival. Unless all are after its last bucket,
    /// it needs [`Detail::Full`]. A part of another type is ignored.
    pub fn merge(&mut self, mut parts: Vec<(u32, Value)>, now: Micros) {
        parts.retain(|part| part.1.kind() == self.kind());
        let Some(first) = parts.iter().map(|part| part.0).min() else { return };
        let kept = self.buckets.partition_point(|bucket| *bucket < first);
        let own = (kept..self.buckets.len()).map(|position| (self.buckets[position], self.value(position)));
        let mut all: Vec<_> = own.chain(parts).collect();
        // The sort is stable, so each bucket's parts stay in order.
        all.sort_by_key(|part| part.0);
        self.truncate(kept);
        let mut all = all.into_iter().peekable();
        while let Some((bucket, mut value)) = all.next() {
            while let Some((_, later)) = all.next_if(|next| next.0 == bucket) {
                value.merge_at(&later, now);
            }
            self.push(bucket, value);
        }
    }

    fn push(&mut self, bucket: u32, value: Value) {
        match (&mut self.values, value) {
            (ColumnValues::Counter(counters), Value::Counter(number)) => counters.push(number),
            (ColumnValues::Gauge(gauges), Value::Gauge(gauge)) => match gauge.absolute {
                Some(stat) => gauges.push(&gauge, stat, self.detail),
                None => return,
            },
            (ColumnValues::Set(sets), Value::Set(set)) => sets.push(*set),
            (ColumnValues::Timer(timers), Value::Timer(mut timer)) => timers.push(&mut timer, self.detail),
            _ => return,
        }
        self.buckets.push(bucket);
    }

    /// Keeps the first `len` buckets, and the memory of all.
    pub fn truncate(&mut self, len: usize) {
        self.buckets.truncate(len);
        match &mut self.values {
            ColumnValues::Counter(Counters { whole, rest }) => {
                whole.truncate(len);
                rest.truncate(len);
            }
            ColumnValues::Gauge(Gauges { last, count, sum, min, max, stamp, level, lasts }) => {
                [last, sum, min, max].into_iter().for_each(|field| field.truncate(len));
                count.truncate(len);
                stamp.truncate(len);
                level.truncate(len);
                lasts.truncate(len);
            }
            ColumnValues::Set(sets) => sets.truncate(len),
            ColumnValues::Timer(Timers { unit, count, sum, min, max, ends, bins, weights }) => {
                [count, sum, min, max].into_iter().for_each(|field| field.truncate(len));
                unit.truncate(len);
                ends.truncate(len);
                bins.truncate(ends.last().map_or(0, |end| *end as usize));
                weights.truncate(bins.len());
            }
        }
    }
}
