//! Reads gauges as levels: each tile gets the readings in it, and the level that holds between them.

use std::ops::Range;

use super::gauge_tile::GaugeTile;
use super::hold::{Hold, Readings, holds_at};
use super::row::{Row, Tiles};
use crate::history::IndexEntry;
use crate::model::{Column, ColumnValues, Detail, Gauges, Level, Minute, Step};
use crate::query::plan::{Horizon, Run};
use crate::query::{Engine, Error, Member};

/// The minutes that are read along with the first run. For most gauges they hold enough
/// readings to save a second read.
const SHORT_LOOK_BACK: u32 = 30;

/// Adds one gauge's level to the tiles of one run.
struct Filler<'a> {
    tiles: &'a mut [GaugeTile],
    is_sum: bool,
    run: &'a Run,
    hold: &'a mut Hold,
    /// The part of the run that is still to be filled.
    rest: Range<Minute>,
}

impl Filler<'_> {
    fn fill(row: &mut Row, run: &Run, hold: &mut Hold, column: Option<&Column>, horizon: &Horizon) {
        let Row { tiles: Tiles::Gauge(tiles), is_sum, .. } = row else { return };
        let rest = run.minutes().start..run.minutes().end.min(horizon.end);
        let mut filler = Filler { tiles, is_sum: *is_sum, run, hold, rest };
        match column {
            Some(Column { buckets, values: ColumnValues::Gauge(gauges), .. }) if run.step == Step::Minute => {
                filler.add_minutes(buckets, gauges);
            }
            Some(Column { buckets, values: ColumnValues::Gauge(gauges), .. }) => filler.add_buckets(buckets, gauges),
            _ => {}
        }
        filler.hold_until(filler.rest.end);
    }

    #[inline]
    fn hold_until(&mut self, minute: Minute) {
        let held = self.rest.start..minute.min(self.hold.end);
        if !held.is_empty() {
            self.add_held(held);
        }
    }

    fn add_held(&mut self, held: Range<Minute>) {
        let (level, step) = (self.hold.level, self.run.step);
        for bucket in step.bucket_of(held.start).index..held.end.div_ceil(step.minutes()) {
            let (tile, start) = (&mut self.tiles[self.run.tile_of(bucket)], bucket * step.minutes());
            if self.is_sum && step == Step::Minute {
                (tile.last, tile.minutes) = (tile.last + level, 1);
            } else {
                tile.add(GaugeTile::steady(level, start.max(held.start)..held.end.min(start + step.minutes())));
            }
        }
    }

    fn add_minutes(&mut self, minutes: &[Minute], gauges: &Gauges) {
        let mut position = minutes.partition_point(|minute| *minute < self.rest.start);
        while let later @ [first, ..] = &minutes[position..] {
            let has_no_gap = (later[later.len() - 1] - first) as usize + 1 == later.len();
            let len =
                if has_no_gap { later.len() } else { later.iter().zip(*first..).take_while(|(a, b)| *a == b).count() };
            self.hold_until(*first);
            let tiles = &mut self.tiles[self.run.tile_of(*first)..][..len];
            if self.is_sum {
                let add = |(tile, level): (&mut GaugeTile, &f64)| (tile.last, tile.minutes) = (tile.last + level, 1);
                tiles.iter_mut().zip(&gauges.last[position..]).for_each(add);
            } else {
                for (tile, at) in tiles.iter_mut().zip(position..) {
                    let (min, max) = (gauges.min[at], gauges.max[at]);
                    let sum = gauges.sum.get(at).map_or(0.0, |sum| sum / gauges.count[at] as f64);
                    *tile =
                        GaugeTile { min, max, sum, ..GaugeTile::steady(gauges.last[at], minutes[at]..minutes[at] + 1) };
                }
            }
            self.hold.note_positions(minutes, gauges, position..position + len);
            position += len;
            self.rest.start = first + len as u32;
        }
    }

    fn add_buckets(&mut self, buckets: &[u32], gauges: &Gauges) {
        for (at, bucket) in buckets.iter().enumerate().skip_while(|(_, bucket)| **bucket < self.run.buckets.start) {
            let readings = Readings::of(self.run.step.bucket(*bucket), gauges, at);
            let (Range { start, end }, Level { minutes, sum, .. }) = (readings.minutes.clone(), readings.level);
            self.hold_until(start);
            // A gauge that began at an unknown time could be added to others that it never ran with.
            let sum = if self.is_sum && readings.is_guess && self.hold.end < start { f64::NAN } else { sum };
            let last = gauges.last[at];
            let [min, max] = [&gauges.min, &gauges.max].map(|field| field.get(at).copied().unwrap_or(last));
            self.tiles[self.run.tile_of(*bucket)].add(GaugeTile {
                last,
                min,
                max,
                sum,
                minutes,
                start,
                end,
                is_guess: readings.is_guess,
            });
            self.hold.note_bucket(&readings, last);
            self.rest.start = end;
        }
    }
}

