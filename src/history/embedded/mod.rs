//! History in `history.db`. A batch and its marker are one transaction, so this store never loses
//! what it has acknowledged.
//!
//! An entry passes through three tables. Its batch is one row of the [`journal`], and is also merged
//! into memory. Once a minute that memory becomes rows of the [`head`], and the journal is emptied.
//! About once an hour [`compact`] merges a group's rows into its [`blocks`].

mod blocks;
mod compact;
mod edit;
mod group;
mod head;
mod index;
mod journal;
mod open_group;
mod read;
mod register;
mod series_table;
mod upgrade;
mod upkeep;
mod write;

use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use rusqlite::{Connection, Row};

use super::series_cache::SeriesCache;
use super::{History, StoredCoverage, StoredRetention};
use crate::model::Damaged;
use crate::store::sqlite::{Db, Tables};
use crate::store::{Error, StoreClock};
use head::Head;

const DEFAULT_MAX_BYTES: u64 = 10 << 30;

pub(crate) const TABLES: Tables = Tables {
    format_1: include_str!("format_1.sql"),
    upgrade: |connection| {
        connection.execute_batch(include_str!("upgrade.sql"))?;
        connection.execute_batch(include_str!("series_table.sql"))?;
        upgrade::move_buckets(connection)
    },
    after_repair: index::after_repair,
    is_intact: |table, row| match row.get_ref("checksum") {
        Ok(_) => verified(row, "checksum", "bytes").is_ok(),
        Err(_) => upgrade::is_intact(table, row),
    },
};

/// What is kept in memory between transactions.
struct State {
    /// The count of the file's repairs when it was loaded.
    repairs: u64,
    series: SeriesCache,
    head: Head,
    journal_rate: upkeep::JournalRate,
    /// Memory for the next batch, as the kernel is slow to give new pages.
    journal_row: journal::JournalRow,
}

struct EmbeddedHistory {
    db: Arc<Db>,
    retention: Arc<StoredRetention>,
    coverage: Arc<StoredCoverage>,
    /// Locked until each commit, so that a reader sees it as its snapshot of the file has it.
    /// It is dropped when a transaction fails, and loaded again from the file.
    state: RwLock<Option<State>>,
}

pub(crate) fn open(db: Arc<Db>, clock: Arc<dyn StoreClock>) -> History {
    History::of(db.clone(), StoredRetention::new(db.clone(), clock, DEFAULT_MAX_BYTES), |retention, coverage| {
        EmbeddedHistory { db, retention, coverage, state: RwLock::default() }
    })
}

impl EmbeddedHistory {
    fn is_current(&self, state: &Option<State>) -> bool {
        state.as_ref().is_some_and(|state| state.repairs == self.db.repairs())
    }

    /// Takes the state out of its lock, or else loads it.
    fn take_state(&self, state: &mut Option<State>) -> Result<State, Error> {
        let repairs = self.db.repairs();
        match state.take().filter(|state| state.repairs == repairs) {
            Some(state) => Ok(state),
            None => Ok(State {
                repairs,
                series: SeriesCache::default(),
                head: self.db.read_blocking(Head::load)?,
                journal_rate: Default::default(),
                journal_row: Default::default(),
            }),
        }
    }

    fn read_state(&self) -> Result<MappedRwLockReadGuard<'_, State>, Error> {
        let mut held = self.state.read();
        if !self.is_current(&held) {
            drop(held);
            let mut state = self.state.write();
            *state = Some(self.take_state(&mut state)?);
            held = RwLockWriteGuard::downgrade(state);
        }
        Ok(RwLockReadGuard::map(held, |state| state.as_ref().expect("it was just loaded")))
    }

    /// Runs a job in a transaction.
    fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection, &mut State) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let mut held = self.state.write();
        let (mut state, db) = (self.take_state(&mut held)?, self.db.clone());
        let (value, state) = self.db.write_blocking(move |connection| {
            if db.repairs() != state.repairs {
                return Err(Error::Unavailable("its file has just been repaired".into()));
            }
            Ok((job(connection, &mut state)?, state))
        })?;
        *held = Some(state);
        Ok(value)
    }
}

/// A row's blob, if its checksum holds.
fn verified<'a, I: rusqlite::RowIndex>(row: &'a Row, checksum: I, bytes: I) -> Result<&'a [u8], Damaged> {
    let bytes = row.get_ref(bytes).ok().and_then(|bytes| bytes.as_blob().ok()).ok_or(Damaged)?;
    if row.get(checksum) == Ok(crc32fast::hash(bytes)) { Ok(bytes) } else { Err(Damaged) }
}
