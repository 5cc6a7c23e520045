//! From the aggregator, through the spool, to the store, on two threads.
//!
//! The sealer never waits for the store, so an outage delays nothing but the sender.

mod screen;
mod sender;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::aggregate::Aggregator;
use crate::clock;
use crate::model::{Micros, SECOND};
use crate::sessions::Sessions;
use crate::settings::Settings;
use crate::spool::Spool;
use crate::store::Store;
use crate::telemetry::{described_counter, described_gauge};

/// How long a stopping daemon goes on sending. What is left stays in the spool.
const LAST_SEND: Duration = Duration::from_secs(10);

struct Shared {
    spool: Mutex<Spool>,
    /// Signals a new batch, or the stop.
    news: Condvar,
    /// Set when the last batch is sealed.
    send_until: Mutex<Option<Instant>>,
    stopping: AtomicBool,
    /// When the sealer last went round, by the wall clock.
    sealed: AtomicI64,
    /// Why the store is not taking batches.
    trouble: Mutex<Option<String>>,
}

pub struct Flusher {
    shared: Arc<Shared>,
    sealer: JoinHandle<()>,
    sender: JoinHandle<()>,
}

/// A view of how flushing goes.
#[derive(Clone)]
pub struct Progress(Arc<Shared>);

impl Progress {
    /// When a flush last reached the spool, or found nothing to seal. The store has no part in it.
    pub fn last_flush(&self) -> Micros {
        self.0.sealed.load(Relaxed)
    }

    /// Why the store is not taking batches, if it is not.
    pub fn store_trouble(&self) -> Option<String> {
        self.0.trouble.lock().clone()
    }
}

impl Flusher {
    pub fn start(
        settings: &Arc<Settings>,
        aggregator: Arc<Aggregator>,
        spool: Spool,
        store: Arc<dyn Store>,
        sessions: Arc<Sessions>,
        runtime: tokio::runtime::Handle,
    ) -> std::io::Result<Flusher> {
        let shared = Arc::new(Shared {
            spool: Mutex::new(spool),
            news: Condvar::new(),
            send_until: Mutex::new(None),
            stopping: AtomicBool::new(false),
            sealed: AtomicI64::new(clock::now()),
            trouble: Mutex::new(None),
        });
        let sender = sender::Sender::new(shared.clone(), settings, aggregator.clone(), store, sessions, runtime);
        let sender = thread::Builder::new().name("send".into()).spawn(move || sender.run())?;
        let seal = {
            let (shared, settings, aggregator) = (shared.clone(), settings.clone(), aggregator.clone());
            move || seal(&shared, &settings, &aggregator)
        };
        let sealer = thread::Builder::new().name("seal".into()).spawn(seal)?;
        let thread = sealer.thread().clone();
        aggregator.on_crowding(move || thread.unpark());
        Ok(Flusher { shared, sealer, sender })
    }

    pub fn progress(&self) -> Progress {
        Progress(self.shared.clone())
    }

    /// Seals what is left and gives the store a little time to take it. False if some stays in the spool.
    pub fn stop(self) -> bool {
        self.shared.stopping.store(true, Relaxed);
        self.sealer.thread().unpark();
        drop(self.sealer.join());
        {
            let _spool = self.shared.spool.lock();
            *self.shared.send_until.lock() = Some(Instant::now() + LAST_SEND);
            self.shared.news.notify_all();
        }
        drop(self.sender.join());
        let spool = self.shared.spool.lock();
        spool.sync();
        spool.is_sent()
    }
}

fn seal(shared: &Shared, settings: &Settings, aggregator: &Aggregator) {
    let flushes = described_counter("tallyd_batches_sealed_total", "Batches that were sealed and spooled.");
    let took = described_gauge("tallyd_flush_seconds", "How long the last flush took to seal and spool.");
    let (interval, sweep_every) =
        (settings.flush_interval.micros(), (settings.ingest.idle_series.micros() / 4).min(60 * SECOND));
    let (writer, mut number, mut swept) = (getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)), 0, clock::now());
    loop {
        // Flushes follow the wall clock, so that one ends each minute.
        thread::park_timeout(Duration::from_micros((interval - clock::now().rem_euclid(interval)).unsigned_abs()));
        let (is_last, began, now, before) = (shared.stopping.load(Relaxed), Instant::now(), clock::now(), number);
        aggregator.flush(now, |items| {
            number += 1;
            shared.spool.lock().push(items.seal(writer, number..=number, now));
            shared.news.notify_all();
        });
        shared.spool.lock().tidy(now);
        flushes.increment(number - before);
        took.set(began.elapsed());
        shared.sealed.store(clock::now(), Relaxed);
        if is_last {
            return;
        }
        if (now - swept).abs() >= sweep_every {
            aggregator.sweep(now);
            swept = now;
        }
    }
}
