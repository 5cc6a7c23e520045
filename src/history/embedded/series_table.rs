//! The table `series`: sorted lists of series, with some dozens to a row. One list has every series, and each
//! hour has a list of those whose last sample was in it.
//!
//! A row costs SQLite as much as fifty entries cost here, so changes come in sorted batches. An entry is the
//! number of bytes that its text shares with the one before, the rest of the text, and a [`Listing`].

use std::cmp::Ordering::{Equal, Less};

use rusqlite::{Connection, OptionalExtension, Row};

use super::verified;
use crate::history::series_cache::HourSpan;
use crate::model::{Damaged, codec};
use crate::store::Error;

/// A row is from half to one and a half times this, so that a page holds several.
const ROW_BYTES: usize = 1200;
/// An entry with a few bytes of text.
const MIN_ENTRY_BYTES: usize = 16;

/// What the index knows of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Listing {
    pub id: u32,
    pub hours: HourSpan,
}

#[derive(Clone, Copy)]
pub(super) enum List {
    All,
    LastHour(u32),
}

impl List {
    fn number(self) -> i64 {
        if let List::LastHour(hour) = self { hour.into() } else { -1 }
    }
}

/// A series' text, and its new listing. `None` removes it.
pub(super) type Change<'a> = (&'a [u8], Option<Listing>);

struct RowReader<'a> {
    bytes: &'a [u8],
    /// That of the entry that was read last.
    text: Vec<u8>,
}

impl<'a> RowReader<'a> {
    fn new(bytes: &'a [u8]) -> RowReader<'a> {
        RowReader { bytes, text: Vec::with_capacity(256) }
    }

    #[inline]
    fn next(&mut self) -> Result<Option<Listing>, Damaged> {
        if self.bytes.is_empty() {
            return Ok(None);
        }
        let (shared, rest): (usize, &[u8]) = codec::take(&mut self.bytes)?;
        self.text.truncate(shared);
        self.text.extend_from_slice(rest);
        let numbers = self.bytes.split_off(..12).ok_or(Damaged)?.as_chunks().0;
        let [id, first, last] = [0, 1, 2].map(|position| u32::from_le_bytes(numbers[position]));
        Ok(Some(Listing { id, hours: HourSpan { first, last } }))
    }
}

/// Writes the rows that take the place of one.
struct RowWriter<'a> {
    connection: &'a Connection,
    list: List,
    /// That of the old row, until a new one has taken it.
    key: Option<i64>,
    bytes: Vec<u8>,
    last_text: Vec<u8>,
    count: u32,
}

impl RowWriter<'_> {
    /// `bytes_left` is about how much will follow. A row is not ended if that would leave a small one.
    #[inline]
    fn push(&mut self, text: &[u8], Listing { id, hours }: Listing, bytes_left: usize) -> Result<(), Error> {
        let shared = common_prefix(&self.last_text, text);
        codec::put(&mut self.bytes, &shared);
        codec::put_bytes(&mut self.bytes, &text[shared..]);
        self.bytes.extend_from_slice([id, hours.first, hours.last].map(u32::to_le_bytes).as_flattened());
        self.last_text.clear();
        self.last_text.extend_from_slice(text);
        self.count += 1;
        if self.bytes.len() >= ROW_BYTES && bytes_left >= ROW_BYTES / 2 { self.end_row() } else { Ok(()) }
    }

    fn end_row(&mut self) -> Result<(), Error> {
        let (key, count, checksum) = (self.key.take(), std::mem::take(&mut self.count), crc32fast::hash(&self.bytes));
        if count > 0 {
            let mut replace = self.connection.prepare_cached("REPLACE INTO series VALUES (?, ?, ?, ?, ?, ?)")?;
            replace.execute((key, self.list.number(), &self.last_text, count, checksum, &self.bytes))?;
        } else if key.is_some() {
            self.connection.prepare_cached("DELETE FROM series WHERE key = ?")?.execute([key])?;
        }
        self.bytes.clear();
        self.last_text.clear();
        Ok(())
    }
}

#[inline]
fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0).take_while(|pair| pair.0 == pair.1);
    let start = 8 * words.count();
    start + one[start..].iter().zip(&other[start..]).take_while(|pair| pair.0 == pair.1).count()
}

/// The rows of a list, from the one that would hold a text.
const ROWS_FROM: &str =
    "SELECT key, last_text, checksum, bytes FROM series WHERE list = ? AND last_text >= ? ORDER BY last_text";
const LAST_ROW: &str = "SELECT key, NULL, checksum, bytes FROM series WHERE list = ? ORDER BY last_text DESC";

