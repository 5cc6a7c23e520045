//! Stages the sums of the gauges that a rename joins. It holds the index entry of each, and one sum at a time.

use std::collections::BTreeMap;

use crate::history::{Action, Edit, EditScan, HistoryEditor, IndexEntry, SeriesIndex, staged_sum};
use crate::model::{
    Batch, ColumnValues, Detail, Items, Kind, MAX_AHEAD, Micros, Pattern, Series, Step, Value, minute_of,
};
use crate::query::plan::Horizon;
use crate::query::read::GaugeSum;
use crate::query::{Engine, Error, Selector};
use crate::store::StoreClock;

/// Sums are written together until they have this size.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct GaugeSums<'a> {
    pub engine: &'a Engine,
    pub index: &'a dyn SeriesIndex,
    pub editor: &'a dyn HistoryEditor,
    pub clock: &'a dyn StoreClock,
}

pub(super) struct SumProgress {
    rename: Edit,
    scan: EditScan,
    /// By the series that they become.
    groups: BTreeMap<Series, Vec<IndexEntry>>,
    /// With the series that it is staged as.
    sum: Option<(Series, GaugeSum)>,
    /// Each has the buckets of one sum.
    unsent: Vec<Batch>,
    unsent_bytes: usize,
}

impl SumProgress {
    pub fn new(rename: Edit) -> SumProgress {
        SumProgress {
            scan: EditScan::new(&rename),
            rename,
            groups: BTreeMap::new(),
            sum: None,
            unsent: Vec::new(),
            unsent_bytes: 0,
        }
    }
}

