//! What history there is at the moment of a query, and which bucket holds each time.

use std::ops::Range;

use crate::model::{Micros, Minute, SECOND, Step};
use crate::promql::context::Context;
use crate::promql::functions::WindowCall;
use crate::promql::series::{MINUTE, Millis};
use crate::query::REPLAY_WARNING;
use crate::query::plan::{Horizon, timestamp_of};

/// As in Prometheus, a value can be read for this long after now, which spares a client whose clock is ahead.
const LOOK_BACK: Millis = 5 * MINUTE;

pub fn time_of(minute: Minute) -> Millis {
    Millis::from(minute) * MINUTE
}

/// How far the store has samples.
#[derive(Clone, Copy)]
pub struct Frontier {
    /// This daemon's, which stands for those of the others.
    pub last_flush: Micros,
    /// While some daemons hold their batches back: the end of the last minute that all have sent.
    pub complete: Option<Micros>,
}

pub struct Extent {
    pub horizon: Horizon,
    /// The first minute that is retained at any step.
    pub oldest: Minute,
    /// From the first minute that is retained and covered, to the last flush.
    pub history: Range<Millis>,
    /// See [`Frontier::complete`].
    complete: Option<Millis>,
    /// Where minutes, and where hours, are first read. Before both, days are.
    read_from: [Minute; 2],
}

impl Extent {
    /// `earliest` is the start of the first window that will be read.
    pub fn new(horizon: Horizon, frontier: Frontier, earliest: Millis) -> Extent {
        let Horizon { complete, retained, now, end, .. } = horizon;
        let oldest = retained.into_iter().min().unwrap_or(0).min(end);
        // Buckets that may have lost samples are read only if no coarser ones are known to be whole.
        let kept_from = |step: usize| {
            if complete[step + 1..].iter().any(|coarser| *coarser < complete[step]) {
                complete[step]
            } else {
                retained[step]
            }
        };
        // The bucket in which finer ones begin is read whole, if the query starts before they do.
        let rounded = |from: Minute, coarser: Step| {
            let is_kept = retained[coarser as usize] <= coarser.bucket_of(from).first_minute();
            if earliest < time_of(from) && is_kept { from.next_multiple_of(coarser.minutes()) } else { from }
        };
        let hours = rounded(kept_from(0).min(kept_from(1)), Step::Day);
        let read_from = [rounded(kept_from(0), Step::Hour).max(hours), hours];
        let first = horizon.coverage.within(oldest..end).next().map_or(end, |covered| covered.start);
        // Flushes come just after whole seconds. Other daemons of a fleet may be ahead of one that is slow.
        let last_flush = frontier.last_flush.clamp(now - 60 * SECOND, now) / SECOND * 1000;
        let complete = frontier.complete.map(|time| time / 1000);
        Extent { horizon, oldest, history: time_of(first)..last_flush, complete, read_from }
    }

    /// The last time at which a selector has a value.
    pub fn latest(&self) -> Millis {
        self.horizon.now / 1000 + LOOK_BACK
    }

    /// Where a window that is asked to end at a time does. One that ends now is moved back to the last
    /// flush, or to the last complete minute, so that it keeps its length.
    #[inline]
    pub fn settled(&self, time: Millis) -> Millis {
        let (now, is_flushed_minute) = (self.horizon.now / 1000, self.history.end >= time_of(self.horizon.end - 1));
        match self.complete {
            // A client's clock may be a little ahead.
            Some(complete) if time <= now + MINUTE => time.min(complete),
            None if is_flushed_minute && time <= now => time.min(self.history.end),
            _ => time,
        }
    }

    /// The bucket that holds a time, from its start on. Outside what is retained, an empty range at the nearer end.
    #[inline]
    pub fn bucket_at(&self, time: Millis) -> Range<Minute> {
        let Extent { oldest, horizon: Horizon { end, .. }, read_from: [minutes, hours], .. } = *self;
        match (time / MINUTE).clamp(0, end.into()) as Minute {
            minute if minute < oldest => oldest..oldest,
            minute if minute == end => end..end,
            minute if minute >= minutes => minute..minute + 1,
            minute => {
                let length = if minute >= hours { Step::Hour } else { Step::Day }.minutes();
                (minute / length * length).max(oldest)..(minute / length * length + length).min(end)
            }
        }
    }

