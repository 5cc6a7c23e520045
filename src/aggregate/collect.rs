//! Drains the shards' cells into the exporter's totals, and into the items of the next batches.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::catalog::Catalog;
use super::cell::ShardCell;
use super::clocks::StampCorrection;
use super::pending::PendingValues;
use super::shard::{Shard, VersionedMapping};
use super::{SharedState, for_each_id};
use crate::exporter::{Exporter, Moment};
use crate::mapping::Mapping;
use crate::model::{Item, Items, Series, SessionEvent, second_of};

/// A batch is sealed at this size, which bounds the memory of every later stage.
const BATCH_BYTES: usize = 2 << 20;
/// How many cells are drained before the locks are released for the readers.
const CELLS_PER_LOCK: usize = 256;

pub(super) struct Collector {
    shared: Arc<SharedState>,
    pub shards: Vec<Arc<Mutex<Shard>>>,
    pub versioned: VersionedMapping,
    pending: PendingValues,
    /// Batches that filled up between flushes.
    full_batches: Vec<Items>,
    /// The batch that is being filled.
    items: Items,
}

/// One pass over the shards.
struct Drain<'a> {
    collector: &'a mut Collector,
    /// Takes each full batch. `None` between flushes, when values wait in [`PendingValues`] instead.
    seal: Option<&'a mut dyn FnMut(Items)>,
    /// Where a gauge may have several cells, they are kept until all shards are drained, and then put in order.
    gauges: Vec<ShardCell>,
    correction: StampCorrection,
    now: Moment,
}

impl Collector {
    pub fn new(shared: Arc<SharedState>, mapping: Arc<Mapping>) -> Collector {
        let versioned = VersionedMapping { mapping, generation: 0 };
        let (shards, pending, full_batches, items) = Default::default();
        Collector { shared, shards, versioned, pending, full_batches, items }
    }

    pub fn flush(&mut self, now: Moment, seal: &mut dyn FnMut(Items)) {
        self.full_batches.drain(..).for_each(&mut *seal);
        let shards = self.shards.clone();
        let mut drain = Drain::new(self, Some(seal), now);
        drain.cells(&shards);
        drain.pending_values();
        drain.session_events(&shards);
        if !self.items.is_empty() {
            seal(std::mem::take(&mut self.items));
        }
    }

    /// Brings the exporter's totals up to date. What goes to the store still waits for the flush.
    pub fn update_totals(&mut self, now: Moment) {
        let shards = self.shards.clone();
        Drain::new(self, None, now).cells(&shards);
    }

    pub fn reload(&mut self, mapping: Arc<Mapping>, now: Moment) {
        self.versioned = VersionedMapping { mapping, generation: self.versioned.generation.wrapping_add(1) };
        self.replace_shards(now);
    }

    /// Each reader gets an empty shard at once. The old ones are drained while it goes on reading.
    pub fn replace_shards(&mut self, now: Moment) {
        let mut locked: Vec<_> = self.shards.iter().map(|shard| shard.lock()).collect();
        let swap = |shard: &mut Shard| {
            // The old shard's memory stops counting now. If both counted, known series would be refused.
            shard.stop_counting_bytes();
            let mut new = Shard::new(self.shared.clone(), self.versioned.clone());
            new.has_had_gauges = shard.has_had_gauges;
            Arc::new(Mutex::new(std::mem::replace(shard, new)))
        };
        let old: Vec<_> = locked.iter_mut().map(|shard| swap(shard)).collect();
        drop(locked);
        let mut drain = Drain::new(self, None, now);
        drain.cells(&old);
        drain.session_events(&old);
        for shard in &old {
            for_each_id(shard, |shard| shard.cells.id_bound(), Shard::remove_cell);
        }
    }
}

