//! The store's upkeep, done by whichever daemon holds the lease. Each period it rebuilds and records
//! every pool's count, and then prunes in steps until it is done or the next period is due.
//!
//! Every write carries the lease's fence, so a leader that was paused and replaced changes nothing.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use metrics::{Counter, Gauge};
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::{STEPS_AT_ONCE, Sessions};
use crate::atomic::{Lease, Taken, this_process};
use crate::model::{self, Items, Kind, Micros, Minute, Series, Stat, Steps, Value, minute_of};
use crate::store::sessions::{Pruned, UpkeepError};
use crate::store::{self, Store, Turn};
use crate::telemetry::{described_counter, described_gauge};
use crate::{clock, warn_sometimes};

/// The lease lasts as long as a period, within these bounds. Others ask for it three times as often,
/// so a leader that dies is replaced within 14 seconds.
const LEASE_TTLS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
/// An empty pool stays listed for this many periods, so that a scrape sees its 0.
const PERIODS_AT_ZERO: u32 = 6;

struct Meters {
    leader: Gauge,
    last_success: Gauge,
    drift: Counter,
    errors: Counter,
    fenced: Counter,
}

impl Meters {
    fn new() -> Meters {
        Meters {
            leader: described_gauge("tallyd_reconciler_leader", "1 while this daemon holds the reconciler's lease."),
            last_success: described_gauge(
                "tallyd_reconciler_last_success_seconds",
                "When this daemon last finished a period's upkeep, in Unix time.",
            ),
            drift: described_counter(
                "tallyd_reconciler_drift_total",
                "How far stored counts were found from their sets, summed. Each was repaired.",
            ),
            errors: described_counter("tallyd_reconciler_errors_total", "Periods whose upkeep failed."),
            fenced: described_counter(
                "tallyd_reconciler_fenced_total",
                "Times that this daemon stopped leading because its lease ran out, or the store had seen a later leader.",
            ),
        }
    }
}

impl Sessions {
    /// Leads whenever the lease is free, until `stop` comes.
    pub async fn reconcile(self: Arc<Self>, stop: impl Future<Output = ()> + Send) {
        let (meters, mut stop) = (Meters::new(), pin!(stop));
        let ttl = self.settings.sessions.reconcile_interval.duration().clamp(LEASE_TTLS[0], LEASE_TTLS[1]);
        let owner = this_process();
        loop {
            match Lease::take(self.store.clone(), "reconciler", &owner, ttl).await {
                Ok(Taken::Held(lease)) => {
                    info!("this daemon now runs the reconciler, with fence {}", lease.fence());
                    meters.leader.set(1);
                    let is_replaced = tokio::select! {
                        biased;
                        () = &mut stop => false,
                        () = lease.lost() => true,
                        () = Leader::new(&self, &meters, &lease).run() => true,
                    };
                    meters.leader.set(0);
                    if is_replaced {
                        meters.fenced.increment(1);
                        warn!("this daemon has lost the reconciler's lease");
                    }
                    lease.release().await;
                    if !is_replaced {
                        return;
                    }
                }
                Ok(Taken::Busy { owner }) => debug!("{owner:?} runs the reconciler"),
                // The sender reports a store that is away.
                Err(error) => debug!("cannot ask for the reconciler's lease: {error}"),
            }
            if tokio::time::timeout(ttl / 3, &mut stop).await.is_ok() {
                return;
            }
        }
    }
}

/// One hold of the lease.
struct Leader<'a> {
    sessions: &'a Sessions,
    meters: &'a Meters,
    lease: &'a Lease,
    /// For how many periods in a row each pool has been empty.
    idle: HashMap<String, u32>,
    /// Series and buckets expire by the minute, so one sweep a minute is enough.
    swept: Option<Minute>,
}