    /// For values that cannot be cut: the buckets that end in a window, and at least the latest one. The open
    /// minute always counts, and an hour or a day at the start only if half of it is inside.
    pub fn whole_buckets(&self, window: &Range<Millis>) -> Range<Millis> {
        let end = self.end_of_buckets(window.end);
        if window.start >= self.horizon.now / 1000 {
            return end..end;
        }
        let first = self.bucket_at(window.start);
        let is_mostly_outside = first.len() > 1 && 2 * window.start > time_of(first.start) + time_of(first.end);
        time_of(if is_mostly_outside { first.end } else { first.start }.min(self.bucket_at(end - 1).start))..end
    }

    /// The end of the last bucket that counts at a time.
    #[inline]
    pub fn end_of_buckets(&self, time: Millis) -> Millis {
        time_of(if time > time_of(self.horizon.end - 1) { self.horizon.end } else { self.bucket_at(time).start })
    }

    /// Each is made long enough to hold the samples that the function needs, so that short ones leave no gaps.
    pub fn windows_for(&self, call: &WindowCall, ends: &[Millis]) -> Vec<Range<Millis>> {
        ends.iter().map(|end| self.widened(end - call.length..*end, call.function.fewest_samples())).collect()
    }

    /// A window that has at least this many ends of buckets, unless it is after now.
    fn widened(&self, window: Range<Millis>, buckets: usize) -> Range<Millis> {
        let earlier = |end: Millis| time_of(self.bucket_at(end - 1).start);
        let last = time_of(self.bucket_at(window.end.min(self.history.end)).start);
        let first = (1..buckets).fold(last, |end, _| earlier(end));
        if window.start < first || window.start >= self.horizon.now / 1000 {
            window
        } else {
            earlier(first)..window.end
        }
    }

    /// The times of the samples in some windows: the end of each bucket, and for the open one the last flush.
    pub fn stamps(&self, windows: &[Range<Millis>]) -> Vec<Millis> {
        let mut stamps = Vec::new();
        for window in windows {
            let mut time = window.start.max(self.history.start).max(stamps.last().copied().unwrap_or(Millis::MIN));
            while time < self.history.end {
                time = time_of(self.bucket_at(time).end).min(self.history.end);
                if time > window.end {
                    break;
                }
                stamps.push(time);
            }
        }
        stamps
    }

    /// Says what is missing from this span of time.
    pub fn note_gaps(&self, span: &Range<Millis>, context: &Context) {
        if self.horizon.is_replaying {
            context.warn(REPLAY_WARNING);
        }
        if span.start < time_of(self.oldest) {
            context.warn(format!("History before {} has expired.", timestamp_of(self.oldest)));
        }
        let start =
            self.bucket_at(span.start.max(self.history.start)).start.max((self.history.start / MINUTE) as Minute);
        let minutes = start..self.bucket_at(span.end.min(self.history.end)).start;
        if !self.horizon.coverage.contains(minutes) {
            context.inform(
                "For part of this time no daemon was listening, or samples were lost. Sums leave that part out.",
            );
        }
    }

    /// A sentence, if some of these windows start inside an hour or a day.
    pub fn coarseness(&self, windows: impl Iterator<Item = Range<Millis>>) -> Option<String> {
        let mut old = windows.take_while(|window| window.start < time_of(self.read_from[0]));
        let is_inside =
            |time| matches!(self.bucket_at(time), bucket if bucket.len() > 1 && time_of(bucket.start) < time);
        let first = old.find(|window| is_inside(window.start) || is_inside(window.end))?;
        let (unit, before) = if first.start < time_of(self.read_from[1]) { ("day", 1) } else { ("hour", 0) };
        Some(format!(
            "Before {}, only whole UTC {unit}s are kept.",
            timestamp_of(self.read_from[before].min(self.horizon.end))
        ))
    }
}
