//! What a store does for metrics.

use std::ops::Range;
use std::sync::Arc;

use super::Error;
use super::sessions::UpkeepError;
use crate::model::{Batch, Current, Micros, Retention, SECOND, Series, Step, Value};

#[derive(Clone, Debug)]
pub struct Info {
    /// Random, and made with the store.
    pub id: u64,
    pub risks: Vec<Risk>,
}

/// A setting of the server's that puts stored data in danger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Risk {
    #[error("Redis evicts keys when it is full, history included; set maxmemory-policy to noeviction")]
    Eviction,
    #[error(
        "Redis has no append-only file, so a restart loses all since its last snapshot, and only the replay window can be restored; set appendonly to yes"
    )]
    NoPersistence,
}

#[derive(Clone, Debug, Default)]
pub struct Applied {
    /// Entries that the store did not have yet.
    pub written: u64,
    /// Entries passed over because a copy of this spool had sent some of them, grouped otherwise.
    pub overlapped: u64,
    /// Keys that refused their part, each with the cause.
    pub spoiled: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    /// In order, with none left out before the last.
    pub series: Vec<Series>,
    pub more: bool,
}

/// A leader of the reconciler, and a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub fence: i64,
    /// When the period began.
    pub period: Micros,
}

impl Turn {
    /// A period this far ahead came from a wrong clock, and must not silence the right one.
    const MOST_AHEAD: Micros = 3600 * SECOND;

    /// Whether this turn's entries are still to be added, given the last turn that added any.
    pub(super) fn is_due(self, last: Turn) -> Result<bool, UpkeepError> {
        if self.fence < last.fence {
            return Err(UpkeepError::Fenced);
        }
        Ok(!(0..Turn::MOST_AHEAD).contains(&(last.period - self.period)))
    }
}

/// Is given a series' place, a bucket's index, and a part of that bucket, or `None` if it cannot be
/// read. A bucket's parts come in the order in which they are to be merged.
pub type Visit<'a> = &'a mut dyn FnMut(usize, u32, Option<Value>);

/// Every method blocks, so none may be called from an async task.
pub trait History {
    /// Reaches the store, makes sure that it is usable, and reads the retentions on its record.
    fn check(&self) -> Result<Info, Error>;

    /// As of the last check.
    fn retention(&self) -> Retention;

    /// Every retention on record: its step, its length, and when it was last in use.
    fn retentions(&self) -> Result<Vec<(Step, Micros, Micros)>, Error>;

    /// Puts a retention on record as last in use at this time. It counts from the next check.
    fn put_retention(&self, step: Step, length: Micros, used: Micros) -> Result<(), Error>;

    /// The ids of the stores that were migrated into this one, each with the migration's note.
    fn origins(&self) -> Result<Vec<(u64, String)>, Error>;

    /// A note that is there already stays, unless `replace` is set.
    fn put_origin(&self, id: u64, note: &str, replace: bool) -> Result<(), Error>;

    /// Adds a batch's entries to their buckets, once, however often it is given. A writer's batches
    /// must come in order; after [`Error::WentBack`], again from the oldest that is at hand.
    fn apply(&self, batch: &Arc<Batch>, now: Micros) -> Result<Applied, Error>;

    /// Gives [`Error::WentBack`] if the store no longer has all that it acknowledged to this process.
    fn audit(&self, now: Micros) -> Result<(), Error>;

    /// After a replay: how many entries the store lost that the replay did not bring back.
    fn take_shortfall(&self) -> u64;

    /// Up to about `limit` series whose text starts with `prefix`, from the one after `after`.
    fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page, Error>;

    fn contains(&self, series: &[Series<&str>]) -> Result<Vec<bool>, Error>;

    fn count(&self) -> Result<u64, Error>;

    /// Visits those of these buckets that hold anything. An expired one may or may not be visited.
    fn read(&self, series: &[Series<&str>], step: Step, buckets: Range<u32>, visit: Visit) -> Result<(), Error>;

    /// Does now what the store has put off, so that many small reads do not each pay for it.
    fn prepare_reads(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The present value of each gauge that has one.
    fn currents(&self, gauges: &[Series<&str>]) -> Result<Vec<Option<Current>>, Error>;

    /// One bounded step of dropping what has expired. True if there is more to do.
    fn sweep(&self, fence: i64, now: Micros) -> Result<bool, UpkeepError>;

    /// Adds the reconciler's entries for one period, unless a leader has added that period's.
    fn apply_once(&self, batch: &Arc<Batch>, turn: Turn, now: Micros) -> Result<(), UpkeepError>;
}
