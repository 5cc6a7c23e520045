//! The index of series: their ids, and the hours of their first and last samples.

use std::ops::Range;

use memchr::memmem::Finder;
use rusqlite::Connection;

use super::EmbeddedHistory;
use super::series_table::{self, Change, List, Listing};
use crate::history::series_cache::SeriesCache;
use crate::history::{IndexEntry, IndexFilter, IndexPage, SeriesIndex, TimeCursor, TimePage};
use crate::model::{Damaged, Series};
use crate::store::Error;
use crate::store::sqlite::with_zeroing;

const SERIES_PER_EXPIRY: usize = 5000;
/// Going on to the next hour counts as this many series of a scan's limit.
const COST_OF_AN_HOUR: usize = 8;
/// Seeking a text costs as much as looking at this many series.
const COST_OF_A_SEEK: usize = 64;

/// The listing of each series.
pub(super) fn find_all(connection: &Connection, series: &[Series<&str>]) -> Result<Vec<Option<Listing>>, Error> {
    let mut order: Vec<usize> = (0..series.len()).collect();
    order.sort_unstable_by_key(|position| series[*position]);
    let texts: Vec<&[u8]> = order.iter().map(|position| series[*position].text().as_bytes()).collect();
    let mut found = vec![None; series.len()];
    for (position, listing) in order.into_iter().zip(series_table::find_sorted(connection, &texts)?) {
        found[position] = listing;
    }
    Ok(found)
}

pub(super) fn find(connection: &Connection, series: Series<&str>) -> Result<Option<Listing>, Error> {
    Ok(series_table::find_sorted(connection, &[series.text().as_bytes()])?[0])
}

/// Makes changes that are sorted by text, and have each text once.
pub(super) fn apply<'a>(connection: &Connection, changes: impl IntoIterator<Item = Change<'a>>) -> Result<(), Error> {
    match changes.into_iter().collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        changes => with_zeroing(connection, || series_table::apply(connection, changes)),
    }
}

/// Deletes some of the series whose last sample was before `first_hour`. True if there may be more.
pub(super) fn expire(connection: &Connection, cache: &mut SeriesCache, first_hour: u32) -> Result<bool, Error> {
    let (mut expired, mut next) = (Vec::new(), Some(0));
    while let Some(hour) = next.filter(|hour| *hour < first_hour && expired.len() < SERIES_PER_EXPIRY) {
        series_table::scan(connection, List::LastHour(hour), b"", |text, listing| {
            expired.push((Series::from_text(Box::<str>::from(text_of(text)?)), listing.id));
            Ok(expired.len() < SERIES_PER_EXPIRY)
        })?;
        next = series_table::next_hour(connection, hour, false)?;
    }
    expired.sort_unstable();
    apply(connection, expired.iter().map(|(series, _)| (series.text().as_bytes(), None)))?;
    for (series, id) in &expired {
        connection.prepare_cached("DELETE FROM gauges WHERE id = ?")?.execute([id])?;
        if cache.is_listed(series.borrowed(), 0) {
            *cache = SeriesCache::default();
        }
    }
    Ok(expired.len() == SERIES_PER_EXPIRY)
}

/// Makes the index agree with itself and with the other tables, after rows were lost.
pub(super) fn after_repair(connection: &Connection) -> Result<(), Error> {
    let highest_id = with_zeroing(connection, || series_table::rebuild(connection))?;
    Ok(connection.execute(include_str!("after_repair.sql"), [highest_id]).map(drop)?)
}

fn text_of(bytes: &[u8]) -> Result<&str, Damaged> {
    str::from_utf8(bytes).map_err(|_| Damaged)
}

fn entry_of(text: &[u8], Listing { id, hours }: Listing) -> Result<IndexEntry, Damaged> {
    let series = Series::from_text(text_of(text)?.into());
    Ok(IndexEntry { series, id: Some(id), first_hour: hours.first, last_hour: hours.last })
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
    let (mut found, substrings) = (Vec::new(), filter.substrings.iter().map(Finder::new).collect::<Vec<_>>());
    // Tags are in order of keys, so a run of series with another value can be skipped. The run that is
    // waited for doubles with each skip, in case they gain nothing.
    let (mut from, mut misses, mut patience) = (start_of(&filter.prefix, &cursor.after), 0, COST_OF_A_SEEK);
    while limit > 0 {
        let mut skip_to = None;
        series_table::scan(connection, List::LastHour(cursor.hour), from.as_bytes(), |text, listing| {
            if !text.starts_with(filter.prefix.as_bytes()) {
                return Ok(false);
            }
            let lacking = substrings.iter().position(|part| part.find(text).is_none());
            if lacking.is_none() {
                found.push(entry_of(text, listing)?);
            }
            (limit, misses) = (limit - 1, lacking.map_or(0, |_| misses + 1));
            if limit == 0 {
                cursor.after = text_of(text)?.into();
            } else if let Some(part) = lacking.filter(|_| misses >= patience) {
                (misses, patience) = (0, 2 * patience);
                skip_to = Series::skip_towards(text_of(text)?, &filter.substrings[part]);
            }
            Ok(limit > 0 && skip_to.is_none())
        })?;
        if let Some(next) = skip_to {
            from = next;
        } else if limit > 0 {
            let Some(hour) = series_table::next_hour(connection, cursor.hour, cursor.is_descending)? else {
                return Ok((found, None));
            };
            (cursor.hour, cursor.after, limit) = (hour, String::new(), limit.saturating_sub(COST_OF_AN_HOUR));
            from.clone_from(&filter.prefix);
        }
    }
    Ok((found, Some(cursor)))
}

impl SeriesIndex for EmbeddedHistory {
    fn list_entries(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<IndexPage<IndexEntry>, Error> {
        self.db.read_blocking(|connection| {
            let (from, mut page) =
                (start_of(prefix, after.unwrap_or_default()), IndexPage { series: vec![], more: false });
            series_table::scan(connection, List::All, from.as_bytes(), |text, listing| {
                let has_prefix = text.starts_with(prefix.as_bytes());
                page.more = has_prefix && page.series.len() == limit;
                if has_prefix && !page.more {
                    page.series.push(entry_of(text, listing)?);
                }
                Ok(has_prefix && !page.more)
            })?;
            Ok(page)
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
        let mut listed: Vec<bool> = series.iter().map(|series| state.series.is_listed(*series, since_hour)).collect();
        let unknown: Vec<_> = series.iter().zip(&listed).filter(|pair| !pair.1).map(|pair| *pair.0).collect();
        let found = self.db.read_blocking(|connection| find_all(connection, &unknown))?;
        for (is_listed, listing) in listed.iter_mut().filter(|is_listed| !**is_listed).zip(found) {
            *is_listed = listing.is_some_and(|listing| listing.hours.last >= since_hour);
        }
        Ok(listed)
    }

    fn count(&self, since_hour: u32) -> Result<u64, Error> {
        self.db.read_blocking(|connection| series_table::count(connection, since_hour))
    }
}
