//! Applied batches, kept on disk until the memory that they were merged into has been written.
//!
//! A batch is one row, so a flush costs one write however many series it holds. Rows are read only
//! at start-up. A row is a column each of ids, of minutes with their steps, and of lengths, and then the values.

use rusqlite::Connection;

use super::verified;
use crate::history::block::integers;
use crate::model::{Damaged, Micros, Minute, Steps, codec};
use crate::store::Error;

/// A merged batch of the spool is smaller than this.
const MAX_VALUE_BYTES: usize = 1 << 30;
const KEPT_ENTRIES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct JournalRow {
    /// Ids, minutes with their steps, and lengths.
    columns: [Vec<i64>; 3],
    values: Vec<u8>,
}

pub(super) struct JournalEntry<'a> {
    /// That of its series.
    pub id: u32,
    pub minute: Minute,
    pub steps: Steps,
    pub value: &'a [u8],
}

impl JournalRow {
    /// It keeps its room, unless that is more than a flush needs.
    pub fn clear(&mut self) {
        if self.columns[0].len() > KEPT_ENTRIES || self.values.len() > 32 * KEPT_ENTRIES {
            *self = JournalRow::default();
        }
        self.columns.iter_mut().for_each(Vec::clear);
        self.values.clear();
    }

    #[inline]
    pub fn push(&mut self, JournalEntry { id, minute, steps, value }: JournalEntry) {
        let [ids, times, lengths] = &mut self.columns;
        ids.push(id.into());
        times.push(i64::from(minute) << 3 | i64::from(steps.bits()));
        lengths.push(value.len() as i64);
        self.values.extend_from_slice(value);
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<JournalEntry<'_>, Damaged>> {
        let ([ids, times, lengths], mut values) = (&self.columns, &self.values[..]);
        ids.iter().zip(times).zip(lengths).map(move |((&id, &time), &length)| {
            let value = values.split_off(..length as usize).ok_or(Damaged)?;
            Ok(JournalEntry {
                id: id as u32,
                minute: (time >> 3) as Minute,
                steps: Steps::from_bits(time as u8),
                value,
            })
        })
    }

    /// Gives the bytes that it wrote.
    pub fn write(&self, connection: &Connection, now: Micros) -> Result<usize, Error> {
        let mut bytes = Vec::new();
        codec::put(&mut bytes, &self.columns[0].len());
        self.columns.iter().for_each(|column| integers::put(&mut bytes, column));
        codec::put_compressed(&mut bytes, &self.values);
        let mut insert =
            connection.prepare_cached("INSERT INTO journal (written, checksum, bytes) VALUES (?, ?, ?)")?;
        insert.execute((now, crc32fast::hash(&bytes), &bytes))?;
        Ok(bytes.len())
    }

    fn decode(mut bytes: &[u8]) -> Result<JournalRow, Damaged> {
        let (len, mut row) = (codec::take(&mut bytes)?, JournalRow::default());
        row.columns.iter_mut().try_for_each(|column| integers::take(&mut bytes, len)?.decode(0..len, column))?;
        row.values = codec::take_compressed(&mut bytes, MAX_VALUE_BYTES)?;
        Ok(row)
    }
}

/// Visits each row, oldest first, with the time at which it was applied.
pub(super) fn replay(
    connection: &Connection,
    mut visit: impl FnMut(&JournalRow, Micros) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut select = connection.prepare("SELECT written, checksum, bytes FROM journal ORDER BY key")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        visit(&JournalRow::decode(verified(row, 1, 2)?)?, row.get(0)?)?;
    }
    Ok(())
}
