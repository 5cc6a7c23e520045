//! One group's tiles, into which the columns of its members are merged.

use std::ops::Range;

use super::gauge_tile::GaugeTile;
use super::{Aggregate, Histogram, PointValue};
use crate::model::{Column, ColumnValues, Counters, Kind, Number, Set, Step};
use crate::query::plan::Run;

/// The size that a sketch is expected to have: that of a large set, or of timings over 14 powers of two.
const SET_BYTES: usize = 17 << 10;
const HISTOGRAM_BYTES: usize = 7 << 10;

pub(super) enum Tiles {
    /// The whole amounts, and the fractions if there are any.
    Counter(Vec<i128>, Vec<f64>),
    Gauge(Vec<GaugeTile>),
    Set(Vec<Set>),
    Timer(Vec<Histogram>),
}

pub(super) struct Row {
    pub tiles: Tiles,
    /// Whether it is the sum of several gauges.
    pub is_sum: bool,
    /// The bins of the timers that were read for this group so far.
    bins: Range<i32>,
    /// By tile. It ends at the last one that cannot be read.
    pub unreadable: Vec<bool>,
}

impl Row {
    pub fn new(kind: Kind, len: usize, is_sum: bool) -> Row {
        let tiles = match kind {
            Kind::Counter => Tiles::Counter(vec![0; len], Vec::new()),
            Kind::Gauge => Tiles::Gauge(vec![GaugeTile::default(); len]),
            Kind::Set => Tiles::Set(vec![Set::default(); len]),
            Kind::Timer => Tiles::Timer(vec![Histogram::default(); len]),
        };
        Row { tiles, is_sum, bins: 0..0, unreadable: Vec::new() }
    }

    /// Takes over the memory of the same group's row in the window before.
    pub fn continue_from(&mut self, earlier: Row) {
        self.bins = earlier.bins;
        if let (Tiles::Timer(own), Tiles::Timer(used)) = (&mut self.tiles, earlier.tiles) {
            for (own, used) in own.iter_mut().zip(used) {
                *own = used;
                own.clear();
            }
        }
    }

    /// The memory that a tile is expected to take.
    pub fn tile_bytes(kind: Kind) -> usize {
        [size_of::<Number>(), size_of::<GaugeTile>(), SET_BYTES, HISTOGRAM_BYTES][kind as usize]
    }

    pub fn bytes(&self) -> usize {
        match &self.tiles {
            Tiles::Counter(whole, fractions) => size_of_val(&**whole) + size_of_val(&**fractions),
            Tiles::Gauge(tiles) => size_of_val(&**tiles),
            Tiles::Set(sets) => sets.iter().map(|set| size_of::<Set>() + set.heap_bytes()).sum(),
            Tiles::Timer(all) => all.iter().map(|one| size_of::<Histogram>() + one.heap_bytes()).sum(),
        }
    }

    pub fn note_unreadable(&mut self, run: &Run, column: &Column) {
        for lost in &column.unreadable {
            for tile in (lost.start.max(run.buckets.start)..lost.end.min(run.buckets.end)).map(|at| run.tile_of(at)) {
                self.unreadable.resize(self.unreadable.len().max(tile + 1), false);
                self.unreadable[tile] = true;
            }
        }
    }

    /// Merges in a column that was read for `run`, and is not a gauge's.
    pub fn add(&mut self, run: &Run, column: &Column) {
        self.note_unreadable(run, column);
        let tiles = column.buckets.iter().map(|bucket| run.tile_of(*bucket)).enumerate();
        match (&mut self.tiles, &column.values) {
            (Tiles::Counter(whole, fractions), ColumnValues::Counter(counters)) => {
                add_counters(whole, fractions, run, &column.buckets, counters);
            }
            (Tiles::Set(own), ColumnValues::Set(sets)) => tiles.for_each(|(at, tile)| own[tile].merge(&sets[at])),
            (Tiles::Timer(own), ColumnValues::Timer(timers)) => {
                Histogram::expect(&mut self.bins, timers);
                tiles.for_each(|(at, tile)| own[tile].add(timers, at, &self.bins));
            }
            _ => {}
        }
    }

    /// Adds a tile to a value of its type. With `is_last_use`, a sketch may be moved out of the tile.
    #[inline(always)]
    pub fn add_to(&mut self, tile: usize, step: Step, value: &mut PointValue, is_last_use: bool) {
        value.is_unreadable |= self.unreadable.get(tile).is_some_and(|is_unreadable| *is_unreadable);
        match (&mut self.tiles, &mut value.aggregate) {
            (Tiles::Counter(whole, fractions), Aggregate::Counter(sum)) => {
                *sum += Number { whole: whole[tile], fraction: fractions.get(tile).copied().unwrap_or(0.0) };
            }
            (Tiles::Gauge(tiles), Aggregate::Gauge(summary)) => summary.append(&tiles[tile].summary(step, self.is_sum)),
            (Tiles::Set(sets), Aggregate::Set(union)) => union.merge(&sets[tile]),
            (Tiles::Timer(all), Aggregate::Timer(merged)) if is_last_use && merged.is_empty() => {
                std::mem::swap(merged, &mut all[tile]);
            }
            (Tiles::Timer(all), Aggregate::Timer(merged)) => merged.merge(&all[tile]),
            _ => {}
        }
    }
}

fn add_counters(whole: &mut [i128], fractions: &mut Vec<f64>, run: &Run, buckets: &[u32], counters: &Counters) {
    let (Some(&first), Some(&last)) = (buckets.first(), buckets.last()) else { return };
    if (last - first) as usize + 1 == buckets.len() {
        whole[run.tile_of(first)..].iter_mut().zip(&counters.whole).for_each(|(sum, more)| *sum += i128::from(*more));
    } else {
        buckets.iter().zip(&counters.whole).for_each(|(bucket, more)| whole[run.tile_of(*bucket)] += i128::from(*more));
    }
    if !counters.rest.is_empty() {
        fractions.resize(whole.len(), 0.0);
    }
    for (tile, rest) in buckets.iter().map(|bucket| run.tile_of(*bucket)).zip(&counters.rest) {
        whole[tile] = whole[tile].saturating_add(rest.whole);
        fractions[tile] += rest.fraction;
    }
}
