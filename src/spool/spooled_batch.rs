//! One batch in the queue, and the count of those that are lost.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{self, BatchName, DAMAGED, STORED, UNSENT};
use crate::model::{Batch, Micros, Step};
use crate::telemetry::own;
use crate::warn_sometimes;

/// A failing disk must not fill itself with the files that it has damaged.
const MAX_DAMAGED_FILES: usize = 64;
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BatchState {
    /// Never given to the sender, so it may still be rewritten. `merged` is the step that it was merged over.
    Fresh { merged: Option<Step> },
    /// The store may have some of it, so it must be sent unchanged.
    Attempted { at: Micros },
    /// Acknowledged, and kept for a replay. The replay window runs from its last attempt.
    Stored { attempted: Micros },
}

#[derive(Debug)]
pub(super) struct SpooledBatch {
    pub name: BatchName,
    pub state: BatchState,
    pub sealed: Micros,
    /// When the flush before its first ended, if this process has sealed it.
    pub began: Option<Micros>,
    /// The size of its file.
    pub bytes: u64,
    /// The size of its items in memory. It is 0 if an earlier process wrote it.
    pub item_bytes: u64,
    /// Spares reading back a file that is sent right after it is written.
    pub cached: Option<Arc<Batch>>,
    /// Set while it has no file: the disk would not take it, or the store is about to.
    pub in_memory: Option<Arc<Batch>>,
    /// Files that it was merged from, which are kept while they may be needed in its place.
    pub parts: Vec<SpooledBatch>,
}

impl SpooledBatch {
    pub fn on_disk(name: BatchName, state: BatchState, sealed: Micros, bytes: u64) -> SpooledBatch {
        SpooledBatch {
            name,
            state,
            sealed,
            began: None,
            bytes,
            item_bytes: 0,
            cached: None,
            in_memory: None,
            parts: Vec::new(),
        }
    }

    pub fn is_fresh(&self) -> bool {
        matches!(self.state, BatchState::Fresh { .. })
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.state, BatchState::Stored { .. })
    }

    pub fn path(&self, dir: &Path) -> PathBuf {
        self.name.path(dir, if self.is_stored() { STORED } else { UNSENT })
    }

    pub fn memory_bytes(&self) -> u64 {
        if self.in_memory.is_some() { self.item_bytes } else { 0 }
    }

    /// How many sealed batches it stands for.
    pub fn span(&self) -> u64 {
        (self.name.last - self.name.first).saturating_add(1)
    }

    /// The inner error says that the file is beyond use, the outer that a later try may work.
    pub fn read(&self, dir: &Path) -> io::Result<io::Result<Arc<Batch>>> {
        let read = || file::read(&self.path(dir), self.name).map(Arc::new);
        match self.in_memory.clone().or_else(|| self.cached.clone()).map_or_else(read, Ok) {
            Err(error)
                if error.kind() == io::ErrorKind::OutOfMemory
                    || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) =>
            {
                Err(error)
            }
            result => Ok(result),
        }
    }

    /// Counts the loss of a file that cannot be read, and renames it so that it is kept but never sent.
    pub fn set_aside(&self, dir: &Path, cause: &io::Error) {
        Loss::Damaged.report(self, format_args!("{} cannot be read: {cause}", self.path(dir).display()));
        let files = dir.read_dir().into_iter().flatten().flatten();
        if files.filter(|file| file.path().extension() == Some(DAMAGED.as_ref())).count() < MAX_DAMAGED_FILES {
            drop(std::fs::rename(self.path(dir), self.name.path(dir, DAMAGED)));
        }
    }

    /// Marks its file as stored, and dates it with the time of the send for the next process.
    pub fn mark_stored(&mut self, dir: &Path, attempted: Micros) {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_micros(attempted.max(0).unsigned_abs());
        // If this fails, the file keeps the time of its writing, and at worst expires early.
        drop(std::fs::File::open(self.path(dir)).and_then(|file| file.set_modified(time)));
        if std::fs::rename(self.path(dir), self.name.path(dir, STORED)).is_ok() {
            self.state = BatchState::Stored { attempted };
        }
    }

    /// Whether it is stored, and was sent before `time`.
    pub fn was_stored_before(&self, time: Micros) -> bool {
        matches!(self.state, BatchState::Stored { attempted } if attempted < time)
    }

    /// The batches whose files hold its data.
    pub fn into_files(self) -> Vec<SpooledBatch> {
        if self.in_memory.is_none() { vec![SpooledBatch { cached: None, ..self }] } else { self.parts }
    }

    pub fn delete_parts(&mut self, dir: &Path) {
        // A lone batch is rewritten under its own name.
        let own = self.in_memory.is_none().then_some(self.name);
        self.parts.drain(..).filter(|part| Some(part.name) != own).for_each(|part| part.delete(dir));
    }

    pub fn delete(mut self, dir: &Path) {
        self.delete_parts(dir);
        if self.in_memory.is_none() {
            drop(std::fs::remove_file(self.path(dir)));
        }
    }
}

/// Why something that was accepted never reached the store.
#[derive(Clone, Copy, Debug)]
pub(super) enum Loss {
    Full,
    Disk,
    Damaged,
}

impl Loss {
    pub fn register() {
        [Loss::Full, Loss::Disk, Loss::Damaged].into_iter().for_each(|loss| loss.counter().increment(0));
    }

    fn counter(self) -> metrics::Counter {
        own::SPOOL_LOST_BATCHES.with([["full", "disk", "damaged"][self as usize]])
    }

    /// A batch that the store has is no loss.
    pub fn report(self, spooled: &SpooledBatch, cause: std::fmt::Arguments) {
        if !spooled.is_stored() {
            self.counter().increment(spooled.span());
            warn_sometimes!("a spooled batch is lost: {cause}");
        }
    }
}
