//! Gives the spool's batches to the store, in order, until each is acknowledged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge};
use tracing::{info, warn};

use super::Shared;
use super::screen::Screen;
use crate::aggregate::Aggregator;
use crate::sessions::Sessions;
use crate::settings::Settings;
use crate::spool::Taken;
use crate::store::{Applied, Error, Risk, Store};
use crate::telemetry::{described_counter, described_gauge};
use crate::{clock, warn_sometimes};

const CHECK_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    shared: Arc<Shared>,
    aggregator: Arc<Aggregator>,
    store: Arc<dyn Store>,
    sessions: Arc<Sessions>,
    runtime: tokio::runtime::Handle,
    screen: Screen,
    checked: Option<Instant>,
    /// `None` until the store has first answered.
    risks: Option<Vec<Risk>>,
    /// The store has lost something, so batches that it once acknowledged are sent in full.
    replaying: bool,
    has_applied: bool,
    up: Gauge,
    last_success: Gauge,
    errors: Counter,
    replays: Counter,
    lost: Counter,
    spoiled: Counter,
}

fn risk_gauge(risk: Risk) -> Gauge {
    metrics::gauge!("tallyd_store_risk", "risk" => if risk == Risk::Eviction { "eviction" } else { "no_persistence" })
}

impl Sender {
    pub fn new(
        shared: Arc<Shared>,
        settings: &Settings,
        aggregator: Arc<Aggregator>,
        store: Arc<dyn Store>,
        sessions: Arc<Sessions>,
        runtime: tokio::runtime::Handle,
    ) -> Sender {
        metrics::describe_gauge!("tallyd_store_risk", "1 for each setting of Redis' that puts stored data in danger.");
        Sender {
            shared,
            aggregator,
            store,
            sessions,
            runtime,
            screen: Screen::new(settings.limits.stored_series),
            checked: None,
            risks: None,
            replaying: false,
            has_applied: false,
            up: described_gauge("tallyd_store_up", "1 while the store answers and takes batches."),
            last_success: described_gauge(
                "tallyd_store_last_write_seconds",
                "When the store last took a batch, in Unix time.",
            ),
            errors: described_counter(
                "tallyd_store_errors_total",
                "Attempts to reach the store, or to give it a batch, that failed.",
            ),
            replays: described_counter(
                "tallyd_store_replays_total",
                "Times that the store had lost acknowledged batches, and the spool was replayed.",
            ),
            lost: described_counter(
                "tallyd_store_lost_entries_total",
                "Entries (one series in one batch) that the store lost, and no replay could bring back.",
            ),
            spoiled: described_counter(
                "tallyd_store_spoiled_total",
                "Writes that a key refused, as it holds another type or would overflow.",
            ),
        }
    }

