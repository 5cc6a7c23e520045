//! Gives the spool's batches to the store, in order, until each is acknowledged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::ahead::SendAhead;
use super::coverage::{CoverageChange, CoverageTracker};
use super::edits::EditFollower;
use super::hold::HoldProgress;
use super::metrics::StoreMetrics;
use super::series_limit::StoredSeriesLimit;
use super::session_backlog::SessionBacklog;
use super::{Destination, Shared};
use crate::aggregate::Aggregator;
use crate::history::{LAST_WRITE, RESTORED_UNTIL};
use crate::model::{Batch, Coverage, Micros, minute_of};
use crate::settings::Settings;
use crate::spool::NextBatch;
use crate::store::{Error, Risk};
use crate::{clock, warn_sometimes};

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// How often the time of the last write goes into the store, where `migrate` looks for it.
const RECORD_WRITE_EVERY: Duration = Duration::from_secs(30);
/// How long batches are still sent as they are, after an edit has been seen.
const DRAIN_TIME: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const MAX_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    shared: Arc<Shared>,
    aggregator: Arc<Aggregator>,
    store: Destination,
    runtime: tokio::runtime::Handle,
    series_limit: StoredSeriesLimit,
    backlog: SessionBacklog,
    edits: EditFollower,
    hold: HoldProgress,
    coverage: CoverageTracker,
    /// The minute of the last flush that the store's coverage is up to date with.
    covered: Option<u32>,
    checked: Option<Instant>,
    write_recorded: Option<Instant>,
    /// `None` until the store has first answered.
    risks: Option<Vec<Risk>>,
    /// The store has lost something, so batches that it once acknowledged are sent in full.
    replaying: bool,
    /// Minutes that a replay could not bring back, until the store has been told.
    unmarked_loss: Coverage,
    /// Set while the store fails.
    ahead: Option<SendAhead>,
    has_applied: bool,
    metrics: StoreMetrics,
}

impl Sender {
    pub fn new(
        shared: Arc<Shared>,
        settings: &Settings,
        aggregator: Arc<Aggregator>,
        store: Destination,
        runtime: tokio::runtime::Handle,
    ) -> Sender {
        let backlog = SessionBacklog::open(shared.spool.lock().session_backlog_path());
        Sender {
            edits: EditFollower::new(shared.clone(), aggregator.clone(), &store),
            shared,
            aggregator,
            store,
            runtime,
            series_limit: StoredSeriesLimit::new(settings.limits.stored_series),
            backlog,
            hold: HoldProgress::default(),
            coverage: CoverageTracker::new(clock::now()),
            covered: None,
            checked: None,
            write_recorded: None,
            risks: None,
            replaying: false,
            unmarked_loss: Coverage::default(),
            ahead: None,
            has_applied: false,
            metrics: StoreMetrics::new(),
        }
    }

    pub fn run(mut self) {
        self.send_until_stopped();
        self.backlog.save();
    }

