//! Makes one batch of several: one entry for each series and minute, one event for each session.

use crate::model::{Batch, Item, Items, Micros, Minute, Retention, Series, SessionEvent, Steps, Table, Value};

pub(super) struct Merger<'a> {
    retention: &'a Retention,
    now: Micros,
    /// By minute and steps, then series. Ids keep the order of arrival, which gauges need.
    entries: Table<(Minute, Steps, Value)>,
    /// By pool and a zero byte, then id: the time and the TTL.
    events: Table<(Micros, Option<Micros>)>,
}

impl Merger<'_> {
    pub fn new(retention: &Retention, now: Micros) -> Merger<'_> {
        Merger { retention, now, entries: Table::default(), events: Table::default() }
    }

    /// Batches must come oldest first.
    pub fn add(&mut self, batch: &Batch) {
        for entry in batch.entries() {
            // A minute that only coarser buckets still retain joins the first minute of its hour or day.
            let steps = self.retention.steps(entry.steps, entry.minute, self.now);
            let (Some(finest), Ok(value)) = (steps.iter().next(), Value::decode(entry.value)) else { continue };
            let minute = finest.bucket_of(entry.minute).first_minute();
            let (key, text) =
                ((u64::from(minute) << 8 | u64::from(steps.bits())).to_le_bytes(), entry.series.text().as_bytes());
            match self.entries.find(&key, text) {
                Some(id) => self.entries[id].2.merge(&value),
                None => drop(self.entries.insert(&key, text, (minute, steps, value))),
            }
        }
        for SessionEvent { pool, id, time, ttl } in batch.session_events() {
            let pool = [pool.as_bytes(), &[0]].concat();
            match self.events.find(&pool, id.as_bytes()) {
                Some(known) if time >= self.events[known].0 => self.events[known] = (time, ttl),
                Some(_) => {}
                None => drop(self.events.insert(&pool, id.as_bytes(), (time, ttl))),
            }
        }
    }

    pub fn finish(mut self) -> Items {
        let mut items = Items::default();
        for id in 0..self.entries.id_bound() {
            let Some((key, (minute, steps, value))) = self.entries.entry_mut(id) else { continue };
            items.push_value(Series::from_text(str::from_utf8(&key[8..]).unwrap_or_default()), *minute, *steps, value);
        }
        for place in 0..self.events.id_bound() {
            let (Some((pool, id)), (time, ttl)) = (self.events.text(place).split_once('\0'), self.events[place]) else {
                continue;
            };
            items.push(Item::Session(SessionEvent { pool, id, time, ttl }));
        }
        items
    }
}