    pub fn run(mut self) {
        let (mut pause, mut last_tries) = (FIRST_RETRY, 0);
        loop {
            let deadline = *self.shared.send_until.lock();
            let outcome = self.step();
            let shared = self.shared.clone();
            let mut spool = shared.spool.lock();
            let goes_on = shared.send_until.lock().is_none();
            match outcome {
                Ok(()) => {
                    self.report(None);
                    pause = FIRST_RETRY;
                    if spool.is_sent() && deadline.is_some() {
                        return;
                    } else if spool.is_sent() && goes_on && !self.replaying {
                        shared.news.wait_for(&mut spool, CHECK_EVERY);
                    }
                }
                Err(Error::WentBack) => {
                    self.begin_replay();
                    spool.rewind();
                }
                Err(error) => {
                    self.report(Some(error));
                    last_tries += u32::from(deadline.is_some());
                    if goes_on {
                        shared.news.wait_for(&mut spool, pause);
                    }
                    pause = LONGEST_RETRY.min(pause * 2);
                }
            }
            // A second try gets past a connection that broke while it was idle.
            if last_tries >= 2 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return;
            }
        }
    }

    fn step(&mut self) -> Result<(), Error> {
        if self.checked.is_none_or(|checked| checked.elapsed() >= CHECK_EVERY) {
            self.check()?;
        }
        self.store.audit(clock::now())?;
        let taken = self.shared.spool.lock().take(clock::now());
        match taken.map_err(|error| Error::Unavailable(error.to_string()))? {
            Some(taken) => self.send(taken),
            None => {
                self.finish_replay();
                Ok(())
            }
        }
    }

    fn check(&mut self) -> Result<(), Error> {
        let risks = self.store.check()?.risks;
        for risk in [Risk::Eviction, Risk::NoPersistence] {
            if risks.contains(&risk) && !self.risks.as_ref().is_some_and(|known| known.contains(&risk)) {
                warn!("{risk}");
            }
            risk_gauge(risk).set(u8::from(risks.contains(&risk)));
        }
        // An earlier process' marker may have been evicted, and then its batches would count twice.
        if self.risks.is_none() && risks.contains(&Risk::Eviction) {
            self.shared.spool.lock().drop_stored(u64::MAX);
        }
        self.risks = Some(risks);
        self.aggregator.set_retention(self.store.retention());
        self.screen.refresh(&*self.store, self.checked.is_none())?;
        self.checked = Some(Instant::now());
        Ok(())
    }

    fn send(&mut self, Taken { mut batch, fresh, stored }: Taken) -> Result<(), Error> {
        if fresh {
            let screened =
                self.screen.screen(&*self.store, &batch).inspect_err(|_| self.shared.spool.lock().put_back(&batch))?;
            if let Some(screened) = screened {
                batch = Arc::new(screened);
                self.shared.spool.lock().replace(batch.clone());
            }
        }
        let mut applied = self.store.apply(&batch, clock::now())?;
        let follows_expired = !std::mem::replace(&mut self.has_applied, true) && batch.header.first > 1;
        // The loss happened while no daemon was running to see it.
        if stored && applied.written > 0 && !self.replaying {
            self.begin_replay();
            if follows_expired {
                warn!("the store lacked even the oldest batch in the spool, so it may have lost older ones for good");
            }
        }
        let is_split = applied.overlapped > 0 && self.shared.spool.lock().split(&batch);
        if is_split {
            applied.overlapped = 0;
        }
        self.account(&applied);
        if is_split {
            return Ok(());
        }
        if !stored || self.replaying {
            // The later event wins, so sending them twice does no harm.
            self.runtime.block_on(self.sessions.deliver(&batch))?;
        }
        self.shared.spool.lock().acknowledge(&batch);
        self.last_success.set(clock::now() as f64 / 1e6);
        Ok(())
    }

    fn account(&self, applied: &Applied) {
        self.spoiled.increment(applied.spoiled.len() as u64);
        if let Some(first) = applied.spoiled.first() {
            warn_sometimes!(
                "{} writes were refused, and only they are lost; the first: {first:?}",
                applied.spoiled.len()
            );
        }
        if applied.overlapped > 0 {
            self.lost.increment(applied.overlapped);
            warn_sometimes!(
                "{} entries are passed over, so as not to count twice: a copy of this data directory has sent some of them",
                applied.overlapped
            );
        }
    }

    fn begin_replay(&mut self) {
        warn!("{}; replaying the spool", Error::WentBack);
        self.replays.increment(1);
        self.replaying = true;
    }

    fn finish_replay(&mut self) {
        if std::mem::take(&mut self.replaying) {
            let lost = self.store.take_shortfall();
            self.lost.increment(lost);
            match lost {
                0 => info!("the replay is complete"),
                _ => warn!("the replay is over, but the store had lost {lost} entries that the spool no longer held"),
            }
        }
    }

    fn report(&mut self, error: Option<Error>) {
        self.up.set(u8::from(error.is_none()));
        let mut trouble = self.shared.trouble.lock();
        match &error {
            Some(error) => {
                self.errors.increment(1);
                self.checked = None;
                warn_sometimes!("{error}; batches wait in the spool");
            }
            None if trouble.is_some() => info!("the store is back"),
            None => {}
        }
        *trouble = error.map(|error| error.to_string());
    }
}
