//! Rewrites the batches that a deletion or a rename is meant for, newest first.

use std::sync::Arc;

use super::{BatchState, Error, Spool, SpooledBatch};
use crate::model::{Batch, Items, Micros};

/// Where a batch stands in time.
#[derive(Clone, Copy)]
pub struct BatchPlace {
    /// Its position among all that this spool has held.
    pub order: u64,
    /// When the flush before its first ended, if this process has sealed it.
    pub began: Option<Micros>,
}

pub trait Corrector {
    /// As many items as the batch has, in the same order. `None` if it stays as it is.
    fn correct(&self, batch: &Batch, place: BatchPlace) -> Option<Items>;
}

/// One pass over the batches that were in the spool when it began.
pub struct CorrectionPass {
    /// The batches before this order are still to be corrected.
    pub before: u64,
}

impl Spool {
    pub fn begin_correction(&self) -> CorrectionPass {
        CorrectionPass { before: self.next_order }
    }

    fn position_of(&self, order: u64) -> usize {
        self.queue.partition_point(|spooled| spooled.name.order < order)
    }

    /// Whether no batch is left that could be sent as it was.
    pub fn has_corrected_unsent(&self, pass: &CorrectionPass) -> bool {
        self.position_of(pass.before) <= self.sent
    }

    /// Corrects one batch. False if none was left.
    pub fn correct_next(&mut self, pass: &mut CorrectionPass, corrector: &dyn Corrector) -> Result<bool, Error> {
        let Some(position) = self.position_of(pass.before).checked_sub(1) else { return Ok(false) };
        let spooled = &self.queue[position];
        let place = BatchPlace { order: spooled.name.order, began: spooled.began };
        if let Ok(batch) = spooled.read(&self.dir).map_err(|cause| Error::Io { dir: self.dir.clone(), cause })?
            && let Some(items) = corrector.correct(&batch, place)
        {
            let header = batch.header;
            self.rewrite(position, Arc::new(items.seal(header.writer, header.first..=header.last, header.sealed)));
        }
        pass.before = place.order;
        Ok(true)
    }

    /// From here on the batch counts as attempted, as merging would lose what stands in for its entries.
    fn rewrite(&mut self, position: usize, batch: Arc<Batch>) {
        let was_sent = position < self.sent;
        let mut old = self.detach(position);
        old.delete_parts(&self.dir);
        let (order, state) = (old.name.order, old.state);
        let mut new = SpooledBatch {
            sealed: old.sealed,
            began: old.began,
            cached: None,
            ..self.write(order, batch, !old.is_stored())
        };
        new.state = BatchState::Attempted { at: old.sealed };
        if let BatchState::Stored { attempted } = state
            && new.in_memory.is_none()
        {
            new.mark_stored(&self.dir, attempted);
        }
        // Otherwise the new file has taken the old one's place.
        if new.in_memory.is_some() || new.is_stored() != old.is_stored() {
            old.delete(&self.dir);
        }
        let (position, is_unwritten) = (self.position_of(order), new.in_memory.is_some());
        self.queue.insert(position, new);
        self.sent += usize::from(was_sent);
        if was_sent && is_unwritten {
            self.remove(position);
        }
        self.publish();
    }
}
