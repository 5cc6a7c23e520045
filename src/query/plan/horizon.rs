//! What a store knows at one moment, and how the edges of a range round to the buckets that it has.

use std::ops::Range;
use std::sync::Arc;

use super::{Interval, time_of};
use crate::model::{Coverage, Micros, Minute, Retention, SECOND, Step, minute_of};

/// Rounding may move an edge by the range's length divided by this, and still answer what was asked.
const TOLERANCE_DIVISOR: i64 = 20;

#[derive(Clone, Debug)]
pub struct Horizon {
    pub now: Micros,
    /// The end of the open minute. Nothing later is read.
    pub end: Minute,
    /// By step, the start of the oldest bucket that has not expired.
    pub retained: [Minute; 3],
    /// By step, the start of the oldest bucket that is also known to have lost nothing to an earlier retention.
    pub complete: [Minute; 3],
    pub coverage: Arc<Coverage>,
    /// Whether the store has lost writes that a replay is still to bring back.
    pub is_replaying: bool,
}

/// A range, rounded to what can be answered.
pub struct RoundedRange {
    pub minutes: Range<Minute>,
    /// Whether an edge moved so far that a total would not be of the range that was asked for.
    pub is_distorted: bool,
    /// For the start and the end: the minute that was asked for, and the step that it was rounded to.
    asked: [(Minute, Step); 2],
}

impl RoundedRange {
    /// The time to cut into points. Points that are shorter than the bucket at an edge are null
    /// however it rounds, so they stay those that were asked for.
    pub fn for_points(&self, interval: Interval) -> Range<Minute> {
        let edge =
            |(asked, step): (Minute, Step), rounded| if step.minutes() > interval.minutes() { asked } else { rounded };
        let start = edge(self.asked[0], self.minutes.start);
        start..edge(self.asked[1], self.minutes.end).max(start + 1)
    }
}

/// Whether the end of a range takes in the minute that holds it: in the open minute, or in a minute's last second.
pub fn rounds_up(to: Micros, now: Micros) -> bool {
    let last = Step::Minute.bucket_at(to);
    to >= last.end() - SECOND || last.index == minute_of(now) && to > last.start()
}

impl Horizon {
    pub fn new(retention: &Retention, coverage: Arc<Coverage>, is_replaying: bool, now: Micros) -> Horizon {
        let retained = Step::ALL.map(|step| retention.oldest(step, now).first_minute());
        let complete = Step::ALL.map(|step| {
            retained[step as usize].max(step.bucket(retention.complete_from[step as usize]).first_minute())
        });
        Horizon { now, end: minute_of(now).saturating_add(1), retained, complete, coverage, is_replaying }
    }

    /// For series whose minutes, and whose hours, lack samples before these times.
    pub fn complete_only_from(self, [minutes, hours]: [Minute; 2]) -> Horizon {
        let [minute, hour, day] = self.complete;
        Horizon { complete: [minute.max(minutes), hour.max(hours.next_multiple_of(Step::Hour.minutes())), day], ..self }
    }

    pub fn finest_retained(&self, minute: Minute) -> Option<Step> {
        Step::ALL.into_iter().find(|step| minute >= self.retained[*step as usize])
    }

    /// The finest step whose bucket at this minute is complete, or else the finest that is retained.
    pub fn finest(&self, minute: Minute) -> Option<Step> {
        let complete = Step::ALL.into_iter().find(|step| minute >= self.complete[*step as usize]);
        complete.or_else(|| self.finest_retained(minute))
    }

    /// The parts of these minutes that the store vouches for.
    pub fn covered(&self, minutes: Range<Minute>) -> impl Iterator<Item = Range<Minute>> {
        self.coverage.within(minutes).take_while(|_| !self.is_replaying)
    }

    /// Whether the open bucket of a step may hold samples that are dated after the open minute.
    pub fn has_future_samples(&self, step: Step) -> bool {
        self.coverage.within(self.end..self.end.next_multiple_of(step.minutes())).next().is_some()
    }

    /// Both edges round down, unless `to` is now or [`rounds_up`].
    /// An empty range means the bucket that holds it.
    pub fn round(&self, asked: &Range<Micros>) -> RoundedRange {
        let is_up = rounds_up(asked.end, self.now) || asked.end == self.now;
        let to = if is_up { Step::Minute.bucket_at(asked.end).end() } else { asked.end };
        let is_far = |time: Micros, edge: Minute| {
            let distance = (time - time_of(edge)).abs();
            !asked.is_empty() && distance > 60 * SECOND && distance > (to - asked.start) / TOLERANCE_DIVISOR
        };
        let floor = |time: Micros, step: Option<Step>| step.unwrap_or(Step::Minute).bucket_at(time);
        // A bucket that may be incomplete is still better than one that is far from the edge.
        let bucket_at = |time: Micros| {
            let complete = floor(time, self.finest(minute_of(time)));
            let is_near = !asked.is_empty() && !is_far(time, complete.first_minute());
            if is_near { complete } else { floor(time, self.finest_retained(minute_of(time))) }
        };
        let (first, after) = (bucket_at(asked.start), bucket_at(to));
        let minutes = first.first_minute()..after.first_minute().max(minute_of(first.end()));
        // Moving an edge through the future changes nothing, as when the open day stands for today so far.
        let has_far_end = is_far(to.min(time_of(self.end)), minutes.end.min(self.end));
        let is_distorted = is_far(asked.start, minutes.start) || has_far_end;
        RoundedRange {
            minutes,
            is_distorted,
            asked: [(minute_of(asked.start), first.step), (minute_of(to), after.step)],
        }
    }
}
