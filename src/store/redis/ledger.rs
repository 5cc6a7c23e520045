//! The markers as this process last saw them. A marker that is found behind shows that Redis lost writes.

use std::collections::HashMap;

use super::call::{Call, parse};
use super::check::facts;
use super::{Redis, Writing};
use crate::model::{Micros, SECOND};
use crate::store::marker::Marker;
use crate::store::{Error, Risk};

/// Markers are read this often even if no connection broke, to notice a loss that left no other sign.
const AUDIT_EVERY: Micros = 60 * SECOND;
const FORGET_AFTER: Micros = 86_400 * SECOND;

/// The connector's generation and the store's id. While neither changes, the data is the same.
type Epoch = (u64, u64);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Seen {
    pub marker: Marker,
    /// The furthest that the marker has been. It is behind that only during a replay.
    peak: Marker,
    /// Entries that a replay has passed without bringing them back.
    lost: u64,
    epoch: Epoch,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// By writer: when it was last used, and each lane.
    writers: HashMap<u64, (Micros, Vec<Seen>)>,
    audited: Option<(Epoch, Micros)>,
}

impl Seen {
    pub fn confirm(&mut self, marker: Marker, epoch: Epoch) {
        if !marker.is_behind(self.peak) {
            // Entries of later batches make up for nothing.
            let regained = if marker.last == self.peak.last { marker.total } else { self.marker.total };
            self.lost += self.peak.total.saturating_sub(regained);
            self.peak = marker;
        }
        (self.marker, self.epoch) = (marker, epoch);
    }

    fn take_shortfall(&mut self) -> u64 {
        let peak = std::mem::replace(&mut self.peak, self.marker);
        std::mem::take(&mut self.lost) + peak.total.saturating_sub(self.marker.total)
    }
}

impl Ledger {
    pub fn take_shortfall(&mut self) -> u64 {
        self.writers.values_mut().flat_map(|writer| &mut writer.1).map(Seen::take_shortfall).sum()
    }

    pub fn lanes(&mut self, writer: u64) -> &mut [Seen] {
        self.writers.get_mut(&writer).map_or(&mut [], |writer| &mut writer.1)
    }
}

impl Redis {
    pub(super) fn epoch(&self) -> Epoch {
        (self.connector.generation(), self.checked.lock().id)
    }

    /// Reads a writer's markers, the first time that it is met.
    pub(super) fn meet(&self, writing: &mut Writing, writer: u64, now: Micros) -> Result<(), Error> {
        let known = writing.ledger.writers.entry(writer).or_default();
        known.0 = now;
        if known.1.is_empty() { self.read_markers(writing, writer) } else { Ok(()) }
    }

    pub(super) fn audit_markers(&self, writing: &mut Writing, now: Micros) -> Result<(), Error> {
        let epoch = self.epoch();
        if writing.ledger.audited.is_some_and(|(audited, then)| audited == epoch && (now - then).abs() < AUDIT_EVERY) {
            return Ok(());
        }
        // Every writer is brought up to date first, so that one replay serves them all.
        let mut outcome = Ok(());
        for writer in writing.ledger.writers.keys().copied().collect::<Vec<_>>() {
            match self.read_markers(writing, writer) {
                Ok(()) => {}
                Err(Error::WentBack) => outcome = Err(Error::WentBack),
                Err(error) => return outcome.and(Err(error)),
            }
        }
        outcome?;
        writing.ledger.writers.retain(|_, writer| now - writer.0 < FORGET_AFTER);
        writing.ledger.audited = Some((epoch, now));
        Ok(())
    }

    /// Brings the ledger up to date. Gives [`Error::WentBack`] if a marker was behind it.
    pub(super) fn read_markers(&self, writing: &mut Writing, writer: u64) -> Result<(), Error> {
        let replies =
            self.send_blocking(self.keys.lanes.iter().map(|lane| Call::on("GET", &lane.marker(writer))).collect())?;
        // After the markers, so that a flush of the server before they were read shows as a new id.
        let may_evict = self.runtime.block_on(self.inspect(None))?.risks.contains(&Risk::Eviction);
        let (epoch, lifetime) = (self.epoch(), Marker::lifetime(&self.retention.lock()) / SECOND);
        let mut lanes = writing.ledger.lanes(writer).to_vec();
        lanes.resize(self.keys.lanes.len(), Seen::default());
        let (mut went_back, mut restores) = (false, Vec::new());
        for ((lane, seen), reply) in self.keys.lanes.iter().zip(&mut lanes).zip(replies) {
            let found = parse::<Option<String>>(reply)?.as_deref().map(Marker::parse);
            let is_gone = found.is_none() && seen.marker != Marker::default();
            // The data that an evicted marker stood for may all be there, so a replay would count twice.
            if is_gone && may_evict && (seen.epoch == epoch || self.has_evicted(lane.slot)?) {
                let restore = Call::on("SET", &lane.marker(writer)).arg(seen.marker.to_string());
                restores.push(restore.arg("NX").arg("EX").arg(lifetime));
            } else {
                went_back |= found.unwrap_or_default().is_behind(seen.marker);
                seen.confirm(found.unwrap_or_default(), epoch);
            }
        }
        self.send_blocking(restores)?;
        writing.ledger.writers.entry(writer).or_default().1 = lanes;
        if went_back {
            (writing.known, writing.ledger.audited) = Default::default();
            return Err(Error::WentBack);
        }
        Ok(())
    }

    /// Whether the server of this slot has evicted a key since it started.
    fn has_evicted(&self, slot: u16) -> Result<bool, Error> {
        let text: String = parse(self.runtime.block_on(self.bulk.one(Call::new("INFO", slot).arg("stats")))?)?;
        Ok(facts(&text).get("evicted_keys").is_some_and(|count| *count != "0"))
    }
}
