//! The store's upkeep: independent jobs, run by whichever daemon holds the lease.
//!
//! A job that fails or hangs stops no other. Every write that deletes carries the lease's fence, so
//! a leader that was paused and replaced changes nothing. [`health`] says what is not getting done.

mod compaction;
mod edits;
mod expiry;
mod gauge_sums;
mod health;
mod retention;
mod sequences;
mod sessions;
mod size;
mod size_plan;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::select_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

pub use health::{JobFailure, UpkeepHealth, UpkeepReport};

use crate::atomic::store::AtomicStore;
use crate::atomic::{Lease, LeaseAttempt, this_process};
use crate::history::{FencedPeriod, HistoryEditor, HistoryReader, HistoryUpkeep, StoredEdits, StoredRetention};
use crate::model::Micros;
use crate::query::Engine;
use crate::sessions::Sessions;
use crate::store::{self, ClockFault, FencedError, Metadata, StoreClock};
use crate::{clock, warn_sometimes};

/// The lease's name in the store.
const LEASE: &str = "reconciler";
/// In the store's metadata: what the leader has found, for every daemon to show.
const REPORT: &str = "upkeep_report";
/// The lease lasts as long as a period, within these bounds. Others ask for it three times as often,
/// so a leader that dies is replaced within 14 seconds.
const LEASE_TTLS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];

#[async_trait]
trait Job: Send {
    /// As `status` shows it.
    fn name(&self) -> &'static str;

    /// How often it runs. Periods start at multiples of this by the wall clock, so all daemons agree on them.
    fn period(&self) -> Micros;

    /// Works in bounded steps until it is done, or until `deadline`.
    async fn run(&mut self, period: FencedPeriod, deadline: Instant) -> Result<(), FencedError>;
}

pub struct Upkeep {
    pub leases: Arc<dyn AtomicStore>,
    pub history: Arc<dyn HistoryUpkeep>,
    pub reader: Arc<dyn HistoryReader>,
    pub engine: Arc<Engine>,
    pub editor: Arc<dyn HistoryEditor>,
    pub edits: Arc<StoredEdits>,
    pub retention: Arc<StoredRetention>,
    pub sessions: Arc<Sessions>,
    pub metadata: Arc<dyn Metadata>,
    pub clock: Arc<dyn StoreClock>,
    pub health: Arc<UpkeepHealth>,
}

/// Why a daemon stops leading.
enum Resignation {
    Stopping,
    WrongClock,
    LeaseLost,
    Fenced(i64),
}

impl Upkeep {
    /// Leads whenever the lease is free, until `stop` comes.
    pub async fn run(self, stop: impl Future<Output = ()> + Send) {
        let mut stop = pin!(stop);
        self.health.set_size((0, self.retention.max_bytes()));
        if self.leases.was_restored() {
            warn!(
                "the store's atomic state has gone back to an earlier copy; ids and fences skip all that was issued since"
            );
            self.health.note_restore();
        }
        loop {
            match self.seek_lease().await {
                Ok(Some(lease)) => {
                    info!("this daemon now does the store's upkeep, with fence {}", lease.fence());
                    self.health.set_leading(true);
                    let resignation = tokio::select! {
                        biased;
                        () = &mut stop => Resignation::Stopping,
                        resignation = self.lead(&lease) => resignation,
                    };
                    self.health.set_leading(false);
                    self.resign(lease, &resignation).await;
                    if let Resignation::Stopping = resignation {
                        return;
                    }
                }
                Ok(None) => {}
                Err(error) => self.health.note_no_leader(format!("the lease cannot be taken: {error}")),
            }
            if timeout(self.health.lease_ttl() / 3, &mut stop).await.is_ok() {
                return;
            }
        }
    }

    fn has_wrong_clock(&self) -> bool {
        matches!(self.clock.fault(), Some(ClockFault::Skewed(_)))
    }

