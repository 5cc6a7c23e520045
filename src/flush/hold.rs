//! Redis pays for each series of each batch. So under a steady load of many series, flushes are held
//! in the spool, and sent as one every [`PERIOD`]. Their session events do not wait.

use std::ops::RangeInclusive;

use super::Destination;
use crate::history::announce_hold;
use crate::model::{Batch, Item, Items, Micros, SECOND};

/// It divides a minute, and follows the wall clock. So a minute is complete as soon as it would be otherwise.
const PERIOD: Micros = 15 * SECOND;
/// With a longer `flush_interval` there is little to merge, and a period would end long after its time.
pub(super) const MAX_INTERVAL: Micros = PERIOD / 3;
/// A flush is large if it has this many items for each second that it spans.
const LARGE_ITEMS_PER_SECOND: i64 = 2000;
/// A single burst may span two flushes, and is sent at once.
const LARGE_FLUSHES: u32 = 2;

/// The sealer's choice of which flushes to hold.
pub(super) struct HoldPolicy {
    large_in_a_row: u32,
    last_flush: Micros,
}

impl HoldPolicy {
    pub fn new(now: Micros) -> HoldPolicy {
        HoldPolicy { large_in_a_row: 0, last_flush: now }
    }
    /// Until when the flush that begins at `now` is to be held, if at all.
    pub fn hold_until(&self, now: Micros) -> Option<Micros> {
        (self.large_in_a_row >= LARGE_FLUSHES).then_some((now.div_euclid(PERIOD) + 1) * PERIOD)
    }

    /// Notes that the flush has ended. False if all that is held is to be sent now.
    pub fn end_flush(&mut self, items: u64, now: Micros) -> bool {
        let last = std::mem::replace(&mut self.last_flush, now);
        let spanned = (now - last).clamp(SECOND / 2, PERIOD);
        let is_large = items.cast_signed() >= LARGE_ITEMS_PER_SECOND * spanned / SECOND;
        self.large_in_a_row = if is_large { self.large_in_a_row.saturating_add(1) } else { 0 };
        is_large && last.div_euclid(PERIOD) == now.div_euclid(PERIOD)
    }
}

/// What the sealer has for the sender while batches are held.
#[derive(Default)]
pub(super) struct HeldWork {
    pub until: Option<Micros>,
    /// For each held batch, one with only its session events.
    events: Vec<Batch>,
}

impl HeldWork {
    pub fn add(&mut self, batch: &Batch) {
        let (header, mut events) = (batch.header, Items::default());
        batch.session_events().for_each(|event| events.push(Item::Session(event)));
        self.events.push(events.seal(header.writer, header.first..=header.last, header.sealed));
    }

    /// Events that have waited for a whole period, as in an outage, go with their batches instead.
    pub fn drop_old_events(&mut self) {
        let newest = self.events.last().map_or(0, |batch| batch.header.sealed);
        self.events.retain(|batch| batch.header.sealed.abs_diff(newest) < PERIOD.unsigned_abs());
    }

    pub fn is_empty(&self) -> bool {
        self.until.is_none() && self.events.is_empty()
    }
}

/// The sender's record of that work.
#[derive(Default)]
pub(super) struct HoldProgress {
    announced: Option<Micros>,
    /// A writer, and the numbers of its batches whose session events the store has.
    delivered: Option<(u64, RangeInclusive<u64>)>,
}

impl HoldProgress {
    /// Whatever fails here is met again when the batches are sent.
    pub fn carry_out(&mut self, work: HeldWork, store: &Destination, runtime: &tokio::runtime::Handle) {
        if let Some(until) = work.until.filter(|until| self.announced != Some(*until))
            && announce_hold(&*store.metadata, until).is_ok()
        {
            self.announced = Some(until);
        }
        for batch in work.events {
            if runtime.block_on(store.sessions.deliver(&batch)).is_err() {
                return;
            }
            let header = batch.header;
            let before = self.delivered.take().filter(|known| known.1.end() + 1 == header.first);
            self.delivered = Some((header.writer, before.map_or(header.first, |known| *known.1.start())..=header.last));
        }
    }

    pub fn has_delivered(&self, Batch { header, .. }: &Batch) -> bool {
        self.delivered.as_ref().is_some_and(|(writer, numbers)| {
            *writer == header.writer && numbers.contains(&header.first) && numbers.contains(&header.last)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds after whose flushes nothing is held.
    fn sends(items: impl Fn(i64) -> u64) -> Vec<i64> {
        let mut policy = HoldPolicy::new(600 * SECOND + 7);
        let is_sent = |second: &i64| {
            let now = (600 + second) * SECOND + 7;
            !(policy.hold_until(now).is_some() & policy.end_flush(items(*second), now))
        };
        (1..=30).filter(is_sent).collect()
    }

    #[test]
    fn only_a_steady_large_load_is_held_and_never_past_its_period_or_its_end() {
        assert_eq!(sends(|_| 1999), Vec::from_iter(1..=30));
        assert_eq!(sends(|second| if second % 3 == 0 { 0 } else { 100_000 }), Vec::from_iter(1..=30));
        assert_eq!(sends(|_| 2000), [1, 2, 15, 30]);
        assert_eq!(sends(|second| if second < 27 { 2000 } else { 10 }), [1, 2, 15, 27, 28, 29, 30]);
    }
}
