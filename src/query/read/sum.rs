//! The sum of some gauges' levels over all their time, as the buckets of one series that gives the same answers.
//!
//! It has a bucket for every minute, hour and day with a level. Its memory is one tile for each of those.

use std::collections::BTreeMap;

use super::gauge_tile::GaugeTile;
use super::gauges::GaugeRead;
use super::row::{Row, Tiles};
use crate::model::{Bucket, Detail, Gauge, Kind, Minute, Step};
use crate::query::plan::{Horizon, Run};
use crate::query::{Engine, Error, Member, hours_of};

const BUCKETS_PER_READ: usize = 1 << 19;
const MEMBERS_PER_READ: usize = 1024;

pub struct GaugeSum {
    horizon: Horizon,
    unread: Vec<Member>,
    /// By step, the buckets that cannot be made from finer ones.
    rows: [(Run, Row); 3],
    /// The earliest end of the levels that hold in the horizon's last minute. The sum would be wrong from there on.
    holds_until: Option<Minute>,
}

/// The first bucket of a step that is made from finer ones.
fn first_derived(horizon: &Horizon, step: Step) -> u32 {
    horizon.complete[..step as usize].iter().min().map_or(u32::MAX, |minute| minute.div_ceil(step.minutes()))
}

impl GaugeSum {
    pub fn new(horizon: Horizon, gauges: Vec<Member>) -> GaugeSum {
        let minute_of = |hour: u32| Step::Hour.bucket(hour).first_minute();
        let start = gauges.iter().map(|gauge| minute_of(gauge.entry.first_hour)).min().unwrap_or(0);
        let ends = gauges.iter().map(|gauge| minute_of(gauge.entry.last_hour + 1).saturating_add(gauge.hold));
        let end = ends.max().unwrap_or(0).min(horizon.end);
        let rows = Step::ALL.map(|step| {
            let first = step.bucket_of(start.max(horizon.retained[step as usize])).index;
            let buckets = first..end.div_ceil(step.minutes()).min(first_derived(&horizon, step));
            let row = Row::new(Kind::Gauge, buckets.len(), true);
            (Run { step, buckets, first_tile: 0 }, row)
        });
        GaugeSum { horizon, unread: gauges, rows, holds_until: None }
    }

    /// Adds the next few gauges, and says how many. It is 0 when all have been added.
    pub fn read_some(&mut self, engine: &Engine) -> Result<usize, Error> {
        let tiles: usize = self.rows.iter().map(|(run, _)| run.buckets.len()).sum();
        let count = (BUCKETS_PER_READ / tiles.max(1)).clamp(1, MEMBERS_PER_READ).min(self.unread.len());
        let (members, horizon) = (self.unread.split_off(self.unread.len() - count), &self.horizon);
        for (run, row) in self.rows.iter_mut().filter(|(run, _)| !run.buckets.is_empty()) {
            let is_live = |gauge: &&Member| gauge.entry.overlaps(&hours_of(&run.minutes(), gauge.hold));
            let gauges: Vec<_> = members.iter().filter(is_live).map(|gauge| (0, gauge)).collect();
            let rows = std::slice::from_mut(row);
            let read = GaugeRead { engine, horizon, rows, gauges: &gauges, wanted: Detail::Summary };
            let holds = read.read(std::slice::from_ref(run))?;
            if run.step == Step::Minute {
                let ends = holds.iter().map(|hold| hold.end).filter(|end| *end >= horizon.end);
                self.holds_until = ends.chain(self.holds_until).min();
            }
        }
        Ok(count)
    }

    /// What cannot be read of any gauge is left out, so it stays null.
    pub fn into_buckets(self) -> impl Iterator<Item = (Bucket, Gauge)> {
        let mut all = BTreeMap::<Bucket, GaugeTile>::new();
        for (run, row) in &self.rows {
            let Tiles::Gauge(tiles) = &row.tiles else { continue };
            for (index, tile) in run.buckets.clone().zip(tiles) {
                let (bucket, is_unreadable) = (run.step.bucket(index), row.unreadable.get(run.tile_of(index)));
                let Some(tile) = tile.as_one_gauge(bucket).filter(|_| is_unreadable != Some(&true)) else { continue };
                let coarser = Step::ALL[run.step as usize + 1..].iter();
                let coarser = coarser.map(|step| step.bucket_of(bucket.first_minute()));
                let derived = coarser.take_while(|coarse| coarse.index >= first_derived(&self.horizon, coarse.step));
                [bucket].into_iter().chain(derived).for_each(|bucket| all.entry(bucket).or_default().add(tile));
            }
        }
        let (open, until) = (self.horizon.end - 1, self.holds_until.unwrap_or(0));
        let lasts = move |end: Minute| if end > open { until.saturating_sub(open).max(1) } else { 1 };
        all.into_iter().map(move |(bucket, tile)| (bucket, tile.stored(bucket, lasts(tile.end), self.horizon.now)))
    }
}
