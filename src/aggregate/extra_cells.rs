//! Samples that cannot share their series' cell: those of an earlier minute, dated ones, and gauge
//! changes that must be ordered among other shards'. They last until the next flush.

use std::hash::BuildHasher;

use super::cell::ShardCell;
use super::clocks::{Arrival, GaugeOrigin};
use super::target::Update;
use crate::collections::HashIndex;
use crate::model::{Micros, Minute, minute_of};
use crate::prefetch::prefetch;

#[derive(Default)]
pub(super) struct ExtraCells {
    cells: Vec<ShardCell>,
    /// The positions of those for dated samples, by series and minute.
    dated: HashIndex,
    seed: foldhash::fast::RandomState,
    /// About how much memory the cells take.
    pub bytes: usize,
    pub has_gauges: bool,
    pub has_dated_readings: bool,
}

impl ExtraCells {
    pub fn push(&mut self, cell: ShardCell) {
        self.has_gauges |= cell.gauge().is_some();
        self.cells.push(cell);
    }

    #[inline]
    fn hash(&self, series: u32, minute: Minute) -> u32 {
        (self.seed.hash_one(u64::from(series) << 32 | u64::from(minute)) >> 32) as u32
    }

    /// Prefetches the cells for these series and minutes.
    #[inline]
    pub fn prefetch_dated(&self, wanted: impl Iterator<Item = (u32, Minute)>) {
        let hashes: smallvec::SmallVec<[u32; 64]> = wanted.map(|(series, minute)| self.hash(series, minute)).collect();
        hashes.iter().for_each(|hash| self.dated.prefetch(*hash));
        for (_, position) in hashes.iter().filter_map(|hash| self.dated.find(*hash, |_| true)) {
            prefetch(&self.cells[position as usize]);
        }
    }

    /// Adds a sample that carries its own time, for the series of the cell `own`.
    #[inline]
    pub fn add_dated(&mut self, own: &ShardCell, update: Update, time: Micros, arrival: Arrival) {
        let (minute, unit) = (minute_of(time), own.unit());
        let hash = self.hash(own.series, minute);
        let is_same = |cell: &ShardCell| (cell.series, cell.minute) == (own.series, minute) && cell.unit() == unit;
        let position = match self.dated.find(hash, |position| is_same(&self.cells[position as usize])) {
            Some((_, position)) => position as usize,
            None => {
                let mut cell = ShardCell { minute, ..own.empty_copy() };
                cell.gauge_mut()
                    .into_iter()
                    .for_each(|gauge| gauge.origin = GaugeOrigin { epoch: arrival.epoch, is_dated: true });
                self.dated.insert(hash, self.cells.len() as u32);
                self.bytes += EXTRA_CELL_BYTES;
                self.push(cell);
                self.cells.len() - 1
            }
        };
        let cell = &mut self.cells[position];
        cell.add(update, Arrival { stamp: time, ..arrival });
        if let (Update::Set(value), Some(gauge)) = (update, cell.gauge_mut()) {
            gauge.export_reading(value, time.min(arrival.stamp));
            self.has_dated_readings = true;
        }
    }

    /// Leaves room for as many again.
    pub fn take(&mut self) -> Vec<ShardCell> {
        let (cells, dated) = (Vec::with_capacity(self.cells.len()), self.dated.with_same_room());
        std::mem::replace(self, ExtraCells { cells, dated, ..ExtraCells::default() }).cells
    }
}

/// Roughly the memory of one.
pub(super) const EXTRA_CELL_BYTES: usize = 256;
