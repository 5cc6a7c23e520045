//! Hands out batches that wait behind one which only part of the store can take.

use std::sync::Arc;

use super::{BatchState, Spool};
use crate::model::{Batch, Micros};

impl Spool {
    /// The first waiting batch that comes after `cursor`, which is moved to it. It stays in its place in the queue.
    pub fn take_ahead(&mut self, cursor: &mut Option<u64>, now: Micros) -> Option<Arc<Batch>> {
        let next =
            |spool: &Spool| spool.sent.max(spool.queue.partition_point(|spooled| Some(spooled.name.order) <= *cursor));
        self.merge_waiting(next(self), now);
        let position = next(self);
        let spooled = self.queue.get_mut(position)?;
        let batch = spooled.read(&self.dir).ok()?.ok()?;
        if !spooled.is_stored() {
            spooled.state = BatchState::Attempted { at: now };
        }
        (*cursor, spooled.cached) = (Some(spooled.name.order), None);
        Some(batch)
    }
}
