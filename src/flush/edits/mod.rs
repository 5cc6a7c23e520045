//! Follows the store's deletions and renames, and applies each to this daemon's `/metrics` and spool.
//!
//! A copy of the log is kept beside the spool. It says which edits have been applied here, and brings
//! them back if Redis loses them.

mod correction;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{Destination, Progress, Shared};
use crate::aggregate::Aggregator;
use crate::history::{Action, Edit, EditLog, EditState, FOLLOW_EDITS_EVERY, HistoryEditor, StoredEdits};
use crate::model::{Batch, Micros, Series, minute_of};
use crate::spool::CorrectionPass;
use crate::store::{Error, StoreClock};
use crate::{clock, data_dir, warn_sometimes};
pub(super) use correction::has_renamed_entries;
use correction::{Correction, Corrections};

/// Batches that the store has are corrected for this long between two sends.
const CORRECTION_TURN: Duration = Duration::from_millis(50);
/// How long a request waits for this daemon's own samples to reach the store.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Stored as JSON.
#[derive(Default, Serialize, Deserialize)]
struct LogCopy {
    store_id: u64,
    log: Arc<EditLog>,
    /// The numbers of the edits that some batches may still lack.
    uncorrected: Vec<u64>,
}

pub(super) struct EditFollower {
    shared: Arc<Shared>,
    aggregator: Arc<Aggregator>,
    edits: Arc<StoredEdits>,
    editor: Arc<dyn HistoryEditor>,
    clock: Arc<dyn StoreClock>,
    path: PathBuf,
    copy: LogCopy,
    corrections: Corrections,
    pass: Option<CorrectionPass>,
    polled: Option<Instant>,
    /// The store has failed or refused a write since the marks were read.
    is_suspect: bool,
    started: Micros,
}

impl Progress {
    /// Gives the store what this daemon has received so far.
    /// It blocks, and gives up soon, with false, if the store is away or far behind.
    pub fn settle(&self, aggregator: &Aggregator) -> bool {
        let (shared, deadline) = (&self.0, Instant::now() + SETTLE_TIMEOUT);
        aggregator.await_flush(|| Instant::now() >= deadline);
        while !shared.spool.lock().is_sent() && Instant::now() < deadline {
            shared.spool.lock().release();
            shared.wake_sender.notify_all();
            std::thread::sleep(Duration::from_millis(2));
        }
        Instant::now() < deadline
    }

    /// Has the sender read the store's edits now.
    pub fn follow_edits(&self) {
        let _spool = self.0.spool.lock();
        self.0.has_new_edit.store(true, Relaxed);
        self.0.wake_sender.notify_all();
    }
}

impl EditFollower {
    /// If the store has answered, series that it has deleted meanwhile leave `/metrics` before the first scrape.
    pub fn new(shared: Arc<Shared>, aggregator: Arc<Aggregator>, store: &Destination) -> EditFollower {
        let path = shared.spool.lock().edits_copy_path();
        let started = shared.spool.lock().opened;
        let copy: LogCopy =
            std::fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        store.editor.expect_edits(copy.log.clone());
        let mut follower = EditFollower {
            shared,
            aggregator,
            edits: store.edits.clone(),
            editor: store.editor.clone(),
            clock: store.clock.clone(),
            path,
            copy,
            corrections: Corrections::default(),
            pass: None,
            polled: None,
            is_suspect: true,
            started,
        };
        let log = store.retention.stored.record().and_then(|_| store.edits.reload().ok());
        follower.unapplied(&log.unwrap_or_default()).for_each(|edit| follower.forget_series(edit));
        let unfinished = follower.copy.log.edits.iter().filter(|edit| follower.copy.uncorrected.contains(&edit.number));
        follower.begin_corrections(unfinished.map(|edit| Edit { state: EditState::Done, ..edit.clone() }).collect());
        follower
    }

