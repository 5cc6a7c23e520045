//! The markers as this process last saw them. A marker that is found behind shows that Redis lost writes.

use std::collections::HashMap;

use super::call::{Call, parse};
use super::{Redis, Writing};
use crate::model::{Micros, SECOND};
use crate::store::Error;
use crate::store::marker::Marker;

/// Markers are read this often even if no connection broke, to notice a `FLUSHALL`.
const AUDIT_EVERY: Micros = 60 * SECOND;
const FORGET_AFTER: Micros = 86_400 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Seen {
    pub marker: Marker,
    /// The highest total that the marker has shown.
    peak: u64,
    /// The connector's generation and the store's id, when it was seen.
    epoch: (u64, u64),
}

#[derive(Default)]
pub(super) struct Ledger {
    /// By writer: when it was last used, and each lane.
    writers: HashMap<u64, (Micros, Vec<Seen>)>,
    audited: (u64, Micros),
}

impl Seen {
    pub fn confirm(&mut self, marker: Marker, epoch: (u64, u64)) {
        *self = Seen { marker, peak: self.peak.max(marker.total), epoch };
    }
}

impl Ledger {
    pub fn take_shortfall(&mut self) -> u64 {
        let lanes = self.writers.values_mut().flat_map(|writer| &mut writer.1);
        lanes.map(|seen| std::mem::replace(&mut seen.peak, seen.marker.total).saturating_sub(seen.marker.total)).sum()
    }

    pub fn lanes(&mut self, writer: u64) -> &mut [Seen] {
        self.writers.get_mut(&writer).map_or(&mut [], |writer| &mut writer.1)
    }
}

impl Redis {
    pub(super) fn epoch(&self) -> (u64, u64) {
        (self.connector.generation(), self.checked.lock().id)
    }

    /// Reads a writer's markers, the first time that it is met.
    pub(super) fn meet(&self, writing: &mut Writing, writer: u64, now: Micros) -> Result<(), Error> {
        let known = writing.ledger.writers.entry(writer).or_default();
        known.0 = now;
        if known.1.is_empty() { self.read_markers(writing, writer) } else { Ok(()) }
    }

    pub(super) fn audit_markers(&self, writing: &mut Writing, now: Micros) -> Result<(), Error> {
        let (generation, (audited, then)) = (self.connector.generation(), writing.ledger.audited);
        if generation == audited && (now - then).abs() < AUDIT_EVERY {
            return Ok(());
        }
        writing.ledger.writers.retain(|_, writer| now - writer.0 < FORGET_AFTER);
        for writer in writing.ledger.writers.keys().copied().collect::<Vec<_>>() {
            self.read_markers(writing, writer)?;
        }
        writing.ledger.audited = (generation, now);
        Ok(())
    }

    /// Brings the ledger up to date. Gives [`Error::WentBack`] if a marker was behind it.
    pub(super) fn read_markers(&self, writing: &mut Writing, writer: u64) -> Result<(), Error> {
        let replies =
            self.send_blocking(self.keys.lanes.iter().map(|lane| Call::on("GET", &lane.marker(writer))).collect())?;
        // After the markers, so that a flush of the server before they were read shows as a new id.
        let may_evict = self.runtime.block_on(self.inspect(None))?.risks.contains(&crate::store::Risk::Eviction);
        let (epoch, lifetime) = (self.epoch(), Marker::lifetime(&self.retention.lock()) / SECOND);
        let mut lanes = writing.ledger.lanes(writer).to_vec();
        lanes.resize(self.keys.lanes.len(), Seen::default());
        let (mut went_back, mut evicted) = (false, Vec::new());
        for ((lane, seen), reply) in self.keys.lanes.iter().zip(&mut lanes).zip(replies) {
            match parse::<Option<String>>(reply)?.as_deref().map(Marker::parse) {
                // The same server with the same data has evicted the marker. A replay would count twice.
                None if may_evict && seen.epoch == epoch && seen.marker != Marker::default() => {
                    evicted.push(
                        Call::on("SET", &lane.marker(writer))
                            .arg(seen.marker.to_string())
                            .arg("NX")
                            .arg("EX")
                            .arg(lifetime),
                    );
                }
                found => {
                    went_back |= found.unwrap_or_default().is_behind(seen.marker);
                    seen.confirm(found.unwrap_or_default(), epoch);
                }
            }
        }
        self.send_blocking(evicted)?;
        writing.ledger.writers.entry(writer).or_default().1 = lanes;
        if went_back {
            writing.known = Default::default();
            return Err(Error::WentBack);
        }
        Ok(())
    }
}