impl GaugeSums<'_> {
    /// Does one bounded step of `edit`. Gives the number of gauges that it has dealt with, or `None` after the last step.
    pub fn step(&self, edit: &Edit, progress: &mut SumProgress) -> Result<Option<usize>, Error> {
        let SumProgress { rename, scan, groups, sum, unsent, unsent_bytes } = progress;
        let Some(staging) = rename.staging(Kind::Gauge) else { return Ok(None) };
        if let Some(page) = scan.next_selected(rename, self.index)? {
            for entry in page.into_iter().filter(|entry| entry.series.kind() == Kind::Gauge) {
                let action = rename.action(entry.series.borrowed());
                let target = if let Some(Action::MoveTo(target)) = action { target } else { entry.series.clone() };
                groups.entry(target).or_default().push(entry);
            }
        } else if let Some((staged, mut running)) = sum.take() {
            if let count @ 1.. = running.read_some(self.engine)? {
                *sum = Some((staged, running));
                return Ok(Some(count));
            }
            let mut items = Items::default();
            for (bucket, gauge) in running.into_buckets() {
                let (steps, mut value) = ([bucket.step].into_iter().collect(), Value::Gauge(gauge.into()));
                items.push_value(staged.borrowed(), bucket.first_minute(), steps, &mut value);
            }
            *unsent_bytes += items.size();
            unsent.push(items.seal(fastrand::u64(..), 1..=1, edit.time));
        } else if *unsent_bytes >= WRITE_BYTES || groups.is_empty() && *unsent_bytes > 0 {
            self.editor.add_buckets(edit, std::mem::take(unsent), self.clock.read(Micros::MAX))?;
            *unsent_bytes = 0;
        } else if let Some((target, gauges)) = groups.pop_first() {
            let Some((has_target, begun)) = self.begin(&target, gauges)? else { return Ok(Some(1)) };
            *sum = Some((staged_sum(staging, &target, has_target), begun));
        } else {
            return Ok(None);
        }
        Ok(Some(0))
    }

    /// Gives the sum, and whether it includes `target`. `None` if there is only one gauge, which can be moved as it is.
    ///
    /// A gauge that another name has with these tags is included if it ran at the same time. If one side had stopped
    /// before the other began, they are one line, and the earlier holds no further.
    fn begin(&self, target: &Series, mut gauges: Vec<IndexEntry>) -> Result<Option<(bool, GaugeSum)>, Error> {
        let (from, now) = (gauges[0].series.name(), self.clock.read(Micros::MAX));
        let drops_tags = gauges.iter().any(|gauge| gauge.series.tags().count() > target.tags().count());
        let other = if drops_tags && from != target.name() { self.index.find(target)? } else { None };
        if gauges.len() == 1 && other.is_none() {
            return Ok(None);
        }
        let names = [from, target.name()].map(|name| Pattern::new(Pattern::escape(name)));
        let horizon = self.engine.horizon_of(&Selector::new(&names, &[], None), now.trusted)?;
        let (mut last, mut handover) = (self.edge(&horizon, &gauges, Edge::Last)?.stamp, None);
        if let Some(other) = other.as_ref().map(std::slice::from_ref) {
            let first = self.edge(&horizon, &gauges, Edge::First)?.stamp;
            let other_first = self.edge(&horizon, other, Edge::First)?.stamp;
            let other_last = self.edge(&horizon, other, Edge::Last)?;
            let began_apart = minute_of(first) != minute_of(other_first);
            // What has come since an earlier rename always follows that one's sum.
            let follows = other_last.stamp < first && (began_apart || other_last.is_sum);
            if last < other_first && began_apart {
                handover = Some(minute_of(other_first));
            } else if !follows {
                gauges.extend_from_slice(other);
                last = last.max(other_last.stamp);
            }
        }
        // The sum must reach the last reading even if this host's clock is behind.
        let is_credible = last <= now.wall.max(self.clock.store_time()) + MAX_AHEAD;
        let now = if is_credible { now.wall.max(last) } else { now.wall };
        let horizon = Horizon { now, end: handover.unwrap_or(u32::MAX).min(minute_of(now) + 1), ..horizon };
        let (has_target, mapping) = (gauges.iter().any(|gauge| gauge.series == *target), self.engine.mapping());
        let members: Vec<_> = gauges.into_iter().map(|entry| self.engine.member(&mapping, entry)).collect();
        Ok((members.len() > 1).then(|| (has_target, GaugeSum::new(horizon, members))))
    }

    /// The last reading in the first, or in the last, of these gauges' finest buckets.
    fn edge(&self, horizon: &Horizon, gauges: &[IndexEntry], edge: Edge) -> Result<Reading, Error> {
        let hours = || gauges.iter().flat_map(|gauge| [gauge.first_hour, gauge.last_hour]);
        // The index may know only the day, and a deletion may have emptied that.
        let mut days = hours().min().unwrap_or(0) / 24..=hours().max().unwrap_or(0) / 24;
        let mut readings = Vec::new();
        while readings.is_empty()
            && let Some(day) = if let Edge::First = edge { days.next() } else { days.next_back() }
        {
            let day = Step::Day.bucket(day);
            let step = horizon.finest(day.first_minute()).unwrap_or(Step::Day);
            let buckets = |step: Step| step.bucket_at(day.start()).index..step.bucket_at(day.end()).index;
            let entries: Vec<_> = gauges.iter().filter(|gauge| gauge.overlaps(&buckets(Step::Hour))).collect();
            self.engine.read(&entries, step, buckets(step), Detail::Times, &mut |_, column| {
                if let ColumnValues::Gauge(gauges) = &column.values {
                    let reading = |at| Reading { stamp: gauges.stamp[at], is_sum: gauges.lasts(at) > 0 };
                    readings.extend(edge.of((0..column.buckets.len()).map(reading)));
                }
            })?;
        }
        Ok(edge.of(readings.into_iter()).unwrap_or_default())
    }
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Reading {
    stamp: Micros,
    is_sum: bool,
}

#[derive(Clone, Copy)]
enum Edge {
    First,
    Last,
}

impl Edge {
    fn of<T: Ord>(self, times: impl Iterator<Item = T>) -> Option<T> {
        match self {
            Edge::First => times.min(),
            Edge::Last => times.max(),
        }
    }
}
