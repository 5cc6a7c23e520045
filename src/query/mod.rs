//! Queries of history: which series there are, and their points over a range.
//!
//! Each query is a [`Job`] that writes its answer in short steps, so its caller can stream the
//! answer, share threads between queries, and cancel one by not taking its next step. A job is told
//! the time, and its steps block on the store. `limits.points` and `limits.buckets` are checked
//! before any bucket is read; `limits.query_memory` bounds what all jobs hold between steps.
//!
//! [`plan`] decides which buckets make up each point, and [`read`] reads them. Neither knows a format of answers.

pub mod answer;
mod browse;
mod choose;
mod csv;
mod fields;
mod groups;
mod history;
mod json;
mod memory;
mod output;
mod peak;
pub mod plan;
pub mod read;
mod rollups;
mod scan;
mod search;
mod select;
mod text;
mod time;
mod warnings;

use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;

pub use browse::{NameSearch, Names, SeriesList, TagSearch, Tags, parse_page_token};
pub use choose::count_gauges;
pub use fields::{FieldSet, FieldValue, Figures, percentile_name, quantile_of, round_quantile};
pub use groups::{Group, GroupBy};
pub use history::{Format, HistoryJob, Sort};
pub use memory::{MemoryBudget, Reservation};
pub use peak::Peak;
pub use rollups::{RollupChooser, RollupSeries};
pub use search::{Member, hours_of};
pub use select::{Selector, parse_patterns};
pub use time::{TimeParser, parse_zone};
pub use warnings::REPLAY_WARNING;

use crate::history::{CoarseNames, ColumnVisitor, HistoryReader, IndexEntry, IndexPage, SeriesSearch};
use crate::mapping::Mapping;
use crate::model::{Detail, Kind, Micros, Retention, Step, minute_of};
use crate::settings::Settings;
use crate::store;
use crate::store::Metadata;
use crate::telemetry::{Limit, LimitName};
use plan::{Horizon, Interval};

/// What `sort` takes, besides the fields.
pub const PEAK: &str = "peak";
pub const DEFAULT_QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];
const NARROW: &str = "narrow the name, tags or range, or use a coarser step";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    /// The query is valid, but has no answer on this data.
    #[error("{0}")]
    Evaluation(String),
    /// The query is over a limit, however idle the daemon is.
    #[error("{0}")]
    TooLarge(String),
    /// The query may succeed when the daemon is less busy.
    #[error("{0}")]
    Overloaded(String),
    /// The job needs this many bytes in all, and cannot go on. A new one may succeed later.
    #[error("other requests are using the memory that this one needs (limits.query_memory); try again")]
    MemoryInUse(usize),
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    More,
    Done,
}

/// A query in progress.
pub trait Job: Send + 'static {
    /// Makes a few short calls to the store, or appends a few kilobytes of the answer to `out`.
    /// What the job keeps for later steps is added to `memory`. Not to be called after `Done` or an error.
    fn step(&mut self, engine: &Engine, memory: &Reservation, out: &mut Vec<u8>) -> Result<Progress, Error>;
}

#[derive(Clone, Debug)]
pub struct Query {
    pub selector: Selector,
    pub by: Option<GroupBy>,
    /// As it was asked for. An empty one means the bucket that holds it.
    pub range: Range<Micros>,
    pub step: Option<Interval>,
    pub zone: TimeZone,
    /// They must rise.
    pub quantiles: Vec<f64>,
    /// Bounds, at or below each of which a timer's samples are counted. They must rise.
    pub bounds: Vec<f64>,
    /// The field whose peak each series gets.
    pub peak: Option<String>,
    pub sort: Option<Sort>,
    /// The most series to show. It is not 0.
    pub limit: Option<usize>,
    pub has_points: bool,
    /// Whether each point also shows its local time.
    pub has_labels: bool,
}

impl Query {
    /// With the defaults of `/v1/query` for all else.
    pub fn new(selector: Selector, range: Range<Micros>, step: Option<Interval>) -> Query {
        let (zone, quantiles) = (TimeZone::UTC, DEFAULT_QUANTILES.into());
        Query {
            selector,
            by: None,
            range,
            step,
            zone,
            quantiles,
            bounds: Vec::new(),
            peak: None,
            sort: None,
            limit: None,
            has_points: true,
            has_labels: false,
        }
    }
}

