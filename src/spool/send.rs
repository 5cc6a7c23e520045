//! Hands batches out in order, and notes what became of each.

use std::sync::Arc;

use super::{BatchState, Error, MAX_REPLAY_AGE, Spool, SpooledBatch};
use crate::model::{Batch, Micros};

/// A batch to send.
pub struct NextBatch {
    pub batch: Arc<Batch>,
    /// It has never been attempted, so it may still be [replaced](Spool::replace).
    pub fresh: bool,
    /// The store has acknowledged it before.
    pub stored: bool,
}

impl Spool {
    /// The oldest batch that the store may lack. Several flushes that are waiting come as one.
    ///
    /// To be called only when the store has just shown that it lost nothing. Stored batches expire
    /// here, by the store's trusted time `now`, so only [`MAX_REPLAY_AGE`] ends them during an outage.
    pub fn take(&mut self, now: Micros) -> Result<Option<NextBatch>, Error> {
        while self.sent > 0 && self.queue[0].was_stored_before(now.saturating_sub(self.window)) {
            self.remove(0);
        }
        self.merge_waiting(self.sent, now);
        while let Some(spooled) = self.queue.get_mut(self.sent) {
            if spooled.was_stored_before(now.saturating_sub(MAX_REPLAY_AGE)) {
                self.remove(self.sent);
                continue;
            }
            match spooled.read(&self.dir).map_err(|cause| Error::Io { dir: self.dir.clone(), cause })? {
                Ok(batch) => {
                    let (fresh, stored) = (spooled.is_fresh(), spooled.is_stored());
                    if !stored {
                        spooled.state = BatchState::Attempted { at: now };
                    }

                    return Ok(Some(NextBatch { batch, fresh, stored }));
                }
                Err(cause) => spooled.set_aside(&self.dir, &cause),
            }
            self.remove(self.sent);
        }
        self.publish();
        Ok(None)
    }

    fn is_next(&self, batch: &Batch) -> bool {
        self.queue.get(self.sent).is_some_and(|spooled| {
            (spooled.name.writer, spooled.name.first) == (batch.header.writer, batch.header.first)
        })
    }

    /// Gives a fresh batch back, unsent.
    pub fn put_back(&mut self, batch: &Batch) {
        if self.is_next(batch) {
            let spooled = &mut self.queue[self.sent];
            spooled.state = BatchState::Fresh { merged: None };
            if spooled.in_memory.is_none() {
                spooled.delete_parts(&self.dir);
            }
        }
    }

    /// Puts other items in the fresh batch that was last taken.
    pub fn replace(&mut self, batch: Arc<Batch>) {
        if self.is_next(&batch) {
            let mut old = self.detach(self.sent);
            old.delete_parts(&self.dir);
            let spooled =
                SpooledBatch { state: old.state, began: old.began, ..self.write(old.name.order, batch, false) };
            // The old file must not be sent after a restart, as a marker's position counts the new items.
            if spooled.in_memory.is_some() {
                old.delete(&self.dir);
            }
            self.queue.insert(self.sent, spooled);
        }
    }

    /// Puts back the batches that the one last taken was merged from. False if they are not all at hand.
    pub fn split(&mut self, batch: &Batch) -> bool {
        let has_parts = |spooled: &SpooledBatch| {
            spooled.parts.len() > 1 && spooled.parts.iter().map(SpooledBatch::span).sum::<u64>() == spooled.span()
        };
        if !self.is_next(batch) || !has_parts(&self.queue[self.sent]) {
            return false;
        }
        let mut whole = self.detach(self.sent);
        for part in whole.parts.drain(..).rev() {
            self.bytes += part.bytes;
            self.queue.insert(self.sent, SpooledBatch { state: whole.state, ..part });
        }
        whole.delete(&self.dir);
        true
    }

    /// The store has acknowledged the batch that was last taken.
    pub fn acknowledge(&mut self, batch: &Batch) {
        if !self.is_next(batch) {
            return;
        }
        let spooled = &mut self.queue[self.sent];
        spooled.delete_parts(&self.dir);
        spooled.cached = None;
        if let BatchState::Attempted { at } = spooled.state
            && self.window > 0
            && spooled.in_memory.is_none()
        {
            spooled.mark_stored(&self.dir, at);
        }
        if spooled.is_stored() && self.window > 0 {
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
}
