//! Batches on disk, from before they are sent until no store can need them again.
//!
//! It is a queue in the order of sealing, bounded by `limits.spool`. A batch is fresh until it is
//! first handed out, and only fresh batches are ever merged or rewritten. Whatever is found on disk
//! at start-up counts as attempted, so no mark has to reach the disk before a send.

mod file;
mod merge;
mod recover;
mod tidy;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use file::decode;
pub use recover::count_unsent;

use crate::model::{Batch, Micros, Retention, Step};
use crate::telemetry::{Limit, described_gauge};
use crate::warn_sometimes;
use file::Name;

/// While the disk refuses batches, this much of them waits in memory.
const MOST_IN_MEMORY: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the spool in {}: {cause}", dir.display())]
    Io { dir: PathBuf, cause: std::io::Error },
    #[error("{} is in spool format {found}, which this tallyd cannot read; upgrade tallyd", path.display())]
    TooNew { path: PathBuf, found: u16 },
}

/// Why something that was accepted never reached the store.
#[derive(Clone, Copy, Debug)]
enum Loss {
    Full,
    Disk,
    Damaged,
}

#[derive(Debug)]
struct Record {
    name: Name,
    sealed: Micros,
    bytes: u64,
    fresh: bool,
    /// The length of time that it has been merged over.
    merged: Option<Step>,
    /// Set if the disk would not take it.
    in_memory: Option<Arc<Batch>>,
}

/// A batch to send.
pub struct Taken {
    pub batch: Arc<Batch>,
    /// It has never been attempted, so it may still be [replaced](Spool::replace).
    pub fresh: bool,
    /// The store has acknowledged it before.
    pub stored: bool,
}

pub struct Spool {
    dir: PathBuf,
    records: VecDeque<Record>,
    /// The records before this place are in the store, as far as is known.
    sent: usize,
    next_order: u64,
    bytes: u64,
    memory_bytes: u64,
    /// How long stored batches are kept.
    window: Micros,
    retention: Retention,
    limit: Limit,
    gauges: [metrics::Gauge; 3],
    write_errors: metrics::Counter,
}

impl Spool {
    /// `store` names where batches go. Those that another store acknowledged are not for this one.
    pub fn open(data_dir: &Path, store: &str, cap: u64, window: Micros, retention: Retention) -> Result<Spool, Error> {
        let dir = data_dir.join("spool");
        let records = recover::records(&dir, store)?;
        metrics::describe_counter!(
            "tallyd_spool_lost_batches_total",
            "Batches that never reached the store: the spool was full, the disk failed, or a file was damaged."
        );
        [Loss::Full, Loss::Disk, Loss::Damaged].into_iter().for_each(|loss| loss.counter().increment(0));
        let spool = Spool {
            dir,
            sent: 0,
            next_order: records.back().map_or(0, |record| record.name.order + 1),
            bytes: records.iter().map(|record| record.bytes).sum(),
            memory_bytes: 0,
            records,
            window,
            retention,
            limit: Limit::new("spool", cap),
            gauges: [
                described_gauge("tallyd_spool_bytes", "The size of the batches that are waiting for the store."),
                described_gauge("tallyd_spool_batches", "Batches that are waiting for the store."),
                described_gauge(
                    "tallyd_spool_replay_bytes",
                    "The size of the stored batches that are kept for a replay.",
                ),
            ],
            write_errors: crate::telemetry::described_counter(
                "tallyd_spool_write_errors_total",
                "Batches that the disk would not take, and that waited in memory.",
            ),
        };
        spool.publish();
        Ok(spool)
    }

    /// Whether the store has everything.
    pub fn is_sent(&self) -> bool {
        self.sent == self.records.len()
    }

    pub fn push(&mut self, batch: Batch) {
        // With the store keeping up, a batch is here only for a moment. One that must wait is synced.
        let waits = self.records.get(self.sent).is_some_and(|head| head.sealed < batch.header.sealed);
        let record = self.write(self.next_order, Arc::new(batch), waits);
        self.next_order += 1;
        self.records.push_back(record);
        self.publish();
    }

    fn write(&mut self, order: u64, batch: Arc<Batch>, sync: bool) -> Record {
        let name = Name::of(order, &batch.header);
        let mut result = file::write(&self.dir, name, &batch, sync);
        while result.is_err() && self.drop_stored(batch.bytes.len() as u64) {
            result = file::write(&self.dir, name, &batch, sync);
        }
        let mut record = Record {
            name,
            sealed: batch.header.sealed,
            bytes: file::size_of(&batch),
            fresh: true,
            merged: None,
            in_memory: None,
        };
        if let Err(cause) = result {
            self.write_errors.increment(1);
            warn_sometimes!(
                "cannot write to the spool in {}: {cause}; batches wait in memory, where a crash loses them",
                self.dir.display()
            );
            self.memory_bytes += record.bytes;
            record.in_memory = Some(batch);
        }
        self.bytes += record.bytes;
        record
    }

