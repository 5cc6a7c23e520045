//! The path of a line into a shard. On the fast path its key is in the cache, and only its value is
//! parsed. Any [other line](super::uncached) is parsed in full first; its values are then added by the same code.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::clocks::{Arrival, SessionTime};
use super::line_set::LineSet;
use super::shard::Shard;
use super::target::{DROPPED, PackedTarget, SampleOp, SampleTarget, Update};
use crate::model::{Kind, MAX_AHEAD, Micros, Minute, SECOND, Steps, minute_of, second_of};
use crate::parse::{GROUP, Reason, ScannedLine, Scanner, Separators};
use crate::settings::Limits;
use crate::telemetry::{Limit, LimitName, own};

/// A shard asks for an early flush once its extra cells and session events take `limits.memory` divided by this.
const EARLY_FLUSH_DIVISOR: usize = 32;

pub(super) struct IngestMetrics {
    lines: metrics::Counter,
    pub events: metrics::Counter,
    dropped: metrics::Counter,
    rejected: Vec<metrics::Counter>,
    line: Limit,
    pub name: Limit,
    pub tags: Limit,
}

impl IngestMetrics {
    pub fn new(limits: &Limits) -> IngestMetrics {
        let rejected = |reason: &Reason| own::LINES_REJECTED.with([reason.label()]);
        IngestMetrics {
            lines: own::LINES.handle(),
            events: own::EVENTS.handle(),
            dropped: own::LINES_DROPPED.handle(),
            rejected: Reason::ALL.iter().map(rejected).collect(),
            line: Limit::new(LimitName::Line, limits.line.0),
            name: Limit::new(LimitName::Name, limits.name.0),
            tags: Limit::new(LimitName::Tags, limits.tags as u64),
        }
    }
}

/// A reader thread's handle on its shard.
#[derive(Clone)]
pub struct Intake(pub(super) Arc<Mutex<Shard>>);

impl Intake {
    /// Locks the shard, for lines that were received at `now`.
    pub fn burst(&self, now: Micros) -> Burst<'_> {
        let shard = self.0.lock();
        let arrival = shard.shared.clocks.next_arrival(now);
        let (minute, uptime) = (minute_of(now), second_of(shard.shared.clocks.at(now).uptime));
        Burst {
            shard,
            now,
            uptime,
            arrival,
            session_time: None,
            minute,
            oldest_retained: minute,
            has_dated: false,
            lines: 0,
            dropped: 0,
            rejected: Default::default(),
        }
    }
}

/// A locked shard that takes lines. Its counts are added to the `tallyd_*` metrics when it is dropped.
pub struct Burst<'a> {
    pub(super) shard: MutexGuard<'a, Shard>,
    pub(super) now: Micros,
    /// In seconds.
    pub(super) uptime: u32,
    arrival: Arrival,
    /// Set by the first session line.
    pub(super) session_time: Option<SessionTime>,
    minute: Minute,
    /// The oldest minute that this burst has found to be retained, which saves asking for each line.
    oldest_retained: Minute,
    has_dated: bool,
    lines: u64,
    dropped: u64,
    pub(super) rejected: [u64; Reason::ALL.len()],
}

