//! One SQLite file of the embedded store: a thread that writes, and connections that read.
//!
//! The file is upgraded when it is opened, and rebuilt when it is found damaged. A job is a closure that
//! is run on a connection: on the one writer's thread, or on a reader's.

mod clock;
mod metadata;
mod open;
mod pages;
mod repair;
mod salvage;
mod space;
mod timeline;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, ErrorCode, Row};
use tokio::sync::oneshot;

pub(crate) use self::clock::EmbeddedClock;
pub(crate) use open::{check_format, last_used};
pub(crate) use space::{DiskSpace, page_use, rewrite_table, vacuum, with_zeroing};

use super::Error;
use crate::model::Micros;
use writer::Job;

const IDLE_READERS: usize = 2;

/// The tables that history, sessions or atomic operations keep in a file.
pub(crate) struct Tables {
    pub format_1: &'static str,
    /// Turns format 1 into format 2. A new file is made in format 1, and upgraded like any other.
    pub upgrade: fn(&Connection) -> Result<(), Error>,
    /// Makes the tables agree with each other again, after rows were lost.
    pub after_repair: fn(&Connection) -> Result<(), Error>,
    /// Whether a row of the named table, which SQLite can read, holds what was written.
    pub is_intact: fn(&str, &Row) -> bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Schema {
    pub tables: &'static [Tables],
    /// If this is set, the time between two boots counts as having passed, and this statement is run with it.
    pub after_downtime: Option<&'static str>,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        let is_damaged = matches!(error, rusqlite::Error::Utf8Error(..))
            || matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
        (if is_damaged { Error::Damaged } else { Error::Unavailable })(format!("SQLite: {error}"))
    }
}

/// What the writer and the readers share.
struct DbFile {
    path: PathBuf,
    schema: Schema,
    clock: Arc<clock::FileClock>,
    /// Shared by each read. The writer takes it to restart the log, or to replace the file.
    read_gate: RwLock<()>,
    idle_readers: Mutex<Vec<Connection>>,
    needs_repair: AtomicBool,
    /// The log holds pages with deleted text.
    must_empty_log: AtomicBool,
    repairs: AtomicU64,
    /// Each table that has lost rows to damage, and when that was last found.
    losses: Mutex<Vec<(String, Micros)>>,
}

impl DbFile {
    fn watch_for_damage<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        result.inspect_err(|error| _ = self.needs_repair.fetch_or(matches!(error, Error::Damaged(_)), Relaxed))
    }
}

pub(crate) struct Db {
    file: Arc<DbFile>,
    jobs: Option<mpsc::Sender<Job>>,
    writer: Option<JoinHandle<()>>,
}

impl Db {
    /// `must_exist` says that a missing file was deleted. `last_used` dates a file of format 1.
    pub fn open(path: &Path, schema: Schema, must_exist: bool, last_used: Micros) -> Result<Db, Error> {
        let open = || {
            let mut connection = open::open(path, &schema, must_exist)?;
            let transaction = connection.transaction()?;
            let clock = clock::FileClock::resume(&transaction, &schema, last_used)?;
            let losses = repair::losses(&transaction)?;
            transaction.commit()?;
            Ok((connection, clock, losses))
        };
        let (connection, clock, losses) = open()
            .or_else(|error| match error {
                Error::Damaged(cause) => repair::rebuild(path, &schema, &cause).and_then(|()| open()),
                other => Err(other),
            })
            .map_err(|cause| open::unusable(path, cause))?;
        let file = Arc::new(DbFile {
            path: path.into(),
            schema,
            clock: Arc::new(clock),
            read_gate: RwLock::default(),
            idle_readers: Mutex::default(),
            needs_repair: AtomicBool::new(false),
            must_empty_log: AtomicBool::new(false),
            repairs: AtomicU64::new(0),
            losses: Mutex::new(losses),
        });
        let (jobs, queue) = mpsc::channel();
        let writer = writer::Writer::new(file.clone(), connection);
        let thread = std::thread::Builder::new().name("sqlite".into());
        let writer = thread.spawn(move || writer.run(&queue)).map_err(|cause| open::unusable(path, cause))?;
        Ok(Db { file, jobs: Some(jobs), writer: Some(writer) })
    }

