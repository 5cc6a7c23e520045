//! From the aggregator, through the spool, to the store, on two threads.
//!
//! The sealer waits for the store only briefly, so an outage delays nothing but the sender.

mod ahead;
mod coverage;
mod edits;
mod hold;
mod metrics;
mod sealer;
mod sender;
mod series_limit;
mod session_backlog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

pub use sealer::spool_all;
pub use series_limit::first_counted_hour;

use crate::aggregate::Aggregator;
use crate::clock;
use crate::history::{HistoryEditor, HistoryReader, HistoryWriter, RetentionPolicy, StoredCoverage, StoredEdits};
use crate::model::Micros;
use crate::sessions::Sessions;
use crate::settings::Settings;
use crate::spool::Spool;
use crate::store::{Metadata, StoreClock};

use coverage::Sealed;
use hold::HeldWork;
use sealer::{Sealer, new_writer};

/// How long a stopping daemon goes on sending. What is left stays in the spool.
const FINAL_SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a query waits to learn whether a store that has just come back has lost anything.
const AUDIT_WAIT: Duration = Duration::from_millis(500);

struct Shared {
    writer: Arc<dyn HistoryWriter>,
    spool: Mutex<Spool>,
    /// Signals a new batch, or the stop.
    wake_sender: Condvar,
    /// Signals that the store has taken a batch.
    wake_sealer: Condvar,
    /// Set when the last batch is sealed.
    send_until: Mutex<Option<Instant>>,
    stopping: AtomicBool,
    /// A request waits for the sender to read the store's edits.
    has_new_edit: AtomicBool,
    sealed: Mutex<Sealed>,
    /// It is locked after the spool.
    held_work: Mutex<HeldWork>,
    /// Set from a failure or a loss of the store's until it has all that is in the spool.
    is_replaying: AtomicBool,
    /// Why the store is not taking batches.
    store_error: Mutex<Option<String>>,
    /// Why it is not taking session events, though it takes batches.
    session_error: Mutex<Option<String>>,
}

/// Where batches go.
pub struct Destination {
    pub writer: Arc<dyn HistoryWriter>,
    pub reader: Arc<dyn HistoryReader>,
    pub retention: Arc<RetentionPolicy>,
    pub coverage: Arc<StoredCoverage>,
    pub editor: Arc<dyn HistoryEditor>,
    pub edits: Arc<StoredEdits>,
    pub sessions: Arc<Sessions>,
    pub metadata: Arc<dyn Metadata>,
    pub clock: Arc<dyn StoreClock>,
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
        self.0.sealed.lock().time
    }

    /// Whether the store lacks batches that it lost or could not take, and that the spool has for it.
    /// A query may be the first to meet a server that has restarted, and then this blocks for the audit.
    pub fn is_replaying(&self) -> bool {
        let (shared, deadline) = (&self.0, Instant::now() + AUDIT_WAIT);
        while shared.writer.needs_audit() {
            if shared.is_replaying.load(Relaxed) || Instant::now() >= deadline {
                return true;
            }
            shared.wake_sender.notify_all();
            thread::sleep(Duration::from_millis(2));
        }
        shared.is_replaying.load(Relaxed)
    }

    /// Why the store is not taking batches, if it is not.
    pub fn store_trouble(&self) -> Option<String> {
        self.0.store_error.lock().clone()
    }

    /// How many session events wait while metrics go on, and why, if any do.
    pub fn waiting_sessions(&self) -> Option<String> {
        self.0.session_error.lock().clone()
    }
}

impl Flusher {
    pub fn start(
        settings: &Arc<Settings>,
        aggregator: Arc<Aggregator>,
        spool: Spool,
        destination: Destination,
        runtime: tokio::runtime::Handle,
    ) -> std::io::Result<Flusher> {
        let shared = Arc::new(Shared {
            writer: destination.writer.clone(),
            spool: Mutex::new(spool),
            wake_sender: Condvar::new(),
            wake_sealer: Condvar::new(),
            send_until: Mutex::new(None),
            stopping: AtomicBool::new(false),
            has_new_edit: AtomicBool::new(false),
            sealed: Mutex::new(Sealed::new(new_writer(), clock::now())),
            held_work: Mutex::default(),
            is_replaying: AtomicBool::new(false),
            store_error: Mutex::new(None),
            session_error: Mutex::new(None),
        });
        let sealer = Sealer::new(shared.clone(), settings.clone(), aggregator.clone(), &destination);
        let sender = sender::Sender::new(shared.clone(), settings, aggregator.clone(), destination, runtime);
        let sender = thread::Builder::new().name("send".into()).spawn(move || sender.run())?;
        let sealer = thread::Builder::new().name("seal".into()).spawn(move || sealer.run())?;
        let thread = sealer.thread().clone();
        aggregator.on_early_flush(move || thread.unpark());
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
            *self.shared.send_until.lock() = Some(Instant::now() + FINAL_SEND_TIMEOUT);
            self.shared.wake_sender.notify_all();
        }
        drop(self.sender.join());
        let spool = self.shared.spool.lock();
        spool.sync();
        spool.is_sent()
    }
}
