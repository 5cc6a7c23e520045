//! Cuts a batch into parts, lane by lane, and sends those that the markers say are missing.
//!
//! Each part names the marker that it follows, so it is applied once and in order, however late or
//! often it arrives.

use super::call::{Call, parse};
use super::part::Builder;
use super::{Redis, Writing};
use crate::model::{Batch, Entry, Micros};
use crate::store::marker::{Marker, Pending};
use crate::store::{Applied, Error};

/// A part takes Redis a few milliseconds, during which it serves nobody else.
const ENTRIES_PER_PART: usize = 250;
/// One round trip must end well within the timeout, even when many daemons flush together.
const ENTRIES_PER_TRIP: usize = 5000;

/// Markers that keep changing are not waited out while the batch is held.
const MOST_PASSES: usize = 8;

/// Parts that are on their way: the calls, and each one's lane, marker and size.
#[derive(Default)]
struct Trip {
    calls: Vec<Call>,
    parts: Vec<(usize, Marker, u64)>,
    entries: usize,
}

impl Redis {
    pub(super) fn apply_batch(&self, batch: &Batch, now: Micros) -> Result<Applied, Error> {
        let (writing, writer) = (&mut *self.writing.lock(), batch.header.writer);
        self.runtime.block_on(self.verify())?;
        self.runtime.block_on(self.record_retention(now))?;
        self.meet(writing, writer, now)?;
        writing.known.age(now);
        let (mut applied, mut bloated) = (Applied::default(), Vec::new());
        for _ in 0..MOST_PASSES {
            let outcome = self.send_missing(writing, batch, now, &mut applied, &mut bloated);
            if outcome == Ok(true) {
                // A sketch that is not compacted now is reported again as it grows.
                if let Err(error) = self.compact(&mut bloated) {
                    tracing::debug!("compaction is put off: {error}");
                }
                return Ok(applied);
            }
            writing.known = Default::default();
            outcome?;
            // A marker that is ahead means that a late call, or a copy of the spool, did the work.
            self.read_markers(writing, writer)?;
        }
        Err(Error::Unavailable(format!("something else keeps changing the keys that end in {writer:016x}:marker")))
    }

    /// False if a marker was not what the ledger said.
    fn send_missing(
        &self,
        writing: &mut Writing,
        batch: &Batch,
        now: Micros,
        applied: &mut Applied,
        bloated: &mut Vec<String>,
    ) -> Result<bool, Error> {
        let (header, retention) = (&batch.header, self.retention.lock().clone());
        let markers: Vec<Marker> = writing.ledger.lanes(header.writer).iter().map(|seen| seen.marker).collect();
        if markers.iter().all(|marker| marker.pending(header) == Pending::Nothing) {
            return Ok(true);
        }
        let mut lanes: Vec<Vec<(u64, Entry)>> = vec![Vec::new(); markers.len()];
        applied.overlapped = 0;
        for (place, entry) in (0..).zip(batch.entries()) {
            let lane = self.keys.lane_of(entry.series);
            match markers[lane].pending(header) {
                Pending::From(first) if place >= first => lanes[lane].push((place, entry)),
                Pending::Overlap => applied.overlapped += 1,
                _ => {}
            }
        }
        let (mut builder, mut trip) = (Builder::new(&retention, now), Trip::default());
        for (number, (entries, mut before)) in lanes.iter().zip(markers).enumerate() {
            let lane = &self.keys.lanes[number];
            for entries in entries.chunks(ENTRIES_PER_PART) {
                let (size, place) = (entries.len() as u64, entries[entries.len() - 1].0 + 1);
                let after = Marker { first: header.first, last: header.last, place, total: before.total + size };
                let marker = (
                    &*lane.marker(header.writer),
                    &*before.to_string(),
                    &*after.to_string(),
                    Marker::lifetime(&retention),
                );
                trip.calls.push(builder.call(lane, marker, entries.iter().map(|entry| entry.1), &mut writing.known));
                trip.parts.push((number, after, size));
                trip.entries += entries.len();
                before = after;
                if trip.entries >= ENTRIES_PER_TRIP
                    && !self.travel(writing, header.writer, std::mem::take(&mut trip), applied, bloated)?
                {
                    return Ok(false);
                }
            }
        }
        applied.spoiled.append(&mut builder.overflowed);
        self.travel(writing, header.writer, trip, applied, bloated)
    }

    fn travel(
        &self,
        writing: &mut Writing,
        writer: u64,
        trip: Trip,
        applied: &mut Applied,
        bloated: &mut Vec<String>,
    ) -> Result<bool, Error> {
        let epoch = self.epoch();
        let mut outcome = Ok(true);
        for ((lane, after, size), reply) in
            trip.parts.into_iter().zip(self.runtime.block_on(self.bulk.send(trip.calls)))
        {
            match reply.and_then(parse::<(String, Vec<String>, Vec<String>)>) {
                Ok((marker, spoiled, keys)) if Marker::parse(&marker) == after => {
                    writing.ledger.lanes(writer)[lane].confirm(after, epoch);
                    applied.written += size;
                    applied.spoiled.extend(spoiled);
                    bloated.extend(keys);
                }
                Ok(_) => outcome = outcome.and(Ok(false)),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}
