//! One reader's cache of lines, its cells, and its session events.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::catalog::Catalog;
use super::cell::{CLEAN, ShardCell};
use super::clocks::Arrival;
use super::extra_cells::{EXTRA_CELL_BYTES, ExtraCells};
use super::line_cache::LineCache;
use super::line_set::LineSet;
use super::target::{DROPPED, Formats, PackedTarget, Sign, Update};
use super::{IDS_PER_LOCK, SharedState, for_each_id};
use crate::collections::{LatestEvents, Slab};
use crate::mapping::Mapping;
use crate::model::{Kind, Micros, Minute, Unit, second_of};
use crate::parse::{GROUP, ScannedLine};

/// A mapping, and the count of reloads before it.
#[derive(Clone)]
pub(super) struct VersionedMapping {
    pub mapping: Arc<Mapping>,
    pub generation: u16,
}

pub(super) struct Shard {
    pub shared: Arc<SharedState>,
    pub versioned: VersionedMapping,
    pub cache: LineCache,
    pub formats: Formats,
    pub cells: Slab<ShardCell>,
    /// One more than the id of each series' cell, by the series' id in the catalog.
    by_series: Vec<Option<NonZero<u32>>>,
    /// A timer has a cell for each unit that it is sent in. All but the first are here.
    by_unit: HashMap<(u32, Unit), u32>,
    cell_bytes: usize,
    /// What the catalog was last told of this shard's memory. `None` once it has been replaced.
    reported_bytes: Option<usize>,
    /// Cells with something to flush.
    pub dirty: FixedBitSet,
    pub extra: ExtraCells,
    /// The memory that `events` has taken since the last flush.
    event_bytes: usize,
    /// The latest event of each session: true for an end, false for a heartbeat.
    events: LatestEvents<bool>,
    /// A buffer for building cache keys.
    pub scratch: Vec<u8>,
    pub has_had_gauges: bool,
    /// It has had a gauge, set or timer. Their values are on the heap, and need prefetching too.
    pub has_boxed_values: bool,
}

