//! The path of a line. A known spelling with one value is looked up as it lies, and folded. Any
//! other line is parsed first, and then read and folded by the same code.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::shard::Shard;
use super::target::{DROPPED, Reading};
use crate::model::{MAX_AHEAD, Micros, Minute, SECOND, SessionEvent, Steps, minute_of};
use crate::parse::{self, Line, Parsed, Reason, Scanned, Type};
use crate::settings::Limits;
use crate::telemetry::{Limit, described_counter};

/// A shard asks for an early flush once passing state takes this share of `limits.memory`.
const CROWDED_SHARE: usize = 32;
/// Lines that are looked up together.
const GROUP: usize = 64;

pub(super) struct Meters {
    lines: metrics::Counter,
    events: metrics::Counter,
    dropped: metrics::Counter,
    rejected: Vec<metrics::Counter>,
    line: Limit,
    pub name: Limit,
    pub tags: Limit,
}

impl Meters {
    pub fn new(limits: &Limits) -> Meters {
        metrics::describe_counter!("tallyd_lines_rejected_total", "Lines that were rejected, whole.");
        let rejected = |reason: &Reason| metrics::counter!("tallyd_lines_rejected_total", "reason" => reason.label());
        Meters {
            lines: described_counter(
                "tallyd_lines_total",
                "Lines received, whether accepted or rejected. Blank ones do not count.",
            ),
            events: described_counter("tallyd_events_total", "DogStatsD events, which are counted and not stored."),
            dropped: described_counter("tallyd_lines_dropped_total", "Accepted lines that a mapping rule dropped."),
            rejected: Reason::ALL.iter().map(rejected).collect(),
            line: Limit::new("line", limits.line.0),
            name: Limit::new("name", limits.name.0),
            tags: Limit::new("tags", limits.tags as u64),
        }
    }
}

/// One thread's way in.
#[derive(Clone)]
pub struct Intake(pub(super) Arc<Mutex<Shard>>);

impl Intake {
    /// Starts on input that was received at `now`.
    pub fn burst(&self, now: Micros) -> Burst<'_> {
        let shard = self.0.lock();
        let next = |last: Micros| now.max(last + 1);
        let stamp = next(shard.shared.stamp.update(Relaxed, Relaxed, next));
        Burst { shard, now, stamp, minute: minute_of(now), retained: minute_of(now), lines: 0, dropped: 0, longest: 0 }
    }
}

/// Holds the shard. Its counts are published when it is dropped.
pub struct Burst<'a> {
    shard: MutexGuard<'a, Shard>,
    now: Micros,
    stamp: Micros,
    minute: Minute,
    /// The oldest minute that is known to be retained.
    retained: Minute,
    lines: u64,
    dropped: u64,
    longest: usize,
}

