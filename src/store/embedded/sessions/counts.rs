//! Counts a pool's live sessions without visiting them.
//!
//! SQLite can only count rows one by one. So expiries are tallied by spans of time, at widths from a
//! microsecond to 51 days, each 64 times the last. All that lies after any instant is then at most
//! 63 spans of each width.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};

use crate::model::Micros;
use crate::store::Error;

const BITS: u8 = 6;
const WIDEST: u8 = 7 * BITS;

fn shifts() -> impl Iterator<Item = u8> {
    (0..=WIDEST).step_by(BITS.into())
}

pub(super) fn live(connection: &Connection, pool: &str, now: Micros) -> Result<u64, Error> {
    let mut select = connection.prepare_cached(
        "SELECT coalesce(sum(count), 0) FROM session_counts WHERE pool = ? AND shift = ? AND span > ? AND span <= ?",
    )?;
    let mut live = 0;
    for shift in shifts() {
        let span = now >> shift;
        let last = if shift == WIDEST { Micros::MAX } else { span | ((1 << BITS) - 1) };
        live += select.query_row((pool, shift, span, last), |row| row.get::<_, i64>(0))?;
    }
    Ok(live.try_into().unwrap_or(0))
}

/// Changes to the tallies, gathered so that each span is written once.
#[derive(Default)]
pub(super) struct Changes(BTreeMap<(u8, Micros), i64>);

impl Changes {
    pub fn add(&mut self, expires: Option<Micros>, amount: i64) {
        if let Some(expires) = expires {
            shifts().for_each(|shift| *self.0.entry((shift, expires >> shift)).or_default() += amount);
        }
    }

    pub fn write(self, connection: &Connection, pool: &str) -> Result<(), Error> {
        let mut add = connection.prepare_cached(
            "INSERT INTO session_counts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
        )?;
        let mut drop_empty = connection
            .prepare_cached("DELETE FROM session_counts WHERE pool = ? AND shift = ? AND span = ? AND count = 0")?;
        for ((shift, span), amount) in self.0.into_iter().filter(|change| change.1 != 0) {
            add.execute((pool, shift, span, amount))?;
            if amount < 0 {
                drop_empty.execute((pool, shift, span))?;
            }
        }
        Ok(())
    }
}

/// Rebuilds a pool's tallies if they disagree with its sessions, and gives the drift.
///
/// The two change in one transaction, so only another program can part them. Every session is
/// therefore visited only once after a start, and again when another connection has written.
pub(super) fn audit(connection: &Connection, pool: &str, now: Micros) -> Result<u64, Error> {
    if !needs_audit(connection, pool)? {
        return Ok(0);
    }
    let (rows, expiring, truth): (i64, i64, i64) = connection.query_row(
        "SELECT count(*), count(expires), count(*) FILTER (WHERE expires > ?) FROM sessions WHERE pool = ?",
        (now, pool),
        |row| row.try_into(),
    )?;
    connection.execute("UPDATE session_pools SET remembered = ? WHERE name = ?", (rows, pool))?;
    let sum = "SELECT coalesce(sum(count), 0) FROM session_counts WHERE pool = ?";
    let tallied: i64 = connection.query_row(sum, [pool], |row| row.get(0))?;
    let drift = live(connection, pool, now)?.abs_diff(truth.cast_unsigned());
    if drift > 0 || tallied != expiring * shifts().count() as i64 {
        connection.execute("DELETE FROM session_counts WHERE pool = ?", [pool])?;
        let mut insert = connection.prepare(
            "INSERT INTO session_counts SELECT ?1, ?2, expires >> ?2, count(*) FROM sessions
             WHERE pool = ?1 AND expires IS NOT NULL GROUP BY 3",
        )?;
        shifts().try_for_each(|shift| insert.execute((pool, shift)).map(drop))?;
    }
    Ok(drift)
}

/// The temporary table lasts as long as the writer's connection, as does the meaning of `data_version`.
fn needs_audit(connection: &Connection, pool: &str) -> Result<bool, Error> {
    let create = "CREATE TEMP TABLE IF NOT EXISTS audits (pool TEXT PRIMARY KEY, version INTEGER)";
    connection.prepare_cached(create)?.execute([])?;
    let version: i64 = connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
    let mut select = connection.prepare_cached("SELECT version FROM audits WHERE pool = ?")?;
    if select.query_row([pool], |row| row.get(0)).optional()? == Some(version) {
        return Ok(false);
    }
    connection.execute("DELETE FROM audits WHERE pool NOT IN (SELECT name FROM session_pools)", [])?;
    connection.execute("REPLACE INTO audits VALUES (?, ?)", (pool, version))?;
    Ok(true)
}