impl<'a> Drain<'a> {
    fn new(collector: &'a mut Collector, seal: Option<&'a mut dyn FnMut(Items)>, now: Moment) -> Drain<'a> {
        let correction = collector.shared.clocks.correction(now.wall);
        Drain { collector, seal, gauges: Vec::new(), correction, now }
    }

    fn cells(&mut self, shards: &[Arc<Mutex<Shard>>]) {
        let shared = self.collector.shared.clone();
        for shard in shards {
            self.shard_cells(&shared, shard);
        }
        let mut gauges = std::mem::take(&mut self.gauges);
        gauges.sort_by_cached_key(|cell| {
            (cell.series, cell.gauge().map(|own| (own.origin.epoch, own.exported().stamp())))
        });
        gauges.iter_mut().for_each(|cell| self.correct(cell));
        // A cell that starts with deltas continues the one before it, so the two need only one entry.
        gauges.dedup_by(|next, cell| {
            let is_same = (next.series, next.minute) == (cell.series, cell.minute);
            let (Some(later), Some(earlier)) = (next.gauge(), cell.gauge_mut()) else { return false };
            let joins = is_same && later.gauge.relative.is_some() && !earlier.origin.is_dated;
            if joins {
                earlier.gauge.merge(&later.gauge);
                cell.samples = cell.samples.wrapping_add(next.samples);
            }
            joins
        });
        self.write_all(&shared, &mut gauges);
        shared.catalog.lock().publish_metrics();
    }

    fn correct(&self, cell: &mut ShardCell) {
        cell.gauge_mut().into_iter().for_each(|cell| self.correction.apply(&mut cell.gauge, cell.origin));
    }

    fn shard_cells(&mut self, shared: &SharedState, shard: &Mutex<Shard>) {
        // Cells, series and totals were all made in the order of ids, so this reads memory front to back.
        let mut dirty = std::mem::take(&mut shard.lock().dirty).into_ones().map(|id| id as u32).peekable();
        while dirty.peek().is_some() {
            let (ids, mut shard): (Vec<u32>, _) = (dirty.by_ref().take(CELLS_PER_LOCK).collect(), shard.lock());
            let is_direct = shard.can_drain_gauges_directly();
            shard.prefetch_values(&ids);
            shared.with_exporter_and_catalog(|exporter, catalog| {
                if shard.has_boxed_values {
                    exporter.prefetch(ids.iter().filter_map(|id| Some(shard.cells.get(*id)?.series)));
                }
                for id in ids {
                    shard.drain_cell(id, second_of(self.now.uptime), |cell| {
                        if is_direct || cell.gauge().is_none() {
                            self.correct(cell);
                            self.write(exporter, catalog, cell);
                        } else {
                            self.gauges.push(cell.clone());
                        }
                    });
                }
                shard.report_bytes(catalog);
            });
            MutexGuard::unlock_fair(shard);
            self.seal_if_full();
        }
        // Taken last. Otherwise a gauge's earlier minute could be moved here meanwhile, and be written
        // after its later one.
        let extra_cells = shard.lock().extra.take();
        let (gauges, mut others): (Vec<_>, Vec<_>) = extra_cells.into_iter().partition(|cell| cell.gauge().is_some());
        self.gauges.extend(gauges);
        self.write_all(shared, &mut others);
    }

    fn pending_values(&mut self) {
        let (Collector { pending, items, .. }, Some(seal)) = (&mut *self.collector, &mut self.seal) else { return };
        std::mem::take(pending)
            .write_all(self.correction, items, |items| take_if_full(items).into_iter().for_each(&mut **seal));
    }

    fn session_events(&mut self, shards: &[Arc<Mutex<Shard>>]) {
        for shard in shards {
            let events = shard.lock().take_events();
            for (pool, id, time, ends) in events.iter() {
                let ttl = (!ends).then(|| self.collector.shared.settings.sessions.ttl_of(pool));
                self.collector.items.push(Item::Session(SessionEvent { pool, id, time, ttl }));
                self.seal_if_full();
            }
        }
    }

    fn write_all(&mut self, shared: &SharedState, cells: &mut [ShardCell]) {
        for cells in cells.chunks_mut(CELLS_PER_LOCK) {
            shared.with_exporter_and_catalog(|exporter, catalog| {
                cells.iter_mut().for_each(|cell| self.write(exporter, catalog, cell));
            });
            self.seal_if_full();
        }
    }

    #[inline(always)]
    fn write(&mut self, exporter: &mut Exporter, catalog: &mut Catalog, cell: &mut ShardCell) {
        cell.settle();
        catalog.series[cell.series].samples += u64::from(cell.samples);
        exporter.add(cell.series, cell.exported(), cell.histogram(), self.now);
        let (series, Collector { pending, items, .. }) =
            (Series::from_text(catalog.series.text(cell.series)), &mut *self.collector);
        if !pending.is_empty() && pending.merge(series, cell, self.correction, items) {
            return;
        }
        match self.seal {
            Some(_) => items.push_ref(series, cell.minute, cell.stored()),
            None => pending.insert(series, cell),
        }
    }

    /// Sealing writes to disk, so call this with no lock held but the collector's.
    fn seal_if_full(&mut self) {
        let Some(items) = take_if_full(&mut self.collector.items) else { return };
        match &mut self.seal {
            Some(seal) => seal(items),
            None => self.collector.full_batches.push(items),
        }
    }
}

fn take_if_full(items: &mut Items) -> Option<Items> {
    (items.size() >= BATCH_BYTES).then(|| std::mem::take(items))
}