/// What all queries share: the store and the limits. Jobs reach the store only through it.
pub struct Engine {
    store: Arc<dyn HistoryReader>,
    pub memory: Arc<MemoryBudget>,
    points: Limit,
    buckets: Limit,
    rollup_series: Limit,
    gauge_hold: Micros,
    mapping: Box<dyn Fn() -> Arc<Mapping> + Send + Sync>,
    metadata: Option<Arc<dyn Metadata>>,
    is_replaying: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Engine {
    pub fn new(store: Arc<dyn HistoryReader>, settings: &Settings) -> Engine {
        let limits = &settings.limits;
        Engine {
            store,
            memory: Arc::new(MemoryBudget::new(limits.query_memory)),
            points: Limit::new(LimitName::Points, limits.points),
            buckets: Limit::new(LimitName::Buckets, limits.buckets),
            rollup_series: Limit::new(LimitName::RollupSeries, limits.rollup_series as u64),
            gauge_hold: settings.gauges.hold.micros(),
            mapping: Box::new(Arc::default),
            metadata: None,
            is_replaying: Box::new(|| false),
        }
    }

    /// Takes the `ttl` of gauges from the mapping in force.
    pub fn with_mapping(self, mapping: impl Fn() -> Arc<Mapping> + Send + Sync + 'static) -> Engine {
        Engine { mapping: Box::new(mapping), ..self }
    }

    /// Takes the store's [`CoarseNames`] into account, and the batches that daemons hold back.
    pub fn with_metadata(self, metadata: Arc<dyn Metadata>) -> Engine {
        Engine { metadata: Some(metadata), ..self }
    }

    /// `is_replaying` tells whether the store has lost writes that are still to be sent again.
    pub fn with_replay(self, is_replaying: impl Fn() -> bool + Send + Sync + 'static) -> Engine {
        Engine { is_replaying: Box::new(is_replaying), ..self }
    }

    /// It may call the store.
    pub fn horizon(&self, now: Micros) -> Result<Horizon, Error> {
        Ok(Horizon::new(&self.retention(), self.store.coverage()?, (self.is_replaying)(), now))
    }

    /// As [`Engine::horizon`], for reading the buckets of these series: an import may have left some incomplete.
    pub fn horizon_of(&self, selector: &Selector, now: Micros) -> Result<Horizon, Error> {
        let from = self.coarse_names()?.complete_from(|prefix| selector.may_match_prefix(prefix));
        Ok(self.horizon(now)?.complete_only_from(from))
    }

    /// It may call the store.
    pub fn coarse_names(&self) -> Result<CoarseNames, Error> {
        Ok(self.metadata.as_deref().map(CoarseNames::read).transpose()?.unwrap_or_default())
    }

    /// See [`crate::history::complete_until`]. It may call the store.
    pub fn complete_until(&self, now: Micros) -> Option<Micros> {
        crate::history::complete_until(self.metadata.as_deref()?, now)
    }

    /// `limits.buckets`.
    pub fn max_buckets(&self) -> u64 {
        self.buckets.cap
    }

    fn retention(&self) -> Retention {
        self.store.retention()
    }

    pub fn mapping(&self) -> Arc<Mapping> {
        (self.mapping)()
    }

    /// The most minutes for which any gauge keeps its level.
    pub fn longest_hold(&self, mapping: &Mapping) -> u32 {
        whole_minutes(self.gauge_hold.max(mapping.longest_ttl().unwrap_or(0)))
    }

    pub fn member(&self, mapping: &Mapping, entry: IndexEntry) -> Member {
        let hold = || whole_minutes(mapping.config_of(&entry.series).ttl.unwrap_or(self.gauge_hold));
        Member { hold: if entry.series.kind() == Kind::Gauge { hold() } else { 0 }, entry }
    }

    /// `remedy` says how to ask for fewer.
    pub fn check_points(&self, points: u64, remedy: &str) -> Result<(), Error> {
        let message = || format!("the answer would have over {} points (limits.points); {remedy}", self.points.cap);
        self.points.allows(points).then_some(()).ok_or_else(|| Error::TooLarge(message()))
    }

    pub fn check_buckets(&self, buckets: u64) -> Result<(), Error> {
        let message = || format!("the answer would read over {} buckets (limits.buckets); {NARROW}", self.buckets.cap);
        self.buckets.allows(buckets).then_some(()).ok_or_else(|| Error::TooLarge(message()))
    }

    pub fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<IndexPage, Error> {
        Ok(self.store.list(prefix, after, limit)?)
    }

    pub fn list_entries(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<IndexPage<IndexEntry>, Error> {
        Ok(self.store.list_entries(prefix, after, limit)?)
    }

    /// The next page of a search that takes all that its filter lets through.
    pub fn search(&self, search: &mut SeriesSearch, limit: usize) -> Result<Option<Vec<IndexEntry>>, Error> {
        Ok(search.next_page(&*self.store, limit, &|_| true)?)
    }

    /// See [`HistoryReader::read_columns`].
    pub fn read(
        &self,
        series: &[&IndexEntry],
        step: Step,
        buckets: Range<u32>,
        detail: Detail,
        visit: ColumnVisitor,
    ) -> Result<(), Error> {
        if series.is_empty() { Ok(()) } else { Ok(self.store.read_columns(series, step, buckets, detail, visit)?) }
    }
}

fn whole_minutes(length: Micros) -> u32 {
    minute_of(length.saturating_add(Step::Minute.length() - 1))
}

/// Appends a value as JSON.
pub fn write_json(out: &mut Vec<u8>, value: &impl serde::Serialize) {
    serde_json::to_writer(out, value).expect("all keys are text, and memory takes every write");
}
