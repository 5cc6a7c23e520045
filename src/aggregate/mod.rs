//! Lines in, batch items out. No I/O, and every call is told the wall time.
//!
//! - Each reader thread has a **shard**, which it locks once for a **burst** of lines. The shard has a
//!   **cell** for each series, where samples add up until the next flush.
//! - The **catalog** gives each series an id, and enforces the limits on series and memory. A reader
//!   locks it only for a line that is not in its shard's cache.
//! - The **collector** drains the cells into batches, and into the exporter's totals.
//!
//! Locks are taken in the order collector, shard, exporter, catalog. So a scrape, which holds the
//! exporter's while it writes a chunk of the page, never makes anyone wait with the catalog locked.

mod cardinality;
mod catalog;
mod cell;
mod clocks;
mod collect;
mod extra_cells;
mod forget;
mod intake;
mod line_cache;
mod line_set;
#[cfg(test)]
mod line_tests;
mod pending;
mod resolve;
mod shard;
mod snapshot;
mod target;
#[cfg(test)]
mod tests;
mod uncached;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard, RwLock};

pub use cardinality::{Cardinality, NameUse, TagUse};
pub use intake::{Burst, Intake};
pub use snapshot::{Snapshot, SnapshotScope};

use crate::exporter::{Exporter, Scrape};
use crate::mapping::Mapping;
use crate::model::{Items, Micros, Retention, Series};
use crate::settings::Settings;
use catalog::Catalog;
use clocks::Clocks;
use collect::Collector;
use shard::Shard;

/// How many series a long task visits before it releases its locks for the readers.
const IDS_PER_LOCK: usize = 512;

/// What every shard shares.
struct SharedState {
    settings: Arc<Settings>,
    catalog: Mutex<Catalog>,
    exporter: Mutex<Exporter>,
    retention: RwLock<Retention>,
    clocks: Clocks,
    /// How many shards have had a gauge. With several, one gauge's samples may be spread over them.
    gauge_shards: AtomicUsize,
    metrics: intake::IngestMetrics,
    on_early_flush: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl SharedState {
    /// Changes the exporter, and then tells the catalog how much memory it uses.
    fn with_exporter<T>(&self, change: impl FnOnce(&mut Exporter) -> T) -> T {
        let mut exporter = self.exporter.lock();
        let result = change(&mut exporter);
        self.catalog.lock().exporter_bytes = exporter.bytes();
        result
    }

    /// Runs one short step of a long task. Threads that wait for either lock go before the next step.
    fn with_exporter_and_catalog(&self, step: impl FnOnce(&mut Exporter, &mut Catalog)) {
        let (mut exporter, mut catalog) = (self.exporter.lock(), self.catalog.lock());
        step(&mut exporter, &mut catalog);
        catalog.exporter_bytes = exporter.bytes();
        MutexGuard::unlock_fair(catalog);
        MutexGuard::unlock_fair(exporter);
    }

    /// Whether a gauge has had a `+` change, counting the sample at hand.
    #[cold]
    fn has_had_plus(&self, series: u32, is_plus: bool) -> bool {
        let entry = &mut self.catalog.lock().series[series];
        entry.has_had_plus |= is_plus;
        entry.has_had_plus
    }

    /// Removes the `count` oldest retired series with their totals, except those that `keep` wants.
    fn evict(&self, count: usize, keep: impl Fn(&Exporter, u32) -> bool) {
        self.with_exporter_and_catalog(|exporter, catalog| {
            for _ in 0..count {
                if let Some(id) = catalog.evict_oldest(|id| keep(exporter, id)) {
                    exporter.unregister(id);
                }
            }
        });
    }
}

pub struct Aggregator {
    shared: Arc<SharedState>,
    collector: Mutex<Collector>,
    /// A copy for queries, which must not wait for a flush.
    mapping: RwLock<Arc<Mapping>>,
    after_flush: OnceLock<AfterFlush>,
    /// Rises as each flush begins, and again as it ends.
    flush_edges: AtomicU64,
    has_forgotten: AtomicBool,
}

type AfterFlush = Box<dyn Fn(&Aggregator) + Send + Sync>;

impl Aggregator {
    pub fn new(settings: Arc<Settings>, mapping: Mapping) -> Aggregator {
        let started = Instant::now();
        Aggregator::with_uptime(settings, mapping, move |_| started.elapsed().as_micros() as Micros)
    }

    /// For a virtual clock. `uptime` is given the wall time, and returns the time by which ages are
    /// measured: TTLs, summary windows and idleness.
    pub fn with_uptime(
        settings: Arc<Settings>,
        mapping: Mapping,
        uptime: impl Fn(Micros) -> Micros + Send + Sync + 'static,
    ) -> Aggregator {
        let shared = Arc::new(SharedState {
            catalog: Mutex::new(Catalog::new(&settings.limits)),
            exporter: Mutex::default(),
            retention: RwLock::new(settings.retention.for_new_store()),
            clocks: Clocks::new(Box::new(uptime)),
            gauge_shards: AtomicUsize::new(0),
            metrics: intake::IngestMetrics::new(&settings.limits),
            on_early_flush: OnceLock::new(),
            settings,
        });
        let mapping = Arc::new(mapping);
        Aggregator {
            collector: Mutex::new(Collector::new(shared.clone(), mapping.clone())),
            shared,
            mapping: RwLock::new(mapping),
            after_flush: OnceLock::new(),
            flush_edges: AtomicU64::new(0),
            has_forgotten: AtomicBool::new(false),
        }
    }

