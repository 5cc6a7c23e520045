//! Makes one batch of several: one entry for each series and minute, one event for each session.

use crate::collections::{LatestEvents, Table};
use crate::model::{
    Batch, Gauge, Item, Items, Kind, Micros, Minute, Retention, SECOND, Series, SessionEvent, Steps, Value,
    ValueDecoder,
};

/// A series has one part for each minute, unless it is a gauge whose changes follow a dated reading.
struct Part {
    value: Value,
    is_last: bool,
}

/// A dated reading may be older than the gauge's stored value, and then later changes are not to it. Only the
/// store can tell. Arrivals are stamped to the microsecond, and dates to the second.
fn changes_dated_reading(earlier: &Value, later: &Value) -> bool {
    let (Value::Gauge(earlier), Value::Gauge(later)) = (earlier, later) else { return false };
    later.relative.is_some() && earlier.absolute.is_some_and(|readings| readings.stamp % SECOND == 0)
}

pub(super) struct Merger {
    retention: Retention,
    now: Micros,
    /// By minute, steps and part, then series. Ids keep the order of arrival, which gauges need.
    entries: Table<Part, (Minute, Steps, u32)>,
    decoder: ValueDecoder,
    /// Each session's TTL.
    events: LatestEvents<Option<Micros>>,
    /// The memory of gauges, sketches and events, which `entries` does not count.
    extra_bytes: usize,
}

impl Merger {
    pub fn new(retention: Retention, now: Micros) -> Merger {
        let (entries, decoder, events) = Default::default();
        Merger { retention, now, entries, decoder, events, extra_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.entries.bytes() + self.extra_bytes
    }

    /// Batches must come oldest first.
    pub fn add(&mut self, batch: &Batch) {
        for entry in batch.entries() {
            // A minute that only coarser buckets still retain joins the first minute of its hour or day.
            let steps = self.retention.steps(entry.steps, entry.minute, self.now);
            let (Some(finest), Ok(value)) = (steps.iter().next(), self.decoder.decode(entry.value)) else { continue };
            let minute = finest.bucket_of(entry.minute).first_minute();
            let (mut key, text) = ((minute, steps, 0), entry.series.text());
            let mut found = self.entries.find(key, text);
            while let Some(part) = found.map(|id| &mut self.entries[id])
                && (!part.is_last || changes_dated_reading(&part.value, value))
            {
                (part.is_last, key.2) = (false, key.2 + 1);
                found = self.entries.find(key, text);
            }
            match found {
                Some(id) => {
                    let merged = &mut self.entries[id].value;
                    self.extra_bytes -= merged.heap_bytes();
                    merged.merge(value);
                    self.extra_bytes += merged.heap_bytes();
                }
                None => {
                    let value = value.clone();
                    self.extra_bytes +=
                        value.heap_bytes() + if value.kind() == Kind::Counter { 0 } else { size_of::<Gauge>() };
                    self.entries.insert(key, text, Part { value, is_last: true });
                }
            }
        }
        for SessionEvent { pool, id, time, ttl } in batch.session_events() {
            if self.events.add(pool, id, time, ttl) {
                self.extra_bytes += pool.len() + id.len() + size_of::<SessionEvent>();
            }
        }
    }

    pub fn finish(mut self) -> Items {
        let mut items = Items::default();
        for ((minute, steps, _), text, part) in self.entries.iter_mut() {
            items.push_value(Series::from_text(text), minute, steps, &mut part.value);
        }
        for (pool, id, time, ttl) in self.events.iter() {
            items.push(Item::Session(SessionEvent { pool, id, time, ttl }));
        }
        items
    }
}
