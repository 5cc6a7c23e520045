//! The default store: two SQLite files in the data directory.
//!
//! `history.db` holds metrics. `state.db` holds sessions and atomic counters, so that a request
//! never waits behind a large flush.

mod atomic;
mod cells;
mod db;
mod history;
mod index;
mod journal;
mod sessions;

use std::path::Path;

use parking_lot::Mutex;

use super::Error;
use crate::model::Retention;
use crate::settings::Settings;
use db::Db;

const HISTORY_SCHEMA: &[&str] = &[include_str!("history.sql")];
const STATE_SCHEMA: &[&str] = &[include_str!("sessions.sql"), include_str!("atomic.sql")];

pub(super) struct Embedded {
    history: Db,
    state: Db,
    retention: Mutex<Retention>,
    index: Mutex<index::Index>,
}

impl Embedded {
    pub fn open(dir: &Path, settings: &Settings) -> Result<Embedded, Error> {
        let paths = [dir.join("history.db"), dir.join("state.db")];
        // Neither file is touched if either is too new.
        paths.iter().try_for_each(|path| db::check_format(path))?;
        Ok(Embedded {
            history: Db::open(&paths[0], HISTORY_SCHEMA)?,
            state: Db::open(&paths[1], STATE_SCHEMA)?,
            retention: Mutex::new(settings.retention.retention()),
            index: Mutex::default(),
        })
    }
}
