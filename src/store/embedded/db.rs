//! One SQLite file: a thread that writes, and connections that read.
//!
//! Jobs that queue up while a commit is on its way to disk share the next one. A job is answered
//! only after its commit, and one that fails undoes only itself.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

use crate::store::{Error, too_new};

const FORMAT: u32 = 1;
const JOBS_PER_COMMIT: usize = 1024;
const IDLE_READERS: usize = 2;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        Error::Unavailable(format!("SQLite: {error}"))
    }
}

/// Is told how the commit went.
type Answer = Box<dyn FnOnce(Result<(), Error>)>;
/// Runs in a transaction, or is told why there is none. Says whether to keep what it wrote.
type Job = Box<dyn FnOnce(Result<&Connection, Error>) -> (bool, Answer) + Send>;

pub(super) struct Db {
    path: PathBuf,
    jobs: Option<mpsc::Sender<Job>>,
    writer: Option<JoinHandle<()>>,
    readers: Mutex<Vec<Connection>>,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!("cannot open {}: {cause}", path.display()))
}

fn format_of(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

pub(super) fn check_format(path: &Path) -> Result<(), Error> {
    if !path.exists() {
        return Ok(());
    }
    match open_reader(path).and_then(|reader| format_of(&reader)).map_err(|cause| unusable(path, cause))? {
        ..=FORMAT => Ok(()),
        found => Err(too_new(&path.display().to_string(), found, FORMAT)),
    }
}

impl Db {
    pub fn open(path: &Path, schema: &[&str]) -> Result<Db, Error> {
        // SQLite gives its other files the mode of this one.
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
            if path.exists() {
                Ok(())
            } else {
                OpenOptions::new().append(true).create(true).mode(0o600).open(path).map(drop)
            }
        };
        create().map_err(|cause| unusable(path, cause))?;
        let prepare = || {
            let connection = Connection::open(path)?;
            connection.set_prepared_statement_cache_capacity(64);
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 67108864",
            )?;
            if format_of(&connection)? == 0 {
                connection
                    .execute_batch(&format!("BEGIN; {} PRAGMA user_version = {FORMAT}; COMMIT", schema.join("\n")))?;
            }
            Ok(connection)
        };
        let connection = prepare().map_err(|cause: rusqlite::Error| unusable(path, cause))?;
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("sqlite".into());
        let writer = thread.spawn(move || serve(&connection, &queue)).map_err(|cause| unusable(path, cause))?;
        Ok(Db { path: path.into(), jobs: Some(jobs), writer: Some(writer), readers: Mutex::default() })
    }

    fn submit<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, Error>> {
        let (reply, receiver) = oneshot::channel();
        let job: Job = Box::new(move |connection| {
            let result = connection.and_then(job);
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

    /// Runs `job` on this thread, on one snapshot.
    pub fn read<T>(&self, job: impl FnOnce(&Connection) -> Result<T, Error>) -> Result<T, Error> {
        let idle = self.readers.lock().pop();
        let mut connection = idle.map_or_else(|| open_reader(&self.path), Ok)?;
        let result = job(&*connection.transaction()?);
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        result
    }
}

fn closed<T>(_: oneshot::error::RecvError) -> Result<T, Error> {
    Err(Error::Unavailable("it is closed".into()))
}

/// The writer closes last, which moves the log into the file.
impl Drop for Db {
    fn drop(&mut self) {
        self.readers.get_mut().clear();
        self.jobs = None;
        self.writer.take().map(JoinHandle::join);
    }
}

fn serve(connection: &Connection, queue: &mpsc::Receiver<Job>) {
    let run = |sql| {
        connection.prepare_cached(sql).and_then(|mut statement| statement.execute([])).map(drop).map_err(Error::from)
    };
    while let Ok(first) = queue.recv() {
        let jobs: Vec<Job> = std::iter::once(first).chain(queue.try_iter().take(JOBS_PER_COMMIT)).collect();
        // A savepoint copies each page that changes after it. A lone job, which may be large, needs none.
        let shared = jobs.len() > 1;
        let mut state = run("BEGIN IMMEDIATE");
        let mut answers = Vec::with_capacity(jobs.len());
        for job in jobs {
            if shared {
                state = state.and_then(|()| run("SAVEPOINT job"));
            }
            let (keep, answer) = job(state.clone().map(|()| connection));
            answers.push(answer);
            if !keep {
                state = state.and_then(|()| run(if shared { "ROLLBACK TO job" } else { "ROLLBACK" }));
            }
            if shared {
                state = state.and_then(|()| run("RELEASE job"));
            }
        }
        let state = state.and_then(|()| run("COMMIT"));
        if !connection.is_autocommit() {
            drop(run("ROLLBACK"));
        }
        answers.into_iter().for_each(|answer| answer(state.clone()));
    }
}