    fn send_until_stopped(&mut self) {
        let (mut pause, mut last_tries) = (FIRST_RETRY, 0);
        loop {
            let deadline = *self.shared.send_until.lock();
            let result = self.step().inspect_err(|_| self.edits.suspect_store());
            match result {
                Ok(()) | Err(Error::LostWrites) => self.ahead = None,
                Err(_) if deadline.is_none() => self.send_ahead(),
                Err(_) => {}
            }
            let shared = self.shared.clone();
            let mut spool = shared.spool.lock();
            let is_running = shared.send_until.lock().is_none();
            match result {
                Ok(()) => {
                    self.report(None);
                    pause = FIRST_RETRY;
                    let is_covered = self.covered == Some(minute_of(shared.sealed.lock().time));
                    let is_idle = spool.is_sent() && is_covered || spool.is_holding();
                    let is_done = is_idle && shared.held_work.lock().is_empty() && !shared.is_replaying.load(Relaxed);
                    if is_done && deadline.is_some() {
                        return;
                    } else if is_done && is_running {
                        let pause = self.backlog.next_retry().unwrap_or(CHECK_EVERY);
                        shared.wake_sender.wait_for(&mut spool, pause.min(self.edits.until_next_poll()));
                    }
                }
                Err(Error::LostWrites) => {
                    spool.rewind();
                    self.begin_replay(spool.oldest_seal().unwrap_or_else(clock::now));
                }
                Err(error) => {
                    self.report(Some(error));
                    last_tries += u32::from(deadline.is_some());
                    if is_running {
                        shared.wake_sender.wait_for(&mut spool, pause);
                    }
                    pause = MAX_RETRY.min(pause * 2);
                }
            }
            // A second try gets past a connection that broke while it was idle.
            if last_tries >= 2 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return;
            }
        }
    }

    fn step(&mut self) -> Result<(), Error> {
        self.edits.correct_spool()?;
        if self.checked.is_none_or(|checked| checked.elapsed() >= CHECK_EVERY) {
            self.check()?;
        }
        self.audit()?;
        self.backlog.retry_if_due(&self.store.sessions, &self.runtime);
        self.follow_edits()?;
        let work = std::mem::take(&mut *self.shared.held_work.lock());
        self.hold.carry_out(work, &self.store, &self.runtime);
        match self.send_next() {
            // The store refuses the batches of a daemon that has not seen its latest edit.
            Err(error @ Error::Rejected(_)) => {
                self.edits.suspect_store();
                self.follow_edits()?.then_some(()).ok_or(error)
            }
            result => result,
        }
    }

    /// True if the store's edits have changed.
    fn follow_edits(&mut self) -> Result<bool, Error> {
        let Some(log) = self.edits.poll() else { return Ok(false) };
        let (may_drain, deadline, mut sent) = (self.edits.prepare(&log), Instant::now() + DRAIN_TIME, Ok(()));
        // A gauge's changes must meet its present value before a rename takes that away.
        while may_drain && sent.is_ok() && Instant::now() < deadline && !self.shared.spool.lock().is_sent() {
            self.shared.spool.lock().release();
            sent = self.send_next();
        }
        self.edits.adopt(log);
        let corrected = self.edits.correct_spool();
        if sent == Err(Error::LostWrites) { sent } else { corrected }.map(|()| true)
    }

    fn send_next(&mut self) -> Result<(), Error> {
        let sealed = self.shared.sealed.lock().clone();
        let mut spool = self.shared.spool.lock();
        let taken = (!spool.is_holding()).then(|| spool.take(self.store.clock.trusted(Micros::MAX)));
        drop(spool);
        let Some(taken) = taken else { return self.finish_replay() };
        match taken.map_err(|error| Error::Unavailable(error.to_string()))? {
            Some(taken) => self.send(taken),
            None => {
                self.record_coverage(self.coverage.when_drained(&sealed), Some((sealed.number, sealed.time)))?;
                self.covered = Some(minute_of(sealed.time));
                self.finish_replay()
            }
        }
    }

    /// `limits.stored_series` cannot be enforced without the whole index, so near it all batches wait.
    fn send_ahead(&mut self) {
        if !self.series_limit.is_near() {
            self.shared.is_replaying.store(true, Relaxed);
            let ahead = self.ahead.get_or_insert_with(SendAhead::new);
            ahead
                .pass_if_due(&self.shared, &self.store, &self.runtime)
                .iter()
                .for_each(|applied| self.metrics.count_refusals(applied));
        }
    }

    fn record_coverage(&mut self, change: CoverageChange, done: Option<(u64, Micros)>) -> Result<(), Error> {
        self.store.coverage.mark_lost(&change.lost)?;
        self.store.coverage.add(&change.covered)?;
        self.coverage.confirm(&change, done);
        Ok(())
    }

    /// Both are brought up to date, so that one replay serves both. Any other failure of sessions stops no batch.
    fn audit(&self) -> Result<(), Error> {
        let sessions = self.runtime.block_on(self.store.sessions.store().audit());
        let history = self.store.writer.audit();
        if sessions == Err(Error::LostWrites) { sessions } else { history }
    }

    fn check(&mut self) -> Result<(), Error> {
        let risks = self.store.writer.check()?.risks;
        self.metrics.report_risks(&risks, self.risks.as_deref().unwrap_or_default());
        // An earlier process' marker may have been evicted, and then its batches would count twice.
        if self.risks.is_none() && risks.contains(&Risk::Eviction) {
            self.shared.spool.lock().drop_stored(u64::MAX);
        }
        self.risks = Some(risks);
        if let Some(time) = self.store.metadata.get(RESTORED_UNTIL)?.and_then(|time| time.parse().ok()) {
            self.shared.spool.lock().drop_stored_before(time);
        }
        self.store.retention.refresh()?;
        let retention = self.store.retention.stored.in_force();
        self.aggregator.set_retention(retention);
        self.shared.spool.lock().set_retention(retention);
        self.series_limit.refresh(&*self.store.reader, self.checked.is_none())?;
        self.checked = Some(Instant::now());
        Ok(())
    }

    fn send(&mut self, NextBatch { mut batch, fresh, stored }: NextBatch) -> Result<(), Error> {
        if fresh {
            let limited = self
                .series_limit
                .enforce(&*self.store.reader, &batch)
                .inspect_err(|_| self.shared.spool.lock().put_back(&batch))?;
            if let Some(limited) = limited {
                batch = Arc::new(limited);
                self.shared.spool.lock().replace(batch.clone());
            }
        }
        if let Some(renamed) = (!fresh).then(|| self.edits.renamed_entries(&batch)).transpose()?.flatten() {
            self.metrics
                .count_refusals(&self.store.writer.apply(&Arc::new(renamed), self.store.clock.read(Micros::MAX))?);
        }
        let mut applied = self.store.writer.apply(&batch, self.store.clock.read(Micros::MAX))?;
        let follows_expired = !std::mem::replace(&mut self.has_applied, true) && batch.header.first > 1;
        // The loss happened while no daemon was running to see it.
        if stored && applied.written > 0 && !self.replaying {
            self.begin_replay(batch.header.sealed);
            if follows_expired {
                warn!("the store lacked even the oldest batch in the spool, so it may have lost older ones for good");
            }
        }
        let is_split = applied.overlapped > 0 && self.shared.spool.lock().split(&batch);
        if is_split {
            applied.overlapped = 0;
        }
        self.metrics.count_refusals(&applied);
        if is_split {
            return Ok(());
        }
        if !stored || self.replaying {
            if self.replaying || !self.hold.has_delivered(&batch) {
                self.deliver_sessions(&batch)?;
            }
            self.record_write()?;
            let (header, sealed) = (&batch.header, self.shared.sealed.lock().clone());
            let done = (header.writer == sealed.writer).then_some((header.last, header.sealed));
            self.record_coverage(
                self.coverage.after_batch(&batch, &sealed, &self.store.retention.stored.in_force()),
                done,
            )?;
        }
        self.shared.spool.lock().acknowledge(&batch);
        self.shared.wake_sealer.notify_all();
        self.metrics.last_success.set(clock::now() as f64 / 1e6);
        Ok(())
    }

    /// The later event wins, so sending them twice does no harm.
    fn deliver_sessions(&mut self, batch: &Batch) -> Result<(), Error> {
        if let Err(undelivered) = self.runtime.block_on(self.store.sessions.deliver(batch)) {
            // In an outage of the whole store, the batch waits in the spool with all the others.
            self.store.writer.check()?;
            self.backlog.add(batch, &undelivered);
        }
        Ok(())
    }

    fn record_write(&mut self) -> Result<(), Error> {
        if self.write_recorded.is_none_or(|recorded| recorded.elapsed() >= RECORD_WRITE_EVERY) {
            self.store.metadata.put(LAST_WRITE, &clock::now().to_string())?;
            self.write_recorded = Some(Instant::now());
        }
        Ok(())
    }

    /// `oldest` is when the first batch to be replayed was sealed.
    fn begin_replay(&mut self, oldest: Micros) {
        self.hold = HoldProgress::default();
        self.coverage.begin_replay(oldest);
        self.shared.is_replaying.store(true, Relaxed);
        warn!("{}; replaying the spool", Error::LostWrites);
        self.metrics.replays.increment(1);
        self.replaying = true;
    }

    fn finish_replay(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.replaying) {
            let lost = self.store.writer.take_lost_entries();
            self.metrics.lost.increment(lost);
            match lost {
                0 => info!("the replay is complete"),
                _ => warn!("the replay is over, but the store had lost {lost} entries that the spool no longer held"),
            }
            if lost > 0 {
                self.unmarked_loss.insert(self.coverage.before_replay());
            }
        }
        self.store.coverage.mark_lost(&self.unmarked_loss)?;
        self.unmarked_loss = Coverage::default();
        self.shared.is_replaying.store(false, Relaxed);
        Ok(())
    }

    fn report(&mut self, error: Option<Error>) {
        self.metrics.up.set(u8::from(error.is_none()));
        *self.shared.session_error.lock() = self.backlog.problem();
        let mut store_error = self.shared.store_error.lock();
        match &error {
            Some(error) => {
                self.metrics.errors.increment(1);
                self.checked = None;
                self.shared.is_replaying.store(true, Relaxed);
                warn_sometimes!("{error}; batches wait in the spool");
            }
            None if store_error.is_some() => info!("the store is back"),
            None => {}
        }
        *store_error = error.map(|error| error.to_string());
    }
}
