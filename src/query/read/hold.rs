//! Follows one gauge from reading to reading, to know its level in the time between them.

use std::ops::Range;

use smallvec::SmallVec;

use crate::history::IndexEntry;
use crate::model::{Bucket, Column, ColumnValues, Detail, Gauges, Level, Minute, Step, minute_of, steady_gap};
use crate::query::plan::Horizon;
use crate::query::{Engine, Error, Member};

/// What is known of a gauge after its readings so far.
#[derive(Clone, Default)]
pub(super) struct Hold {
    /// The minutes of its latest readings.
    readings: SmallVec<[Minute; 2 * Level::READINGS]>,
    pub level: f64,
    /// The first minute in which it no longer has that level, unless a reading comes first.
    pub end: Minute,
    /// For how many minutes after a reading it holds at most.
    longest: u32,
}

/// The time from an hour's or a day's first reading to its last.
pub(super) struct Readings {
    pub minutes: Range<Minute>,
    pub level: Level,
    /// Whether the first reading may have been later.
    pub is_guess: bool,
    /// Whether no reading lies between the first minute and the last.
    has_only_ends: bool,
    lasts: u32,
}

impl Readings {
    /// A bucket without a [`Level`] is taken to have had even readings from its start.
    #[inline(always)]
    pub fn of(bucket: Bucket, gauges: &Gauges, position: usize) -> Readings {
        let (start, count, stored) = (bucket.first_minute(), gauges.count[position], gauges.level[position]);
        let last = minute_of(gauges.stamp[position]).clamp(start, start + bucket.step.minutes() - 1);
        let first = match stored {
            Some(level) => start.saturating_add(level.lead).min(last),
            None if count == 1 => last,
            None => start,
        };
        let level = stored.unwrap_or_else(|| {
            let (minutes, mean) = (last + 1 - first, gauges.sum.get(position).map_or(0.0, |sum| sum / count as f64));
            let steady_gap = if count < 3 { 0 } else { u64::from(last - first).div_ceil(count - 1).max(1) as u32 };
            Level { lead: first - start, minutes, sum: mean * f64::from(minutes), steady_gap }
        });
        let is_guess = stored.is_none() && first < last;
        Readings {
            minutes: first..last + 1,
            level,
            is_guess,
            has_only_ends: !is_guess && (count <= 2 || first == last),
            lasts: gauges.lasts(position),
        }
    }
}

impl Hold {
    pub fn new(member: &Member) -> Hold {
        Hold { longest: member.hold, ..Hold::default() }
    }

    /// Notes the readings at these positions of a column of minutes.
    #[inline]
    pub fn note_positions(&mut self, minutes: &[Minute], gauges: &Gauges, positions: Range<usize>) {
        if let Some(sum) = gauges.last_sum(positions.clone()) {
            self.note_sum(minutes[sum], gauges.last[sum], gauges.lasts(sum));
        }
        if let Some(last) = positions.clone().next_back() {
            self.note_minutes(&minutes[positions], gauges.last[last]);
        }
    }

    /// A stored sum says itself when it ends.
    fn note_sum(&mut self, minute: Minute, level: f64, lasts: u32) {
        self.readings = SmallVec::from_slice(&[minute]);
        (self.level, self.end) = (level, (minute + 1).saturating_add(self.longest.min(lasts - 1)));
    }

    /// Notes readings in these minutes, of which the last gave `level`. Those that are not new are ignored.
    fn note_minutes(&mut self, minutes: &[Minute], level: f64) {
        let latest = &minutes[minutes.len().saturating_sub(Level::READINGS)..];
        let new = &latest[latest.partition_point(|minute| self.readings.last() >= Some(minute))..];
        let Some(last) = new.last() else { return };
        self.readings.extend_from_slice(new);
        self.readings.drain(..self.readings.len().saturating_sub(Level::READINGS));
        self.hold_from(*last, level, steady_gap(&self.readings));
    }

