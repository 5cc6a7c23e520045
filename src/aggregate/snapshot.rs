//! The counters and gauges of `/metrics` as a list of records, from which a later daemon restores them.
//!
//! A series' text is written once, and later records refer to it by its id in the catalog.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Aggregator, IDS_PER_LOCK};
use crate::exporter::SavedTotal;
use crate::model::{Damaged, Micros, SECOND, Series, codec, second_of};

/// Records are handed over in chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// A `Name` gives an id its meaning, and a `Total` follows it. The order of variants and fields is part
/// of the snapshot's format.
#[derive(Serialize, Deserialize)]
enum Record<'a> {
    Name { id: u32, text: &'a str, rule_id: u32 },
    Total { id: u32, total: SavedTotal, has_had_plus: bool },
    Removed { id: u32 },
}

#[derive(Clone, Copy, PartialEq)]
pub enum SnapshotScope {
    Everything,
    /// What has changed since the last snapshot of either scope.
    Changes,
}

struct SavedSeries {
    series: Series,
    rule_id: u32,
    total: Option<SavedTotal>,
    has_had_plus: bool,
}

/// The state that a list of records adds up to.
#[derive(Default)]
pub struct Snapshot(BTreeMap<u32, SavedSeries>);

impl Snapshot {
    /// Applies a chunk of records that was written `age` ago.
    pub fn apply(&mut self, chunk: &[u8], age: Micros) -> Result<(), Damaged> {
        for record in codec::records(chunk, codec::take) {
            match record? {
                Record::Name { id, text, rule_id } => {
                    let series = Series::from_text(text.into());
                    self.0.insert(id, SavedSeries { series, rule_id, total: None, has_had_plus: false });
                }
                Record::Total { id, total, has_had_plus } => {
                    let saved = self.0.get_mut(&id).ok_or(Damaged)?;
                    let idle = total.idle.saturating_add(second_of(age));
                    (saved.total, saved.has_had_plus) = (Some(SavedTotal { idle, ..total }), has_had_plus);
                }
                Record::Removed { id } => _ = self.0.remove(&id),
            }
        }
        Ok(())
    }
}

impl Aggregator {
    /// Passes chunks of records to `write`, with no lock held.
    pub fn snapshot(&self, scope: SnapshotScope, now: Micros, mut write: impl FnMut(&[u8])) {
        let (uptime, is_whole) = (self.shared.clocks.at(now).uptime, scope == SnapshotScope::Everything);
        let (unsaved, id_bound) = self.shared.with_exporter(|exporter| (exporter.take_unsaved(), exporter.id_bound()));
        let ids: Vec<u32> = if is_whole { (0..id_bound).collect() } else { unsaved.collect() };
        let mut chunk = Vec::new();
        for ids in ids.chunks(IDS_PER_LOCK) {
            self.shared.with_exporter_and_catalog(|exporter, catalog| {
                ids.iter().for_each(|id| catalog.series.prefetch(*id));
                exporter.prefetch(ids.iter().copied());
                for &id in ids {
                    let total = exporter.saved_total(id, uptime);
                    match (total, exporter.set_named(id, total.is_some())) {
                        (Some(total), Some((rule_id, was_named))) => {
                            if is_whole || !was_named {
                                codec::put(&mut chunk, &Record::Name { id, text: catalog.series.text(id), rule_id });
                            }
                            let has_had_plus = catalog.series[id].has_had_plus;
                            codec::put(&mut chunk, &Record::Total { id, total, has_had_plus });
                        }
                        _ if is_whole => {}
                        _ => codec::put(&mut chunk, &Record::Removed { id }),
                    }
                }
            });
            if chunk.len() >= CHUNK_BYTES {
                write(&std::mem::take(&mut chunk));
            }
        }
        if !chunk.is_empty() {
            write(&chunk);
        }
    }

    /// Puts saved series back on `/metrics`, as far as the mapping, their TTLs and the limits allow.
    /// They are not live, so they make way for new series. Call it before any line is fed.
    pub fn restore(&self, snapshot: Snapshot, now: Micros) {
        let (mapping, now) = (self.mapping(), self.shared.clocks.at(now));
        let mut all: Vec<_> = snapshot.0.into_values().filter_map(|saved| Some((saved.total?, saved))).collect();
        // Gauges go first, as they matter more if a limit leaves no room for all.
        all.sort_by_key(|(total, _)| total.gauge.is_none());
        for (mut total, saved) in all {
            let Some(resolved) = mapping.resolve_saved(&saved.series, saved.rule_id) else { continue };
            let is_expired = resolved.config.ttl.is_some_and(|ttl| Micros::from(total.idle) * SECOND >= ttl);
            let Some(series) = resolved.series.filter(|_| !is_expired) else { continue };
            total.gauge.iter_mut().for_each(|gauge| gauge.value *= resolved.scale);
            self.shared.with_exporter_and_catalog(|exporter, catalog| {
                let Some(id) = catalog.admit_retired(series.borrowed()) else { return };
                catalog.series[id].has_had_plus |= saved.has_had_plus;
                exporter.restore(id, series.borrowed(), &resolved.config, total, now);
            });
        }
    }
}
