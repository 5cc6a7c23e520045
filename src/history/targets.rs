//! Which buckets an entry is added to: those of its minute that are still retained.

use super::series_cache::HourSpan;
use crate::model::{Entry, Micros, Minute, Retention, Step, Steps};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TargetBuckets {
    pub minute: Minute,
    pub steps: Steps,
}

impl TargetBuckets {
    /// All that an entry is meant for, retained or not.
    pub fn of(entry: &Entry) -> TargetBuckets {
        TargetBuckets { minute: entry.minute, steps: entry.steps }
    }

    /// The hours that the entry's samples may be from. One that is only for coarse buckets spans them.
    #[inline]
    pub fn hours(self) -> HourSpan {
        let hour = self.minute / 60;
        if self.steps.contains(Step::Minute) || self.steps.contains(Step::Hour) {
            HourSpan { first: hour, last: hour }
        } else {
            HourSpan { first: hour / 24 * 24, last: hour / 24 * 24 + 23 }
        }
    }
}

/// Remembers the last answer, which most entries of a batch share.
pub(super) struct TargetFinder {
    retention: Retention,
    now: Micros,
    /// What was asked for, and the steps that retain it.
    last: Option<(TargetBuckets, Steps)>,
}

impl TargetFinder {
    pub fn new(retention: Retention, now: Micros) -> TargetFinder {
        TargetFinder { retention, now, last: None }
    }

    /// `None` if all its buckets have expired.
    #[inline]
    pub fn find(&mut self, asked: TargetBuckets) -> Option<TargetBuckets> {
        let steps = match self.last {
            Some((last, steps)) if last == asked => steps,
            _ => self.last.insert((asked, self.retention.steps(asked.steps, asked.minute, self.now))).1,
        };
        (!steps.is_empty()).then_some(TargetBuckets { steps, ..asked })
    }
}
