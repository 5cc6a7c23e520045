//! The table of series: their ids, and the hours of their first and last samples.

use std::ops::Range;

use memchr::memmem::Finder;
use rusqlite::{Connection, OptionalExtension, Row};

use super::EmbeddedHistory;
use crate::history::series_cache::{HourSpan, SeriesCache};
use crate::history::{IndexEntry, IndexFilter, IndexPage, SeriesIndex, TimeCursor, TimePage};
use crate::model::{Damaged, Series};
use crate::store::Error;

const SERIES_PER_EXPIRY: i64 = 5000;
/// Finding the next hour costs as much as looking at this many series.
const COST_OF_A_SEEK: usize = 8;

/// A series' id, and its hours.
pub(super) fn find(connection: &Connection, series: Series<&str>) -> Result<Option<(u32, HourSpan)>, Error> {
    let mut select = connection.prepare_cached("SELECT id, first_hour, last_hour FROM series WHERE text = ?")?;
    let read = |row: &Row| Ok((row.get(0)?, HourSpan { first: row.get(1)?, last: row.get(2)? }));
    Ok(select.query_row([series.text()], read).optional()?)
}

pub(super) fn set_hours(connection: &Connection, series: Series<&str>, hours: HourSpan) -> Result<(), Error> {
    let mut update = connection.prepare_cached("UPDATE series SET first_hour = ?, last_hour = ? WHERE text = ?")?;
    Ok(update.execute((hours.first, hours.last, series.text())).map(drop)?)
}

/// Deletes some of the series whose last sample was before `first_hour`. True if there may be more.
pub(super) fn expire(connection: &Connection, cache: &mut SeriesCache, first_hour: u32) -> Result<bool, Error> {
    let mut select = connection.prepare_cached("SELECT text, id FROM series WHERE last_hour < ? LIMIT ?")?;
    let expired: Vec<(String, u32)> =
        select.query_map((first_hour, SERIES_PER_EXPIRY), |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (text, id) in &expired {
        connection.prepare_cached("DELETE FROM series WHERE text = ?")?.execute([text])?;
        connection.prepare_cached("DELETE FROM gauges WHERE id = ?")?.execute([id])?;
        if cache.is_listed(Series::from_text(text), 0) {
            *cache = SeriesCache::default();
        }
    }
    Ok(expired.len() as i64 == SERIES_PER_EXPIRY)
}

fn text_of<'a>(row: &'a Row) -> Result<&'a str, Error> {
    Ok(row.get_ref(0)?.as_str().map_err(|_| Damaged)?)
}

fn entry_of(row: &Row, text: &str) -> Result<IndexEntry, Error> {
    Ok(IndexEntry {
        series: Series::from_text(text.into()),
        id: row.get(1)?,
        first_hour: row.get(2)?,
        last_hour: row.get(3)?,
    })
}

/// The least text that is after `after` and does not sort before `prefix`.
fn start_of(prefix: &str, after: &str) -> String {
    if after >= prefix { format!("{after}\0") } else { prefix.into() }
}

fn scan_by_time(
    connection: &Connection,
    filter: &IndexFilter,
    mut cursor: TimeCursor,
    mut limit: usize,
) -> Result<TimePage, Error> {
    let mut select = connection.prepare_cached(
        "SELECT text, id, first_hour, last_hour FROM series INDEXED BY series_by_time WHERE last_hour = ? AND text >= ? ORDER BY text",
    )?;
    let mut next_hour = connection.prepare_cached(if cursor.is_descending {
        "SELECT max(last_hour) FROM series WHERE last_hour < ?"
    } else {
        "SELECT min(last_hour) FROM series WHERE last_hour > ?"
    })?;
    let (mut found, substrings) = (Vec::new(), filter.substrings.iter().map(Finder::new).collect::<Vec<_>>());
    // Tags are in order of keys, so a run of series with another value can be skipped. The run that is
    // waited for doubles with each skip, in case they gain nothing.
    let (mut from, mut misses, mut patience) = (start_of(&filter.prefix, &cursor.after), 0, COST_OF_A_SEEK);
    'seek: while limit > 0 {
        let mut rows = select.query((cursor.hour, &from))?;
        while let Some(row) = rows.next()?
            && let text = row.get_ref(0)?.as_bytes().map_err(|_| Damaged)?
            && text.starts_with(filter.prefix.as_bytes())
        {
            let lacking = substrings.iter().position(|part| part.find(text).is_none());
            if lacking.is_none() {
                found.push(entry_of(row, text_of(row)?)?);
            }
            (limit, misses) = (limit - 1, lacking.map_or(0, |_| misses + 1));
            if limit == 0 {
                return Ok((found, Some(TimeCursor { after: text_of(row)?.into(), ..cursor })));
            } else if let Some(part) = lacking.filter(|_| misses >= patience) {
                (misses, patience) = (0, 2 * patience);
                if let Some(next) = Series::skip_towards(text_of(row)?, &filter.substrings[part]) {
                    from = next;
                    continue 'seek;
                }
            }
        }

        let Some(hour) = next_hour.query_row([cursor.hour], |row| row.get(0))? else { return Ok((found, None)) };
        (cursor.hour, cursor.after, limit) = (hour, String::new(), limit.saturating_sub(COST_OF_A_SEEK));
        from.clone_from(&filter.prefix);
    }
    Ok((found, Some(cursor)))
}

impl SeriesIndex for EmbeddedHistory {
    fn list_entries(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<IndexPage<IndexEntry>, Error> {
        self.db.read_blocking(|connection| {
            let mut select = connection
                .prepare_cached("SELECT text, id, first_hour, last_hour FROM series WHERE text >= ? ORDER BY text")?;
            let (mut rows, mut series) = (select.query([start_of(prefix, after.unwrap_or_default())])?, Vec::new());
            while let Some(row) = rows.next()?
                && let text = text_of(row)?
                && text.starts_with(prefix)
            {
                if series.len() == limit {
                    return Ok(IndexPage { series, more: true });
                }
                series.push(entry_of(row, text)?);
            }
            Ok(IndexPage { series, more: false })
        })
    }

    fn partitions(&self, _: &str) -> Range<usize> {
        0..1
    }

    fn scan_by_time(&self, filter: &IndexFilter, cursors: &[TimeCursor], limit: usize) -> Result<Vec<TimePage>, Error> {
        self.db.read_blocking(|connection| {
            cursors.iter().map(|cursor| scan_by_time(connection, filter, cursor.clone(), limit)).collect()
        })
    }

    fn contains(&self, series: &[Series<&str>], since_hour: u32) -> Result<Vec<bool>, Error> {
        let state = self.read_state()?;
        let is_listed = |connection: &Connection, series| {
            Ok(state.series.is_listed(series, since_hour)
                || find(connection, series)?.is_some_and(|found| found.1.last >= since_hour))
        };
        self.db.read_blocking(|connection| series.iter().map(|series| is_listed(connection, *series)).collect())
    }

    fn count(&self, since_hour: u32) -> Result<u64, Error> {
        self.db.read_blocking(|connection| {
            let mut select = connection.prepare_cached("SELECT count(*) FROM series WHERE last_hour >= ?")?;
            Ok(select.query_row([since_hour], |row| row.get::<_, i64>(0))?.cast_unsigned())
        })
    }
}