    fn submit<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, Error>> {
        let ((reply, receiver), file) = (oneshot::channel(), self.file.clone());
        let job: Job = Box::new(move |connection| {
            let result = file.watch_for_damage(connection.and_then(job));
            (result.is_ok(), Box::new(move |commit| drop(reply.send(result.and_then(|value| commit.map(|()| value))))))
        });
        self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok());
        receiver
    }

    /// Runs `job` in a transaction, and answers once that is on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(job).await.unwrap_or_else(closed)
    }

    pub fn write_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(job).blocking_recv().unwrap_or_else(closed)
    }

    /// Runs `job` on one snapshot, off the async threads.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Db>,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let db = self.clone();
        super::blocking(move || db.read_blocking(job)).await
    }

    /// `job` must not use this file in any other way, as the writer may be waiting for it to end.
    pub fn read_blocking<T>(&self, job: impl FnOnce(&Connection) -> Result<T, Error>) -> Result<T, Error> {
        let read = || {
            let _gate = self.file.read_gate.read();
            let idle = self.file.idle_readers.lock().pop();
            let mut connection = idle.map_or_else(|| open::open_reader(&self.file.path), Ok)?;
            let result = job(&*connection.transaction()?);
            let mut idle = self.file.idle_readers.lock();
            if idle.len() < IDLE_READERS {
                idle.push(connection);
            }
            result
        };
        let result = self.file.watch_for_damage(read());
        if let Err(Error::Damaged(_)) = result {
            // Wakes the writer, which does the repair.
            drop(self.submit(|_| Ok(())));
        }
        result
    }

    /// Has the writer empty the write-ahead log as soon as readers let it.
    pub fn empty_log(&self) {
        self.file.must_empty_log.store(true, Relaxed);
        drop(self.submit(|_| Ok(())));
    }

    /// Changes with each repair, after which nothing that was cached about the file holds.
    pub fn repairs(&self) -> u64 {
        self.file.repairs.load(Relaxed)
    }

    /// When damage was last found to have cost one of these tables rows.
    pub fn last_loss(&self, tables: &[&str]) -> Option<Micros> {
        self.file.losses.lock().iter().filter(|loss| tables.contains(&loss.0.as_str())).map(|loss| loss.1).max()
    }

    /// Of the disk that the file is on.
    pub fn disk_space(&self) -> Option<DiskSpace> {
        let disk = rustix::fs::statvfs(&self.file.path).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(DiskSpace { available: disk.f_bavail * disk.f_frsize, capacity: disk.f_blocks * disk.f_frsize })
    }
}

fn closed<T>(_: oneshot::error::RecvError) -> Result<T, Error> {
    Err(Error::Unavailable("it is closed".into()))
}

/// The writer closes last, which moves the log into the file.
impl Drop for Db {
    fn drop(&mut self) {
        self.file.idle_readers.lock().clear();
        self.jobs = None;
        self.writer.take().map(JoinHandle::join);
    }
}

/// Raises the fence in a file's table `reconciler`. The inner error says that a higher one is there.
pub(crate) fn check_fence(connection: &Connection, fence: i64) -> Result<Result<(), super::FencedError>, Error> {
    let seen: i64 = connection.prepare_cached("SELECT fence FROM reconciler")?.query_row([], |row| row.get(0))?;
    if seen < fence {
        connection.prepare_cached("UPDATE reconciler SET fence = ?")?.execute([fence])?;
    }
    Ok(if seen > fence { Err(super::FencedError::Fenced(seen)) } else { Ok(()) })
}
