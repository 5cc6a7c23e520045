//! Values that a scrape or a reload took out of the shards, and that wait for the next flush.
//!
//! Later values of the same series and minute are merged into them, so the store gets one write
//! however often `/metrics` is scraped. They are kept by the series' text, since its id may be
//! reused before the flush.

use smallvec::SmallVec;

use super::cell::ShardCell;
use super::clocks::{GaugeOrigin, StampCorrection};
use crate::collections::Table;
use crate::model::{Entry, Item, Items, Kind, Minute, Series, Steps, Unit, Value, ValueRef};

struct PendingValue {
    /// An encoded [`Value`], as a sketch is many times smaller that way.
    encoded: SmallVec<[u8; 16]>,
    minute: Minute,
    origin: GaugeOrigin,
}

#[derive(Default)]
pub(super) struct PendingValues {
    values: Table<PendingValue, (Minute, Unit)>,
    scratch: Vec<u8>,
}

/// The store applies a gauge's values in order, so only its latest may wait: its key has no minute.
fn key_prefix(cell: &ShardCell) -> (Minute, Unit) {
    (if cell.kind() == Kind::Gauge { 0 } else { cell.minute }, cell.unit())
}

fn origin_of(cell: &ShardCell) -> GaugeOrigin {
    cell.gauge().map(|cell| cell.origin).unwrap_or_default()
}

impl PendingValue {
    fn set(&mut self, value: ValueRef, scratch: &mut Vec<u8>) {
        scratch.clear();
        value.encode(scratch);
        self.encoded = SmallVec::from_slice(scratch);
    }

    fn of(cell: &ShardCell, scratch: &mut Vec<u8>) -> PendingValue {
        let mut pending = PendingValue { encoded: SmallVec::new(), minute: cell.minute, origin: origin_of(cell) };
        pending.set(cell.stored(), scratch);
        pending
    }

    fn write(&self, series: Series<&str>, correction: StampCorrection, items: &mut Items) {
        if series.kind() == Kind::Gauge
            && let Ok(Value::Gauge(mut gauge)) = Value::decode(&self.encoded)
        {
            correction.apply(&mut gauge, self.origin);
            items.push_ref(series, self.minute, ValueRef::Gauge(&gauge));
        } else {
            items.push(Item::Entry(Entry { series, minute: self.minute, steps: Steps::ALL, value: &self.encoded }));
        }
    }
}

impl PendingValues {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
    /// Adds a cell's value to the one that waits for its series, or returns false if none does.
    /// A waiting gauge value that it cannot be merged with is written to `items`, and replaced.
    pub fn merge(
        &mut self,
        series: Series<&str>,
        cell: &ShardCell,
        correction: StampCorrection,
        items: &mut Items,
    ) -> bool {
        let Some(id) = self.values.find(key_prefix(cell), series.text()) else { return false };
        let pending = &mut self.values[id];
        if pending.minute == cell.minute
            && pending.origin == origin_of(cell)
            && let Ok(mut value) = Value::decode(&pending.encoded)
        {
            value.merge_ref(cell.stored());
            pending.set(value.borrowed(), &mut self.scratch);
        } else {
            std::mem::replace(pending, PendingValue::of(cell, &mut self.scratch)).write(series, correction, items);
        }
        true
    }

    /// For a cell that [`PendingValues::merge`] did not take.
    pub fn insert(&mut self, series: Series<&str>, cell: &ShardCell) {
        self.values.insert(key_prefix(cell), series.text(), PendingValue::of(cell, &mut self.scratch));
    }

    /// Writes every value to `items`, and calls `after_each` so that it can seal a full batch.
    pub fn write_all(mut self, correction: StampCorrection, items: &mut Items, mut after_each: impl FnMut(&mut Items)) {
        for (_, text, pending) in self.values.iter_mut() {
            pending.write(Series::from_text(text), correction, items);
            after_each(items);
        }
    }
}
