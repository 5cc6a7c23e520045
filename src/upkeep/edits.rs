//! The job that carries out deletions and renames, one after the other.
//!
//! Its place in the index is only in memory, as that is the text of a series. A new leader starts from the
//! beginning, where the series that were edited no longer match.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use tracing::info;

use super::gauge_sums::{GaugeSums, SumProgress};
use super::{Job, Upkeep};
use crate::history::{
    Action, Change, CoarseNames, Edit, EditScan, EditState, FOLLOW_EDITS_EVERY, FencedPeriod, HistoryEditor,
    HistoryReader, IndexEntry, StoredEdits,
};
use crate::model::{Micros, SECOND};
use crate::query::{self, Engine};
use crate::store::{self, Error, FencedError, Metadata, StoreClock};

/// How long other daemons are given to notice an edit and to flush. So when it is done, their `/metrics` are too.
const NOTICE: Duration = FOLLOW_EDITS_EVERY.saturating_add(Duration::from_millis(200));
const REPORT_EVERY: Duration = Duration::from_millis(200);
const SCRUB_RETRY: Duration = Duration::from_secs(5);

/// One pass over an edit's series.
struct Pass {
    edit: Edit,
    scan: EditScan,
    /// What is left of the last page.
    page: Vec<(IndexEntry, Action)>,
    /// What is left to do after the last page.
    sums: Option<SumProgress>,
}

#[derive(Clone)]
struct EditWorker {
    edits: Arc<StoredEdits>,
    editor: Arc<dyn HistoryEditor>,
    index: Arc<dyn HistoryReader>,
    engine: Arc<Engine>,
    metadata: Arc<dyn Metadata>,
    clock: Arc<dyn StoreClock>,
}

pub(super) struct EditsJob {
    worker: EditWorker,
    pass: Option<Pass>,
    next_scrub: Instant,
}

impl EditWorker {
    /// Starts on the first edit that is not done, if this daemon has applied it to its own batches.
    fn begin(&self) -> Result<Option<Pass>, Error> {
        let log = self.edits.reload()?;
        let Some(edit) = log.unfinished().next().filter(|edit| self.edits.followed().get(edit.number).is_some()) else {
            return Ok(None);
        };
        if self.editor.is_shared() && edit.state == EditState::Pending {
            let age = Duration::from_micros((self.clock.store_time() - edit.time).max(0).unsigned_abs());
            std::thread::sleep(NOTICE.saturating_sub(age));
        }
        self.editor.begin_edit(edit, self.clock.read(Micros::MAX))?;
        let next = log.edits.iter().find(|next| next.number > edit.number);
        let sums = next.filter(|_| edit.change == Change::Sum).cloned().map(SumProgress::new);
        Ok(Some(Pass { edit: edit.clone(), scan: EditScan::new(edit), page: Vec::new(), sums }))
    }

    fn add_up(&self, edit: &Edit, progress: &mut SumProgress) -> Result<Option<usize>, Error> {
        let sums = GaugeSums { engine: &self.engine, index: &*self.index, editor: &*self.editor, clock: &*self.clock };
        sums.step(edit, progress).map_err(|error| match error {
            query::Error::Store(error) => error,
            other => Error::Unavailable(other.to_string()),
        })
    }

    /// Works for a moment, and gives the pass back unless it is over.
    fn advance(&self, mut pass: Pass) -> Result<Option<Pass>, Error> {
        let (deadline, mut edited, mut is_done) = (Instant::now() + REPORT_EVERY, 0, false);
        while !is_done && Instant::now() < deadline {
            let now = self.clock.read(Micros::MAX);
            if !pass.page.is_empty() {
                let done = pass.page.drain(..self.editor.edit_series(&pass.edit, &pass.page, now)?);
                edited += done.filter(|(entry, _)| pass.edit.action(entry.series.borrowed()).is_some()).count();
            } else if let Some(page) = pass.scan.next_page(&pass.edit, &*self.index)? {
                if let Some((from, Action::MoveTo(to))) = page.first() {
                    CoarseNames::update(&*self.metadata, |names| names.copy(from.series.name(), to.name()))?;
                }
                pass.page = page;
                pass.edit.delete_summed(&mut pass.page, &*self.index)?;
            } else if let Some(progress) = &mut pass.sums {
                match self.add_up(&pass.edit, progress)? {
                    Some(count) => edited += count,
                    None => pass.sums = None,
                }
            } else {
                self.editor.finish_edit(&pass.edit, now)?;
                CoarseNames::prune(&*self.metadata, &*self.index)?;
                if pass.edit.total > 0 {
                    info!("{} is done, for {} series", pass.edit.change.doing(), pass.edit.total);
                }
                is_done = true;
            }
        }
        self.edits.update(|log| log.note_progress(pass.edit.number, edited as u64, is_done))?;
        // The store may have lost an earlier edit meanwhile, or another leader may have ended this one.
        let is_next = self.edits.reload()?.unfinished().next().is_some_and(|next| next.number == pass.edit.number);
        Ok((is_next && !is_done).then_some(pass))
    }

    /// Gives the time until it may run again.
    fn scrub(&self) -> Result<Duration, Error> {
        let before = self.edits.reload()?;
        if !before.needs_scrub || before.unfinished().next().is_some() {
            return Ok(Duration::ZERO);
        }
        let pause = self.editor.scrub()?;
        self.edits.update(|log| log.needs_scrub &= *log != *before).map(|()| pause)
    }
}

impl EditsJob {
    pub fn new(upkeep: &Upkeep) -> EditsJob {
        let (edits, editor) = (upkeep.edits.clone(), upkeep.editor.clone());
        let worker = EditWorker {
            edits,
            editor,
            index: upkeep.reader.clone(),
            engine: upkeep.engine.clone(),
            metadata: upkeep.metadata.clone(),
            clock: upkeep.clock.clone(),
        };
        EditsJob { worker, pass: None, next_scrub: Instant::now() }
    }
}

#[async_trait]
impl Job for EditsJob {
    fn name(&self) -> &'static str {
        "edits"
    }

    fn period(&self) -> Micros {
        SECOND / 4
    }

    /// It asks the store only when the daemon has seen that there is work.
    async fn run(&mut self, _: FencedPeriod, deadline: Instant) -> Result<(), FencedError> {
        let (log, worker, pass) = (self.worker.edits.followed(), self.worker.clone(), self.pass.take());
        if log.unfinished().next().is_some() {
            let work = move || {
                let mut pass = pass.map_or_else(|| worker.begin(), |pass| Ok(Some(pass)))?;
                while let Some(running) = pass.take() {
                    pass = worker.advance(running)?;
                    if Instant::now() >= deadline {
                        break;
                    }
                }
                Ok::<_, Error>(pass)
            };
            self.pass = store::blocking(work).await?;
        } else if log.needs_scrub && Instant::now() >= self.next_scrub {
            self.next_scrub = Instant::now() + SCRUB_RETRY;
            let pause = store::blocking(move || worker.scrub()).await?;
            self.next_scrub = Instant::now() + pause;
        }
        Ok(())
    }
}
