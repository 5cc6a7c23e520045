//! Edits of history: deletions and renames.
//!
//! An edit is first added to the store's [`EditLog`]. Each daemon reads that log, and applies the edit to
//! what it still holds: its spool and its `/metrics`. The leader applies it to the store, a page of series at
//! a time. Redis refuses the batches of a daemon that has not seen the latest edit, so none brings data back.

mod erasure;
mod fold;
mod log;
mod scan;
mod selector;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use erasure::Erasure;
pub use fold::staged_sum;
pub use log::{EditLog, StoredEdits};
pub use scan::{EditPreview, EditScan};
pub use selector::HashedSelector;

use super::IndexEntry;
use crate::clock::Now;
use crate::model::{Batch, Micros, Minute, Pattern, Series, Step};
use crate::store::Error;

/// How often each daemon reads the log.
pub const FOLLOW_EDITS_EVERY: Duration = Duration::from_secs(1);

/// Stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    /// At least 2 above the edit before. It is the edit's *mark* while that is under way, and one more afterwards.
    pub number: u64,
    /// When it was asked for, in store time.
    pub time: Micros,
    pub selector: HashedSelector,
    /// The parts of the index that can hold a match, in order. They are forgotten when it is done.
    pub prefixes: Option<Vec<String>>,
    pub change: Change,
    pub state: EditState,
    /// How many series it matched when it was asked for, and how many have been edited.
    pub total: u64,
    pub edited: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Without `minutes`, the whole series.
    Delete { minutes: Option<Range<Minute>> },
    Rename {
        to: String,
        drop_tags: Vec<Pattern>,
        /// The name under which the sums of its gauges wait. Without one, gauges that it joins share their readings.
        staging: Option<String>,
    },
    /// Deletes its series, and then stages in their place the sums for the rename that follows it.
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditState {
    Pending,
    /// It was done, and the store has lost that. Batches wait until it is done again, so it spares later samples.
    Repeating,
    Done,
}

/// What an edit does to one series.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Delete,
    Erase(Range<Minute>),
    MoveTo(Series),
}

impl Change {
    pub fn doing(&self) -> &'static str {
        match self {
            Change::Delete { .. } => "deleting series",
            Change::Rename { .. } => "renaming series",
            Change::Sum => "adding up gauges",
        }
    }
}

impl Edit {
    /// It gets its number when it is added to the log.
    pub fn new(selector: HashedSelector, prefixes: Vec<String>, change: Change, time: Micros) -> Edit {
        let (prefixes, state) = (Some(prefixes), EditState::Pending);
        Edit { number: 0, time, selector, prefixes, change, state, total: 0, edited: 0 }
    }

    pub fn done_mark(&self) -> u64 {
        self.number + 1
    }

    /// `None` if it leaves the series as it is.
    pub fn action(&self, series: Series<&str>) -> Option<Action> {
        if !self.selector.matches(series) {
            return None;
        }
        match &self.change {
            Change::Delete { minutes } => Some(minutes.clone().map_or(Action::Delete, Action::Erase)),
            Change::Sum => Some(Action::Delete),
            Change::Rename { to, drop_tags, .. } => {
                let tags: Vec<_> =
                    series.tags().filter(|tag| !drop_tags.iter().any(|keys| keys.matches(tag.0))).collect();
                Some(Series::new(to, series.kind(), &tags)).filter(|new| new.borrowed() != series).map(Action::MoveTo)
            }
        }
    }

    /// A range that spans all of a series' samples deletes the series, and one that spans none does nothing.
    fn action_on_stored(&self, entry: &IndexEntry) -> Option<Action> {
        let own =
            Step::Hour.bucket(entry.first_hour).first_minute()..Step::Hour.bucket(entry.last_hour + 1).first_minute();
        match self.action(entry.series.borrowed())? {
            Action::Erase(minutes) if minutes.end <= own.start || own.end <= minutes.start => None,
            Action::Erase(minutes) if minutes.start <= own.start && own.end <= minutes.end => Some(Action::Delete),
            action => Some(action),
        }
    }
}

/// How far the partitions of a shared store have got with its edits.
#[derive(Clone, Copy, Debug)]
pub struct EditMarks {
    pub store_id: u64,
    pub lowest: u64,
    pub highest: u64,
}

/// The methods with a body are for a store that several daemons share, and that can lose writes.
pub trait HistoryEditor: Send + Sync {
    /// Applies the first few of these actions, each series atomically, and says how many.
    fn edit_series(&self, edit: &Edit, series: &[(IndexEntry, Action)], now: Now) -> Result<usize, Error>;

    /// Adds batches that each have one series, and a writer of their own.
    fn add_buckets(&self, edit: &Edit, batches: Vec<Batch>, now: Now) -> Result<(), Error>;

    /// Removes what is left of deleted text from the store's files. Gives the time to wait before the next call.
    fn scrub(&self) -> Result<Duration, Error>;

    /// For each of a batch's entries, whether the store still lacks it.
    fn lacks(&self, batch: &Batch) -> Result<Vec<bool>, Error>;

    fn is_shared(&self) -> bool {
        false
    }

    /// Says which edits this process has applied to its batches. The store refuses them if it has others.
    fn expect_edits(&self, _log: Arc<EditLog>) {}

    /// Comes before each pass over an edit's series.
    fn begin_edit(&self, _edit: &Edit, _now: Now) -> Result<(), Error> {
        Ok(())
    }

    /// Fails if the pass has to be repeated.
    fn finish_edit(&self, _edit: &Edit, _now: Now) -> Result<(), Error> {
        Ok(())
    }

    /// Whether a server may have changed since the marks were last read. It does not block.
    fn has_stale_marks(&self) -> bool {
        false
    }

    fn marks(&self) -> Result<Option<EditMarks>, Error> {
        Ok(None)
    }

    fn raise_marks(&self, _mark: u64) -> Result<(), Error> {
        Ok(())
    }
}
