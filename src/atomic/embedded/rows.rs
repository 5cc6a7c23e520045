//! The `atomics` table as one transaction sees it. An expired row is absent, and a row that changes
//! many times is written once.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};
use serde::{Serialize, de::DeserializeOwned};

use crate::atomic::store::{Millis, ObjectType};
use crate::model::{Micros, Pattern};
use crate::store::{Error, StoreClock};

/// A transaction deletes up to this many expired rows more than it writes, so they cannot pile up.
const EXTRA_DELETES: usize = 256;
const NAMES_PER_PAGE: i64 = 500;

/// The `kind` and `name` columns.
pub(super) type RowKey = (&'static str, String);
/// A state, and when it expires.
pub(super) type Row<T> = (T, Option<Millis>);

pub(super) struct Rows<'a> {
    connection: &'a Connection,
    /// In store time, as every expiry is.
    pub now: Millis,
    /// How far the wall clock is ahead of store time.
    pub clock_offset: Millis,
    /// When the table last lost rows to file damage.
    pub last_loss: Option<Micros>,
    /// The count of all numbers issued, if this transaction has added to it.
    pub issued: i64,
    changed: HashMap<RowKey, Option<Row<Vec<u8>>>>,
}

fn damaged(error: postcard::Error) -> Error {
    Error::Unavailable(format!("state.db has a damaged row: {error}"))
}

impl<'a> Rows<'a> {
    pub fn new(connection: &'a Connection, clock: &dyn StoreClock, last_loss: Option<Micros>) -> Rows<'a> {
        let (now, clock_offset) = (clock.store_time() / 1000, clock.offset() / 1000);
        Rows { connection, now, clock_offset, last_loss, issued: 0, changed: HashMap::default() }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &RowKey) -> Result<Option<Row<T>>, Error> {
        let decode = |row: &Option<Row<Vec<u8>>>| {
            let live = row.as_ref().filter(|row| row.1.is_none_or(|expires| expires > self.now));
            live.map(|(bytes, expires)| Ok((postcard::from_bytes(bytes).map_err(damaged)?, *expires))).transpose()
        };
        if let Some(row) = self.changed.get(key) {
            return decode(row);
        }
        let mut select =
            self.connection.prepare_cached("SELECT state, expires FROM atomics WHERE kind = ? AND name = ?")?;
        decode(&select.query_row((key.0, &key.1), |row| row.try_into()).optional()?)
    }

    /// A key may come twice, and its row may be absent.
    pub fn keys_with_prefix(&self, kind: &'static str, prefix: &str) -> Result<Vec<RowKey>, Error> {
        let sql = "SELECT name FROM atomics WHERE kind = ?1 AND name >= ?2 AND name < ?2 || char(1114111)";
        let mut select = self.connection.prepare_cached(sql)?;
        let stored = select.query_map((kind, prefix), |row| Ok((kind, row.get(0)?)))?;
        let changed = self.changed.keys().filter(|key| key.0 == kind && key.1.starts_with(prefix)).cloned().map(Ok);
        Ok(stored.chain(changed).collect::<Result<_, _>>()?)
    }

    pub fn put(&mut self, key: RowKey, state: &impl Serialize, expires: Option<Millis>) -> Result<(), Error> {
        self.changed.insert(key, Some((postcard::to_stdvec(state).map_err(damaged)?, expires)));
        Ok(())
    }

    pub fn remove(&mut self, key: RowKey) {
        self.changed.insert(key, None);
    }

    pub fn finish(self) -> Result<(), Error> {
        let statement = |sql| self.connection.prepare_cached(sql);
        let mut replace = statement("INSERT OR REPLACE INTO atomics VALUES (?, ?, ?, ?)")?;
        let mut delete = statement("DELETE FROM atomics WHERE kind = ? AND name = ?")?;
        for ((kind, name), row) in &self.changed {
            match row {
                Some((state, expires)) => replace.execute((kind, name, state, expires))?,
                None => delete.execute((kind, name))?,
            };
        }
        if !self.changed.is_empty() {
            // As one DELETE with a subquery, this would read the whole table.
            let mut select =
                statement("SELECT kind, name FROM atomics INDEXED BY atomics_by_expiry WHERE expires <= ?")?;
            let expired = select.query_map([self.now], |row| <(String, String)>::try_from(row))?;
            for key in expired.take(self.changed.len() + EXTRA_DELETES).collect::<Result<Vec<_>, _>>()? {
                delete.execute(key)?;
            }
        }
        Ok(())
    }
}

/// A page of names, in order.
pub(super) fn names(connection: &Connection, kind: ObjectType, after: &str) -> Result<Vec<String>, Error> {
    let mut select =
        connection.prepare_cached("SELECT name FROM atomics WHERE kind = ? AND name > ? ORDER BY name LIMIT ?")?;
    Ok(select.query_map((kind.name(), after, NAMES_PER_PAGE), |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// The first names after `after` of the counters that match, and that have not expired by `now`.
pub(super) fn counters(
    connection: &Connection,
    pattern: &Pattern,
    after: &str,
    limit: usize,
    now: Millis,
) -> Result<Vec<String>, Error> {
    let mut select = connection.prepare_cached(
        "SELECT name FROM atomics WHERE kind = 'counter' AND name >= ? AND coalesce(expires > ?, true) ORDER BY name",
    )?;
    let names = select.query_map((after.max(pattern.prefix()), now), |row| row.get::<_, String>(0))?;
    let names = names.take_while(|name| name.as_ref().map_or(true, |name| name.starts_with(pattern.prefix())));
    let names = names.filter(|name| name.as_ref().map_or(true, |name| name != after && pattern.matches(name)));
    Ok(names.take(limit).collect::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_deletes_a_bounded_number_of_expired_rows_and_no_others() {
        let connection = &Connection::open_in_memory().unwrap();
        connection.execute_batch(crate::atomic::embedded::TABLES.format_1).unwrap();
        let write = |now, names: std::ops::Range<usize>, expires| {
            let mut rows =
                Rows { connection, now, clock_offset: 0, last_loss: None, issued: 0, changed: HashMap::default() };
            names.for_each(|name| rows.put(("lock", name.to_string()), &(), expires).unwrap());
            rows.finish().unwrap();
            connection.query_row("SELECT count(*) FROM atomics", [], |row| row.get::<_, i64>(0)).unwrap()
        };
        assert_eq!([write(0, 0..300, Some(10)), write(9, 300..310, Some(11))], [300, 310]);
        assert_eq!([write(10, 0..1, None), write(10, 0..1, None)], [310 - 1 - EXTRA_DELETES as i64, 11]);
    }
}
