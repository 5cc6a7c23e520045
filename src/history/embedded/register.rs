//! Gives the series of a batch their ids, and lists them in the index. Most are found in the cache.

use rusqlite::Connection;

use super::index::{find, set_hours};
use crate::history::series_cache::{CachedSeries, Fingerprint, HourSpan, SeriesCache};
use crate::history::targets::TargetBuckets;
use crate::model::{Damaged, Entry, Micros, Series};
use crate::store::Error;
use crate::store::sqlite::with_zeroing;

const PREFETCHED_TOGETHER: usize = 64;

/// An entry's position in its batch, and the id of its series. They sort by id, and then by position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListedEntry(u64);

impl ListedEntry {
    fn new(id: u32, position: usize) -> ListedEntry {
        ListedEntry(u64::from(id) << 32 | position as u64)
    }

    pub fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn position(self) -> usize {
        self.0 as u32 as usize
    }
}

/// An entry whose series is to be listed with samples in `hours`.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    position: usize,
    series: Series<&'a str>,
    fingerprint: Fingerprint,
    hours: HourSpan,
}

/// Lists the series of these entries, each of which comes with its position. Gives them in any order.
pub(super) fn register<'a>(
    connection: &Connection,
    cache: &mut SeriesCache,
    mut entries: impl Iterator<Item = (usize, Entry<'a>)>,
    now: Micros,
) -> Result<Vec<ListedEntry>, Error> {
    cache.clear_if_due(now);
    let (mut listed, mut missing) = (Vec::with_capacity(entries.size_hint().1.unwrap_or(0)), Vec::new());
    let mut group = Vec::with_capacity(PREFETCHED_TOGETHER);
    loop {
        group.extend(entries.by_ref().take(PREFETCHED_TOGETHER).map(|(position, entry)| Wanted {
            position,
            series: entry.series,
            fingerprint: cache.fingerprint(entry.series),
            hours: TargetBuckets::of(&entry).hours(),
        }));
        if group.is_empty() {
            break;
        }
        cache.prefetch(group.iter().map(|wanted| wanted.fingerprint));
        for wanted in group.drain(..) {
            match cache.get(wanted.fingerprint) {
                Some(cached) if cached.hours.with(wanted.hours) == cached.hours => {
                    listed.push(ListedEntry::new(cached.detail, wanted.position));
                }
                _ => missing.push(wanted),
            }
        }
    }
    if !missing.is_empty() {
        with_zeroing(connection, || list_missing(connection, cache, missing, &mut listed))?;
    }
    Ok(listed)
}

fn list_missing(
    connection: &Connection,
    cache: &mut SeriesCache,
    mut missing: Vec<Wanted>,
    listed: &mut Vec<ListedEntry>,
) -> Result<(), Error> {
    // In the table's order, neighbours share pages. By type first, they get ids that fill their groups.
    missing.sort_by_cached_key(|wanted| (wanted.series.kind(), wanted.series));
    let mut next_id: u32 =
        connection.prepare_cached("SELECT next_series_id FROM store")?.query_row([], |row| row.get(0))?;
    let mut insert = connection
        .prepare_cached("INSERT OR IGNORE INTO series (text, id, first_hour, last_hour) VALUES (?, ?, ?, ?)")?;
    for same in missing.chunk_by(|one, next| one.series == next.series) {
        let Wanted { series, fingerprint, .. } = same[0];
        let mut hours = same.iter().fold(HourSpan::EMPTY, |hours, wanted| hours.with(wanted.hours));
        let id = if cache.get(fingerprint).is_none()
            && insert.execute((series.text(), next_id, hours.first, hours.last))? == 1
        {
            next_id = next_id.checked_add(1).ok_or_else(|| {
                Error::Unusable("history.db has no id left for a new series; migrate to a new store".into())
            })?;
            next_id - 1
        } else {
            let (id, stored) = find(connection, series)?.ok_or(Damaged)?;
            hours = hours.with(stored);
            if hours != stored {
                set_hours(connection, series, hours)?;
            }
            id
        };
        *cache.entry(fingerprint) = CachedSeries { hours, detail: id };
        listed.extend(same.iter().map(|wanted| ListedEntry::new(id, wanted.position)));
    }
    Ok(connection.prepare_cached("UPDATE store SET next_series_id = ?")?.execute([next_id]).map(drop)?)
}
