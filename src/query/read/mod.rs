//! Carries out a [`Plan`]: reads its tiles for groups of series, merges them into points, and hands
//! those to a [`PointWriter`], group by group. Its memory is one window, however long the answer is.

mod aggregate;
mod gauge_tile;
mod gauges;
mod histogram;
mod hold;
mod levels;
mod row;
mod sum;
mod window;

use std::sync::Arc;
use std::time::Instant;

pub use aggregate::{Aggregate, GaugeSummary, PointValue};
pub use histogram::Histogram;
pub use hold::still_hold;
pub use levels::LevelRows;
pub use sum::GaugeSum;
pub use window::window_bytes;

use super::plan::{Known, Plan};
use super::{Engine, Error, Group, Progress, Reservation};
use crate::model::{Kind, Micros, Minute, SECOND};
use window::{Window, tiles_of};

/// A step ends at whichever of these it reaches first.
const POINTS_PER_STEP: usize = 1024;
const BYTES_PER_STEP: usize = 8 << 10;

/// Takes the points. For each group it gets `begin`, each `point` of the plan, and `end`.
pub trait PointWriter {
    /// `position` is the group's, among all groups. Returns whether the total is wanted.
    fn begin(&mut self, out: &mut Vec<u8>, position: usize, group: &Group) -> bool;

    fn point(&mut self, out: &mut Vec<u8>, point: usize, value: &mut PointValue);

    /// `total` is all the points merged, if that was wanted. Its `known` is `Part` if buckets expired
    /// while they were read, and else `All`, as the rest is the plan's to say.
    fn end(&mut self, _out: &mut Vec<u8>, _group: &Group, _total: &mut PointValue) {}
}

/// Where a cursor is within one group.
struct Position {
    point: usize,
    run: usize,
    tile: usize,
    /// How many tiles the group has.
    tiles: usize,
    value: PointValue,
    total: PointValue,
    wants_total: bool,
}

pub struct PointCursor {
    groups: Arc<Vec<Group>>,
    /// The positions of the groups to write.
    order: Vec<u32>,
    plan: Arc<Plan>,
    window: Window,
    /// The size to plan a window for, and the memory that is reserved.
    window_bytes: usize,
    reserved: usize,
    /// The current group's place in `order`.
    current: usize,
    position: Option<Position>,
    started: Instant,
    /// A slow client can make an answer last while its oldest buckets are deleted. This is the end of those.
    expired_before: Minute,
}

impl PointCursor {
    /// `window_bytes` comes from [`window_bytes`], and has been reserved.
    pub fn new(groups: Arc<Vec<Group>>, order: Vec<u32>, plan: Arc<Plan>, window_bytes: usize) -> PointCursor {
        let (window, reserved, started) = (Window::default(), window_bytes, Instant::now());
        PointCursor {
            groups,
            order,
            plan,
            window,
            window_bytes,
            reserved,
            current: 0,
            position: None,
            started,
            expired_before: 0,
        }
    }

    /// Reads some members of a window, or writes some points.
    pub fn step(
        &mut self,
        engine: &Engine,
        memory: &Reservation,
        writer: &mut impl PointWriter,
        out: &mut Vec<u8>,
    ) -> Result<Progress, Error> {
        let Some(&index) = self.order.get(self.current) else { return Ok(Progress::Done) };
        let (group, full) = (&self.groups[index as usize], out.len() + BYTES_PER_STEP);
        let at = self.position.get_or_insert_with(|| {
            let (value, total) = (PointValue::empty(group.kind), PointValue::empty(group.kind));
            Position {
                point: 0,
                run: 0,
                tile: 0,
                tiles: tiles_of(group, &self.plan),
                value,
                total,
                wants_total: writer.begin(out, index as usize, group),
            }
        });
        let last_point = self.plan.points().min(at.point + POINTS_PER_STEP);
        while at.point < last_point && out.len() < full {
            if !at.add_tiles(&self.plan, group, &mut self.window, self.current) {
                return self.read(engine, memory).map(|()| Progress::More);
            }
            let has_expired = self.plan.edges[at.point] < self.expired_before;
            at.value.known = if has_expired { Known::Nothing } else { self.plan.known[at.point] };
            writer.point(out, at.point, &mut at.value);
            at.value.clear();
            at.point += 1;
        }
        if at.point == self.plan.points() {
            at.total.known = if self.expired_before > 0 { Known::Part } else { Known::All };
            writer.end(out, group, &mut at.total);
            (self.position, self.current) = (None, self.current + 1);
        }
        Ok(Progress::More)
    }

    fn read(&mut self, engine: &Engine, memory: &Reservation) -> Result<(), Error> {
        let Some(at) = &self.position else { return Ok(()) };
        if self.window.is_read() {
            let last_row = std::mem::take(&mut self.window).rows.pop().filter(|_| at.tile > 0);
            self.window =
                Window::new(&self.groups, &self.order, &self.plan, (self.current, at.tile), self.window_bytes);
            last_row.into_iter().for_each(|row| self.window.rows[0].continue_from(row));
        }
        let runs = self.window.read(engine, &self.groups, &self.order, &self.plan)?;
        let now = self.plan.horizon.now + self.started.elapsed().as_secs() as Micros * SECOND;
        let retention = engine.retention();
        for run in runs {
            let oldest = retention.oldest(run.step, now).first_minute();
            if oldest > run.minutes().start {
                self.expired_before = self.expired_before.max(oldest.min(run.minutes().end));
            }
        }
        let values = at.value.aggregate.heap_bytes() + at.total.aggregate.heap_bytes();
        memory.grow_buffer(&mut self.reserved, self.window.bytes() + values)
    }
}

impl Position {
    /// Merges the current point's tiles. Returns false at one that has not been read.
    #[inline(always)]
    fn add_tiles(&mut self, plan: &Plan, group: &Group, window: &mut Window, current: usize) -> bool {
        let (runs, end) = (&plan.tiling(group.kind).runs, plan.edges[self.point + 1]);
        while self.tile < self.tiles {
            self.run += usize::from(self.tile == runs[self.run].tiles().end);
            let run = &runs[self.run];
            if run.start_of(self.tile) >= end {
                break;
            }
            if !(window.is_read() && window.groups.contains(&current) && window.tiles.contains(&self.tile)) {
                return false;
            }
            let (row, tile) = (&mut window.rows[current - window.groups.start], self.tile - window.tiles.start);
            if self.wants_total {
                row.add_to(tile, run.step, &mut self.total, false);
            }
            row.add_to(tile, run.step, &mut self.value, true);
            self.tile += 1;
        }
        true
    }
}

/// The positions of those of `groups` whose type is wanted.
pub fn positions_of(groups: &[Group], is_wanted: impl Fn(Kind) -> bool) -> Vec<u32> {
    (0..).zip(groups).filter(|(_, group)| is_wanted(group.kind)).map(|(position, _)| position).collect()
}
