//! Replaces a damaged file by a new one with every row that can still be read.
//!
//! The damaged file stays beside it, as `<name>.damaged-<time>`, until an operator removes it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;

use super::open::{self, io_error, sibling};
use super::pages::{PAGE_BYTES, Pages};
use super::salvage::{self, Salvage};
use super::{Schema, metadata};
use crate::clock;
use crate::model::Micros;
use crate::store::{Error, FORMAT};

/// The first page says where each table starts, so without it no row can be found. A copy is kept in this file.
const HEADER_COPY: &str = ".header";
/// In the first page: the number of pages, and the list of free ones. The copy's would be out of date.
/// These values make SQLite go by the size of the file, and mark the list as damaged.
const COUNTS: (usize, [u8; 12]) = (28, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);

/// The start of the metadata that says when a table lost rows.
const LOST: &str = "lost:";

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(super) fn has_header_copy(path: &Path) -> bool {
    sibling(path, HEADER_COPY).exists()
}

/// A failure, as on a full disk, costs only the means to repair that one page.
pub(super) fn save_header_copy(path: &Path) {
    let mut page = [0; PAGE_BYTES];
    if File::open(path).and_then(|mut file| file.read_exact(&mut page)).is_ok() {
        page[COUNTS.0..][..COUNTS.1.len()].copy_from_slice(&COUNTS.1);
        drop(open_private(&sibling(path, HEADER_COPY)).and_then(|mut copy| copy.write_all(&page)));
    }
}

pub(super) fn losses(connection: &Connection) -> Result<Vec<(String, Micros)>, Error> {
    let entries = metadata::entries(connection, LOST)?.into_iter();
    Ok(entries.filter_map(|(table, time)| Some((table, time.parse().ok()?))).collect())
}

/// Leaves the new file ready for [`install_new`]. No connection to `path` may be open.
pub(super) fn rebuild(path: &Path, schema: &Schema, cause: &str) -> Result<(), Error> {
    tracing::error!("{} is damaged ({cause}); copying what can be read into a new file", path.display());
    // The name must exist, so that there is a file to set aside and to report.
    open_private(path).map_err(io_error)?;
    let result = copy_to_new(path, schema);
    for temporary in [".partial", ".scratch", ".scratch-wal", ".scratch-shm"] {
        drop(fs::remove_file(sibling(path, temporary)));
    }
    match result?.as_slice() {
        [] => tracing::warn!("{} is rebuilt, and has lost no row", path.display()),
        tables => tracing::error!("{} is rebuilt, and has lost rows of: {}", path.display(), tables.join(", ")),
    }
    Ok(())
}

/// Gives the tables that lost rows.
fn copy_to_new(path: &Path, schema: &Schema) -> Result<Vec<String>, Error> {
    let damaged = open_scratch_copy(path)?;
    let new = open::begin_new(path, schema, damaged.as_ref().map_or(FORMAT, |damaged| damaged.1))?;
    let mut lost = Vec::new();
    for table in salvage::table_names(&new)? {
        let is_intact = |row: &rusqlite::Row| schema.tables.iter().all(|tables| (tables.is_intact)(&table, row));
        let copy = |(damaged, _): &(Salvage, u32)| damaged.copy_table(&table, &new, &is_intact);
        if damaged.as_ref().map(copy).transpose()? != Some(true) {
            lost.push(table);
        }
    }
    open::upgrade(&new, schema)?;
    schema.tables.iter().try_for_each(|tables| (tables.after_repair)(&new))?;
    for table in &lost {
        metadata::put(&new, &format!("{LOST}{table}"), Some(&clock::now().to_string()))?;
    }
    open::finish_new(path, new).map(|()| lost)
}

/// Gives the file's format too. `None` if neither its first page nor the copy of that can be read.
fn open_scratch_copy(path: &Path) -> Result<Option<(Salvage, u32)>, Error> {
    let scratch = sibling(path, ".scratch");
    for header in [Some(Vec::new()), fs::read(sibling(path, HEADER_COPY)).ok()].into_iter().flatten() {
        for suffix in ["", "-wal"].into_iter().filter(|suffix| sibling(path, suffix).exists()) {
            fs::copy(sibling(path, suffix), sibling(&scratch, suffix)).map_err(io_error)?;
        }
        open_private(&scratch).and_then(|mut file| file.write_all(&header)).map_err(io_error)?;
        match read_schema(&scratch) {
            Ok(Some(opened)) => return Ok(Some(opened)),
            Ok(None) | Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

fn read_schema(scratch: &Path) -> Result<Option<(Salvage, u32)>, Error> {
    let connection = Connection::open(scratch)?;
    // A writable schema also lets SQLite open a truncated file. Leaving WAL mode moves the log into the file.
    connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")?;
    let format @ 1..=FORMAT = open::format_of(&connection)? else { return Ok(None) };
    if salvage::table_names(&connection)?.is_empty() {
        return Ok(None);
    }
    Ok(Some((Salvage::new(connection, Pages::open(scratch).map_err(io_error)?)?, format)))
}

/// Puts a finished new file in place, if there is one, and sets the old one aside.
pub(super) fn install_new(path: &Path) -> io::Result<()> {
    if !sibling(path, ".new").exists() {
        return Ok(());
    }
    let aside = format!(".damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
    for suffix in ["", "-wal"].into_iter().filter(|suffix| sibling(path, suffix).exists()) {
        let file = sibling(path, suffix);
        if suffix.is_empty() || file.metadata()?.len() > 0 {
            fs::rename(&file, sibling(path, &format!("{aside}{suffix}")))?;
        }
    }
    drop(fs::remove_file(sibling(path, "-shm")));
    fs::rename(sibling(path, ".new"), path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