impl Shard {
    pub fn new(shared: Arc<SharedState>, versioned: VersionedMapping) -> Shard {
        Shard {
            shared,
            versioned,
            cache: LineCache::default(),
            formats: Formats::default(),
            cells: Slab::default(),
            by_series: Vec::new(),
            by_unit: HashMap::default(),
            cell_bytes: 0,
            reported_bytes: Some(0),
            dirty: FixedBitSet::new(),
            extra: ExtraCells::default(),
            event_bytes: 0,
            events: LatestEvents::default(),
            scratch: Vec::new(),
            has_had_gauges: false,
            has_boxed_values: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.cache.bytes() + self.cell_bytes + size_of_val(&self.by_series[..])
    }

    pub fn cell_of(&self, series: u32, unit: Unit) -> Option<u32> {
        let first = self.by_series.get(series as usize).copied().flatten().map(|id| id.get() - 1);
        let has_unit = |id: &u32| self.cells[*id].unit() == unit;
        first.filter(has_unit).or_else(|| self.by_unit.get(&(series, unit)).copied())
    }

    #[inline]
    pub fn prefetch_cell_of(&self, series: u32) {
        if let Some(Some(id)) = self.by_series.get(series as usize) {
            self.cells.prefetch(id.get() - 1);
        }
    }

    /// Gives each line its target, if that is known.
    #[inline(never)]
    pub fn look_up(&self, lines: &[ScannedLine], targets: &mut [Option<PackedTarget>; GROUP]) {
        self.cache.find_group(lines, targets, |cell| self.cells.prefetch(cell));
    }

    /// The lines that may have a target, by [`Kind`]. It prefetches the memory that adding them will touch.
    #[inline(never)]
    pub fn lines_by_kind(&self, targets: &[Option<PackedTarget>]) -> [LineSet; 4] {
        let mut by_kind = [LineSet::default(); 4];
        if !self.has_boxed_values {
            by_kind[Kind::Counter as usize] = LineSet::first(targets.len());
            return by_kind;
        }
        for (position, target) in targets.iter().enumerate() {
            let kind = target.map(|target| self.formats.unpack(target).format.op.kind());
            Kind::ALL.into_iter().for_each(|own| by_kind[own as usize].insert_if(position, kind == Some(own)));
        }
        let cells = |kind: Kind| by_kind[kind as usize].filter_map(|position| self.cells.get(targets[position]?.cell));
        [Kind::Set, Kind::Timer, Kind::Gauge].into_iter().for_each(|kind| cells(kind).for_each(ShardCell::prefetch));
        [Kind::Set, Kind::Timer].into_iter().for_each(|kind| cells(kind).for_each(ShardCell::prefetch_samples));
        by_kind
    }

    /// Prefetches what these cells point to.
    pub fn prefetch_values(&self, ids: &[u32]) {
        if self.has_boxed_values {
            let cells = || ids.iter().filter_map(|id| self.cells.get(*id));
            cells().for_each(ShardCell::prefetch);
            cells().for_each(ShardCell::prefetch_samples);
        }
    }

    /// Whether each gauge's samples since the last flush are all in its one cell.
    pub fn can_drain_gauges_directly(&self) -> bool {
        !self.extra.has_gauges && self.shared.gauge_shards.load(Relaxed) <= 1
    }

    /// Shows a cell to `take`, and then empties it. `uptime` is in seconds.
    #[inline(always)]
    pub fn drain_cell(&mut self, id: u32, uptime: u32, take: impl FnOnce(&mut ShardCell)) {
        let Some(cell) = self.cells.get_mut(id) else { return };
        take(cell);
        self.cell_bytes -= cell.bytes();
        cell.clear();
        (cell.last_used, self.cell_bytes) = (uptime, self.cell_bytes + cell.bytes());
    }

    pub fn insert_cell(&mut self, cell: ShardCell) -> u32 {
        let (kind, series, unit) = (cell.kind(), cell.series, cell.unit());
        if kind == Kind::Gauge && !std::mem::replace(&mut self.has_had_gauges, true) {
            self.shared.gauge_shards.fetch_add(1, Relaxed);
        }
        self.has_boxed_values |= kind != Kind::Counter;
        self.cell_bytes += cell.bytes();
        let id = self.cells.insert(cell);
        self.by_series.resize(self.by_series.len().max(series as usize + 1), None);
        match &mut self.by_series[series as usize] {
            slot @ None => *slot = NonZero::new(id + 1),
            Some(_) => _ = self.by_unit.insert((series, unit), id),
        }
        id
    }

    /// Frees a cell, and tells the catalog.
    pub fn remove_cell(&mut self, id: u32) {
        let Some(cell) = self.cells.remove(id) else { return };
        self.cell_bytes -= cell.bytes();
        if self.by_unit.remove(&(cell.series, cell.unit())).is_none() {
            self.by_series[cell.series as usize] = None;
        }
        self.shared.catalog.lock().remove_cell(cell.series);
    }

    /// Adds a sample to the minute in which it was received. False if a rule drops it.
    #[inline(always)]
    pub fn add(&mut self, id: u32, update: Update, minute: Minute, arrival: Arrival) -> bool {
        let Some(cell) = self.cells.get_mut(id) else { return false };
        if cell.minute != minute {
            if cell.minute == CLEAN {
                self.dirty.grow_and_insert(id as usize);
                cell.minute = minute;
            } else {
                self.begin_anew(id, minute);
            }
        }
        match update {
            Update::Shift(delta, sign) => self.shift(id, delta, sign, arrival),
            _ => self.cells[id].add(update, arrival),
        }
        true
    }

    /// Moves what a cell has gathered to the extra cells.
    #[cold]
    fn begin_anew(&mut self, id: u32, minute: Minute) {
        let cell = &mut self.cells[id];
        self.extra.push(cell.take());
        cell.minute = minute;
    }

    fn shift(&mut self, id: u32, delta: f64, sign: Sign, arrival: Arrival) {
        let cell = &mut self.cells[id];
        let (series, minute, has_samples) = (cell.series, cell.minute, cell.samples > 0);
        let Some(gauge) = cell.gauge_mut() else { return };
        if sign != Sign::Minus && !gauge.has_had_plus {
            gauge.has_had_plus = self.shared.has_had_plus(series, sign == Sign::Plus);
            if !gauge.has_had_plus {
                return cell.add(Update::Set(delta), arrival);
            }
        }
        // Another shard, or a dated reading, may have set this gauge since the cell's last reading. In a
        // cell of its own, the change can be sorted after that.
        if has_samples
            && gauge.gauge.stamp() != arrival.stamp
            && (self.extra.has_dated_readings || self.shared.gauge_shards.load(Relaxed) > 1)
        {
            self.extra.bytes += EXTRA_CELL_BYTES;
            self.begin_anew(id, minute);
        }
        self.cells[id].add(Update::Shift(delta, sign), arrival);
    }

    /// Adds a sample that carries its own time. `uptime` is in seconds.
    #[inline]
    pub fn add_dated(&mut self, id: u32, update: Update, time: Micros, arrival: Arrival, uptime: u32) {
        if let Some(cell) = self.cells.get_mut(id) {
            cell.last_used = uptime;
            self.extra.add_dated(cell, update, time, arrival);
        }
    }

    pub fn add_event(&mut self, pool: &str, id: &str, time: Micros, ends: bool) {
        if self.events.add(pool, id, time, ends) {
            self.event_bytes += 48 + pool.len() + id.len();
        }
    }

    /// The memory that it holds only until the next flush.
    pub fn transient_bytes(&self) -> usize {
        self.extra.bytes + self.event_bytes
    }

    pub fn take_events(&mut self) -> LatestEvents<bool> {
        self.event_bytes = 0;
        std::mem::take(&mut self.events)
    }

    pub fn report_bytes(&mut self, catalog: &mut Catalog) {
        let bytes = self.bytes();
        if let Some(reported) = &mut self.reported_bytes {
            catalog.resize_shard(std::mem::replace(reported, bytes), bytes);
        }
    }

    pub fn stop_counting_bytes(&mut self) {
        self.shared.catalog.lock().resize_shard(self.reported_bytes.take().unwrap_or(0), 0);
    }
}

fn is_idle(cells: &Slab<ShardCell>, id: u32, cutoff: u32) -> bool {
    cells.get(id).is_some_and(|cell| cell.minute == CLEAN && cell.last_used < cutoff)
}

/// Frees the cells that are unused since the uptime `cutoff`. The caller holds the collector's lock.
///
/// The reader goes on in between, so the cache entries of idle cells are removed first. A cell that
/// is still idle after that was idle throughout, and so no entry points to it.
pub(super) fn sweep(shard: &Mutex<Shard>, cutoff: Micros) {
    let cutoff = second_of(cutoff);
    let mut locked = shard.lock();
    for step in 1usize.. {
        let Shard { cache, cells, .. } = &mut *locked;
        if !cache.sweep_next(|cell| cell == DROPPED || is_idle(cells, cell, cutoff)) {
            break;
        } else if step.is_multiple_of(IDS_PER_LOCK) {
            MutexGuard::bump(&mut locked);
        }
    }
    drop(locked);

    let free = |shard: &mut Shard, id| {
        if is_idle(&shard.cells, id, cutoff) {
            shard.remove_cell(id);
        }
    };
    for_each_id(shard, |shard| shard.cells.id_bound(), free);
    let mut shard = shard.lock();
    let shared = shard.shared.clone();
    shard.report_bytes(&mut shared.catalog.lock());
}
