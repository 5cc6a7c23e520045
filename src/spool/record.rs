//! One batch's place in the queue, and the count of those that are lost.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::file::{self, Name};
use crate::model::{Batch, Micros, Step};
use crate::warn_sometimes;

#[derive(Debug)]
pub(super) struct Record {
    pub name: Name,
    pub sealed: Micros,
    /// When it was last handed out before the store had it. The replay window runs from then.
    pub sent: Micros,
    pub bytes: u64,
    pub fresh: bool,
    /// The length of time that it has been merged over.
    pub merged: Option<Step>,
    /// Set if the disk would not take it.
    pub in_memory: Option<Arc<Batch>>,
    /// Files that it was merged from, and that are kept as they may be needed in its place.
    pub parts: Vec<Record>,
}

impl Record {
    /// One that is on disk, and may have been attempted.
    pub fn new(name: Name, sealed: Micros, bytes: u64) -> Record {
        Record { name, sealed, sent: sealed, bytes, fresh: false, merged: None, in_memory: None, parts: Vec::new() }
    }

    pub fn memory_bytes(&self) -> u64 {
        if self.in_memory.is_some() { self.bytes } else { 0 }
    }

    /// How many sealed batches it stands for.
    pub fn span(&self) -> u64 {
        (self.name.last - self.name.first).saturating_add(1)
    }

    /// The inner error says that the file is beyond use, the outer that a later try may work.
    pub fn read(&self, dir: &Path) -> io::Result<io::Result<Arc<Batch>>> {
        match self.in_memory.clone().map_or_else(|| file::read(dir, self.name).map(Arc::new), Ok) {
            Err(error)
                if error.kind() == io::ErrorKind::OutOfMemory
                    || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) =>
            {
                Err(error)
            }
            outcome => Ok(outcome),
        }
    }

    /// The records of the files that hold its data.
    pub fn into_files(self) -> Vec<Record> {
        if self.in_memory.is_some() { self.parts } else { vec![self] }
    }

    pub fn delete_parts(&mut self, dir: &Path) {
        // A lone batch is rewritten under its own name.
        let own = self.in_memory.is_none().then_some(self.name);
        self.parts.drain(..).filter(|part| Some(part.name) != own).for_each(|part| part.delete(dir));
    }

    pub fn delete(mut self, dir: &Path) {
        self.delete_parts(dir);
        if self.in_memory.is_none() {
            drop(std::fs::remove_file(self.name.path(dir)));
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
        metrics::describe_counter!(
            "tallyd_spool_lost_batches_total",
            "Batches that never reached the store: the spool was full, the disk failed, or a file was damaged."
        );
        [Loss::Full, Loss::Disk, Loss::Damaged].into_iter().for_each(|loss| loss.counter().increment(0));
    }

    fn counter(self) -> metrics::Counter {
        metrics::counter!("tallyd_spool_lost_batches_total", "reason" => ["full", "disk", "damaged"][self as usize])
    }

    /// A batch that the store has is no loss.
    pub fn report(self, record: &Record, cause: std::fmt::Arguments) {
        if !record.name.stored {
            self.counter().increment(record.span());
            warn_sometimes!("a spooled batch is lost: {cause}");
        }
    }
}
