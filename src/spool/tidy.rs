//! Keeps the spool small. Stored batches go first, then fresh ones are merged, and only then is
//! the oldest dropped.

use std::ops::Range;
use std::sync::Arc;

use super::merge::Merger;
use super::{Loss, MOST_IN_MEMORY, Record, Spool, file};
use crate::model::{Micros, Step};

/// The most that is merged just before a send, which bounds how long the spool is held.
const MOST_MERGED_TO_SEND: u64 = 32 << 20;

impl Spool {
    /// To be called after each flush.
    pub fn tidy(&mut self, now: Micros) {
        self.save_from_memory();
        // Merging as an outage goes on keeps the work even, and the replay short.
        for step in Step::ALL {
            self.merge_by(step, now, false);
        }
        self.drop_stored(self.bytes.saturating_sub(self.limit.cap));
        if self.is_over() {
            self.merge_by(Step::Minute, now, true);
        }
        while self.bytes > self.limit.cap {
            self.limit.refuse(1);
            let cause = format_args!("the spool is over limits.spool, so its oldest batch is dropped");
            Loss::Full.report(&self.records[0], cause);
            self.remove(0);
        }
        while self.memory_bytes > MOST_IN_MEMORY
            && let Some(place) = self.records.iter().position(|record| record.in_memory.is_some())
        {
            let cause =
                format_args!("neither the disk nor the store takes batches, so the oldest in memory is dropped");
            Loss::Disk.report(&self.records[place], cause);
            self.remove(place);
        }
        self.publish();
    }

    /// Writes out what the disk refused before, if it has room again.
    fn save_from_memory(&mut self) {
        for record in self.records.range_mut(self.sent..) {
            let Some(batch) = &record.in_memory else { continue };
            if file::write(&self.dir, record.name, batch, true).is_err() {
                return;
            }
            self.memory_bytes -= record.bytes;
            record.in_memory = None;
            record.delete_parts(&self.dir);
        }
    }

    fn is_over(&self) -> bool {
        self.bytes > self.limit.cap || self.memory_bytes > MOST_IN_MEMORY
    }

    /// Frees about `bytes` of stored batches, oldest first. False if there were none.
    pub fn drop_stored(&mut self, bytes: u64) -> bool {
        let before = self.bytes;
        while before - self.bytes < bytes && self.records.front().is_some_and(|record| record.name.stored) {
            self.remove(0);
        }
        self.bytes < before
    }

    /// Merges the fresh batches of each bucket of `step` that is ripe: a minute when it is over,
    /// an hour or day when the next finer step no longer retains any of it.
    fn merge_by(&mut self, step: Step, now: Micros, urgent: bool) {
        let bucket = |record: &Record| record.fresh.then(|| step.bucket_at(record.sealed));
        let mut start = self.sent;
        while start < self.records.len() {
            let own = bucket(&self.records[start]);
            let length = self.records.range(start..).take_while(|record| bucket(record) == own).count();
            let is_ripe = own.is_some_and(|own| match step {
                Step::Minute => urgent || own.end() + step.length() / 4 <= now,
                Step::Hour => !self.retention.retains(Step::Minute.bucket_at(own.end() - 1), now),
                Step::Day => !self.retention.retains(Step::Hour.bucket_at(own.end() - 1), now),
            });
            let is_done = length == 1 && (step == Step::Minute || self.records[start].merged >= Some(step));
            start =
                if is_ripe && !is_done { self.merge(start..start + length, Some(step), now) } else { start + length };
        }
    }

    /// Merges the fresh batches at the head of the queue, if they are of several flushes.
    pub(super) fn merge_waiting(&mut self, now: Micros) {
        let mut bytes = 0;
        let run = self.records.range(self.sent..).take_while(|record| {
            bytes += record.bytes;
            record.fresh && record.merged.is_none() && record.parts.is_empty() && bytes <= MOST_MERGED_TO_SEND
        });
        let end = self.sent + run.count();
        if end > self.sent && self.records[self.sent].sealed != self.records[end - 1].sealed {
            self.merge(self.sent..end, None, now);
        }
    }

    /// Gives the place after the merged batch. Fresh batches are all of one writer.
    ///
    /// The parts' files stay while the disk refuses the merged one. They also stay if it is about to
    /// be sent, in case a copy of this spool has [sent some of them](Spool::split).
    fn merge(&mut self, places: Range<usize>, merged: Option<Step>, now: Micros) -> usize {
        let (mut merger, mut damage) = (Merger::new(&self.retention, now), Vec::new());
        for record in self.records.range(places.clone()) {
            match record.read(&self.dir) {
                Ok(Ok(batch)) => merger.add(&batch),
                Ok(Err(cause)) => damage.push((record, cause)),
                Err(_) => return places.end,
            }
        }
        damage.iter().for_each(|(record, cause)| self.report_damage(record, cause));
        let (first, last) = (self.records[places.start].name, &self.records[places.end - 1]);
        let batch = merger.finish().seal(first.writer, first.first..=last.name.last, last.sealed);
        let parts = places.clone().flat_map(|_| self.detach(places.start).into_files()).collect();
        let behind = self.records.len() - places.start;
        let mut record = Record { merged, parts, ..self.write(first.order, Arc::new(batch), true) };
        if merged.is_some() && record.in_memory.is_none() {
            record.delete_parts(&self.dir);
        }
        // Writing may have dropped stored batches from the front.
        let place = self.records.len() - behind;
        self.records.insert(place, record);
        place + 1
    }
}
