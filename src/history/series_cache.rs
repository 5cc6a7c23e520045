//! What a writer remembers of the store's index, so that most entries need no look at it.

use std::ops::Range;

use super::Cutoff;
use crate::collections::HashIndex;
use crate::model::{Micros, Series, Step};
use crate::prefetch::prefetch;

const MAX_SERIES: usize = 3_000_000;

/// 96 bits of a series' hash: two of five million series share one with a chance of 10^-16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u32, [u8; 8]);

/// The hours of a series' first and last samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HourSpan {
    pub first: u32,
    pub last: u32,
}

impl HourSpan {
    pub const EMPTY: HourSpan = HourSpan { first: u32::MAX, last: 0 };

    /// The buckets of these hours that have not expired.
    pub fn buckets(self, step: Step, cutoff: Cutoff) -> Range<u32> {
        let [start, end] = [self.first, self.last.saturating_add(1)].map(|hour| Step::Hour.bucket(hour).first_minute());
        step.bucket_of(start).max(cutoff.oldest(step)).index..end.div_ceil(step.minutes())
    }

    #[inline]
    pub fn with(self, other: HourSpan) -> HourSpan {
        HourSpan { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct CachedSeries {
    /// The index has at least these hours for the series.
    pub hours: HourSpan,
    /// For the back end: the series' id in SQLite, and the minute last written in Redis.
    pub detail: u32,
}

/// Emptied each day, so that it forgets the series that have stopped.
#[derive(Debug)]
pub(super) struct SeriesCache {
    /// Holds the first part of each fingerprint, and `entries` the rest.
    index: HashIndex,
    entries: Vec<([u8; 8], CachedSeries)>,
    seed: u64,
    day: u32,
}

impl Default for SeriesCache {
    fn default() -> SeriesCache {
        SeriesCache { index: HashIndex::default(), entries: Vec::new(), seed: fastrand::u64(..), day: 0 }
    }
}

impl SeriesCache {
    #[inline]
    pub fn fingerprint(&self, series: Series<&str>) -> Fingerprint {
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(series.text().as_bytes(), self.seed);
        Fingerprint((hash >> 64) as u32, (hash as u64).to_le_bytes())
    }

    #[inline]
    fn position_of(&self, fingerprint: Fingerprint) -> Option<usize> {
        self.index
            .find(fingerprint.0, |position| self.entries[position as usize].0 == fingerprint.1)
            .map(|found| found.1 as usize)
    }

    #[inline]
    pub fn get(&self, fingerprint: Fingerprint) -> Option<CachedSeries> {
        self.position_of(fingerprint).map(|position| self.entries[position].1)
    }

    /// Adds the series, as not listed, if it is not cached.
    pub fn entry(&mut self, fingerprint: Fingerprint) -> &mut CachedSeries {
        let position = self.position_of(fingerprint).unwrap_or_else(|| {
            self.index.insert(fingerprint.0, self.entries.len() as u32);
            self.entries.push((fingerprint.1, CachedSeries { hours: HourSpan::EMPTY, detail: 0 }));
            self.entries.len() - 1
        });
        &mut self.entries[position].1
    }

    /// Prefetches the entries of these series, so that the waits for memory overlap.
    #[inline]
    pub fn prefetch(&self, fingerprints: impl Iterator<Item = Fingerprint> + Clone) {
        fingerprints.clone().for_each(|fingerprint| self.index.prefetch(fingerprint.0));
        for (_, position) in fingerprints.filter_map(|fingerprint| self.index.find(fingerprint.0, |_| true)) {
            prefetch(&self.entries[position as usize]);
        }
    }

    /// As [`SeriesCache::prefetch`], for a series that is about to be added.
    #[inline]
    pub fn prefetch_room(&self, fingerprint: Fingerprint) {
        self.index.prefetch_far(fingerprint.0);
    }

    pub fn is_listed(&self, series: Series<&str>, since_hour: u32) -> bool {
        self.get(self.fingerprint(series)).is_some_and(|cached| cached.hours.last >= since_hour.max(1))
    }

    pub fn clear_if_due(&mut self, now: Micros) {
        let day = Step::Day.bucket_at(now).index;
        if std::mem::replace(&mut self.day, day) != day || self.entries.len() > MAX_SERIES {
            (self.index, self.entries) = Default::default();
        }
    }
}