    /// Takes the lease if it is free and this daemon may lead. Otherwise finds out how the leader is doing.
    async fn seek_lease(&self) -> Result<Option<Lease>, store::Error> {
        let leader = if self.has_wrong_clock() {
            Lease::holder(&*self.leases, LEASE).await?
        } else {
            match Lease::take(self.leases.clone(), LEASE, &this_process(), self.health.lease_ttl()).await? {
                LeaseAttempt::Held(lease) => return Ok(Some(lease)),
                LeaseAttempt::Busy { owner } => Some(owner),
            }
        };
        let Some(leader) = leader else {
            self.health.note_no_leader("this daemon's clock is too far from the store's".into());
            return Ok(None);
        };
        debug!("{leader:?} does the store's upkeep");
        let metadata = self.metadata.clone();
        let report = store::blocking(move || metadata.get(REPORT)).await?;
        self.health.note_other_leader(report.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default());
        Ok(None)
    }

    async fn lead(&self, lease: &Lease) -> Resignation {
        let jobs: [Box<dyn Job>; 7] = [
            Box::new(sessions::SessionsJob::new(self)),
            Box::new(sequences::SequencesJob::new(self)),
            Box::new(compaction::CompactionJob::new(self)),
            Box::new(edits::EditsJob::new(self)),
            Box::new(size::SizeJob::new(self)),
            Box::new(expiry::ExpiryJob::new(self)),
            Box::new(retention::RetentionJob::new(self)),
        ];
        jobs.iter().for_each(|job| self.health.register(job.name(), job.period()));
        let running = jobs.map(|job| Box::pin(self.repeat(job, lease)));
        tokio::select! {
            biased;
            () = lease.lost() => Resignation::LeaseLost,
            () = self.publish_report() => Resignation::WrongClock,
            (resignation, ..) = select_all(running) => resignation,
        }
    }

    async fn repeat(&self, mut job: Box<dyn Job>, lease: &Lease) -> Resignation {
        loop {
            if self.has_wrong_clock() {
                return Resignation::WrongClock;
            } else if !lease.is_held() {
                return Resignation::LeaseLost;
            }
            let now = clock::now();
            let elapsed = now.rem_euclid(job.period());
            let deadline = Instant::now() + Duration::from_micros((job.period() - elapsed).unsigned_abs());
            let result = job.run(FencedPeriod { fence: lease.fence(), start: now - elapsed }, deadline).await;
            self.health.note_run(job.name(), result.as_ref().err().map(ToString::to_string));
            match result {
                Ok(()) => {}
                Err(FencedError::Fenced(seen)) => return Resignation::Fenced(seen),
                Err(error) => warn_sometimes!("the upkeep job {:?} tries again next period: {error}", job.name()),
            }
            sleep_until(deadline).await;
        }
    }

    /// Keeps the store's copy of the report up to date. Returns if the clock goes wrong.
    async fn publish_report(&self) {
        let mut published = None;
        while !self.has_wrong_clock() {
            let (json, metadata) = (serde_json::json!(self.health.report()).to_string(), self.metadata.clone());
            if published.as_ref() != Some(&json) {
                published = store::blocking(move || metadata.put(REPORT, &json).map(|()| json)).await.ok();
            }
            sleep(self.health.lease_ttl() / 3).await;
        }
    }

    async fn resign(&self, lease: Lease, resignation: &Resignation) {
        match resignation {
            Resignation::Stopping => {}
            Resignation::WrongClock => {
                warn!("this daemon gives up the store's upkeep, as its clock is too far from the store's")
            }
            Resignation::LeaseLost | Resignation::Fenced(_) => {
                self.health.count_lost_lease();
                warn!("this daemon has lost the upkeep lease");
            }
        }
        // A fence counter that was restored from a backup would shut out every leader from now on.
        if let Resignation::Fenced(seen) = resignation
            && lease.raise_fence(*seen).await == Ok(true)
        {
            warn!("the store's atomic state has gone back to an earlier copy; upkeep goes on with a higher fence");
            self.health.note_restore();
        }
        lease.release().await;
    }
}
