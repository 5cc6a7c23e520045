//! A mergeable sketch of weighted samples.
//!
//! A sample is rounded to six bits of mantissa, which moves it by at most 1/128 (0.78%), and
//! samples that round alike share a bin. Bins are never collapsed, so the bound holds for every
//! percentile after any merge. The size is at most 64 bins for each power of two that is met.
//!
//! Timers in milliseconds and in seconds merge into one in milliseconds. Rounding a sample again would
//! break the bound, so those in seconds keep bins of their own: see [`converted_bin`].

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::bins::Bins;
use super::codec::{self, Damaged};

const DROPPED_BITS: u32 = 52 - 6;
/// Added to a bin of seconds in a timer of milliseconds. Other bins are within 2^17 of zero. This is part
/// of the stored format.
const CONVERTED: i32 = 1 << 19;

/// The order of the variants is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    #[default]
    Unknown,
    Milliseconds,
    Seconds,
}

impl Unit {
    pub fn symbol(self) -> Option<&'static str> {
        [None, Some("ms"), Some("s")][self as usize]
    }

    /// The unit of two timers once they are merged.
    #[inline]
    pub fn merged(self, other: Unit) -> Unit {
        match (self, other) {
            (Unit::Unknown, _) | (_, Unit::Unknown) => Unit::Unknown,
            (Unit::Seconds, Unit::Seconds) => Unit::Seconds,
            _ => Unit::Milliseconds,
        }
    }

    /// What a value is multiplied by to be in another unit. It is 1 if either is not known.
    #[inline]
    pub fn factor_to(self, other: Unit) -> f64 {
        match (self, other) {
            (Unit::Seconds, Unit::Milliseconds) => 1000.0,
            (Unit::Milliseconds, Unit::Seconds) => 0.001,
            _ => 1.0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Timer {
    pub unit: Unit,
    pub count: f64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    bins: Bins,
}

/// Bins sort as their values do.
#[inline]
pub fn bin_of(value: f64) -> i32 {
    let bin = ((value.abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as i32;
    if value < 0.0 { -bin } else { bin }
}

/// The bin that stands for 1,000 times the value of this one. It sorts after all that [`bin_of`] gives.
pub fn converted_bin(bin: i32) -> i32 {
    bin.saturating_add(CONVERTED)
}

fn is_converted(bin: i32) -> bool {
    bin >= CONVERTED / 2
}

/// The value that stands for every sample of a bin.
pub fn value_of(bin: i32) -> f64 {
    let (bin, factor) = if is_converted(bin) { (bin - CONVERTED, 1000.0) } else { (bin, 1.0) };
    f64::from_bits(u64::from(bin.unsigned_abs()) << DROPPED_BITS).copysign(bin.into()) * factor
}

/// The weight in these bins at or below a bound. The bound is rounded as samples are, so those that equal it count.
pub fn weight_up_to(bound: f64, bins: impl Iterator<Item = (i32, f64)>) -> f64 {
    let limit = value_of(bin_of(bound));
    bins.filter(|bin| value_of(bin.0) <= limit).map(|bin| bin.1).sum()
}

impl Timer {
    pub fn new(unit: Unit) -> Timer {
        Timer { unit, ..Timer::default() }
    }

    /// With room for this many samples or bins.
    pub(super) fn with_capacity(bins: usize) -> Timer {
        Timer::from_sorted_bins(Unit::Unknown, Vec::with_capacity(bins))
    }

    /// Its count, sum, min and max are still to be set.
    pub fn from_sorted_bins(unit: Unit, bins: Vec<(i32, f64)>) -> Timer {
        Timer { unit, bins: Bins::from_sorted(bins), ..Timer::default() }
    }

    pub fn sorted_bins(&mut self) -> &[(i32, f64)] {
        self.bins.sorted()
    }

    pub fn is_empty(&self) -> bool {
        self.bins.is_empty()
    }

    #[inline]
    pub fn add(&mut self, value: f64, weight: f64) {
        self.widen(value, value);
        self.count += weight;
        self.sum += value * weight;
        self.bins.add(bin_of(value), weight);
    }

    pub fn merge(&mut self, other: &Timer) {
        if other.is_empty() {
            return;
        }
        let unit = if self.is_empty() { other.unit } else { self.unit.merged(other.unit) };
        if other.unit.factor_to(unit) != 1.0 {
            return self.merge(&other.in_milliseconds());
        } else if self.unit.factor_to(unit) != 1.0 {
            *self = self.in_milliseconds();
        }
        self.unit = unit;
        self.widen(other.min, other.max);
        self.count += other.count;
        self.sum += other.sum;
        self.bins.merge(&other.bins);
    }

    /// For a timer in seconds.
    fn in_milliseconds(&self) -> Timer {
        Timer { unit: Unit::Milliseconds, ..self.multiplied(1000.0, converted_bin) }
    }

    /// The same samples, each multiplied by a positive factor and so rounded a second time. It has no unit.
    pub fn scaled(&self, factor: f64) -> Timer {
        self.multiplied(factor, |bin| bin_of(value_of(bin) * factor))
    }

    fn multiplied(&self, factor: f64, new_bin: impl Fn(i32) -> i32) -> Timer {
        let bins = self.bins.renumbered(new_bin);
        let (sum, min, max) = (self.sum * factor, self.min * factor, self.max * factor);
        Timer { unit: Unit::Unknown, count: self.count, sum, min, max, bins }
    }

    /// Empties it, and keeps its unit and its room.
    pub fn clear(&mut self) {
        self.bins.clear();
        (self.count, self.sum) = (0.0, 0.0);
    }

    #[inline]
    pub fn prefetch(&self) {
        self.bins.prefetch();
    }

    pub fn heap_bytes(&self) -> usize {
        self.bins.heap_bytes()
    }

    #[inline]
    fn widen(&mut self, min: f64, max: f64) {
        (self.min, self.max) = if self.is_empty() { (min, max) } else { (self.min.min(min), self.max.max(max)) };
    }

    /// Sorts the bins and joins repeats.
    #[inline]
    pub fn settle(&mut self) {
        self.bins.settle();
    }

    /// The smallest sample with at least the share `q` of all weight at or below it.
    pub fn quantile(&mut self, q: f64) -> Option<f64> {
        let mut by_value = std::borrow::Cow::from(self.bins.sorted());
        if is_converted(by_value.last()?.0) {
            by_value.to_mut().sort_by(|one, other| value_of(one.0).total_cmp(&value_of(other.0)));
        }
        Some(Timer::quantile_by(q, self.count, self.min..=self.max, |rank| {
            let mut below = 0.0;
            let found = by_value.iter().find(|bin| {
                below += bin.1;
                below >= rank
            });
            found.map(|bin| bin.0)
        }))
    }

    /// A quantile of samples that lie in `range`. `find` gives the first bin with this much weight at or below it.
    #[inline]
    pub fn quantile_by(q: f64, count: f64, range: RangeInclusive<f64>, find: impl FnOnce(f64) -> Option<i32>) -> f64 {
        let (min, max) = range.into_inner();
        if q <= 0.0 || q >= 1.0 {
            return if q <= 0.0 { min } else { max };
        }
        // The slack keeps 0.9 × 10 at rank 9, whichever way the product rounds.
        find(q * count * (1.0 - 1e-12)).map_or(max, |bin| value_of(bin).max(min).min(max))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        codec::put(out, &(self.unit, self.count, self.sum, self.min, self.max));
        self.bins.encode(out);
    }

    /// Decodes what [`Timer::encode`] wrote.
    pub(super) fn overwrite(&mut self, mut bytes: &[u8]) -> Result<(), Damaged> {
        (self.unit, self.count, self.sum, self.min, self.max) = codec::take(&mut bytes)?;
        self.bins.overwrite(bytes)
    }

    pub(super) fn has_only(&self, bin: i32) -> bool {
        self.bins.iter().eq([(bin, 1.0)])
    }

    /// Makes it a timer of one sample.
    #[inline]
    pub(super) fn set_only(&mut self, unit: Unit, sample: f64) {
        self.bins.clear();
        self.bins.add(bin_of(sample), 1.0);
        (self.unit, self.count, self.sum, self.min, self.max) = (unit, 1.0, sample, sample, sample);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_percentiles_are_within_one_percent_whatever_the_units() {
        let mut random = fastrand::Rng::with_seed(1);
        for spread in [0.1, 5.0, 200.0] {
            let mut samples: Vec<f64> =
                (0..5000).map(|_| ((random.f64() - 0.5) * spread).exp() * f64::from(random.i8(-1..3))).collect();
            let mut merged = Timer::default();
            for chunk in samples.chunks(77) {
                let unit = if random.bool() { Unit::Seconds } else { Unit::Milliseconds };
                let (mut part, mut bytes) = (Timer::new(unit), Vec::new());
                chunk.iter().for_each(|sample| part.add(sample * Unit::Milliseconds.factor_to(unit), 1.0));
                part.encode(&mut bytes);
                part.overwrite(&bytes).unwrap();
                merged.merge(&part);
            }
            samples.sort_by(f64::total_cmp);
            for permille in 1..=1000 {
                let (exact, sketched) = (samples[permille * 5 - 1], merged.quantile(permille as f64 / 1000.0).unwrap());
                assert!((sketched - exact).abs() <= exact.abs() / 128.0, "{sketched} for {exact}");
            }
        }
    }
}
