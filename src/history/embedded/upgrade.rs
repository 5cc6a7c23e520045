//! Moves the buckets of format 1 into the head, from where compaction takes them like any others.

use foldhash::HashMap;
use rusqlite::Connection;

use super::head::Head;
use super::index;
use super::series_table::Listing;
use crate::clock;
use crate::history::RetentionRecord;
use crate::history::block::HeadEntry;
use crate::history::coverage::metadata_of;
use crate::history::upgrade::{RetentionUse, SeenHours, coverage};
use crate::model::{Damaged, Retention, Step, Steps, Value, codec};
use crate::store::Error;
use crate::store::sqlite::with_zeroing;

struct Mover<'a> {
    connection: &'a Connection,
    head: Head,
    /// By series id.
    hours: HashMap<u32, SeenHours>,
    /// The first bucket of each step.
    oldest: [Option<u32>; 3],
}

impl Mover<'_> {
    fn add(&mut self, id: u32, minute: u32, steps: Steps, value: &[u8]) -> Result<(), Error> {
        let value = Value::decode(value)?;
        for step in steps.iter() {
            let (index, oldest) = (step.bucket_of(minute).index, &mut self.oldest[step as usize]);
            *oldest = Some(oldest.map_or(index, |oldest| oldest.min(index)));
            self.hours.entry(id).or_insert(SeenHours::NONE).add(step.bucket_of(minute));
        }

        self.head.add(id, HeadEntry { minute, steps, value }, clock::now());
        if self.head.is_full() { self.head.flush(self.connection, 0) } else { Ok(()) }
    }
}

/// A key of `cells` is two bits of step, 28 of bucket, one that marks a sketch, and the sketch's id or
/// a 64th of the others'. A row is pairs of a slot and a value.
fn move_cells(mover: &mut Mover) -> Result<(), Error> {
    let mut select = mover.connection.prepare("SELECT key, slots FROM cells ORDER BY key")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let key = row.get::<_, i64>(0)?.cast_unsigned();
        let bucket = Step::ALL[(key >> 61) as usize % 3].bucket((key >> 33) as u32 % (1 << 28));
        for pair in codec::records(row.get_ref(1)?.as_blob().map_err(|_| Damaged)?, codec::take::<(u8, &[u8])>) {
            let (slot, value) = pair?;
            let id = if key >> 32 & 1 == 1 { key as u32 } else { (key as u32) << 6 | u32::from(slot) };
            mover.add(id, bucket.first_minute(), [bucket.step].into_iter().collect(), value)?;
        }
    }
    Ok(())
}

fn move_series(connection: &Connection, hours: &HashMap<u32, SeenHours>) -> Result<(), Error> {
    let mut select = connection.prepare("SELECT text, id FROM old_series ORDER BY text")?;
    let series: Vec<(String, u32)> = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let listing = |id| Listing { id, hours: hours.get(&id).unwrap_or(&SeenHours::NONE).span() };
    index::apply(connection, series.iter().map(|(text, id)| (text.as_bytes(), Some(listing(*id)))))
}

/// An entry of format 1's journal is an id and a minute of four bytes each, its steps, and its value.
fn journal_entry<'a>(bytes: &mut &'a [u8]) -> Result<(u32, u32, Steps, &'a [u8]), Damaged> {
    let (id, minute, steps, value): ([u8; 4], [u8; 4], u8, _) = codec::take(bytes)?;
    Ok((u32::from_le_bytes(id), u32::from_le_bytes(minute), Steps::from_bits(steps), value))
}

/// Whether every value in a row of format 1 can be read.
pub(super) fn is_intact(table: &str, row: &rusqlite::Row) -> bool {
    let blob = |column| row.get_ref(column).ok().and_then(|value| value.as_blob().ok());
    let decodes = |value: Result<&[u8], Damaged>| value.and_then(Value::decode).is_ok();
    match table {
        "cells" => blob("slots").is_some_and(|slots| {
            codec::records(slots, codec::take::<(u8, _)>).all(|pair| decodes(pair.map(|pair| pair.1)))
        }),
        "journal" => blob("entries").is_some_and(|entries| {
            codec::records(entries, journal_entry).all(|entry| decodes(entry.map(|entry| entry.3)))
        }),
        _ => true,
    }
}

/// Runs after `upgrade.sql`, in the same transaction.
pub(super) fn move_buckets(connection: &Connection) -> Result<(), Error> {
    let mut mover = Mover { connection, head: Head::default(), hours: HashMap::default(), oldest: [None; 3] };
    move_cells(&mut mover)?;
    for entries in connection
        .prepare("SELECT entries FROM old_journal ORDER BY place")?
        .query_map([], |row| row.get::<_, Vec<u8>>(0))?
    {
        codec::records(&entries?, journal_entry).try_for_each(|entry| {
            entry.map_err(Error::from).and_then(|(id, minute, steps, value)| mover.add(id, minute, steps, value))
        })?;
    }
    mover.head.flush(connection, 0)?;

    move_series(connection, &mover.hours)?;

    let mut select = connection.prepare("SELECT step, length, used FROM retentions")?;
    let uses =
        select.query_map([], |row| Ok((Step::ALL[usize::from(row.get::<_, u8>(0)?) % 3], row.get(1)?, row.get(2)?)))?;
    let uses: Vec<RetentionUse> = uses.collect::<Result<_, _>>()?;
    let last_write = uses.iter().map(|used| used.2).max().unwrap_or(0);
    let retention =
        RetentionRecord::from_format_1(&uses, &|_| last_write).map_or(Retention::UNKNOWN, |record| record.retention);
    for value in metadata_of(&coverage(mover.oldest, &retention, last_write)) {
        connection.execute("INSERT INTO metadata VALUES (?, ?)", value)?;
    }
    drop(select);
    with_zeroing(connection, || Ok(connection.execute_batch("DROP TABLE old_series")?))?;
    Ok(connection
        .execute_batch("DROP TABLE cells; DROP TABLE old_journal; DROP TABLE retentions; DROP TABLE origins")?)
}
