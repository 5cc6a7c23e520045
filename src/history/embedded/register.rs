//! Gives the series of a batch their ids, and lists them in the index. Most are found in the cache.

use rusqlite::Connection;

use super::index;
use super::series_table::{Listing, find_sorted};
use crate::history::series_cache::{CachedSeries, Fingerprint, HourSpan, SeriesCache};
use crate::history::targets::TargetBuckets;
use crate::model::{Entry, Kind, Micros, Series};
use crate::store::Error;

const PREFETCHED_TOGETHER: usize = 64;
const PREFETCH_DISTANCE: usize = 8;
/// So few are listed at a time that their buffers come from the heap, and not as new pages from the kernel.
const LISTED_TOGETHER: usize = 4096;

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
    missing.sort_unstable_by_key(|wanted| wanted.series);
    missing.chunks(LISTED_TOGETHER).try_for_each(|missing| list_missing(connection, cache, missing, &mut listed))?;
    Ok(listed)
}

/// `missing` is sorted by series.
fn list_missing(
    connection: &Connection,
    cache: &mut SeriesCache,
    missing: &[Wanted],
    listed: &mut Vec<ListedEntry>,
) -> Result<(), Error> {
    let by_series: Vec<&[Wanted]> = missing.chunk_by(|one, next| one.fingerprint == next.fingerprint).collect();
    let texts: Vec<&[u8]> = by_series.iter().map(|same| same[0].series.text().as_bytes()).collect();
    let stored = find_sorted(connection, &texts)?;
    let new = by_series.iter().zip(&stored).filter(|pair| pair.1.is_none());
    let (mut next_ids, mut changes) = (take_ids(connection, new.map(|pair| pair.0[0].series.kind()))?, Vec::new());
    for (position, (same, stored)) in by_series.iter().zip(stored).enumerate() {
        by_series
            .get(position + PREFETCH_DISTANCE)
            .into_iter()
            .for_each(|later| cache.prefetch_room(later[0].fingerprint));
        let Listing { id, hours } = stored.unwrap_or_else(|| {
            let next = &mut next_ids[same[0].series.kind() as usize];
            Listing { id: std::mem::replace(next, *next + 1), hours: HourSpan::EMPTY }
        });
        let listing = Listing { id, hours: same.iter().fold(hours, |hours, wanted| hours.with(wanted.hours)) };
        if stored != Some(listing) {
            changes.push((texts[position], Some(listing)));
        }
        *cache.entry(same[0].fingerprint) = CachedSeries { hours: listing.hours, detail: id };
        listed.extend(same.iter().map(|wanted| ListedEntry::new(id, wanted.position)));
    }
    index::apply(connection, changes)
}

/// Takes an id for each new series, and gives the first for each [`Kind`]. A type's ids are in a run, which fills its groups.
fn take_ids(connection: &Connection, new: impl Iterator<Item = Kind>) -> Result<[u32; 4], Error> {
    let mut counts = [0; 4];
    new.for_each(|kind| counts[kind as usize] += 1);
    if counts == [0; 4] {
        return Ok(counts);
    }
    let mut next: u32 =
        connection.prepare_cached("SELECT next_series_id FROM store")?.query_row([], |row| row.get(0))?;
    let end = next
        .checked_add(counts.iter().sum())
        .ok_or_else(|| Error::Unusable("history.db has no id left for a new series; migrate to a new store".into()))?;
    connection.prepare_cached("UPDATE store SET next_series_id = ?")?.execute([end])?;
    Ok(counts.map(|count| {
        next += count;
        next - count
    }))
}
