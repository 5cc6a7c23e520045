//! Keeps the spool small. Stored batches go first, then fresh ones are merged, then their older minutes
//! are given up for hours, and only then is the oldest dropped.

use std::ops::Range;
use std::sync::Arc;

use super::merge::Merger;
use super::{BatchState, Loss, MAX_IN_MEMORY, Spool, SpooledBatch};
use crate::clock::Now;
use crate::model::{Micros, Retention, SECOND, Step};

/// The most that is merged just before a send, which bounds how long the spool is held.
const MAX_MERGED_TO_SEND: u64 = 96 << 20;

const ALWAYS_MERGED_BYTES: u64 = 2 << 20;
const SHORT_LAG: Micros = 5 * SECOND / 2;

/// A merge takes in no more batches once it holds this much memory, which bounds the size of its batch too.
/// A million counters fit, so that merging still shrinks the widest load that the default limits allow.
const MAX_MERGE_MEMORY: usize = 128 << 20;

impl Spool {
    /// To be called after each flush.
    pub fn shrink(&mut self, now: Now) {
        self.last_flush = now.wall;
        self.save_from_memory();
        // Merging as an outage goes on keeps the work even, and the replay short.
        let confirmed = if self.is_retention_confirmed { self.retention } else { Retention::UNKNOWN };
        Step::ALL.into_iter().for_each(|step| self.merge_by(step, confirmed, now, false));
        self.drop_stored(self.bytes.saturating_sub(self.limit.cap));
        let recent = Retention::new(Step::ALL.map(|step| {
            self.retention.length(step).min(if step == Step::Day {
                Micros::MAX
            } else {
                Retention::RECENT[step as usize]
            })
        }));
        for retention in [self.retention, recent] {
            if self.is_over() {
                Step::ALL.into_iter().for_each(|step| self.merge_by(step, retention, now, true));
            }
        }
        while self.bytes > self.limit.cap && !self.queue.is_empty() {
            self.limit.refuse(1);
            let cause = format_args!("the spool is over limits.spool, so its oldest batch is dropped");
            Loss::Full.report(&self.queue[0], cause);
            self.remove(0);
        }
        while self.memory_bytes > MAX_IN_MEMORY
            && let Some(position) = self.queue.iter().position(|spooled| spooled.in_memory.is_some())
        {
            let cause =
                format_args!("neither the disk nor the store takes batches, so the oldest in memory is dropped");
            Loss::Disk.report(&self.queue[position], cause);
            self.remove(position);
        }

        self.publish();
    }

    fn is_over(&self) -> bool {
        self.bytes > self.limit.cap || self.memory_bytes > MAX_IN_MEMORY
    }

    /// Frees about `bytes` of stored batches, oldest first. False if there were none.
    pub fn drop_stored(&mut self, bytes: u64) -> bool {
        let before = self.bytes;
        while before - self.bytes < bytes && self.queue.front().is_some_and(|spooled| spooled.is_stored()) {
            self.remove(0);
        }
        self.bytes < before
    }

    /// Drops the stored batches that were sent before this time.
    pub fn drop_stored_before(&mut self, time: Micros) {
        while self.queue.front().is_some_and(|spooled| spooled.was_stored_before(time)) {
            self.remove(0);
        }
    }

    /// Merges the fresh batches of each bucket of `step` that is due: a minute when it is over, and
    /// an hour or day when the next finer step no longer retains any of it.
    fn merge_by(&mut self, step: Step, retention: Retention, now: Now, is_urgent: bool) {
        let bucket = |spooled: &SpooledBatch| spooled.is_fresh().then(|| step.bucket_at(spooled.sealed));
        let is_merged =
            |spooled: &SpooledBatch| matches!(spooled.state, BatchState::Fresh { merged } if merged >= Some(step));
        let mut start = self.sent;
        while start < self.queue.len() {
            let own = bucket(&self.queue[start]);
            let mut end = start + self.queue.range(start..).take_while(|spooled| bucket(spooled) == own).count();
            let is_due = own.is_some_and(|own| match step {
                Step::Minute => is_urgent || own.end() + step.length() / 4 <= now.wall,
                Step::Hour => !retention.retains(Step::Minute.bucket_at(own.end() - 1), now.trusted),
                Step::Day => !retention.retains(Step::Hour.bucket_at(own.end() - 1), now.trusted),
            });
            // Of merged batches in a row, all but the last are full, so only that one takes in more.
            let merged = self.queue.range(start..end).take_while(|spooled| is_merged(spooled)).count();
            if is_due && start + merged < end && (step != Step::Minute || end - start > 1) {
                start += merged.saturating_sub(1);
                while start < end {
                    let behind = self.queue.len() - end;
                    start = self.merge(start..end, Some(step), Merger::new(retention, now.trusted));
                    end = self.queue.len() - behind;
                }
            }
            start = end;
        }
    }

    /// Merges the fresh batches from `start` on, if they are of several flushes. Large ones take much memory
    /// to merge, so that is not done for a store that is only a moment behind.
    pub(super) fn merge_waiting(&mut self, start: usize, now: Micros) {
        let mut bytes = 0;
        let run = self.queue.range(start..).take_while(|spooled| {
            bytes += spooled.item_bytes;
            spooled.state == BatchState::Fresh { merged: None }
                && spooled.parts.is_empty()
                && bytes <= MAX_MERGED_TO_SEND
        });
        let end = start + run.count();
        let Some(last) = self.queue.range(start..end).next_back() else { return };
        let span = last.sealed.abs_diff(self.queue[start].sealed);
        if span >= SHORT_LAG.unsigned_abs() || span > 0 && bytes <= ALWAYS_MERGED_BYTES {
            self.merge(start..end, None, Merger::new(Retention::UNKNOWN, now));
        }
    }

    /// Merges as many of these as fit, and gives the position after the merged batch. Fresh batches are all of one writer.
    ///
    /// The parts' files stay while the disk refuses the merged one. They also stay if it is about to
    /// be sent, in case a copy of this spool has [sent some of them](Spool::split).
    fn merge(&mut self, mut positions: Range<usize>, merged: Option<Step>, mut merger: Merger) -> usize {
        let mut damaged = Vec::new();
        for position in positions.clone() {
            if merger.bytes() >= MAX_MERGE_MEMORY {
                positions.end = position;
                break;
            }
            match self.queue[position].read(&self.dir) {
                Ok(Ok(batch)) => merger.add(&batch),
                Ok(Err(cause)) => damaged.push((position, cause)),
                Err(_) => return positions.end,
            }
        }
        damaged.iter().for_each(|(position, cause)| self.queue[*position].set_aside(&self.dir, cause));
        let (first, last) = (self.queue[positions.start].name, &self.queue[positions.end - 1]);
        let batch = Arc::new(merger.finish().seal(first.writer, first.first..=last.name.last, last.sealed));
        let began = self.queue[positions.start].began;
        let parts = positions.clone().flat_map(|_| self.detach(positions.start).into_files()).collect();
        let behind = self.queue.len() - positions.start;
        let mut spooled = SpooledBatch {
            state: BatchState::Fresh { merged },
            began,
            parts,
            cached: merged.is_none().then(|| batch.clone()),
            ..self.write(first.order, batch, true)
        };
        if merged.is_some() && spooled.in_memory.is_none() {
            spooled.delete_parts(&self.dir);
        }
        // Writing may have dropped stored batches from the front.
        let position = self.queue.len() - behind;
        self.queue.insert(position, spooled);
        position + 1
    }
}