/// Visits a list's entries from the text `from` on, while `visit` gives true.
pub(super) fn scan(
    connection: &Connection,
    list: List,
    from: &[u8],
    mut visit: impl FnMut(&[u8], Listing) -> Result<bool, Error>,
) -> Result<(), Error> {
    let mut select = connection.prepare_cached(ROWS_FROM)?;
    let (mut rows, mut has_begun) = (select.query((list.number(), from))?, false);
    while let Some(row) = rows.next()? {
        let mut entries = RowReader::new(verified(row, 2, 3)?);
        while let Some(listing) = entries.next()? {
            has_begun = has_begun || *entries.text >= *from;
            if has_begun && !visit(&entries.text, listing)? {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The listing of each of these texts, which are sorted.
pub(super) fn find_sorted(connection: &Connection, texts: &[&[u8]]) -> Result<Vec<Option<Listing>>, Error> {
    let (mut select, mut found) = (connection.prepare_cached(ROWS_FROM)?, Vec::with_capacity(texts.len()));
    while let Some(first) = texts.get(found.len()) {
        let (mut rows, before) = (select.query((List::All.number(), first))?, found.len());
        let Some(row) = rows.next()? else { break };
        let mut entries = RowReader::new(verified(row, 2, 3)?);
        while found.len() < texts.len()
            && let Some(listing) = entries.next()?
        {
            let orders = texts[found.len()..].iter().map(|text| (*text).cmp(&entries.text));
            found.extend(orders.take_while(|order| order.is_le()).map(|order| order.is_eq().then_some(listing)));
        }
        if found.len() == before {
            return Err(Damaged.into());
        }
    }
    found.resize(texts.len(), None);
    Ok(found)
}

/// Makes these changes, which are sorted by text and have each text once, to all lists.
pub(super) fn apply(connection: &Connection, changes: &[Change]) -> Result<(), Error> {
    let mut by_hour = Vec::with_capacity(changes.len());
    merge(connection, List::All, changes, |(text, new), old| {
        let hour = |listing: Option<Listing>| listing.map(|listing| listing.hours.last);
        by_hour.extend(hour(old).filter(|_| hour(old) != hour(new)).map(|hour| (hour, (text, None))));
        by_hour.extend(hour(new).map(|hour| (hour, (text, new))));
    })?;
    by_hour.sort_by_key(|change| change.0);
    by_hour.chunk_by(|one, next| one.0 == next.0).try_for_each(|same| {
        let changes: Vec<Change> = same.iter().map(|change| change.1).collect();
        merge(connection, List::LastHour(same[0].0), &changes, |_, _| ())
    })
}

/// Changes one list. `observe` is given each change, with the listing that it replaces.
fn merge<'a>(
    connection: &Connection,
    list: List,
    mut changes: &[Change<'a>],
    mut observe: impl FnMut(Change<'a>, Option<Listing>),
) -> Result<(), Error> {
    let mut writer = RowWriter { connection, list, key: None, bytes: Vec::new(), last_text: Vec::new(), count: 0 };
    while let Some((first, _)) = changes.first() {
        let read = |row: &Row| Ok((row.get(0)?, row.get::<_, Option<Vec<u8>>>(1)?, verified(row, 2, 3).map(Vec::from)));
        let row = match connection.prepare_cached(ROWS_FROM)?.query_row((list.number(), first), read).optional()? {
            None => connection.prepare_cached(LAST_ROW)?.query_row([list.number()], read).optional()?,
            row => row,
        };
        let (key, last_text, bytes) = row.unwrap_or((None, None, Ok(Vec::new())));
        let is_in_row = |change: &&Change| last_text.as_ref().is_none_or(|last| *change.0 <= **last);
        let (mut own, later) = changes.split_at(1 + changes[1..].iter().take_while(is_in_row).count());
        (changes, writer.key) = (later, key);
        let bytes = bytes?;
        let mut old = RowReader::new(&bytes);
        let mut listing = old.next()?;
        loop {
            let bytes_left = old.bytes.len() + own.len() * MIN_ENTRY_BYTES;
            let order = own.first().map(|change| listing.map_or(Less, |_| change.0.cmp(&old.text)));
            match (order, listing) {
                (Some(order @ (Less | Equal)), _) => {
                    let change @ (text, new) = own[0];
                    observe(change, listing.filter(|_| order == Equal));
                    new.map_or(Ok(()), |new| writer.push(text, new, bytes_left))?;
                    own = &own[1..];
                }
                (_, Some(listing)) => writer.push(&old.text, listing, bytes_left)?,
                (_, None) => break,
            }
            if order != Some(Less) {
                listing = old.next()?;
            }
        }
        writer.end_row()?;
    }
    Ok(())
}

/// The nearest hour before or after this one that has a list.
pub(super) fn next_hour(connection: &Connection, hour: u32, is_descending: bool) -> Result<Option<u32>, Error> {
    let mut select = connection.prepare_cached(if is_descending {
        "SELECT max(list) FROM series WHERE list < ? AND list >= 0"
    } else {
        "SELECT min(list) FROM series WHERE list > ?"
    })?;
    Ok(select.query_row([hour], |row| row.get(0))?)
}

/// How many series have a sample in this hour or later.
pub(super) fn count(connection: &Connection, since_hour: u32) -> Result<u64, Error> {
    let mut select = connection.prepare_cached("SELECT coalesce(sum(count), 0) FROM series WHERE list >= ?")?;
    Ok(select.query_row([since_hour], |row| row.get::<_, i64>(0))?.cast_unsigned())
}

/// Makes the lists anew from the rows that a repair has saved. Each series is in two, so it is lost only
/// with both. Gives the highest id.
pub(super) fn rebuild(connection: &Connection) -> Result<u32, Error> {
    connection.execute_batch("CREATE TABLE saved AS SELECT bytes FROM series; DELETE FROM series")?;
    let (mut select, mut highest_id) = (connection.prepare("SELECT bytes FROM saved")?, 0);
    for bytes in select.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
        let (bytes, mut saved) = (bytes?, Vec::new());
        let mut entries = RowReader::new(&bytes);
        while let Some(listing) = entries.next()? {
            highest_id = highest_id.max(listing.id);
            saved.push((entries.text.clone(), listing));
        }
        apply(connection, &saved.iter().map(|(text, listing)| (&text[..], Some(*listing))).collect::<Vec<_>>())?;
    }
    connection.execute_batch("DROP TABLE saved")?;
    Ok(highest_id)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn entries(connection: &Connection, list: List, from: &[u8]) -> Vec<(Vec<u8>, Listing)> {
        let mut all = Vec::new();
        let keep = |text: &[u8], listing| {
            all.push((text.into(), listing));
            Ok(true)
        };
        scan(connection, list, from, keep).unwrap();
        all
    }

    #[test]
    fn behaves_as_a_map_and_is_whole_after_the_loss_of_any_one_list() {
        let (connection, mut random) = (Connection::open_in_memory().unwrap(), fastrand::Rng::with_seed(5));
        connection.execute_batch(include_str!("series_table.sql")).unwrap();
        let text = |number: usize| format!("{}.{number}", "é".repeat(if number < 9 { 999 } else { number % 7 }));
        let mut model = BTreeMap::<Vec<u8>, Listing>::new();
        for turn in 0..120 {
            let mut changes = BTreeMap::new();
            for _ in 0..random.usize(..[4, 60, 900][turn % 3]) {
                let (hours, is_kept) = (HourSpan { first: 0, last: random.u32(..3) }, random.usize(..120) >= turn);
                let listing = is_kept.then(|| Listing { id: random.u32(..), hours });
                changes.insert(text(random.usize(..2000)).into_bytes(), listing);
            }
            let texts: Vec<&[u8]> = changes.keys().map(|text| &text[..]).collect();
            let wanted: Vec<_> = texts.iter().map(|text| model.get(*text).copied()).collect();
            assert_eq!(find_sorted(&connection, &texts).unwrap(), wanted);
            apply(&connection, &texts.into_iter().zip(changes.values().copied()).collect::<Vec<_>>()).unwrap();
            model.retain(|text, _| !changes.contains_key(text));
            model.extend(changes.into_iter().filter_map(|(text, listing)| Some((text, listing?))));
            if turn % 10 == 0 {
                connection.execute("DELETE FROM series WHERE list = ?", [random.i32(-1..3)]).unwrap();
                assert_eq!(rebuild(&connection).unwrap(), model.values().map(|one| one.id).max().unwrap_or(0));
            }

            let (from, hour) = (text(random.usize(..2000)).into_bytes(), random.u32(..3));
            let mut wanted: Vec<_> = model.clone().split_off(&from).into_iter().collect();
            assert_eq!(entries(&connection, List::All, &from), wanted);
            wanted.retain(|entry| entry.1.hours.last == hour);
            assert_eq!(entries(&connection, List::LastHour(hour), &from), wanted);
            let recent = model.values().filter(|listing| listing.hours.last >= hour).count();
            assert_eq!(count(&connection, hour).unwrap(), recent as u64);
        }
    }
}
