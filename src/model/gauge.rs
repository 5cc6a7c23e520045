//! Gauges. A run of samples is kept so that it can be applied later, to a value not yet known.

use serde::{Deserialize, Serialize};

use super::{Level, Micros, is_in_future};

/// A summary of readings. The field order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    pub last: f64,
    /// When `last` was read.
    pub stamp: Micros,
}

impl Stat {
    pub fn of(value: f64, stamp: Micros) -> Stat {
        Stat { count: 1, sum: value, min: value, max: value, last: value, stamp }
    }

    /// On equal stamps, `other` is the later.
    #[inline]
    pub fn merge(&mut self, other: &Stat) {
        self.count = self.count.saturating_add(other.count);
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        if other.stamp >= self.stamp {
            (self.last, self.stamp) = (other.last, other.stamp);
        }
    }

    /// Offsets turned into readings, which are no older than their base.
    fn based_on(&self, base: f64, stamp: Micros) -> Stat {
        Stat {
            count: self.count,
            sum: self.sum + base * self.count as f64,
            min: self.min + base,
            max: self.max + base,
            last: self.last + base,
            stamp: self.stamp.max(stamp),
        }
    }
}

/// A gauge's present value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Current {
    pub value: f64,
    pub stamp: Micros,
}

impl Current {
    /// Makes a value that a wrong clock dated in the future give way to any sample.
    pub fn forget_future_stamp(&mut self, now: Micros) {
        if is_in_future(self.stamp, now) {
            self.stamp = 0;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    /// The readings before the first absolute value, as offsets from the stored one.
    pub relative: Option<Stat>,
    /// The readings from the first absolute value on. A stored bucket has only these.
    pub absolute: Option<Stat>,
    /// Of a whole hour or day that is on its way to another series or store. It has no minutes otherwise.
    #[serde(skip)]
    pub level: Level,
    /// If its last reading is a stored sum of gauges: for how many minutes that holds, counting its own. Otherwise 0.
    #[serde(skip)]
    pub lasts: u32,
}

impl Gauge {
    #[inline]
    pub fn set(&mut self, value: f64, stamp: Micros) {
        extend(&mut self.absolute, Stat::of(value, stamp));
    }

    pub fn shift(&mut self, delta: f64, stamp: Micros) {
        self.merge(&Gauge { relative: Some(Stat::of(delta, stamp)), ..Gauge::default() });
    }

    /// Appends samples that came later.
    pub fn merge(&mut self, later: &Gauge) {
        self.level = Level::default();
        if self.lasts != later.lasts && (later.relative.is_some() || later.stamp() >= self.stamp()) {
            self.lasts = later.lasts;
        }
        if let Some(offsets) = later.relative {
            let run = if self.absolute.is_some() { &mut self.absolute } else { &mut self.relative };
            let readings = run.map_or(offsets, |base| offsets.based_on(base.last, base.stamp));
            extend(run, readings);
        }
        if let Some(readings) = later.absolute {
            extend(&mut self.absolute, readings);
        }
    }

    /// Whether it has nothing but readings, as all gauges have that come from the wire.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.level.minutes == 0 && self.lasts == 0
    }

    /// When its last sample was read.
    pub fn stamp(&self) -> Micros {
        self.absolute.or(self.relative).map_or(0, |stat| stat.stamp)
    }

    /// Applies the samples to `current`, and returns them as a bucket records them.
    pub fn resolve(&self, current: &mut Current) -> Gauge {
        let mut absolute = self.relative.map(|offsets| offsets.based_on(current.value, current.stamp));
        if let Some(readings) = self.absolute {
            extend(&mut absolute, readings);
        }
        if let Some(stat) = absolute.filter(|stat| stat.stamp >= current.stamp) {
            *current = Current { value: stat.last, stamp: stat.stamp };
        }
        Gauge { relative: None, absolute, ..*self }
    }
}

impl From<Stat> for Gauge {
    fn from(stat: Stat) -> Gauge {
        Gauge { absolute: Some(stat), ..Gauge::default() }
    }
}

#[inline]
fn extend(run: &mut Option<Stat>, more: Stat) {
    match run {
        Some(stat) => stat.merge(&more),
        None => *run = Some(more),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deltas_apply_to_the_stored_value_until_one_is_set() {
        let mut gauge = Gauge::default();
        gauge.shift(5.0, 1);
        gauge.shift(-2.0, 2);
        gauge.set(1.0, 3);
        gauge.shift(1.0, 4);
        let mut current = Current { value: 100.0, stamp: 0 };
        let stat = gauge.resolve(&mut current).absolute.unwrap();
        assert_eq!(stat, Stat { count: 4, sum: 211.0, min: 1.0, max: 105.0, last: 2.0, stamp: 4 });
        assert_eq!(current, Current { value: 2.0, stamp: 4 });
    }

    #[test]
    fn the_end_of_a_sum_stays_until_a_later_reading() {
        let mut sum = Gauge { lasts: 1, ..Stat::of(7.0, 10).into() };
        let lasts = [9, 11].map(|stamp| {
            sum.merge(&Stat::of(1.0, stamp).into());
            sum.lasts
        });
        assert_eq!(lasts, [1, 0]);
    }

    #[test]
    fn a_value_from_the_future_gives_way() {
        let mut current = Current { value: 1000.0, stamp: 8 * 3600 * crate::model::SECOND };
        current.forget_future_stamp(10);
        Gauge::from(Stat::of(5.0, 9)).resolve(&mut current);
        assert_eq!(current, Current { value: 5.0, stamp: 9 });
    }

    #[test]
    fn an_older_value_leaves_the_current_one() {
        let mut current = Current { value: 7.0, stamp: 10 };
        Gauge::from(Stat::of(1.0, 9)).resolve(&mut current);
        assert_eq!(current.value, 7.0);
    }
}