    #[inline(always)]
    pub fn note_bucket(&mut self, readings: &Readings, level: f64) {
        let (first, last, gap) = (readings.minutes.start, readings.minutes.end - 1, readings.level.steady_gap);
        if readings.lasts > 0 {
            return self.note_sum(last, level, readings.lasts);
        } else if gap == 0 && readings.has_only_ends {
            return self.note_minutes(&[first, last][usize::from(first == last)..], level);
        }
        self.readings.clear();
        match last.checked_sub(gap.saturating_mul(2)).filter(|_| gap > 0) {
            Some(earlier) => {
                let mut minutes = [0; 2 * Level::READINGS];
                minutes[..3].copy_from_slice(&[earlier, last - gap, last]);
                self.readings = SmallVec::from_buf_and_len(minutes, 3);
                self.hold_from(last, level, Some(gap));
            }
            None => self.note_minutes(&[last], level),
        }
    }

    fn hold_from(&mut self, reading: Minute, level: f64, steady_gap: Option<u32>) {
        let steady = steady_gap.map_or(u32::MAX, |gap| gap.saturating_mul(Level::GAPS_TO_END));
        (self.level, self.end) = (level, (reading + 1).saturating_add(self.longest.min(steady)));
    }

    /// Notes a column's readings from before a minute.
    pub fn note_column(&mut self, step: Step, column: &Column, before: Minute) {
        let ColumnValues::Gauge(gauges) = &column.values else { return };
        if step == Step::Minute {
            let earlier = 0..column.buckets.partition_point(|minute| *minute < before);
            return self.note_positions(&column.buckets, gauges, earlier);
        }
        for (position, bucket) in column.buckets.iter().enumerate() {
            let readings = Readings::of(step.bucket(*bucket), gauges, position);
            if readings.minutes.end <= before && self.readings.last() < Some(&(readings.minutes.end - 1)) {
                self.note_bucket(&readings, gauges.last[position]);
            }
        }
    }
}

/// How far back the readings lie that decide whether a gauge with this longest hold still has a level.
pub(super) fn look_back(hold: u32) -> u32 {
    hold.saturating_mul(3).saturating_add(1)
}

/// The state of each gauge at the start of a minute, from the finest buckets that are kept before it.
pub(super) fn holds_at(
    engine: &Engine,
    horizon: &Horizon,
    gauges: &[&Member],
    minute: Minute,
) -> Result<Vec<Hold>, Error> {
    let mut holds: Vec<Hold> = gauges.iter().map(|gauge| Hold::new(gauge)).collect();
    let start = minute.saturating_sub(gauges.iter().map(|gauge| look_back(gauge.hold)).max().unwrap_or(0));
    for step in Step::ALL.into_iter().rev() {
        let end = horizon.complete[..step as usize].iter().fold(minute, |end, finer| end.min(*finer));
        let start = start.max(horizon.retained[step as usize]);
        let hours = Step::Hour.bucket_of(start).index..end.div_ceil(Step::Hour.minutes());
        let wanted = gauges.iter().map(|gauge| &gauge.entry).enumerate().filter(|(_, entry)| entry.overlaps(&hours));
        let (positions, entries): (Vec<usize>, Vec<&IndexEntry>) = wanted.unzip();
        if start < end {
            let detail = if step == Step::Minute { Detail::Last } else { Detail::Times };
            let buckets = step.bucket_of(start).index..end.div_ceil(step.minutes());
            engine.read(&entries, step, buckets, detail, &mut |at, column| {
                holds[positions[at]].note_column(step, column, minute);
            })?;
        }
    }
    Ok(holds)
}

/// For each gauge, whether a reading from before this minute still gives it a level there.
pub fn still_hold(engine: &Engine, horizon: &Horizon, gauges: &[&Member], minute: Minute) -> Result<Vec<bool>, Error> {
    Ok(holds_at(engine, horizon, gauges, minute)?.iter().map(|hold| hold.end > minute).collect())
}