    /// A new shard, for one thread to feed.
    pub fn intake(&self) -> Intake {
        let mut collector = self.collector.lock();
        let shard = Arc::new(Mutex::new(Shard::new(self.shared.clone(), collector.versioned.clone())));
        collector.shards.push(shard.clone());
        Intake(shard)
    }

    /// `wake` is called when dated samples or session events take so much memory that a flush should come early.
    pub fn on_early_flush(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.shared.on_early_flush.get_or_init(|| Box::new(wake));
    }

    /// `save` is called at the end of each flush, when the totals hold all that was sealed.
    pub fn after_flush(&self, save: impl Fn(&Aggregator) + Send + Sync + 'static) {
        self.after_flush.get_or_init(|| Box::new(save));
    }

    /// Dates session events by the store's clock. `to_store_time` converts a wall time, and is called
    /// once for each burst that has session lines. Set it once, before any line is fed.
    pub fn set_session_clock(&self, to_store_time: impl Fn(Micros) -> Micros + Send + Sync + 'static) {
        self.shared.clocks.to_store_time.get_or_init(|| Box::new(to_store_time));
    }

    /// Decides which dated samples are too old.
    pub fn set_retention(&self, retention: Retention) {
        *self.shared.retention.write() = retention;
    }

    /// Passes all that has been gathered since the last flush to `seal`, in batches of about 2 MiB.
    pub fn flush(&self, now: Micros, mut seal: impl FnMut(Items)) {
        self.flush_edges.fetch_add(1, SeqCst);
        self.collector.lock().flush(self.shared.clocks.at(now), &mut seal);
        if let Some(save) = self.after_flush.get() {
            save(self);
        }
        self.flush_edges.fetch_add(1, SeqCst);
    }

    /// Adds every line that has been fed to the totals, and starts a page of them.
    pub fn begin_scrape(&self, now: Micros) -> Scrape {
        let now = self.shared.clocks.at(now);
        self.collector.lock().update_totals(now);
        self.shared.exporter.lock().begin_scrape(now.uptime)
    }

    /// The next part of the page, or `None` after the last.
    pub fn next_chunk(&self, scrape: &mut Scrape) -> Option<String> {
        let exporter = self.shared.exporter.lock();
        let chunk = exporter.next_chunk(scrape);
        MutexGuard::unlock_fair(exporter);
        chunk
    }

    /// Frees the state of series that have been idle, and totals whose TTL has ended.
    pub fn sweep(&self, now: Micros) {
        let collector = self.collector.lock();
        let uptime = self.shared.clocks.at(now).uptime;
        let cutoff = uptime - self.shared.settings.ingest.idle_series.micros();
        collector.shards.iter().for_each(|shard| shard::sweep(shard, cutoff));
        self.evict_hidden(uptime);
    }

    /// Removes the retired series that are not on `/metrics`.
    fn evict_hidden(&self, uptime: Micros) {
        let retired = self.shared.catalog.lock().retired_count();
        for done in (0..retired).step_by(IDS_PER_LOCK) {
            self.shared.evict(IDS_PER_LOCK.min(retired - done), |exporter, id| exporter.shows(id, uptime));
        }
    }

    /// Swaps the mapping. Lines that were fed before keep the old one.
    pub fn reload(&self, mapping: Mapping, now: Micros) {
        let mapping = Arc::new(mapping);
        *self.mapping.write() = mapping.clone();
        self.collector.lock().reload(mapping, self.shared.clocks.at(now));
    }

    pub fn mapping(&self) -> Arc<Mapping> {
        self.mapping.read().clone()
    }

    /// The first `most` names of gauges that are below zero, and have had only changes.
    pub fn gauges_driven_below_zero(&self, most: usize, now: Micros) -> BTreeSet<String> {
        let (mut names, uptime) = (BTreeSet::new(), self.shared.clocks.at(now).uptime);
        for_each_id(&self.shared.exporter, Exporter::id_bound, |exporter, id| {
            let gauge = || exporter.saved_total(id, uptime)?.gauge;
            if names.len() < most && gauge().is_some_and(|gauge| gauge.value < 0.0 && !gauge.was_set) {
                names.insert(Series::from_text(self.shared.catalog.lock().series.text(id)).name().into());
            }
        });
        names
    }

    /// The top `most` names by samples and by series, and the top tags by distinct values.
    pub fn cardinality(&self, most: usize) -> Cardinality {
        cardinality::measure(&self.shared.catalog, most)
    }
}

/// Visits ids from 0 up to a bound that may move, and lets other threads have the lock in between.
fn for_each_id<T>(lock: &Mutex<T>, bound: impl Fn(&T) -> u32, mut visit: impl FnMut(&mut T, u32)) {
    let (mut guard, mut id) = (lock.lock(), 0);
    while id < bound(&guard) {
        visit(&mut guard, id);
        id += 1;
        if (id as usize).is_multiple_of(IDS_PER_LOCK) {
            MutexGuard::bump(&mut guard);
        }
    }
}
