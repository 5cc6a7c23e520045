//! Session events that the store refuses while it takes metrics. They wait here, the latest of each
//! session, so that they hold up no batch.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge};
use tokio::runtime::Handle;

use crate::collections::LatestEvents;
use crate::model::{Batch, Item, Items, Micros, SessionEvent};
use crate::sessions::{Sessions, Undelivered};
use crate::telemetry::own;
use crate::{data_dir, spool, warn_sometimes};

const MAX_EVENTS: usize = 1_000_000;
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The file is written again at each retry, so this is also the most that kill -9 loses of a backlog.
const MAX_RETRY: Duration = Duration::from_secs(5);

pub(super) struct SessionBacklog {
    file: PathBuf,
    /// Each with its TTL.
    events: LatestEvents<Option<Micros>>,
    count: usize,
    cause: Option<String>,
    last_try: Instant,
    pause: Duration,
    waiting: Gauge,
    dropped: Counter,
}

impl SessionBacklog {
    /// Takes up what an earlier process left in `file`.
    pub fn open(file: PathBuf) -> SessionBacklog {
        let saved = std::fs::read(&file).ok().and_then(|bytes| spool::decode(&bytes).ok());
        let mut backlog = SessionBacklog {
            file,
            events: LatestEvents::default(),
            count: 0,
            cause: None,
            last_try: Instant::now(),
            pause: Duration::ZERO,
            waiting: own::SESSION_EVENTS_WAITING.handle(),
            dropped: own::SESSION_EVENTS_REJECTED.with(["backlog_full"]),
        };
        backlog.extend(saved.iter().flat_map(Batch::session_events));
        backlog
    }

    /// How many events wait, and why.
    pub fn problem(&self) -> Option<String> {
        self.cause
            .as_ref()
            .map(|cause| format!("session heartbeats and ends that wait for the store: {}; {cause}", self.count))
    }

    /// How long until the next retry, if there is anything to retry.
    pub fn next_retry(&self) -> Option<Duration> {
        (self.count > 0).then(|| self.pause.saturating_sub(self.last_try.elapsed()))
    }

    /// Takes a batch's events of the pools that failed.
    pub fn add(&mut self, batch: &Batch, undelivered: &Undelivered) {
        let was_empty = self.count == 0;
        self.extend(batch.session_events().filter(|event| undelivered.pools.contains(event.pool)));
        warn_sometimes!("session heartbeats and ends wait, while metrics go on: {}", undelivered.cause);
        self.cause = Some(undelivered.cause.to_string());
        if was_empty {
            self.save();
        }
    }

    pub fn retry_if_due(&mut self, sessions: &Sessions, runtime: &Handle) {
        if self.next_retry() != Some(Duration::ZERO) {
            return;
        }
        let batch = self.to_batch();
        let result = runtime.block_on(sessions.deliver(&batch));
        (self.events, self.count, self.cause, self.last_try) = (LatestEvents::default(), 0, None, Instant::now());
        match result {
            Ok(()) => {
                self.pause = Duration::ZERO;
                self.waiting.set(0);
                self.save();
            }
            Err(undelivered) => {
                self.pause = (self.pause * 2).clamp(FIRST_RETRY, MAX_RETRY);
                self.add(&batch, &undelivered);
            }
        }
    }

    pub fn save(&self) {
        if self.count == 0 {
            drop(std::fs::remove_file(&self.file));
        } else if let Err(cause) = data_dir::write_private(&self.file, &spool::encode(&self.to_batch())) {
            warn_sometimes!("cannot write {}: {cause}; waiting session events are only in memory", self.file.display());
        }
    }

    fn extend<'a>(&mut self, events: impl Iterator<Item = SessionEvent<'a>>) {
        for SessionEvent { pool, id, time, ttl } in events {
            if self.count < MAX_EVENTS {
                self.count += usize::from(self.events.add(pool, id, time, ttl));
            } else {
                self.dropped.increment(1);
            }
        }
        self.waiting.set(self.count as f64);
    }

    fn to_batch(&self) -> Batch {
        let mut items = Items::default();
        self.events
            .iter()
            .for_each(|(pool, id, time, ttl)| items.push(Item::Session(SessionEvent { pool, id, time, ttl })));
        items.seal(0, 0..=0, 0)
    }
}
