//! User sessions in `state.db`.
//!
//! Writing a heartbeat to its session's row would cost a whole page. So changes are appended to a
//! log and kept in memory, as an overlay on the rows, until a sweep merges many at once. Memory also
//! holds every session's expiry, for exact counts. All of it is rebuilt from the file when the two
//! may differ: at the start, after a failed commit or a repair, and when another program has written.

mod pool;
mod rows;
mod state;
mod sweep;
mod times;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::store::{EVENTS_PER_STEP, Event, PoolLimits, PruneResult, RecordResult, SessionPage, SessionStore};
use crate::model::Micros;
use crate::store::sqlite::{Db, Tables, check_fence};
use crate::store::{Error, FencedError};
use state::State;

pub(crate) const TABLES: Tables = Tables {
    format_1: include_str!("format_1.sql"),
    upgrade: |connection| Ok(connection.execute_batch(include_str!("upgrade.sql"))?),
    after_repair: |connection| {
        Ok(connection.execute_batch("DELETE FROM session_version; INSERT INTO session_version VALUES (random())")?)
    },
    is_intact: |table, row| {
        let changes = || row.get_ref(2).ok()?.as_blob().ok();
        table != "session_log" || changes().is_some_and(|changes| rows::logged(changes).all(|change| change.is_ok()))
    },
};

/// How often one operation may find the state out of date. Only commits that keep failing reach this.
const MAX_LOADS: usize = 4;
/// The most events that wait for the writer. Atomic requests share its commits, and so wait for them all.
const MAX_QUEUED_EVENTS: usize = 3 * EVENTS_PER_STEP;

pub(crate) struct EmbeddedSessions {
    db: Arc<Db>,
    /// `None` until it is loaded, and again once it is found out of date. No session changes meanwhile.
    state: Arc<Mutex<Option<State>>>,
    /// Held while the state is loaded, so that those who wait for it do not each load it.
    loading: Arc<Mutex<()>>,
    room_in_queue: Semaphore,
}

#[async_trait]
impl SessionStore for EmbeddedSessions {
    async fn record_events(
        &self,
        pool: &str,
        events: &[Event],
        limits: PoolLimits,
        now: Micros,
    ) -> Result<RecordResult, Error> {
        let _room = self.room_in_queue.acquire_many(events.len().min(MAX_QUEUED_EVENTS) as u32).await;
        let (pool, events) = (pool.to_owned(), events.to_vec());
        self.write(Arc::new(move |connection, state| state.record(connection, &pool, &events, limits, now))).await
    }

    async fn session(&self, pool: &str, id: &str, now: Micros) -> Result<Option<Event>, Error> {
        let (pool, id) = (pool.to_owned(), id.to_owned());
        self.read(Arc::new(move |connection, state| {
            let session = state.pools.get(&pool).map(|pool| pool.get(connection, &id)).transpose()?.flatten();
            Ok(session.and_then(|session| session.into_live_event(id.clone(), now)))
        }))
        .await
    }

    async fn count_sessions(&self, pools: &[String], now: Micros) -> Result<Vec<u64>, Error> {
        let pools = pools.to_vec();
        self.read(Arc::new(move |_, state| {
            Ok(pools.iter().map(|pool| state.pools.get_mut(pool).map_or(0, |pool| pool.live(now))).collect())
        }))
        .await
    }

    async fn pools(&self) -> Result<Vec<String>, Error> {
        self.read(Arc::new(|_, state| Ok(state.pools.keys().cloned().collect()))).await
    }

    async fn export_sessions(&self, pool: &str, from: Option<&str>, now: Micros) -> Result<SessionPage, Error> {
        let (pool, from) = (pool.to_owned(), from.unwrap_or_default().to_owned());
        self.read(Arc::new(move |connection, state| {
            state.pools.get(&pool).map_or(Ok(SessionPage::default()), |pool| pool.export(connection, &from, now))
        }))
        .await
    }

    async fn audit(&self) -> Result<(), Error> {
        Ok(())
    }

    async fn prune(&self, pool: &str, limits: PoolLimits, fence: i64, now: Micros) -> Result<PruneResult, FencedError> {
        let pool = pool.to_owned();
        self.write_fenced(fence, move |connection, state| state.prune(connection, &pool, limits, now)).await
    }

    async fn unlist_pool(&self, pool: &str, fence: i64, now: Micros) -> Result<(), FencedError> {
        let pool = pool.to_owned();
        self.write_fenced(fence, move |_, state| {
            state.unlist(&pool, now);
            Ok(())
        })
        .await
    }
}

/// Is given the state only with a connection that sees the same sessions.
type Job<T> = Arc<dyn Fn(&Connection, &mut State) -> Result<T, Error> + Send + Sync>;

impl EmbeddedSessions {
    pub fn new(db: Arc<Db>) -> EmbeddedSessions {
        EmbeddedSessions {
            db,
            state: Arc::default(),
            loading: Arc::default(),
            room_in_queue: Semaphore::new(MAX_QUEUED_EVENTS),
        }
    }

    /// Sees only what is committed. While the state is ahead of that, the job waits its turn with the writer.
    async fn read<T: Send + 'static>(&self, job: Job<T>) -> Result<T, Error> {
        let (state, first_try) = (self.state.clone(), job.clone());
        let read = move |connection: &Connection| match &mut *state.lock() {
            Some(state) if state.matches(connection)? => first_try(connection, state).map(Some),
            _ => Ok(None),
        };
        match self.db.read(read).await? {
            Some(answer) => Ok(answer),
            None => self.write(job).await,
        }
    }

    async fn write<T: Send + 'static>(&self, job: Job<T>) -> Result<T, Error> {
        for _ in 0..MAX_LOADS {
            let (state, job) = (self.state.clone(), job.clone());
            let write = move |connection: &Connection| {
                let mut state = state.lock();
                if let Some(state) = &mut *state
                    && state.matches_for_writer(connection)?
                {
                    return job(connection, state).map(Ok);
                }
                // Freeing it takes a while, which the caller can spare better than the writer.
                Ok(Err(state.take()))
            };
            match self.db.write(write).await? {
                Ok(answer) => return Ok(answer),
                Err(outdated) => self.load(outdated).await?,
            }
        }
        Err(Error::Unavailable("state.db keeps changing while its sessions are read".into()))
    }

    /// Runs off the writer's thread, so that atomic requests go on.
    async fn load(&self, outdated: Option<State>) -> Result<(), Error> {
        let (state, loading) = (self.state.clone(), self.loading.clone());
        self.db
            .read(move |connection| {
                drop(outdated);
                let _alone = loading.lock();
                if state.lock().is_none() {
                    let loaded = State::load(connection)?;
                    *state.lock() = Some(loaded);
                }
                Ok(())
            })
            .await
    }

    async fn write_fenced<T: Send + 'static>(
        &self,
        fence: i64,
        job: impl Fn(&Connection, &mut State) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<T, FencedError> {
        self.write(Arc::new(move |connection, state| match check_fence(connection, fence)? {
            Ok(()) => job(connection, state).map(Ok),
            Err(fenced) => Ok(Err(fenced)),
        }))
        .await?
    }
}