    fn read(&self, record: &Record) -> Option<Arc<Batch>> {
        let read = || file::read(&self.dir, record.name).map(Arc::new);
        let damaged = |cause| {
            Loss::Damaged
                .report(record, format_args!("{} cannot be read: {cause}", record.name.path(&self.dir).display()))
        };
        record.in_memory.clone().or_else(|| read().map_err(damaged).ok())
    }

    fn remove(&mut self, place: usize) -> Option<Record> {
        let record = self.records.remove(place)?;
        self.sent -= usize::from(place < self.sent);
        self.discard(&record);
        Some(record)
    }

    fn discard(&mut self, record: &Record) {
        self.bytes -= record.bytes;
        match record.in_memory {
            Some(_) => self.memory_bytes -= record.bytes,
            None => drop(std::fs::remove_file(record.name.path(&self.dir))),
        }
    }

    /// The oldest batch that the store may lack. Several flushes that are waiting come as one.
    pub fn take(&mut self, now: Micros) -> Option<Taken> {
        self.merge_waiting(now);
        loop {
            let record = self.records.get(self.sent)?;
            if let Some(batch) = self.read(record) {
                let record = &mut self.records[self.sent];
                return Some(Taken { batch, fresh: std::mem::take(&mut record.fresh), stored: record.name.stored });
            }
            self.remove(self.sent);
            self.publish();
        }
    }

    fn is_next(&self, batch: &Batch) -> bool {
        self.records
            .get(self.sent)
            .is_some_and(|record| (record.name.writer, record.name.first) == (batch.header.writer, batch.header.first))
    }

    /// Gives a fresh batch back, unsent.
    pub fn put_back(&mut self, batch: &Batch) {
        if self.is_next(batch) {
            self.records[self.sent].fresh = true;
        }
    }

    /// Puts other items in the fresh batch that was last taken.
    pub fn replace(&mut self, batch: Arc<Batch>) {
        if self.is_next(&batch)
            && let Some(old) = self.records.remove(self.sent)
        {
            self.bytes -= old.bytes;
            self.memory_bytes -= if old.in_memory.is_some() { old.bytes } else { 0 };
            let record = self.write(old.name.order, batch, false);
            if record.in_memory.is_some() {
                drop(std::fs::remove_file(old.name.path(&self.dir)));
            }
            self.records.insert(self.sent, Record { fresh: false, ..record });
        }
    }

    /// The store has acknowledged the batch that was last taken.
    pub fn acknowledge(&mut self, batch: &Batch) {
        if !self.is_next(batch) {
            return;
        }
        let record = &mut self.records[self.sent];
        let stored = Name { stored: true, ..record.name };
        if self.window > 0
            && record.in_memory.is_none()
            && std::fs::rename(record.name.path(&self.dir), stored.path(&self.dir)).is_ok()
        {
            record.name = stored;
            self.sent += 1;
        } else {
            self.remove(self.sent);
        }
        self.publish();
    }

    /// Hands everything out again, from the oldest.
    pub fn rewind(&mut self) {
        self.sent = 0;
        self.publish();
    }

    /// Makes what is still waiting safe from a loss of power.
    pub fn sync(&self) {
        let waiting = self.records.range(self.sent..).map(|record| record.name.path(&self.dir));
        for path in waiting.chain([self.dir.clone()]) {
            drop(std::fs::File::open(path).and_then(|file| file.sync_all()));
        }
    }

    fn publish(&self) {
        let waiting: u64 = self.records.range(self.sent..).map(|record| record.bytes).sum();
        let values = [waiting, (self.records.len() - self.sent) as u64, self.bytes - waiting];
        self.gauges.iter().zip(values).for_each(|(gauge, value)| gauge.set(value as f64));
        // Stored batches give way at any time, so they are no part of the use.
        self.limit.set_use(waiting);
    }
}

impl Loss {
    fn counter(self) -> metrics::Counter {
        metrics::counter!("tallyd_spool_lost_batches_total", "reason" => ["full", "disk", "damaged"][self as usize])
    }

    fn report(self, record: &Record, cause: std::fmt::Arguments) {
        if !record.name.stored {
            self.counter().increment(record.name.last - record.name.first + 1);
            warn_sometimes!("a spooled batch is lost: {cause}");
        }
    }
}
