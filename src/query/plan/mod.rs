//! The planner: cuts a range of time into points, and each point into the stored buckets that make it up.
//!
//! A [`Plan`] depends on retention and coverage, and not on any series or format of answer. Nothing
//! here reads a bucket. A plan takes a few bytes for each point.

mod horizon;
mod interval;
mod tiling;

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use horizon::{Horizon, RoundedRange, rounds_up};
pub use interval::Interval;
pub use tiling::{Run, Tiling};

use crate::model::{Kind, Micros, Minute, Step};
use tiling::{Preference, Tiler};

/// The most buckets that are read so that gauges come from their minutes. Past it, hours and days serve.
const GAUGE_BUCKETS: u64 = 25_000_000;

pub fn time_of(minute: Minute) -> Micros {
    Step::Minute.bucket(minute).start()
}

pub fn timestamp_of(minute: Minute) -> Timestamp {
    Step::Minute.bucket(minute).timestamp()
}

/// For how much of a point's time no sample can be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    /// So it is null if it is empty.
    Nothing,
    /// The rest is clipped, still open, expired or not covered.
    Part,
    All,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub horizon: Horizon,
    /// Where each point starts, and then where the last one ends.
    pub edges: Vec<Minute>,
    /// Where the first point would start if the range did not clip it.
    first_start: Minute,
    pub known: Vec<Known>,
    /// Whether some point starts before its time, as no bucket starts then.
    pub has_moved_edges: bool,
    tiling: Tiling,
    gauge_tiling: Tiling,
}

impl Plan {
    pub const BYTES_PER_POINT: usize = size_of::<Minute>() + size_of::<Known>();

    /// Points with these edges, which rise.
    pub fn with_edges(horizon: &Horizon, edges: Vec<Minute>) -> Plan {
        match edges[..] {
            [first, .., last] if (last - first) as usize + 1 == edges.len() && first >= horizon.complete[0] => {
                Plan::by_minute(horizon, first..last)
            }
            _ => Plan::tile(horizon, edges, u32::MAX),
        }
    }

    fn tile(horizon: &Horizon, edges: Vec<Minute>, longest_open: u32) -> Plan {
        let mut tiler = Tiler::new(horizon, Preference::Coarsest { longest_open });
        let known_of = |(minutes, is_inner): (Range<Minute>, bool)| match tiler.add_point(minutes.clone(), is_inner) {
            0 => Known::Nothing,
            known if known < minutes.end - minutes.start || minutes.end >= horizon.end => Known::Part,
            _ => Known::All,
        };
        let known = points_between(&edges).map(known_of).collect();
        let (first_start, tiling) = (edges.first().copied().unwrap_or(0), tiler.tiling);
        let (horizon, gauge_tiling) = (horizon.clone(), tiling.clone());
        Plan { horizon, edges, first_start, known, has_moved_edges: false, tiling, gauge_tiling }
    }

    /// A point for each interval that the range touches. Its edges round down to the buckets that are
    /// kept there, unless those are longer than the interval.
    pub fn by_interval(horizon: &Horizon, minutes: Range<Minute>, interval: Interval, zone: &TimeZone) -> Plan {
        if interval == Step::Minute.into() && minutes.start >= horizon.complete[Step::Minute as usize] {
            return Plan::by_minute(horizon, minutes);
        }
        let round = |edge: Minute| match horizon.finest(edge) {
            Some(step @ (Step::Hour | Step::Day)) if step.minutes() <= interval.minutes() => {
                step.bucket_of(edge).first_minute()
            }
            _ => edge,
        };
        let mut edges = Vec::with_capacity(minutes.len() / interval.minutes() as usize + 3);
        edges.push(minutes.start);
        let mut exact = interval.start_of(minutes.start, zone);
        let (mut first_start, mut end, mut has_moved_edges) = (round(exact), minutes.start, false);
        while end < minutes.end {
            exact = interval.next_start(exact, zone);
            let edge = round(exact);
            if edge > end {
                has_moved_edges |= edge != exact && edge < minutes.end;
                end = edge;
                edges.push(edge.min(minutes.end));
            } else if edge <= minutes.start {
                first_start = edge;
            }
        }
        let mut plan = Plan { first_start, has_moved_edges, ..Plan::tile(horizon, edges, interval.minutes()) };
        for (is_clipped, point) in [(first_start < minutes.start, 0), (end > minutes.end, plan.points().max(1) - 1)] {
            if let Some(known) = plan.known.get_mut(point).filter(|_| is_clipped) {
                *known = Known::Part.min(*known);
            }
        }
        plan
    }