/// Reads some gauges into their rows, which are all sums or all single gauges.
pub(super) struct GaugeRead<'a> {
    pub engine: &'a Engine,
    pub horizon: &'a Horizon,
    pub rows: &'a mut [Row],
    /// Each with the position of its row.
    pub gauges: &'a [(usize, &'a Member)],
    /// [`Detail::Last`] for levels alone, [`Detail::Extremes`] for those too, or else [`Detail::Summary`].
    pub wanted: Detail,
}

impl GaugeRead<'_> {
    /// Gives the state of each gauge after the last run.
    pub fn read(mut self, runs: &[Run]) -> Result<Vec<Hold>, Error> {
        let Some((first, later)) = runs.split_first() else { return Ok(Vec::new()) };
        let mut holds = self.read_with_context(first)?;
        let unread: Vec<usize> = (0..holds.len()).filter(|at| holds[*at].is_none()).collect();
        let members: Vec<&Member> = unread.iter().map(|at| self.gauges[*at].1).collect();
        let mut found = holds_at(self.engine, self.horizon, &members, first.minutes().start)?.into_iter();
        let mut holds: Vec<Hold> = holds.drain(..).filter_map(|hold| hold.or_else(|| found.next())).collect();
        self.read_run(first, &unread, &mut holds)?;
        let all: Vec<usize> = (0..holds.len()).collect();
        later.iter().try_for_each(|run| self.read_run(run, &all, &mut holds)).map(|()| holds)
    }

    fn detail(&self, step: Step) -> Detail {
        let is_sum = self.gauges.first().is_some_and(|(row, _)| self.rows[*row].is_sum);
        match (step, self.wanted) {
            (Step::Minute, _) if is_sum => Detail::Last,
            (Step::Minute, wanted) => wanted,
            (_, Detail::Last) => Detail::Times,
            _ => Detail::Summary,
        }
    }

    /// Reads a run and a few buckets before it. Gives `None` for a gauge whose earlier readings
    /// matter too, and adds nothing of that one.
    fn read_with_context(&mut self, run: &Run) -> Result<Vec<Option<Hold>>, Error> {
        let (step, start) = (run.step, run.buckets.start);
        let retained = step.bucket_of(self.horizon.retained[step as usize]).index;
        let earliest = start.saturating_sub(SHORT_LOOK_BACK.div_ceil(step.minutes())).max(retained).min(start);
        let has_context = |column: &Column| match &column.values {
            _ if step == Step::Minute => column.buckets.get(Level::READINGS - 1).is_some_and(|minute| *minute <= start),
            ColumnValues::Gauge(gauges) if column.buckets.first().is_some_and(|first| *first < start) => {
                gauges.level[0].is_some_and(|level| level.steady_gap > 0)
            }
            _ => false,
        };
        let entries: Vec<&IndexEntry> = self.gauges.iter().map(|(_, gauge)| &gauge.entry).collect();
        let (mut holds, detail) = (vec![None; entries.len()], self.detail(run.step));
        self.engine.read(&entries, run.step, earliest..run.buckets.end, detail, &mut |at, column| {
            let (row, gauge) = self.gauges[at];
            let is_new =
                Step::Hour.bucket(gauge.entry.first_hour).first_minute() >= step.bucket(earliest).first_minute();
            if is_new || has_context(column) {
                let hold = holds[at].insert(Hold::new(gauge));
                hold.note_column(step, column, run.minutes().start);
                self.rows[row].note_unreadable(run, column);
                Filler::fill(&mut self.rows[row], run, hold, Some(column), self.horizon);
            }
        })?;
        Ok(holds)
    }

    /// Reads the gauges at these positions.
    fn read_run(&mut self, run: &Run, positions: &[usize], holds: &mut [Hold]) -> Result<(), Error> {
        let entries: Vec<&IndexEntry> = positions.iter().map(|at| &self.gauges[*at].1.entry).collect();
        let mut is_filled = vec![false; entries.len()];
        self.engine.read(&entries, run.step, run.buckets.clone(), self.detail(run.step), &mut |asked, column| {
            let (at, row) = (positions[asked], &mut self.rows[self.gauges[positions[asked]].0]);
            row.note_unreadable(run, column);
            Filler::fill(row, run, &mut holds[at], Some(column), self.horizon);
            is_filled[asked] = true;
        })?;
        for (at, _) in positions.iter().zip(is_filled).filter(|(_, is_filled)| !is_filled) {
            Filler::fill(&mut self.rows[self.gauges[*at].0], run, &mut holds[*at], None, self.horizon);
        }
        Ok(())
    }
}
