//! Finds the batches that an earlier process left.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use super::file::{self, BatchName, FORMAT, START_BYTES, STORED, UNSENT};
use super::spooled_batch::{BatchState, SpooledBatch};
use super::{EDITS_COPY, Error, RETENTION_COPY, SESSION_BACKLOG};
use crate::model::SECOND;

/// Holds the address of the store that acknowledged the stored batches.
const DESTINATION: &str = "destination";

/// Each batch's name, and the extension of its file.
fn names(dir: &Path) -> io::Result<Vec<(BatchName, &'static str)>> {
    let parse = |file: &str| {
        let (stem, extension) = file.split_once('.')?;
        Some((BatchName::parse(stem)?, [UNSENT, STORED].into_iter().find(|known| *known == extension)?))
    };
    let files = fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
    Ok(files.iter().filter_map(|file| parse(file.file_name().to_str()?)).collect())
}

/// How many batches in a data directory have reached no store.
pub fn count_unsent(data_dir: &Path) -> io::Result<usize> {
    let dir = data_dir.join("spool");
    let backlog = usize::from(dir.join(SESSION_BACKLOG).exists());
    match names(&dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        names => Ok(names?.iter().filter(|(_, extension)| *extension == UNSENT).count() + backlog),
    }
}

pub(super) fn batches(dir: &Path, store: &str) -> Result<VecDeque<SpooledBatch>, Error> {
    let failed = |cause| Error::Io { dir: dir.into(), cause };
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed)?;
    let mut names = names(dir).map_err(failed)?;
    names.iter().try_for_each(|(name, extension)| check_format(&name.path(dir, extension)))?;

    // A merged batch comes before those it was made of, which a crash may have left.
    names.sort_by_key(|(name, ..)| (name.order, std::cmp::Reverse(name.last)));
    let same_store = fs::read(dir.join(DESTINATION)).is_ok_and(|known| known == store.as_bytes());
    let mut queue = VecDeque::<SpooledBatch>::new();
    for (name, extension) in names {
        let path = name.path(dir, extension);
        let is_merged = queue.back().is_some_and(|last| last.name.writer == name.writer && last.name.last >= name.last);
        if is_merged || extension == STORED && !same_store {
            fs::remove_file(path).map_err(failed)?;
        } else {
            let file = fs::metadata(path).map_err(failed)?;
            let at = file.mtime() * SECOND;
            let state =
                if extension == STORED { BatchState::Stored { attempted: at } } else { BatchState::Attempted { at } };
            queue.push_back(SpooledBatch::on_disk(name, state, at, file.len()));
        }
    }

    // On a full disk this fails. The next start then drops the stored batches, as if they were another store's.
    if !same_store {
        [RETENTION_COPY, EDITS_COPY].into_iter().for_each(|copy| drop(fs::remove_file(dir.join(copy))));
        drop(crate::data_dir::write_private(&dir.join(DESTINATION), store.as_bytes()));
    }
    drop(fs::remove_file(dir.join(file::PARTIAL)));
    Ok(queue)
}

/// A file is refused as too new only if its checksum holds. A damaged one is set aside later, when it is read.
fn check_format(path: &Path) -> Result<(), Error> {
    let mut start = [0; START_BYTES];
    let is_known = match File::open(path).and_then(|mut file| file.read_exact(&mut start)) {
        // Files that were restored under another owner are whole, and must not be dropped as damaged.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            return Err(Error::Io { dir: path.into(), cause });
        }
        outcome => outcome.is_ok() && matches!(file::format_of(&start), Some(1..=FORMAT)),
    };
    let bytes = if is_known { Vec::new() } else { fs::read(path).unwrap_or_default() };
    match file::open_envelope(&bytes) {
        Some((found, _)) if found > FORMAT => Err(Error::TooNew { path: path.into(), found }),
        _ => Ok(()),
    }
}
