//! Gives gauges' tiles as whole columns, for callers that merge them faster than point by point.

use super::GaugeSummary;
use super::gauge_tile::GaugeTile;
use super::gauges::GaugeRead;
use super::row::{Row, Tiles};
use crate::model::{Detail, Kind, Step};
use crate::query::plan::Plan;
use crate::query::{Engine, Error, Member};

/// A row of tiles for each of some groups.
pub struct LevelRows<'a> {
    plan: &'a Plan,
    wanted: Detail,
    rows: Vec<Row>,
}

impl LevelRows<'_> {
    pub const TILE_BYTES: usize = size_of::<GaugeTile>();

    /// `wanted` is [`Detail::Last`] for levels alone, [`Detail::Extremes`] for those too, or else [`Detail::Summary`].
    pub fn new(plan: &Plan, wanted: Detail) -> LevelRows<'_> {
        LevelRows { plan, wanted, rows: Vec::new() }
    }

    /// Starts on this many groups, which are all sums or all single gauges.
    pub fn reset(&mut self, groups: usize, are_sums: bool) {
        self.rows.resize_with(groups, || Row::new(Kind::Gauge, 0, false));
        for row in &mut self.rows {
            // Levels alone are quicker to read as a sum of one.
            row.is_sum = are_sums || self.wanted == Detail::Last;
            row.unreadable.clear();
            if let Tiles::Gauge(tiles) = &mut row.tiles {
                tiles.clear();
                tiles.resize(self.plan.tiling(Kind::Gauge).len, GaugeTile::default());
            }
        }
    }

    /// Adds each gauge to the row at the position beside it.
    pub fn read(&mut self, engine: &Engine, gauges: &[(usize, &Member)]) -> Result<(), Error> {
        let LevelRows { plan, wanted, rows } = self;
        GaugeRead { engine, horizon: &plan.horizon, rows, gauges, wanted: *wanted }
            .read(&plan.tiling(Kind::Gauge).runs)
            .map(drop)
    }

    /// Replaces `out` by a figure of each tile. `figure` is also told whether the level holds at the tile's end.
    #[inline]
    pub fn column(&self, row: usize, out: &mut Vec<f64>, figure: impl Fn(GaugeSummary, bool) -> f64) {
        let (tiles, is_sum) = (self.tiles(row), self.rows[row].is_sum);
        let of = |tile: &GaugeTile, step| figure(tile.summary(step, is_sum), tile.holds_at_end(step));
        out.clear();
        for run in &self.plan.tiling(Kind::Gauge).runs {
            match run.step {
                Step::Minute => out.extend(tiles[run.tiles()].iter().map(|tile| of(tile, Step::Minute))),
                step => out.extend(tiles[run.tiles()].iter().map(|tile| of(tile, step))),
            }
        }
    }

    /// Whether the row has a guess where finer buckets are kept, as compaction has not summarised those.
    pub fn needs_finer_buckets(&self, row: usize) -> bool {
        let (tiles, complete) = (self.tiles(row), &self.plan.horizon.complete);
        self.plan.tiling(Kind::Gauge).runs.iter().any(|run| {
            let Some(finer_from) = complete[..run.step as usize].iter().min() else { return false };
            run.tiles().any(|tile| tiles[tile].is_guess && run.start_of(tile) >= *finer_from)
        })
    }

    pub fn unreadable_tiles(&self, row: usize) -> impl Iterator<Item = usize> {
        self.rows[row].unreadable.iter().enumerate().filter(|tile| *tile.1).map(|tile| tile.0)
    }

    fn tiles(&self, row: usize) -> &[GaugeTile] {
        if let Tiles::Gauge(tiles) = &self.rows[row].tiles { tiles } else { &[] }
    }
}