impl Burst<'_> {
    /// Takes a datagram, or whole lines of a stream. `seen` is shown each line and what became of it.
    pub fn feed(&mut self, bytes: &[u8], mut seen: impl FnMut(&[u8], Result<(), Reason>)) {
        self.feed_many([(bytes, ())], |line, outcome, ()| seen(line, outcome));
    }

    /// The same for many, each with something of the caller's that `seen` gets back.
    #[inline]
    pub fn feed_many<'a, S: Copy + Default>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a [u8], S)>,
        mut seen: impl FnMut(&[u8], Result<(), Reason>, S),
    ) {
        let (mut lines, mut hashes, mut count) = ([Default::default(); GROUP], [0; GROUP], 0);
        for (bytes, source) in inputs {
            for scanned in parse::scan(bytes) {
                lines[count] = (scanned, source);
                hashes[count] =
                    scanned.undated().0.parts().map_or(0, |(head, _, tail)| self.shard.spellings.aim(head, tail));
                count += 1;
                if count == GROUP {
                    self.fold_group(&lines, &hashes, &mut seen);
                    count = 0;
                }
            }
        }
        self.fold_group(&lines[..count], &hashes[..count], &mut seen);
    }

    fn fold_group<S: Copy>(
        &mut self,
        lines: &[(Scanned, S)],
        hashes: &[u32],
        seen: &mut impl FnMut(&[u8], Result<(), Reason>, S),
    ) {
        let mut guesses = [0; GROUP];
        for (guess, hash) in guesses.iter_mut().zip(hashes) {
            *guess = self.shard.spellings.guess(*hash);
        }
        self.shard.touch(&guesses[..hashes.len()]);
        for ((scanned, source), guess) in lines.iter().zip(guesses) {
            let outcome = if self.fold_known(scanned, guess) { Some(Ok(())) } else { self.fold_other(*scanned) };
            if let Some(outcome) = outcome {
                self.lines += 1;
                seen(scanned.line, outcome, *source);
            }
        }
    }

    /// Whether a datagram, frame or stream line of this length may be fed. If not, it is counted as
    /// one rejected line.
    #[inline]
    pub fn admits(&mut self, length: usize) -> bool {
        if length <= self.longest {
            return true;
        }
        let meters = &self.shard.shared.meters;
        let fits = meters.line.allows(length as u64);
        if fits {
            self.longest = length;
        } else {
            meters.rejected[Reason::LineTooLong as usize].increment(1);
            self.lines += 1;
        }
        fits
    }

    #[inline(always)]
    fn fold_known(&mut self, scanned: &Scanned, guess: u32) -> bool {
        let (undated, seconds) = scanned.undated();
        let Some((head, value, tail)) = undated.parts() else { return false };
        let Some(&target) = self.shard.spellings.confirm(guess, head, tail) else { return false };
        let Ok(time) = seconds.map(|seconds| self.check_time(seconds)).transpose() else { return false };
        let Ok(reading) = target.at(time).read(value, &self.shard.scales) else { return false };
        self.dropped += u64::from(target.cell == DROPPED);
        self.add(target.cell, reading, time);
        true
    }

    #[inline(always)]
    fn add(&mut self, cell: u32, reading: Reading, time: Option<Micros>) {
        match time {
            Some(time) if minute_of(time) != self.minute || matches!(reading, Reading::Set(_)) => {
                self.shard.add_dated(cell, reading, minute_of(time), time, self.now);
            }
            _ => self.shard.add(cell, reading, self.minute, self.stamp),
        }
    }

    /// `None` for a blank line.
    #[inline(never)]
    fn fold_other(&mut self, scanned: Scanned) -> Option<Result<(), Reason>> {
        let outcome = match parse::parse(scanned.line) {
            Ok(Parsed::Blank) => return None,
            Ok(Parsed::Event) => {
                self.shard.shared.meters.events.increment(1);
                Ok(())
            }
            Ok(Parsed::Metric(line)) => self.fold_line(&line, scanned),
            Err(reason) => Err(reason),
        };
        Some(outcome.inspect_err(|reason| self.shard.shared.meters.rejected[*reason as usize].increment(1)))
    }

    /// Everything is checked before anything is folded, so that a line is rejected whole.
    fn fold_line(&mut self, line: &Line, scanned: Scanned) -> Result<(), Reason> {
        let time = line.time.map(|seconds| self.check_time(seconds)).transpose()?;
        let values =
            line.samples.iter().filter(|sample| sample.kind != Type::Set).flat_map(|sample| sample.values.split(':'));
        // A bad value must not cost a place under the limits.
        if values.into_iter().any(|value| parse::amount(value.as_bytes()).is_none()) {
            return Err(Reason::BadValue);
        }
        let is_session = line.samples.iter().any(|sample| sample.kind == Type::Set)
            && line.head.starts_with(&self.shard.shared.settings.sessions.prefix);
        if is_session {
            self.fold_session(line, time);
        }
        let is_undated = |tail| time.is_none() || memchr::memmem::find(tail, b"|T").is_none();
        let as_sent = scanned.undated().0.parts().filter(|parts| line.samples.len() == 1 && is_undated(parts.2));
        let mut readings = SmallVec::<[(u32, Reading); 4]>::new();
        for sample in &line.samples {
            let target = self.shard.target(line, sample, as_sent, is_session, self.now)?.at(time);
            for value in sample.values.as_bytes().split(|byte| *byte == b':' && sample.kind != Type::Set) {
                readings.push((target.cell, target.read(value, &self.shard.scales)?));
            }
        }
        self.dropped += u64::from(readings.iter().all(|reading| reading.0 == DROPPED));
        readings.into_iter().for_each(|(cell, reading)| self.add(cell, reading, time));
        Ok(())
    }

    fn check_time(&mut self, seconds: i64) -> Result<Micros, Reason> {
        let time = seconds.saturating_mul(SECOND);
        let minute = minute_of(time);
        if time > self.now + MAX_AHEAD {
            Err(Reason::TooNew)
        } else if time < 0 || minute < self.retained && !self.retains(minute) {
            Err(Reason::TooOld)
        } else {
            Ok(time)
        }
    }

    fn retains(&mut self, minute: Minute) -> bool {
        let retains = !self.shard.shared.retention.read().steps(Steps::ALL, minute, self.now).is_empty();
        self.retained = if retains { minute } else { self.retained };
        retains
    }

    /// A heartbeat counts even if its set is dropped by a rule, or refused by a limit on series.
    fn fold_session(&mut self, line: &Line, time: Option<Micros>) {
        let settings = &self.shard.shared.settings;
        let Ok(parse::Identity { name, .. }) = parse::identity(line, &settings.limits) else { return };
        let pool = name.get(settings.sessions.prefix.len()..).unwrap_or_default();
        let (pool, ends) = pool.strip_suffix(".end").map_or((pool, false), |pool| (pool, true));
        // Dated events of one second are ordered by arrival, which fills the microseconds.
        let time = time.map_or(self.stamp, |time| time + ((self.stamp - time + MAX_AHEAD) / 4000).clamp(0, SECOND - 1));
        if SessionEvent::is_pool_name(pool) {
            for sample in line.samples.iter().filter(|sample| sample.kind == Type::Set) {
                self.shard.add_event(pool, sample.values, time, ends);
            }
        }
    }
}

impl Drop for Burst<'_> {
    fn drop(&mut self) {
        let shared = &self.shard.shared;
        shared.meters.lines.increment(self.lines);
        if self.dropped > 0 {
            shared.meters.dropped.increment(self.dropped);
        }
        if self.shard.passing_bytes > shared.settings.limits.memory.bytes() / CROWDED_SHARE
            && let Some(wake) = shared.on_crowding.get()
        {
            wake();
        }
    }
}
