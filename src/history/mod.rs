//! Metrics at rest: batches go in, and buckets come out, from SQLite or from Redis.
//!
//! There is a trait for each thing that callers do: write, find series, read, edit, and upkeep. Their
//! methods block, so none may be called from an async task. One contract suite runs on both back ends.

pub mod block;
mod coarse;
mod coverage;
mod edit;
pub(crate) mod embedded;
mod held;
mod index;
mod marker;
pub(crate) mod redis;
mod retention;
mod search;
mod series_cache;
mod targets;
mod upgrade;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

pub use self::redis::{keys_of as redis_keys, stand_in_for};
pub use coarse::CoarseNames;
pub use coverage::StoredCoverage;
pub use edit::{
    Action, Change, Edit, EditLog, EditMarks, EditPreview, EditScan, EditState, FOLLOW_EDITS_EVERY, HashedSelector,
    HistoryEditor, StoredEdits, staged_sum,
};
pub use held::{announce_hold, complete_until};
pub use index::{IndexEntry, IndexFilter, IndexPage, SeriesIndex, TimeCursor, TimePage};
pub use retention::{PendingChange, RetentionPolicy, RetentionRecord, StoredRetention};
pub use search::{MAX_SILENT, SeriesSearch};

use crate::clock::Now;
use crate::model::{Batch, Bucket, Column, Coverage, Current, Detail, Micros, Retention, SECOND, Series, Step};
use crate::store::{Error, FencedError, Metadata, StoreInfo};
use block::BlockId;

/// In the store's metadata: about when a daemon last gave it a batch.
pub const LAST_WRITE: &str = "last_write";
/// In the metadata of a store that was filled from a copy: until when that was being read. The copy has no
/// markers, so a replay of earlier batches would count them twice.
pub const RESTORED_UNTIL: &str = "restored_until";

/// One back end, by each of its traits.
#[derive(Clone)]
pub struct History {
    pub writer: Arc<dyn HistoryWriter>,
    pub reader: Arc<dyn HistoryReader>,
    pub upkeep: Arc<dyn HistoryUpkeep>,
    pub editor: Arc<dyn HistoryEditor>,
    pub edits: Arc<StoredEdits>,
    pub retention: Arc<StoredRetention>,
    pub coverage: Arc<StoredCoverage>,
}

impl History {
    fn of<T: HistoryWriter + HistoryReader + HistoryUpkeep + HistoryEditor + 'static>(
        metadata: Arc<dyn Metadata>,
        retention: StoredRetention,
        backend: impl FnOnce(Arc<StoredRetention>, Arc<StoredCoverage>) -> T,
    ) -> History {
        let edits = Arc::new(StoredEdits::new(metadata.clone()));
        let (retention, coverage) = (Arc::new(retention), Arc::new(StoredCoverage::new(metadata)));
        let backend = Arc::new(backend(retention.clone(), coverage.clone()));
        History {
            writer: backend.clone(),
            reader: backend.clone(),
            upkeep: backend.clone(),
            editor: backend,
            edits,
            retention,
            coverage,
        }
    }
}

pub trait HistoryWriter: Send + Sync {
    /// Reaches the store, makes sure that it can take batches, and upgrades its format if need be.
    fn check(&self) -> Result<StoreInfo, Error>;

    /// Adds a batch's entries to their buckets, once, however often it is given. A writer's batches
    /// must come in order; after [`Error::LostWrites`], again from the oldest that is at hand.
    fn apply(&self, batch: &Arc<Batch>, now: Now) -> Result<Applied, Error>;

    /// Whether the store has shards, and some of them answer.
    fn is_partly_up(&self) -> bool {
        false
    }

    /// Applies what it can of a batch that must still be given to [`HistoryWriter::apply`]. Batches come in order, from
    /// the first that has not been. Partitions in `waiting` are left out, and those that fail are added to it.
    fn apply_ahead(&self, _batch: &Batch, _now: Now, _waiting: &mut HashSet<usize>) -> Applied {
        Applied::default()
    }

    /// Gives [`Error::LostWrites`] if the store no longer has all that it acknowledged to this process.
    fn audit(&self) -> Result<(), Error>;

    /// Whether a server may have changed since the last audit, so that a loss may not be known yet. It does not block.
    fn needs_audit(&self) -> bool;

    /// After a replay: how many entries the store lost that the replay did not bring back.
    fn take_lost_entries(&self) -> u64;
}

