//! Puts batches on disk, or keeps them in memory while the disk refuses them.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::file::{self, BatchName, encode};
use super::{BatchState, Spool, SpooledBatch};
use crate::model::Batch;
use crate::warn_sometimes;

impl Spool {
    pub fn push(&mut self, batch: Batch) {
        // With the store keeping up, a batch is here only for a moment. One that must wait is synced.
        let waits =
            self.held_from.is_some() || self.queue.get(self.sent).is_some_and(|head| head.sealed < batch.header.sealed);
        let spooled =
            SpooledBatch { began: Some(self.last_flush), ..self.write(self.next_order, Arc::new(batch), waits) };
        self.next_order += 1;
        self.queue.push_back(spooled);
        self.publish();
    }

    /// Queues a batch without a file, for a store that is about to make it durable. Unless that has it
    /// soon, the caller must [save](Spool::save_from_memory) it.
    pub fn push_unwritten(&mut self, batch: Batch) {
        let name = BatchName::of(self.next_order, &batch.header);
        let spooled = SpooledBatch::on_disk(name, BatchState::Fresh { merged: None }, batch.header.sealed, 0);
        let (item_bytes, began) = (batch.items.size() as u64, Some(self.last_flush));
        self.queue.push_back(SpooledBatch { item_bytes, began, in_memory: Some(Arc::new(batch)), ..spooled });
        (self.next_order, self.memory_bytes) = (self.next_order + 1, self.memory_bytes + item_bytes);
        self.publish();
    }

    /// Writes out the waiting batches that have no file, as far as the disk takes them.
    pub fn save_from_memory(&mut self) {
        for spooled in self.queue.range_mut(self.sent..) {
            let Some(batch) = &spooled.in_memory else { continue };
            let encoded = encode(batch);
            if let Err(cause) = file::write(&self.dir, spooled.name, &encoded, true) {
                return self.report_write_error(&cause);
            }
            self.memory_bytes -= spooled.item_bytes;
            self.bytes = self.bytes - spooled.bytes + encoded.len() as u64;
            (spooled.bytes, spooled.in_memory, spooled.cached) = (encoded.len() as u64, None, None);
            spooled.delete_parts(&self.dir);
        }
    }

    /// The batch is counted, but not yet in the queue. One that `waits` is synced.
    pub(super) fn write(&mut self, order: u64, batch: Arc<Batch>, waits: bool) -> SpooledBatch {
        let encoded = encode(&batch);
        let (name, bytes) = (BatchName::of(order, &batch.header), encoded.len() as u64);
        let lacks_room = |error: &io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let mut result = file::write(&self.dir, name, &encoded, waits);
        while result.as_ref().is_err_and(lacks_room) && self.drop_stored(bytes) {
            result = file::write(&self.dir, name, &encoded, waits);
        }
        let mut spooled = SpooledBatch {
            item_bytes: batch.items.size() as u64,
            cached: (!waits).then(|| batch.clone()),
            ..SpooledBatch::on_disk(name, BatchState::Fresh { merged: None }, batch.header.sealed, bytes)
        };
        if let Err(cause) = result {
            self.report_write_error(&cause);
            spooled.in_memory = Some(batch);
        }
        self.bytes += spooled.bytes;
        self.memory_bytes += spooled.memory_bytes();
        spooled
    }

    fn report_write_error(&self, cause: &io::Error) {
        self.write_errors.increment(1);
        warn_sometimes!(
            "cannot write to the spool in {}: {cause}; batches wait in memory, where a crash loses them",
            self.dir.display()
        );
    }

    /// Makes what is still waiting safe from a loss of power.
    pub fn sync(&self) {
        for path in self.queue.range(self.sent..).map(|spooled| spooled.path(&self.dir)).chain([self.dir.clone()]) {
            drop(std::fs::File::open(path).and_then(|file| file.sync_all()));
        }
    }
}
