//! What a query knows of gauges in one minute, hour or day.

use std::ops::Range;

use super::GaugeSummary;
use crate::model::{Bucket, Gauge, Level, Micros, Minute, SECOND, Stat, Step};
use crate::query::plan::time_of;

/// The level of one gauge in one tile, or the sum of several. A minute of a sum has only `last` and `minutes`.
#[derive(Clone, Copy, Default)]
pub(super) struct GaugeTile {
    pub last: f64,
    /// Both are infinite where a stored sum does not know them.
    pub min: f64,
    pub max: f64,
    /// The sum of the means of the minutes. NaN if it cannot be known.
    pub sum: f64,
    /// The minutes with a level, counted for each gauge.
    pub minutes: u32,
    /// The first minute with a level, and the one after the last.
    pub start: Minute,
    pub end: Minute,
    /// Whether it is from an hour or a day that lacks its [`Level`].
    pub is_guess: bool,
}

impl GaugeTile {
    #[inline]
    pub fn steady(level: f64, Range { start, end }: Range<Minute>) -> GaugeTile {
        let minutes = end - start;
        GaugeTile {
            last: level,
            min: level,
            max: level,
            sum: level * f64::from(minutes),
            minutes,
            start,
            end,
            is_guess: false,
        }
    }

    /// `last` becomes the sum of the levels that reach furthest.
    #[inline]
    pub fn add(&mut self, part: GaugeTile) {
        if self.minutes == 0 {
            return *self = part;
        }
        if part.end >= self.end {
            self.last = if part.end == self.end { self.last + part.last } else { part.last };
        }
        (self.min, self.max, self.sum) = (self.min.min(part.min), self.max.max(part.max), self.sum + part.sum);
        (self.start, self.end) = (self.start.min(part.start), self.end.max(part.end));
        (self.minutes, self.is_guess) = (self.minutes.saturating_add(part.minutes), self.is_guess | part.is_guess);
    }

    /// Whether `last` still holds in the tile's last minute.
    #[inline]
    pub fn holds_at_end(&self, step: Step) -> bool {
        self.minutes > 0 && (step == Step::Minute || self.end.is_multiple_of(step.minutes()))
    }

    #[inline]
    pub fn summary(&self, step: Step, is_sum: bool) -> GaugeSummary {
        let (has_level, last) = (self.minutes > 0, self.last);
        if is_sum && step == Step::Minute {
            return GaugeSummary {
                has_level,
                last,
                extremes: Some((last, last)),
                sum: last,
                minutes: has_level.into(),
            };
        }
        let (sum, minutes) =
            if self.sum.is_nan() { (0.0, 0) } else { (self.sum, self.minutes.min(self.end - self.start)) };
        let extremes = (!is_sum && self.min > f64::NEG_INFINITY).then_some((self.min, self.max));
        GaugeSummary { has_level, last, extremes, sum, minutes }
    }

    /// The tile of one gauge that answers as this tile of a sum does. `None` if it has no level.
    pub fn as_one_gauge(&self, bucket: Bucket) -> Option<GaugeTile> {
        (self.minutes > 0).then(|| match bucket.step {
            Step::Minute => GaugeTile::steady(self.last, bucket.index..bucket.index + 1),
            _ => {
                let minutes = self.minutes.min(self.end - self.start);
                GaugeTile { min: f64::NEG_INFINITY, max: f64::INFINITY, minutes, ..*self }
            }
        })
    }

    /// The bucket that reads back as this tile. It counts as read at the end of each minute, but not after `now`.
    pub fn stored(&self, bucket: Bucket, lasts: u32, now: Micros) -> Gauge {
        let GaugeTile { last, min, max, sum, minutes, start, end, .. } = *self;
        let level = match bucket.step {
            Step::Minute => Level::default(),
            _ => Level { lead: start - bucket.first_minute(), minutes, sum, steady_gap: 0 },
        };
        let stamp = now.min(time_of(end) - SECOND);
        Gauge { level, lasts, ..Stat { count: minutes.into(), sum, min, max, last, stamp }.into() }
    }
}