    fn unapplied<'a>(&self, log: &'a EditLog) -> impl Iterator<Item = &'a Edit> {
        log.edits.iter().filter(|edit| self.copy.log.get(edit.number).is_none())
    }

    /// The edit's time by this host's clock, unless the edit is still under way.
    fn local_time(&self, edit: &Edit) -> Option<Micros> {
        (edit.state != EditState::Pending).then(|| edit.time + self.clock.offset())
    }

    /// After a failure: has the next poll come at once, and look for edits that the store has lost.
    pub fn suspect_store(&mut self) {
        (self.is_suspect, self.polled) = (true, None);
    }

    /// The store's log, if it is time to read it and it has changed. A failure stops no batch, as the
    /// store refuses those that an unseen edit is meant for.
    pub fn poll(&mut self) -> Option<Arc<EditLog>> {
        let is_due = self.polled.is_none_or(|polled| polled.elapsed() >= FOLLOW_EDITS_EVERY);
        if !(self.shared.has_new_edit.swap(false, Relaxed) || is_due) || self.shared.stopping.load(Relaxed) {
            return None;
        }
        self.polled = Some(Instant::now());
        let log = self.read_log().inspect_err(|error| tracing::debug!("cannot read the store's edits: {error}"));
        log.ok().filter(|log| *log != self.edits.followed())
    }

    pub fn until_next_poll(&self) -> Duration {
        let is_urgent = self.pass.is_some() || self.shared.has_new_edit.load(Relaxed);
        self.polled
            .filter(|_| !is_urgent)
            .map_or(Duration::ZERO, |polled| FOLLOW_EDITS_EVERY.saturating_sub(polled.elapsed()))
    }

    fn read_log(&mut self) -> Result<Arc<EditLog>, Error> {
        let (log, own) = (self.edits.reload()?, self.copy.log.clone());
        let may_have_lost =
            !log.edits.is_empty() && self.editor.has_stale_marks() || own.edits.iter().any(|edit| log.is_behind(edit));
        let Some(mut marks) = (self.is_suspect || may_have_lost).then(|| self.editor.marks()).transpose()?.flatten()
        else {
            return Ok(log);
        };
        self.is_suspect = true;
        // A new store has nothing from before these edits. It only needs them for other daemons' batches.
        if marks.store_id != self.copy.store_id && !own.edits.is_empty() {
            marks.lowest = marks.lowest.max(*own.expected_marks().start());
            self.editor.raise_marks(marks.lowest)?;
        }
        let (seen, now) = (|| own.edits.iter().chain(&log.edits), self.clock.store_time());
        let floor = self.edits.update(|log| log.repair(seen(), marks, now))?;
        if floor > 0 {
            self.editor.raise_marks(floor)?;
        }
        let repaired = self.edits.reload()?;
        if repaired.unfinished().count() > log.unfinished().count() {
            warn!("the store has lost a deletion or a rename; batches wait until it has been done again");
        }
        (self.copy.store_id, self.is_suspect) = (marks.store_id, false);
        Ok(repaired)
    }

    /// Takes the series of new edits off `/metrics`, and seals their samples. True if those edits are
    /// still under way, so that the store may still take the batches as they are.
    pub fn prepare(&mut self, log: &EditLog) -> bool {
        let new: Vec<Edit> = self.unapplied(log).cloned().collect();
        if new.is_empty() {
            return false;
        }
        new.iter().for_each(|edit| self.forget_series(edit));
        self.aggregator.await_flush(|| self.shared.stopping.load(Relaxed));
        let is_under_way = new.iter().all(|edit| edit.state == EditState::Pending);
        self.begin_corrections(new);
        is_under_way
    }

    fn forget_series(&self, edit: &Edit) {
        let (time, minute) = (self.local_time(edit), minute_of(edit.time + self.clock.offset()));
        let leaves = |series: Series<&str>| match edit.action(series) {
            Some(Action::Erase(minutes)) => minutes.contains(&minute),
            action => action.is_some(),
        };
        self.aggregator.forget(&leaves, time.is_none_or(|time| time > self.started), clock::now());
    }

    /// From here on, batches are sent as this log has them.
    pub fn adopt(&mut self, log: Arc<EditLog>) {
        // The last flush may still be to come. The next start will see these edits again.
        if self.shared.stopping.load(Relaxed) {
            return;
        }
        self.copy.log = log.clone();
        self.save();
        self.editor.expect_edits(log.clone());
        self.edits.set_followed(log);
    }

    fn begin_corrections(&mut self, edits: Vec<Edit>) {
        if !edits.is_empty() {
            let pass = self.shared.spool.lock().begin_correction();
            for edit in edits {
                self.corrections.0.push(Correction { before: pass.before, time: self.local_time(&edit), edit });
            }
            self.corrections.0.sort_by_key(|correction| correction.edit.number);
            self.pass = Some(pass);
        }
    }

    /// Corrects every batch that is still to be sent, and some of the others.
    pub fn correct_spool(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + CORRECTION_TURN;
        while let Some(pass) = &mut self.pass {
            let mut spool = self.shared.spool.lock();
            if Instant::now() >= deadline && spool.has_corrected_unsent(pass) {
                break;
            }
            let has_more = spool.correct_next(pass, &self.corrections);
            parking_lot::MutexGuard::unlock_fair(spool);
            if !has_more.map_err(|error| Error::Unavailable(error.to_string()))? {
                (self.pass, self.corrections) = Default::default();
                self.save();
            }
        }
        Ok(())
    }

    /// The entries of a batch that a rename has changed, and that the store has under neither name.
    pub fn renamed_entries(&self, batch: &Batch) -> Result<Option<Batch>, Error> {
        if self.copy.log.edits.is_empty() || !has_renamed_entries(batch) {
            return Ok(None);
        }
        Ok(correction::forwarded(batch, &self.editor.lacks(batch)?))
    }

    fn save(&mut self) {
        self.copy.uncorrected = self.corrections.0.iter().map(|correction| correction.edit.number).collect();
        if let Err(cause) = data_dir::write_private(&self.path, serde_json::json!(self.copy).to_string().as_bytes()) {
            warn_sometimes!("cannot write {}: {cause}", self.path.display());
        }
    }
}