    /// A faster [`Plan::by_interval`], for minutes that are all complete.
    fn by_minute(horizon: &Horizon, minutes: Range<Minute>) -> Plan {
        let past = minutes.start..minutes.end.min(horizon.end).max(minutes.start);
        let mut known = vec![Known::Nothing; minutes.len()];
        for covered in horizon.covered(past.clone()) {
            let own = &mut known[(covered.start - minutes.start) as usize..][..covered.len()];
            own.fill(Known::All);
            own[own.len() - 1] = if covered.end == horizon.end { Known::Part } else { Known::All };
        }
        let runs = Vec::from_iter((!past.is_empty()).then(|| Run {
            step: Step::Minute,
            buckets: past.clone(),
            first_tile: 0,
        }));
        let tiling = Tiling { runs, len: past.len(), minutes: [past.end - past.start, 0] };
        let (horizon, edges, gauge_tiling) =
            (horizon.clone(), (minutes.start..minutes.end + 1).collect(), tiling.clone());
        Plan { horizon, edges, first_start: minutes.start, known, has_moved_edges: false, tiling, gauge_tiling }
    }

    /// Reads this many gauges from the finest buckets there are, if that takes at most `max_buckets`.
    pub fn for_gauges(self, gauges: u64, max_buckets: u64) -> Plan {
        if gauges == 0 || self.tiling.runs.iter().all(|run| run.step == Step::Minute) {
            return self;
        }
        let tile = |preference| {
            let mut tiler = Tiler::new(&self.horizon, preference);
            points_between(&self.edges).for_each(|(minutes, is_inner)| _ = tiler.add_point(minutes, is_inner));
            tiler.tiling
        };
        let is_cheap = |finest: &Tiling| gauges * finest.len as u64 <= max_buckets.min(GAUGE_BUCKETS);
        let finest = Some(tile(Preference::Finest)).filter(is_cheap);
        // An open bucket has no summary of a gauge's level.
        Plan { gauge_tiling: finest.unwrap_or_else(|| tile(Preference::Coarsest { longest_open: 0 })), ..self }
    }

    pub fn points(&self) -> usize {
        self.known.len()
    }

    /// The first tile of each point, and then the number of tiles.
    pub fn first_tiles(&self, kind: Kind) -> Vec<usize> {
        let tiling = self.tiling(kind);
        let mut runs = tiling.runs.iter().peekable();
        let first_from = |edge: &Minute| {
            while runs.next_if(|run| run.minutes().end <= *edge).is_some() {}
            runs.peek().map_or(tiling.len, |run| match run.step {
                Step::Minute => run.tile_of(run.buckets.start.max(*edge)),
                step => run.tile_of(run.buckets.start.max(edge.div_ceil(step.minutes()))),
            })
        };
        self.edges.iter().map(first_from).collect()
    }

    /// The time by which a point is known: its start, had the range not clipped it.
    #[inline]
    pub fn start_of(&self, point: usize) -> Minute {
        if point == 0 { self.first_start } else { self.edges[point] }
    }

    #[inline]
    pub fn tiling(&self, kind: Kind) -> &Tiling {
        if kind == Kind::Gauge { &self.gauge_tiling } else { &self.tiling }
    }

    /// Whether both plans read the same time, so that their points add up to the same.
    pub fn reads_the_same(&self, other: &Plan) -> bool {
        self.tiling.minutes == other.tiling.minutes
    }
}

/// Each point's minutes, and whether it is neither the first nor the last.
fn points_between(edges: &[Minute]) -> impl Iterator<Item = (Range<Minute>, bool)> {
    edges.windows(2).enumerate().map(|(point, pair)| (pair[0]..pair[1], point > 0 && point + 2 < edges.len()))
}
