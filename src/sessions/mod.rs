//! Live user sessions: heartbeats and ends go in, from batches and from requests, and exact counts
//! come out. `limits.pools` and `limits.sessions_per_pool` bound them, and [`reconciler`] prunes them.

mod reconciler;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use futures_util::{StreamExt, stream};
use metrics::{Counter, counter, describe_counter};

use crate::atomic::random_token;
use crate::model::{Batch, Micros, SessionEvent};
use crate::settings::Settings;
use crate::store::sessions::{EVENTS_PER_STEP, Event, Recorded, Terms};
use crate::store::{self, Store};
use crate::telemetry::Limit;
use crate::{clock, warn_sometimes};

/// In bytes.
pub const LONGEST_POOL: usize = 256;
pub const LONGEST_ID: usize = 512;
pub const LONGEST_USER: usize = 1024;
/// Operations that are sent without waiting for an answer. A request may queue behind them.
const STEPS_AT_ONCE: usize = 8;

/// No message holds an id.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "a pool's name has 1 to {LONGEST_POOL} bytes, no braces or control characters, and does not end in .end; choose another"
    )]
    BadPool,
    #[error("a session's id has 1 to {LONGEST_ID} bytes; send a hash of a longer one")]
    BadId,
    #[error("user has at most {LONGEST_USER} bytes; send a shorter one")]
    BadUser,
    #[error("there are {0} pools already (limits.pools); use one of them, or raise the limit")]
    TooManyPools(u64),
    #[error("the pool {0:?} is full (limits.sessions_per_pool); wait for sessions to end, or raise the limit")]
    PoolFull(String),
    #[error("a Redis key sessions:{{{0}}}:* or sessions:pools holds another type; delete or rename it")]
    WrongType(String),
    #[error(
        "the session has an event with a later time, which stands; if none was dated ahead, check the daemons' clocks"
    )]
    Superseded,
    #[error(transparent)]
    Store(#[from] store::Error),
}

pub struct Sessions {
    settings: Arc<Settings>,
    store: Arc<dyn Store>,
    /// The time of the last request's event.
    stamp: AtomicI64,
    pool_limit: Limit,
    session_limit: Limit,
    too_long: Counter,
    wrong_type: Counter,
}

impl Sessions {
    pub fn new(settings: &Arc<Settings>, store: Arc<dyn Store>) -> Sessions {
        const REJECTED: &str = "tallyd_session_events_rejected_total";
        describe_counter!(REJECTED, "Heartbeats and ends that could not be stored, other than for a limit.");
        Sessions {
            settings: settings.clone(),
            store,
            stamp: AtomicI64::new(0),
            pool_limit: Limit::new("pools", settings.limits.pools),
            session_limit: Limit::new("sessions_per_pool", settings.limits.sessions_per_pool),
            too_long: counter!(REJECTED, "reason" => "too_long"),
            wrong_type: counter!(REJECTED, "reason" => "wrong_type"),
        }
    }