#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// Entries that the store did not have yet.
    pub written: u64,
    /// Entries that were skipped because a copy of this spool had sent some of them, grouped otherwise.
    pub overlapped: u64,
    /// Keys that refused their write, each with the cause.
    pub refused_keys: Vec<String>,
}

/// Is given a series' position in the request, and its buckets. The column's memory is used again.
pub type ColumnVisitor<'a> = &'a mut dyn FnMut(usize, &Column);

pub trait HistoryReader: SeriesIndex {
    /// Which buckets are retained, and which of the empty ones are known to have had no samples.
    fn retention(&self) -> Retention;

    /// Gives each series' buckets in this range as one column, however they are stored. Series come in
    /// no order, and one without any may be left out. Expired buckets may or may not be there. One
    /// column is in memory at a time, and a call may hold a snapshot of the store until it returns.
    fn read_columns(
        &self,
        series: &[&IndexEntry],
        step: Step,
        buckets: Range<u32>,
        detail: Detail,
        visit: ColumnVisitor,
    ) -> Result<(), Error>;

    /// The minutes in which a daemon was listening and nothing is known to be lost, or for which a
    /// dated sample was stored.
    fn coverage(&self) -> Result<Arc<Coverage>, Error>;

    /// The present value of each gauge that has one.
    fn currents(&self, gauges: &[Series<&str>]) -> Result<Vec<Option<Current>>, Error>;

    fn usage(&self) -> Result<Usage, Error>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    /// What counts towards `limits.history`: the pages in use of `history.db`, or the blocks in Redis.
    pub bytes: u64,
    /// The room that is left on the disk or under `maxmemory`, if that is known. It is negative past the limit.
    pub free: Option<i64>,
    /// With less room than this, the disk or the memory is nearly full.
    pub reserve: u64,
}

/// For the daemon that holds the upkeep lease.
pub trait HistoryUpkeep: Send + Sync {
    /// One bounded step of merging the heads that are due into blocks. True if there is more to do.
    /// It is safe at any time and from any number of daemons, so it needs no fence.
    fn compact(&self, cutoff: Cutoff, now: Now) -> Result<bool, Error>;

    /// The bytes of the blocks of each type, step and window.
    fn block_sizes(&self) -> Result<Vec<(BlockId, u64)>, Error>;

    /// One bounded step of deleting what is older than `cutoff`. True if there is more to do.
    fn expire(&self, fence: i64, cutoff: Cutoff, now: Now) -> Result<bool, FencedError>;

    /// One bounded step of giving existing buckets the expiry of a changed retention. Gives the cursor
    /// of the next step, if there is one.
    fn update_expiries(
        &self,
        record: RetentionRecord,
        cutoff: Cutoff,
        cursor: Option<&str>,
        now: Now,
    ) -> Result<Option<String>, Error>;

    /// Adds the leader's entries for one period, unless a leader has added that period's.
    fn apply_once(&self, batch: &Arc<Batch>, period: FencedPeriod, now: Now) -> Result<(), FencedError>;
}

/// The oldest bucket of each step that is to be kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cutoff([Bucket; 3]);

impl Cutoff {
    /// `trusted` gives the time to go by for a length of retention.
    pub fn new(retention: &Retention, trusted: impl Fn(Micros) -> Micros) -> Cutoff {
        Cutoff(Step::ALL.map(|step| retention.oldest(step, trusted(retention.length(step)))))
    }

    pub fn oldest(self, step: Step) -> Bucket {
        self.0[step as usize]
    }

    /// A series whose last sample was before this hour has no bucket left.
    fn first_hour(self) -> u32 {
        Step::Hour.bucket_at(self.0.map(Bucket::start).into_iter().min().unwrap_or_default()).index
    }
}

/// One period of upkeep, and the fence of the leader that does it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FencedPeriod {
    pub fence: i64,
    pub start: Micros,
}

impl FencedPeriod {
    /// A period this far ahead came from a wrong clock, and must not block the right one.
    const MAX_AHEAD: Micros = 3600 * SECOND;

    /// Whether this period's entries are still to be added, given the last period that added any.
    fn is_due(self, last: FencedPeriod) -> Result<bool, FencedError> {
        if self.fence < last.fence {
            return Err(FencedError::Fenced(last.fence));
        }
        Ok(!(0..FencedPeriod::MAX_AHEAD).contains(&(last.start - self.start)))
    }
}