impl<'a> Leader<'a> {
    fn new(sessions: &'a Sessions, meters: &'a Meters, lease: &'a Lease) -> Leader<'a> {
        Leader { sessions, meters, lease, idle: HashMap::new(), swept: None }
    }

    /// Returns once it is no longer the leader. Periods follow the wall clock, so all daemons agree on them.
    async fn run(mut self) {
        let length = self.sessions.settings.sessions.reconcile_interval.micros();
        while self.lease.is_held() {
            let now = clock::now();
            let turn = Turn { fence: self.lease.fence(), period: now - now.rem_euclid(length) };
            let end = turn.period + length;
            match self.take_turn(turn, end).await {
                Ok(()) => self.meters.last_success.set(clock::now() as f64 / 1e6),
                Err(UpkeepError::Fenced) => return,
                Err(error) => {
                    self.meters.errors.increment(1);
                    warn_sometimes!("the reconciler tries again next period: {error}");
                }
            }
            sleep(Duration::from_micros((end - clock::now()).clamp(0, length).unsigned_abs())).await;
        }
    }

    async fn take_turn(&mut self, turn: Turn, end: Micros) -> Result<(), UpkeepError> {
        let (pools, now) = (self.sessions.store.pools().await?, clock::now());
        let mut found = self.prune(pools).await?;
        self.sessions.note_use(&found.iter().map(|(_, pruned)| pruned.active).collect::<Vec<_>>());
        self.record(&found, turn, now).await?;
        self.unlist_idle(&found, now).await?;
        loop {
            if self.swept != Some(minute_of(now)) && !self.blocking(move |store| store.sweep(turn.fence, now)).await? {
                self.swept = Some(minute_of(now));
            }
            found.retain(|(_, pruned)| pruned.more);
            if found.is_empty() && self.swept == Some(minute_of(now)) || !(turn.period..end).contains(&clock::now()) {
                return Ok(());
            }
            found = self.prune(found.into_iter().map(|(pool, _)| pool).collect()).await?;
        }
    }

    /// One step for each pool, so that a large one cannot starve the others.
    async fn prune(&self, pools: Vec<String>) -> Result<Vec<(String, Pruned)>, UpkeepError> {
        let (sessions, mut steps) = (self.sessions, Vec::with_capacity(pools.len()));
        for pools in pools.chunks(STEPS_AT_ONCE) {
            let (fence, now) = (self.lease.fence(), clock::now());
            let pruning = pools.iter().map(|pool| sessions.store.prune(pool, sessions.terms(pool), fence, now));
            for (pool, pruned) in pools.iter().zip(try_join_all(pruning).await?) {
                if pruned.drift > 0 {
                    self.meters.drift.increment(pruned.drift);
                    warn_sometimes!(
                        "the stored count of the pool {pool:?} was off by {}, and is rebuilt",
                        pruned.drift
                    );
                }
                steps.push(pruned);
            }
        }
        Ok(pools.into_iter().zip(steps).collect())
    }

    /// Adds each pool's count to the gauge `<prefix><pool>.active`.
    async fn record(&self, found: &[(String, Pruned)], turn: Turn, now: Micros) -> Result<(), UpkeepError> {
        if found.is_empty() {
            return Ok(());
        }
        let mut items = Items::default();
        for (pool, pruned) in found {
            let series = Series::untagged(&self.sessions.gauge_of(pool), Kind::Gauge);
            let mut value = Value::Gauge(Box::new(model::Gauge::from(Stat::of(pruned.active as f64, now))));
            items.push_value(series.borrowed(), minute_of(now), Steps::ALL, &mut value);
        }
        let batch = Arc::new(items.seal(0, 0..=0, now));
        self.blocking(move |store| store.apply_once(&batch, turn, now)).await
    }

    async fn unlist_idle(&mut self, found: &[(String, Pruned)], now: Micros) -> Result<(), UpkeepError> {
        let empty = found.iter().filter(|(_, pruned)| pruned.empty);
        self.idle = empty.map(|(pool, _)| (pool.clone(), self.idle.get(pool).map_or(1, |idle| idle + 1))).collect();
        for (pool, _) in self.idle.iter().filter(|(_, idle)| **idle > PERIODS_AT_ZERO) {
            self.sessions.store.unlist_pool(pool, self.lease.fence(), now).await?;
        }
        Ok(())
    }

    async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&dyn Store) -> Result<T, UpkeepError> + Send + 'static,
    ) -> Result<T, UpkeepError> {
        let store = self.sessions.store.clone();
        let done = tokio::task::spawn_blocking(move || job(&*store)).await;
        done.map_err(|_| store::Error::Unavailable("the daemon is stopping".into()))?
    }
}