impl Burst<'_> {
    /// Takes whole lines. `observe` is called with each one, and why it was rejected if it was.
    pub fn feed<'a>(&mut self, text: &'a [u8], mut observe: impl FnMut(&'a [u8], Result<(), Reason>)) {
        let (mut scanner, mut targets, mut reordered_text) = (Scanner::new(text), [None; GROUP], Vec::new());
        while let Some(lines) = scanner.next_group() {
            self.shard.look_up(lines, &mut targets);
            let reordered = self.shard.look_up_reordered(lines, &mut targets, &mut reordered_text);
            let by_kind = self.shard.lines_by_kind(&targets[..lines.len()]);
            self.lines += lines.len() as u64;
            if self.has_dated {
                self.prefetch_dated(lines, &targets);
            }
            // Only a gauge's samples depend on their order. The other types take turns, so that the
            // branches on the type are predicted.
            let (mut in_order, mut results) = (LineSet::first(lines.len()), [Some(Ok(())); GROUP]);
            for kind in [Kind::Counter, Kind::Set, Kind::Timer] {
                for position in by_kind[kind as usize] {
                    if targets[position].is_some_and(|target| self.add_cached(&lines[position], target)) {
                        in_order.remove(position);
                    }
                }
            }
            let unknown = in_order.filter(|position| targets[*position].is_none());
            let mapped =
                self.map_lines(unknown.map(|position| {
                    reordered.iter().find(|own| own.0 == position).map_or(&lines[position], |own| &own.1)
                }));
            let mut next_mapped = mapped.iter();
            for position in in_order {
                let (scanned, is_gauge) = (&lines[position], by_kind[Kind::Gauge as usize].contains(position));
                results[position] = match targets[position] {
                    Some(target) if is_gauge && self.add_cached(scanned, target) => continue,
                    Some(target) => self.add_several(scanned, target),
                    None => next_mapped.next().and_then(|line| self.add_mapped(line)),
                };
                self.lines -= u64::from(results[position].is_none());
            }
            for (scanned, result) in lines.iter().zip(results) {
                result.into_iter().for_each(|result| observe(scanned.line, result));
            }
        }
    }

    /// Whether a datagram, frame or stream line of this length may be fed. If not, it is counted as
    /// one rejected line.
    #[inline]
    pub fn admits(&mut self, length: usize) -> bool {
        let fits = self.shard.shared.metrics.line.allows(length as u64);
        if !fits {
            self.rejected[Reason::LineTooLong as usize] += 1;
            self.lines += 1;
        }
        fits
    }

    /// The fast path, for a line with one valid value. False for any other, which it leaves alone.
    #[inline(always)]
    fn add_cached(&mut self, scanned: &ScannedLine, target: PackedTarget) -> bool {
        let SampleTarget { cell, format } = self.shard.formats.unpack(target);
        if let Some(seconds) = scanned.seconds() {
            return self.add_cached_dated(scanned.value(), SampleTarget { cell, format }, seconds).is_ok();
        }
        let Burst { shard, minute, arrival, dropped, .. } = self;
        let added = format.read(
            scanned.value(),
            #[inline(always)]
            |update| *dropped += u64::from(!shard.add(cell, update, *minute, *arrival)),
        );
        added.is_ok()
    }

    #[inline(never)]
    fn add_cached_dated(&mut self, value: &[u8], target: SampleTarget, seconds: i64) -> Result<(), Reason> {
        let time = self.check_time(Some(seconds))?;
        target.format.at(time).read(value, |update| self.add(target.cell, update, time))?;
        self.dropped += u64::from(target.cell == DROPPED);
        Ok(())
    }

    /// For a cached line that the fast path left: it has several values, or a bad one.
    #[inline(never)]
    fn add_several(&mut self, scanned: &ScannedLine, target: PackedTarget) -> Option<Result<(), Reason>> {
        // After tags in the name, a further colon may be part of the last tag.
        let may_be_in_tags = scanned.key().is_some_and(|key| memchr::memchr(b'=', key.0).is_some());
        if !may_be_in_tags
            && let Ok(time) = self.check_time(scanned.seconds())
            && self.add_samples(&[(self.shard.formats.unpack(target), scanned.value())], time).is_ok()
        {
            return Some(Ok(()));
        }
        let line = self.map_line(scanned);
        self.add_mapped(&line)
    }

    /// Every value is read before any is added, so that a line is rejected whole.
    pub(super) fn add_samples(
        &mut self,
        samples: &[(SampleTarget, &[u8])],
        time: Option<Micros>,
    ) -> Result<(), Reason> {
        let mut updates = SmallVec::<[(u32, Update); 16]>::new();
        for (target, values) in samples {
            let (format, mut start) = (target.format.at(time), 0);
            let is_member = format.op == SampleOp::Member;
            for end in
                Separators::new(if is_member || values.len() < 2 { &[] } else { values }, *b"::").chain([values.len()])
            {
                let value = &values[std::mem::replace(&mut start, end + 1)..end];
                format.read(if is_member { value } else { value.trim_ascii() }, |update| {
                    updates.push((target.cell, update))
                })?;
            }
        }
        self.dropped += u64::from(samples.iter().all(|sample| sample.0.cell == DROPPED));
        updates.iter().for_each(|&(cell, update)| self.add(cell, update, time));
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, cell: u32, update: Update, time: Option<Micros>) {
        match time {
            Some(time) if minute_of(time) != self.minute || matches!(update, Update::Set(_)) => {
                self.add_dated(cell, update, time);
            }
            _ => _ = self.shard.add(cell, update, self.minute, self.arrival),
        }
    }

    #[inline(never)]
    fn prefetch_dated(&self, lines: &[ScannedLine], targets: &[Option<PackedTarget>]) {
        self.shard.extra.prefetch_dated(lines.iter().zip(targets).filter_map(|(scanned, target)| {
            Some((self.shard.cells.get((*target)?.cell)?.series, minute_of(scanned.seconds()? * SECOND)))
        }));
    }

    #[inline]
    fn add_dated(&mut self, cell: u32, update: Update, time: Micros) {
        self.has_dated = true;
        // On `/metrics`, a reading that is dated ahead ranks by its arrival, so it needs a stamp of its own.
        let is_ahead = time > self.arrival.stamp && matches!(update, Update::Set(_));
        let next =
            |burst: &Burst| if is_ahead { burst.shard.shared.clocks.next_arrival(burst.now) } else { burst.arrival };
        let arrival = next(self);
        self.shard.add_dated(cell, update, time, arrival, self.uptime);
        self.arrival = next(self);
    }

    pub(super) fn check_time(&mut self, seconds: Option<i64>) -> Result<Option<Micros>, Reason> {
        let Some(time) = seconds.map(|seconds| seconds.saturating_mul(SECOND)) else { return Ok(None) };
        let minute = minute_of(time);
        if time > self.now + MAX_AHEAD {
            Err(Reason::TooNew)
        } else if time < 0 || minute < self.oldest_retained && !self.retains(minute) {
            Err(Reason::TooOld)
        } else {
            Ok(Some(time))
        }
    }

    fn retains(&mut self, minute: Minute) -> bool {
        let retains = !self.shard.shared.retention.read().steps(Steps::ALL, minute, self.now).is_empty();
        self.oldest_retained = if retains { minute } else { self.oldest_retained };
        retains
    }
}

impl Drop for Burst<'_> {
    fn drop(&mut self) {
        let shared = &self.shard.shared;
        let IngestMetrics { lines, dropped, rejected, .. } = &shared.metrics;
        let counts = rejected.iter().zip(self.rejected).chain([(dropped, self.dropped), (lines, self.lines)]);
        counts.filter(|(_, count)| *count > 0).for_each(|(counter, count)| counter.increment(count));
        if self.shard.transient_bytes() > shared.settings.limits.memory.bytes() / EARLY_FLUSH_DIVISOR
            && let Some(wake) = shared.on_early_flush.get()
        {
            wake();
        }
    }
}
