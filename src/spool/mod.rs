//! Batches on disk, until no store can need them again.
//!
//! It is a queue in the order of sealing, bounded by `limits.spool`. A batch is fresh until it is
//! first handed out, and only fresh batches are ever merged or rewritten. Whatever is found on disk
//! at start-up counts as attempted, so no mark has to reach the disk before a send.
mod ahead;
mod columns;
mod correct;

mod file;
mod merge;
mod numbers;
mod recover;
mod send;
mod shrink;
mod spooled_batch;
mod write;

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

pub use correct::{BatchPlace, CorrectionPass, Corrector};
pub use file::{decode, encode};
pub use recover::count_unsent;
pub use send::NextBatch;

use crate::model::{Micros, Retention, SECOND};
use crate::telemetry::{Limit, LimitName, own};

use spooled_batch::{BatchState, Loss, SpooledBatch};

/// While the disk refuses batches, this much of them waits in memory.
const MAX_IN_MEMORY: u64 = 64 << 20;

/// A batch that was sent longer ago is never replayed. Its marker in the store lasts twice as long,
/// and without the marker a replay would count it again.
const MAX_REPLAY_AGE: Micros = 7 * 24 * 3600 * SECOND;

/// Files in the spool's directory that are not batches.
const SESSION_BACKLOG: &str = "sessions";
const RETENTION_COPY: &str = "retention";
const EDITS_COPY: &str = "edits";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the spool in {}: {cause}", dir.display())]
    Io { dir: PathBuf, cause: io::Error },
    #[error("{} is in spool format {found}, which this tallyd cannot read; upgrade tallyd", path.display())]
    TooNew { path: PathBuf, found: u16 },
}

pub struct Spool {
    dir: PathBuf,
    queue: VecDeque<SpooledBatch>,
    /// The batches before this position are in the store, as far as is known.
    sent: usize,
    next_order: u64,
    /// From this order on, fresh batches wait to be merged with later ones.
    held_from: Option<u64>,
    /// By the wall clock: when this process opened it, and when its last flush ended.
    pub opened: Micros,
    last_flush: Micros,
    /// The size of the batches' files, which `limits.spool` bounds.
    bytes: u64,
    memory_bytes: u64,
    /// How long a batch is kept after the store took it.
    window: Micros,
    /// Says which minutes may be merged into hours and days.
    retention: Retention,
    /// Until the store has confirmed it, the retention is relied on only to keep within the limit.
    is_retention_confirmed: bool,
    limit: Limit,
    gauges: [metrics::Gauge; 3],
    write_errors: metrics::Counter,
}

impl Spool {
    /// `store` names where batches go. Those that another store acknowledged are not for this one.
    pub fn open(data_dir: &Path, store: &str, cap: u64, window: Micros) -> Result<Spool, Error> {
        let dir = data_dir.join("spool");
        let queue = recover::batches(&dir, store)?;
        Loss::register();
        let opened = crate::clock::now();
        let spool = Spool {
            dir,
            opened,
            last_flush: opened,
            sent: 0,
            held_from: None,
            next_order: queue.back().map_or(0, |spooled| spooled.name.order.saturating_add(1)),
            bytes: queue.iter().map(|spooled| spooled.bytes).sum(),
            memory_bytes: 0,
            queue,
            window: window.min(MAX_REPLAY_AGE),
            retention: Retention::UNKNOWN,
            is_retention_confirmed: false,
            limit: Limit::new(LimitName::Spool, cap),
            gauges: [own::SPOOL_BYTES.handle(), own::SPOOL_BATCHES.handle(), own::SPOOL_REPLAY_BYTES.handle()],
            write_errors: own::SPOOL_WRITE_ERRORS.handle(),
        };
        spool.publish();
        Ok(spool)
    }

    pub fn session_backlog_path(&self) -> PathBuf {
        self.dir.join(SESSION_BACKLOG)
    }

    /// For a copy of the store's retention. It is removed when the daemon is given another store.
    pub fn retention_copy_path(&self) -> PathBuf {
        self.dir.join(RETENTION_COPY)
    }

    /// For a copy of the store's edits, which is removed likewise.
    pub fn edits_copy_path(&self) -> PathBuf {
        self.dir.join(EDITS_COPY)
    }

    /// The retention that the store probably has.
    pub fn expect_retention(&mut self, retention: Retention) {
        self.retention = retention;
    }

    pub fn set_retention(&mut self, retention: Retention) {
        (self.retention, self.is_retention_confirmed) = (retention, true);
    }

    /// Whether the store has everything.
    pub fn is_sent(&self) -> bool {
        self.sent == self.queue.len()
    }

    /// The batches that are pushed from now on are to wait for [`Spool::release`].
    pub fn hold(&mut self) {
        self.held_from.get_or_insert(self.next_order);
    }

    pub fn release(&mut self) {
        self.held_from = None;
    }

    /// Whether what waits is so far below the limit that another flush fits, and then their merged batch.
    pub fn has_room_to_hold(&self) -> bool {
        self.waiting_bytes() <= self.limit.cap / 4
    }

    fn waiting_bytes(&self) -> u64 {
        self.queue.range(self.sent..).map(|spooled| spooled.bytes).sum()
    }

    fn is_held(&self, spooled: &SpooledBatch) -> bool {
        self.held_from.is_some_and(|order| spooled.name.order >= order)
            && spooled.is_fresh()
            && spooled.in_memory.is_none()
    }

    /// Whether the store has everything but batches that are held.
    pub fn is_holding(&self) -> bool {
        !self.is_sent() && self.queue.range(self.sent..).all(|spooled| self.is_held(spooled))
    }

    /// Takes a batch out of the queue, and leaves its files.
    fn detach(&mut self, position: usize) -> SpooledBatch {
        let spooled = self.queue.remove(position).expect("the position is in the queue");
        self.sent -= usize::from(position < self.sent);
        self.bytes -= spooled.bytes;
        self.memory_bytes -= spooled.memory_bytes();
        spooled
    }

    fn remove(&mut self, position: usize) {
        self.detach(position).delete(&self.dir);
    }

    /// When the oldest batch was sealed.
    pub fn oldest_seal(&self) -> Option<Micros> {
        self.queue.front().map(|spooled| spooled.sealed)
    }

    fn publish(&self) {
        let waiting = self.waiting_bytes();
        let stored = self.bytes - waiting;
        let values = [if self.is_holding() { 0 } else { waiting }, (self.queue.len() - self.sent) as u64, stored];
        self.gauges.iter().zip(values).for_each(|(gauge, value)| gauge.set(value as f64));
        // Stored batches give way at any time, so they are no part of the use.
        self.limit.set_use(waiting);
    }
}
