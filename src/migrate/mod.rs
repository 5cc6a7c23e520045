//! Adds all that one store holds to another, once.
//!
//! The source's history is first staged on disk as numbered batches. The destination then takes a
//! note of the source's id and the digest of those batches, and applies them under that id as their
//! writer. So its markers skip what an interrupted run had applied, its note refuses any other
//! bytes under the same numbers, and the note, once it says so, makes a repeat do nothing.

mod history;
mod origin;
mod retention;
mod side;
mod staging;
mod state;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tokio::runtime::Handle;

use crate::clock;
use crate::model::Micros;
use crate::settings::{self, Settings, StoreUrl};
use crate::store::{self, Store};
use origin::Note;
use retention::Record;
use side::Side;
use staging::Staging;

/// How long a destination may fail without a break before the run ends.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const MOST_WARNINGS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    /// Nothing was written.
    #[error("{0}")]
    Refused(String),
    #[error("{0}; once that is put right, run the same command again")]
    Store(#[from] store::Error),
    #[error("cannot use {}: {cause}; once that is put right, run the same command again", path.display())]
    Disk { path: PathBuf, cause: std::io::Error },
}

pub struct Request {
    pub from: StoreUrl,
    pub to: StoreUrl,
    /// Where the stores differ in retention, keep only what both retain.
    pub shorten: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub outcome: Outcome,
    pub series: u64,
    pub buckets: u64,
    pub sessions: u64,
    /// Atomic counters and sequences.
    pub counters: u64,
    /// Of all these, what the source could not read or the destination would not take.
    pub left_behind: u64,
    pub warnings: Vec<String>,
}

impl Report {
    fn leave(&mut self, count: u64, what: impl std::fmt::Display) {
        if count > 0 && self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(format!("not moved: {what}"));
        }
        self.left_behind += count;
    }
}

#[derive(Debug, Default, PartialEq)]
pub enum Outcome {
    /// The source holds nothing.
    #[default]
    Empty,
    Moved,
    Resumed,
    /// An earlier run added the source as it was at this time.
    MovedBefore(Micros),
}

struct Migration<'a> {
    source: Side,
    destination: Side,
    record: Record,
    staging: Staging,
    settings: &'a Settings,
    runtime: &'a Handle,
    bar: &'a ProgressBar,
    report: Report,
}

/// Blocks, so it must not be called on `runtime`.
pub fn run(request: &Request, settings: &Settings, runtime: &Handle, bar: &ProgressBar) -> Result<Report, Error> {
    let (from, to) = (side::resolve(&request.from, settings)?, side::resolve(&request.to, settings)?);
    let source_dir = side::dir_of(&from).map_or_else(|| settings.data_dir(), |dir| Ok(dir.into()))?;
    side::check_spool(&source_dir)?;
    side::check_source(&from, &to)?;
    let source = Side::open(from, settings, runtime)?;
    // A daemon may have spooled more before the lock was taken.
    side::check_spool(&source_dir)?;
    if source.store.count()? == 0 && runtime.block_on(state::is_empty(&source))? {
        return source.nothing_to_move(settings);
    }
    let record = Record::read(&*source.store)?;
    // Buckets are written with the source's retention, whatever the settings say, to keep their TTLs.
    let destination = Side::open(to, &record.impose(settings), runtime)?;
    let home = side::dir_of(&source.url).or(side::dir_of(&destination.url)).unwrap_or(&source_dir);
    let staging = Staging::at(home, source.id, destination.id);
    let mut report = Report { warnings: record.beyond(settings), ..Report::default() };
    report.warnings.extend(destination.risks.iter().map(ToString::to_string));
    Migration { source, destination, record, staging, settings, runtime, bar, report }.run(request.shorten)
}

