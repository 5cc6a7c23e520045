//! Empties the aggregator into batches at each flush, and makes them durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::hold::{HoldPolicy, MAX_INTERVAL};
use super::{Destination, Shared};
use crate::aggregate::Aggregator;
use crate::clock;
use crate::model::{Batch, Items, Micros, SECOND, minute_of};
use crate::sessions::Sessions;
use crate::settings::{Settings, StoreUrl};
use crate::spool::Spool;
use crate::store::StoreClock;
use crate::telemetry::own;

/// The embedded store makes a batch as durable as the spool would. While it keeps up, a batch goes
/// straight to it, and is written to the spool only if the store has not taken it within this time.
const DIRECT_WAIT: Duration = Duration::from_millis(50);

pub(super) fn new_writer() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..))
}

/// For a daemon that cannot start after all: keeps what it has received for the next one.
pub fn spool_all(aggregator: &Aggregator, mut spool: Spool) {
    let (writer, mut number, now) = (new_writer(), 0, clock::now());
    aggregator.flush(now, |items| {
        number += 1;
        spool.push(items.seal(writer, number..=number, now));
    });
    spool.sync();
}

pub(super) struct Sealer {
    shared: Arc<Shared>,
    settings: Arc<Settings>,
    aggregator: Arc<Aggregator>,
    sessions: Arc<Sessions>,
    store_clock: Arc<dyn StoreClock>,
    hold: HoldPolicy,
}

impl Sealer {
    pub fn new(
        shared: Arc<Shared>,
        settings: Arc<Settings>,
        aggregator: Arc<Aggregator>,
        store: &Destination,
    ) -> Sealer {
        let (sessions, store_clock) = (store.sessions.clone(), store.clock.clone());
        Sealer { shared, settings, aggregator, sessions, store_clock, hold: HoldPolicy::new(clock::now()) }
    }

    pub fn run(mut self) {
        let (batches, took) = (own::BATCHES_SEALED.handle(), own::FLUSH_SECONDS.handle());
        let interval = self.settings.flush_interval.micros();
        let (sweep_every, mut swept) = ((self.settings.ingest.idle_series.micros() / 4).min(60 * SECOND), clock::now());
        loop {
            // Flushes follow the wall clock, so that one ends each minute.
            thread::park_timeout(Duration::from_micros((interval - clock::now().rem_euclid(interval)).unsigned_abs()));
            let (is_last, began, now) = (self.shared.stopping.load(Relaxed), Instant::now(), clock::now());
            batches.increment(self.flush(now, is_last));
            took.set(began.elapsed());
            if is_last {
                return;
            }
            if (now - swept).abs() >= sweep_every {
                self.aggregator.sweep(now);
                swept = now;
            }
        }
    }

    fn is_on_redis(&self) -> bool {
        matches!(self.settings.store, StoreUrl::Redis(_))
    }

    fn may_hold(&self) -> bool {
        self.is_on_redis() && self.settings.redis.merge_batches && self.settings.flush_interval.micros() <= MAX_INTERVAL
    }

    /// Gives the number of batches.
    fn flush(&mut self, now: Micros, is_last: bool) -> u64 {
        let (shared, before) = (&self.shared, self.shared.sealed.lock().clone());
        let held_until = self.hold.hold_until(now).filter(|_| self.may_hold());
        let (mut number, mut count) = (before.number, 0);
        let mut seal = |mut items: Items| {
            self.sessions.uniques.drain_into(&mut items);
            number += 1;
            let batch = items.seal(before.writer, number..=number, now);
            count += batch.header.count;
            self.make_durable(batch, held_until.is_some());
        };
        self.aggregator.flush(now, &mut seal);
        let mut rest = Items::default();
        if self.sessions.uniques.drain_into(&mut rest) {
            seal(rest);
        }
        let mut spool = shared.spool.lock();
        spool.shrink(self.store_clock.read(Micros::MAX));
        shared.sealed.lock().advance(number, now, self.settings.flush_interval.micros());
        if self.hold.end_flush(count, now) && spool.has_room_to_hold() && !is_last {
            shared.held_work.lock().until = held_until;
        } else {
            spool.release();
            shared.held_work.lock().drop_old_events();
        }
        // Even with no batch, the store is to learn that a new minute is covered.
        if held_until.is_some() || minute_of(before.time) != minute_of(now) {
            shared.wake_sender.notify_all();
        }
        number - before.number
    }

    /// Returns when the batch is in the spool or in the store.
    fn make_durable(&self, batch: Batch, is_held: bool) {
        let mut spool = self.shared.spool.lock();
        let is_direct = !self.is_on_redis() && spool.is_sent();
        if is_held {
            self.shared.held_work.lock().add(&batch);
            spool.hold();
        }
        if is_direct {
            spool.push_unwritten(batch)
        } else {
            spool.push(batch)
        }
        self.shared.wake_sender.notify_all();
        if is_direct {
            self.shared.wake_sealer.wait_while_for(&mut spool, |spool| !spool.is_sent(), DIRECT_WAIT);
            spool.save_from_memory();
        }
    }
}
