//! Finds the batches that an earlier process left.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::file::{self, FORMAT, Name};
use super::{Error, Record};
use crate::model::SECOND;

/// Holds the address of the store that acknowledged the stored batches.
const DESTINATION: &str = "destination";

fn names(dir: &Path) -> io::Result<Vec<Name>> {
    let files = fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
    Ok(files.iter().filter_map(|file| Name::parse(file.file_name().to_str()?)).collect())
}

/// How many batches in a data directory have reached no store.
pub fn count_unsent(data_dir: &Path) -> io::Result<usize> {
    match names(&data_dir.join("spool")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        names => Ok(names?.iter().filter(|name| !name.stored).count()),
    }
}

pub(super) fn records(dir: &Path, store: &str) -> Result<VecDeque<Record>, Error> {
    let failed = |cause| Error::Io { dir: dir.into(), cause };
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed)?;
    let mut names = names(dir).map_err(failed)?;
    names.iter().try_for_each(|name| check_format(&name.path(dir)))?;
    // A merged batch comes before those it was made of, which a crash may have left.
    names.sort_by_key(|name| (name.order, std::cmp::Reverse(name.last)));
    let same_store = fs::read(dir.join(DESTINATION)).is_ok_and(|known| known == store.as_bytes());
    let mut records = VecDeque::<Record>::new();
    for name in names {
        let is_merged =
            records.back().is_some_and(|last| last.name.writer == name.writer && last.name.last >= name.last);
        if is_merged || name.stored && !same_store {
            fs::remove_file(name.path(dir)).map_err(failed)?;
        } else {
            let file = fs::metadata(name.path(dir)).map_err(failed)?;
            // The rename that marks a batch as stored is its last change.
            let sent = file.ctime() * SECOND;
            records.push_back(Record { sent, ..Record::new(name, file.mtime() * SECOND, file.len()) });
        }
    }
    // On a full disk this fails, which costs only the next start its stored batches.
    if !same_store {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(dir.join(DESTINATION));
        drop(file.and_then(|mut file| file.write_all(store.as_bytes())));
    }
    drop(fs::remove_file(dir.join(file::PARTIAL)));
    Ok(records)
}

/// Damage is left for the reading to find. Only a file that is whole can be too new.
fn check_format(path: &Path) -> Result<(), Error> {
    let mut start = [0; 10];
    let is_known = match File::open(path).and_then(|mut file| file.read_exact(&mut start)) {
        // Files that were restored under another owner are whole, and must not be dropped as damaged.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            return Err(Error::Io { dir: path.into(), cause });
        }
        outcome => outcome.is_ok() && start[8..] == FORMAT.to_le_bytes(),
    };
    let bytes = if is_known { Vec::new() } else { fs::read(path).unwrap_or_default() };
    match file::open_envelope(&bytes) {
        Some((found, _)) if found > FORMAT => Err(Error::TooNew { path: path.into(), found }),
        _ => Ok(()),
    }
}