impl Migration<'_> {
    fn run(mut self, shorten: bool) -> Result<Report, Error> {
        let earlier = origin::note_of(&self.source, &self.destination)?;
        if let Some(note) = earlier.filter(|note| note.finished) {
            return Ok(self.moved_before(note));
        }
        if earlier.is_none() {
            origin::check_unrelated(&self.source, &self.destination)?;
            if !shorten {
                self.record.check_same(&Record::read(&*self.destination.store)?, clock::now())?;
            }
        }
        let _lock = self.staging.lock()?;
        let note = self.stage(earlier)?;
        self.write(note)?;
        self.bar.set_prefix("writing sessions and counters");
        if self.runtime.block_on(state::copy(&self.source, &self.destination, self.settings, &mut self.report))? {
            origin::finish(&self.source, &self.destination, note)?;
            self.staging.remove();
        }
        self.report.outcome = if earlier.is_some() { Outcome::Resumed } else { Outcome::Moved };
        self.warn_of_later_writes(note);
        Ok(self.report)
    }

    fn moved_before(mut self, note: Note) -> Report {
        self.staging.remove();
        self.report = Report { outcome: Outcome::MovedBefore(note.as_of), ..Report::default() };
        self.warn_of_later_writes(note);
        self.report
    }

    fn warn_of_later_writes(&mut self, note: Note) {
        if Record::read(&*self.source.store).is_ok_and(|record| record.last_write() > note.as_of) {
            self.report.warnings.push(format!(
                "a daemon has written to {} since it was read; those samples are not in {}",
                self.source.url, self.destination.url
            ));
        }
    }

    /// Leaves the batches on disk. After an interruption they are the ones that were begun with.
    fn stage(&mut self, earlier: Option<Note>) -> Result<Note, Error> {
        if let Some(note) = earlier.filter(|note| self.staging.digest().ok() == Some(note.digest)) {
            return Ok(note);
        }
        let as_of = earlier.map_or_else(clock::now, |note| note.as_of);
        self.begin_phase("reading series", self.source.store.count()?);
        let mut writer = self.staging.create(self.source.id, as_of)?;
        let unreadable = history::read(&*self.source.store, &self.record.retention(), as_of, &mut writer, self.bar)?;
        writer.finish()?;
        self.report.leave(unreadable, "buckets of the source that are damaged, or of another type");
        Ok(Note { as_of, digest: self.staging.digest()?, finished: false })
    }

    /// A destination that loses acknowledged writes, as in a failover, is given everything again.
    fn write(&mut self, note: Note) -> Result<(), Error> {
        self.report.series = self.source.store.count()?;
        loop {
            origin::begin(&self.source, &self.destination, note)?;
            self.record.copy_to(&*self.destination.store)?;
            match self.apply_each() {
                Err(Error::Store(store::Error::WentBack)) => {}
                other => return other,
            }
        }
    }

    fn apply_each(&mut self) -> Result<(), Error> {
        self.report.buckets = self.staging.batches()?.map(|batch| Ok(batch?.header.count)).sum::<Result<_, Error>>()?;
        self.begin_phase("writing buckets", self.report.buckets);
        let store: &dyn Store = &*self.destination.store;
        for batch in self.staging.batches()? {
            let batch = Arc::new(batch?);
            let applied = patiently(self.bar, || store.apply(&batch, clock::now()))?;
            applied.spoiled.iter().for_each(|cause| self.report.leave(1, cause));
            self.bar.inc(batch.header.count);
        }
        Ok(patiently(self.bar, || store.check().and_then(|_| store.audit(clock::now())))?)
    }

    fn begin_phase(&self, name: &'static str, length: u64) {
        self.bar.set_prefix(name);
        self.bar.set_length(length);
        self.bar.reset();
    }
}

/// Repeats a step that is harmless to repeat while the store is away, and shows why it waits.
fn patiently<T>(bar: &ProgressBar, mut step: impl FnMut() -> Result<T, store::Error>) -> Result<T, store::Error> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match step() {
            Err(store::Error::Unavailable(cause)) if Instant::now() < deadline => bar.set_message(cause),
            other => {
                bar.set_message("");
                return other;
            }
        }
        std::thread::sleep(RETRY_AFTER);
    }
}
