//! Makes, checks and upgrades one file. Each step is one transaction or one rename, so kill -9 at any
//! moment leaves a file that the next start can open.

use std::fs::{self, DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::{Schema, metadata, repair};
use crate::clock;
use crate::model::{Micros, SECOND};
use crate::store::{Error, FORMAT, too_new};

/// The write-ahead log is cut back to this size.
pub(super) const MAX_LOG_BYTES: u64 = 64 << 20;
/// A transaction keeps this many changed pages in memory. With fewer, a batch of new series writes many twice.
const SPILL_PAGES: u32 = 2048;
/// A file up to this size is read in full at start-up. In a larger one, damage is found when it is met.
const MAX_CHECKED_BYTES: u64 = 64 << 20;

pub(super) fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!("cannot open {}: {cause}", path.display()))
}

pub(super) fn io_error(cause: std::io::Error) -> Error {
    Error::Unusable(cause.to_string())
}

pub(super) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn format_of(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub(super) fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

/// Refuses a file of a newer format, and writes nothing.
pub(crate) fn check_format(path: &Path) -> Result<(), Error> {
    if path.metadata().map_or(0, |file| file.len()) == 0 {
        return Ok(());
    }
    // A kill while the file was put in WAL mode leaves a journal, which only a writer can roll back.
    let connection = if sibling(path, "-journal").exists() { Connection::open(path) } else { open_reader(path) };
    match connection.and_then(|reader| format_of(&reader)).map_err(Error::from) {
        Ok(..=FORMAT) | Err(Error::Damaged(_)) => Ok(()),
        Ok(found) => Err(too_new(&path.display().to_string(), found)),
        Err(cause) => Err(unusable(path, cause)),
    }
}

/// When a store of format 1, which has no timeline, was last used. Any one clock may be wrong, so
/// this is the median of the files' last change, the last batch in `history`, and the present.
pub(crate) fn last_used(history: &Path, state: &Path) -> Micros {
    let files = [history, state].into_iter().flat_map(|path| [path.into(), sibling(path, "-wal")]);
    let written = files.filter_map(|path| rustix::fs::stat(&path).ok()).filter(|file| file.st_size > 0);
    let Some(changed) = written.map(|file| file.st_mtime as Micros * SECOND).max() else { return clock::now() };
    let last_batch = || open_reader(history)?.query_row("SELECT max(used) FROM retentions", [], |row| row.get(0));
    let mut times = [changed, last_batch().unwrap_or(changed), clock::now()];
    times.sort_unstable();
    times[1]
}

/// Starts a file that [`finish_new`] puts in the place of `path`.
pub(super) fn begin_new(path: &Path, schema: &Schema, format: u32) -> Result<Connection, Error> {
    let partial = sibling(path, ".partial");
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path)).map_err(io_error)?;
    // SQLite gives its other files the mode of this one.
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial).map_err(io_error)?;
    let connection = Connection::open(&partial)?;
    connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY; BEGIN")?;
    schema.tables.iter().try_for_each(|tables| connection.execute_batch(tables.format_1))?;
    connection.pragma_update(None, "user_version", 1)?;
    if format > 1 {
        upgrade(&connection, schema)?;
    }
    Ok(connection)
}

pub(super) fn finish_new(path: &Path, connection: Connection) -> Result<(), Error> {
    connection.execute_batch("COMMIT")?;
    drop(connection);
    fs::rename(sibling(path, ".partial"), sibling(path, ".new")).map_err(io_error)
}

/// To be run in a transaction.
pub(super) fn upgrade(connection: &Connection, schema: &Schema) -> Result<(), Error> {
    if format_of(connection)? == 1 {
        connection.execute_batch(metadata::SCHEMA)?;
        schema.tables.iter().try_for_each(|tables| (tables.upgrade)(connection))?;
        connection.pragma_update(None, "user_version", FORMAT)?;
    }
    Ok(())
}

fn connect(path: &Path) -> Result<Connection, Error> {
    let connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Only another program, such as the sqlite3 shell, can be in the way.
    connection.busy_timeout(std::time::Duration::from_secs(1))?;
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cache_spill = {SPILL_PAGES}; PRAGMA journal_size_limit = {MAX_LOG_BYTES}"
    ))?;
    Ok(connection)
}

/// Writes a copy that can give pages back, and leaves nothing in the original's log.
fn compacted_copy(connection: &Connection, path: &Path) -> Result<(), Error> {
    let partial = sibling(path, ".partial");
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial).map_err(io_error)?;
    connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    let copied = connection.execute("VACUUM INTO ?", [partial.to_string_lossy()]);
    copied.inspect_err(|_| drop(fs::remove_file(&partial)))?;
    file.sync_all().map_err(io_error)?;
    Ok(connection.execute_batch("PRAGMA journal_mode = DELETE")?)
}

/// The connection that writes, to a file of the current format.
pub(super) fn open(path: &Path, schema: &Schema, must_exist: bool) -> Result<Connection, Error> {
    if !path.exists() && !sibling(path, ".new").exists() {
        if must_exist || repair::has_header_copy(path) {
            return Err(Error::Damaged("the file is missing".into()));
        }
        finish_new(path, begin_new(path, schema, FORMAT)?)?;
    }
    repair::install_new(path).map_err(io_error)?;
    let size = path.metadata().map_err(io_error)?.len();
    if size == 0 {
        return Err(Error::Damaged("the file is empty".into()));
    }
    let mut connection = connect(path)?;
    if size <= MAX_CHECKED_BYTES {
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::Damaged(verdict));
        }
    }
    let transaction = connection.transaction()?;
    upgrade(&transaction, schema)?;
    transaction.commit()?;
    // A file of format 1 cannot give pages back until it has been written anew. That takes room on the
    // disk; without it the file still works, and the next start tries again.
    if connection.pragma_query_value(None, "auto_vacuum", |row| row.get(0)) == Ok(0) {
        drop(fs::remove_file(sibling(path, ".partial")));
        match compacted_copy(&connection, path) {
            Ok(()) => {
                drop(connection);
                fs::rename(sibling(path, ".partial"), path).map_err(io_error)?;
                connection = connect(path)?;
            }
            Err(error) => tracing::warn!("{} cannot shrink until it is written anew: {error}", path.display()),
        }
    }
    // Closing moves the log into the file. The copy must be made while it is closed, since closing
    // any descriptor of a file drops the locks that SQLite holds on it.
    drop(connection);
    repair::save_header_copy(path);
    connect(path)
}