    /// Gives the store a batch's heartbeats and ends. Doing so again changes nothing.
    pub async fn deliver(&self, batch: &Batch) -> Result<(), store::Error> {
        let mut pools = BTreeMap::<&str, Vec<Event>>::new();
        for SessionEvent { pool, id, time, ttl } in batch.session_events() {
            match check(pool, id) {
                Ok(()) => pools.entry(pool).or_default().push(Event { id: id.into(), time, ttl, user: None }),
                Err(error) => {
                    self.too_long.increment(1);
                    warn_sometimes!("a heartbeat or end is rejected: {error}");
                }
            }
        }
        // Ends go first, to make room and to leave runs of plain heartbeats. Those are cheapest in the set's order.
        for events in pools.values_mut() {
            events.sort_unstable_by(|one, other| (one.expires(), &one.id).cmp(&(other.expires(), &other.id)));
        }
        let mut steps = Vec::new();
        for (pool, events) in &pools {
            steps.extend(events.chunks(EVENTS_PER_STEP).map(|events| self.record(pool, events)));
        }
        let mut outcomes = stream::iter(steps).buffered(STEPS_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) => {}
                Err(Error::Store(error)) => return Err(error),
                Err(refusal) => warn_sometimes!("heartbeats or ends are refused: {refusal}"),
            }
        }
        Ok(())
    }

    /// Starts a session, and gives its random id and its expiry.
    pub async fn start(
        &self,
        pool: &str,
        user: Option<String>,
        ttl: Option<Micros>,
    ) -> Result<(String, Micros), Error> {
        if user.as_ref().is_some_and(|user| user.len() > LONGEST_USER) {
            return Err(Error::BadUser);
        }
        let id = random_token()?;
        let expires = self.beat(pool, &id, user, ttl).await?;
        Ok((id, expires))
    }

    /// Starts the session if it is not live, and gives its expiry.
    pub async fn heartbeat(&self, pool: &str, id: &str, ttl: Option<Micros>) -> Result<Micros, Error> {
        self.beat(pool, id, None, ttl).await
    }

    pub async fn end(&self, pool: &str, id: &str) -> Result<(), Error> {
        check(pool, id)?;
        let event = Event { id: id.into(), time: self.next_stamp(), ttl: None, user: None };
        match self.record(pool, &[event]).await {
            // Only an end of an unknown id is refused, and that session is not live either way.
            Ok(None) | Err(Error::TooManyPools(_) | Error::PoolFull(_)) => Ok(()),
            Ok(Some(expires)) if expires <= clock::now() => Ok(()),
            Ok(Some(_)) => Err(Error::Superseded),
            Err(error) => Err(error),
        }
    }

    /// The latest heartbeat of a session, if it is live.
    pub async fn find(&self, pool: &str, id: &str) -> Result<Option<Event>, Error> {
        check(pool, id)?;
        Ok(self.store.session(pool, id, clock::now()).await?)
    }

    pub async fn count(&self, pool: &str) -> Result<u64, Error> {
        check_pool(pool)?;
        Ok(self.store.count_sessions(&[pool.into()], clock::now()).await?.iter().sum())
    }

    /// Every pool with its number of live sessions, in order by name. One that has just emptied reads 0.
    pub async fn counts(&self) -> Result<Vec<(String, u64)>, store::Error> {
        let pools = self.store.pools().await?;
        let counts = self.store.count_sessions(&pools, clock::now()).await?;
        self.note_use(&counts);
        Ok(pools.into_iter().zip(counts).collect())
    }

    /// The name of the gauge that holds a pool's history.
    pub fn gauge_of(&self, pool: &str) -> String {
        format!("{}{pool}.active", self.settings.sessions.prefix)
    }

    fn note_use(&self, counts: &[u64]) {
        self.pool_limit.set_use(counts.len() as u64);
        self.session_limit.set_use(counts.iter().copied().max().unwrap_or(0));
    }

    fn terms(&self, pool: &str) -> Terms {
        Terms::of(pool, &self.settings)
    }

    /// No two are equal, so one daemon's requests take effect in their order of arrival.
    fn next_stamp(&self) -> Micros {
        let now = clock::now();
        let next = |last: Micros| now.max(last + 1);
        next(self.stamp.update(Relaxed, Relaxed, next))
    }

    async fn beat(&self, pool: &str, id: &str, user: Option<String>, ttl: Option<Micros>) -> Result<Micros, Error> {
        check(pool, id)?;
        let ttl = ttl.or(Some(self.terms(pool).ttl));
        self.record(pool, &[Event { id: id.into(), time: self.next_stamp(), ttl, user }])
            .await?
            .ok_or(Error::Superseded)
    }

    /// Counts what is refused. Gives the expiry of the first event's session, unless that is ended.
    async fn record(&self, pool: &str, events: &[Event]) -> Result<Option<Micros>, Error> {
        match self.store.record_events(pool, events, self.terms(pool), clock::now()).await? {
            Recorded::Taken { refused: 0, expires } => Ok(expires),
            Recorded::Taken { refused, .. } => {
                self.session_limit.refuse(refused);
                Err(Error::PoolFull(pool.into()))
            }
            Recorded::TooManyPools => {
                self.pool_limit.refuse(events.len() as u64);
                Err(Error::TooManyPools(self.pool_limit.cap))
            }
            Recorded::WrongType => {
                self.wrong_type.increment(events.len() as u64);
                Err(Error::WrongType(pool.into()))
            }
        }
    }
}

fn check_pool(pool: &str) -> Result<(), Error> {
    if SessionEvent::is_pool_name(pool) && pool.len() <= LONGEST_POOL { Ok(()) } else { Err(Error::BadPool) }
}

fn check(pool: &str, id: &str) -> Result<(), Error> {
    check_pool(pool)?;
    if (1..=LONGEST_ID).contains(&id.len()) { Ok(()) } else { Err(Error::BadId) }
}
