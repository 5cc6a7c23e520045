//! Applied batches on their way into the cells.
//!
//! A batch is one row here, so a flush costs one write however many series it holds. Many flushes
//! are then folded together, and until they are, a read adds them to the cells.

use rusqlite::Connection;

use super::cells::{Additions, Seat};
use crate::model::{Damaged, Micros, Minute, SECOND, Steps, Value, codec};
use crate::store::Error;

/// These bound the memory of a fold, and what each read must go through.
const MOST_AGE: Micros = 15 * SECOND;
const MOST_BYTES: i64 = 16 << 20;
const MOST_RECORDS: i64 = 300_000;

/// An entry with its series' id, and a gauge's deltas already resolved.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record<'a> {
    pub id: u32,
    pub minute: Minute,
    pub steps: Steps,
    pub value: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_le_bytes());
        out.extend_from_slice(&self.minute.to_le_bytes());
        out.push(self.steps.bits());
        codec::put_bytes(out, self.value);
    }

    #[inline]
    fn take(bytes: &mut &'a [u8]) -> Result<Record<'a>, Damaged> {
        let (&[a, b, c, d, e, f, g, h, steps], rest) = bytes.split_first_chunk().ok_or(Damaged)?;
        *bytes = rest;
        let (id, minute) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h]));
        Ok(Record { id, minute, steps: Steps::from_bits(steps), value: codec::take(bytes)? })
    }
}

pub(super) fn append(connection: &Connection, records: &[u8], count: u64, now: Micros) -> Result<(), Error> {
    let mut insert = connection.prepare_cached("INSERT INTO journal (written, count, entries) VALUES (?, ?, ?)")?;
    insert.execute((now, count as i64, records))?;
    Ok(())
}

fn for_each_row(connection: &Connection, mut visit: impl FnMut(&[u8]) -> Result<(), Damaged>) -> Result<(), Error> {
    let mut select = connection.prepare_cached("SELECT entries FROM journal ORDER BY place")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        visit(row.get_ref(0)?.as_blob().map_err(|_| Damaged)?)?;
    }
    Ok(())
}

/// Oldest first.
pub(super) fn read(connection: &Connection, mut visit: impl FnMut(Record)) -> Result<(), Error> {
    for_each_row(connection, |row| codec::records(row, Record::take).try_for_each(|record| record.map(&mut visit)))
}

pub(super) fn fold_if_due(connection: &Connection, now: Micros) -> Result<(), Error> {
    let mut select = connection.prepare_cached(
        "SELECT coalesce(max(abs(? - written)), 0), coalesce(sum(length(entries)), 0), coalesce(sum(count), 0) FROM journal",
    )?;
    let (age, bytes, count): (Micros, i64, i64) = select.query_row([now], |row| row.try_into())?;
    if age >= MOST_AGE || bytes >= MOST_BYTES || count >= MOST_RECORDS {
        fold(connection, bytes as usize, count as usize)?;
    }
    Ok(())
}

/// `size` and `count` are the room to make for the journal's bytes and records.
pub(super) fn fold(connection: &Connection, size: usize, count: usize) -> Result<(), Error> {
    let mut bytes = Vec::with_capacity(size);
    for_each_row(connection, |row| {
        bytes.extend_from_slice(row);
        Ok(())
    })?;
    // Sorted, these give each block's records together, and each series' in the order of arrival.
    let mut order = Vec::with_capacity(count);
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let offset = (bytes.len() - rest.len()) as u64;
        let record = Record::take(&mut rest)?;
        order.push(u64::from(Value::kind_of(record.value)?.is_sketch()) << 63 | u64::from(record.id) << 31 | offset);
    }
    order.sort_unstable();
    let seat = |key: &u64| Seat::of((key >> 31) as u32, key >> 63 == 1);
    for block in order.chunk_by(|one, next| seat(one).block == seat(next).block) {
        let mut additions = Additions::default();
        let mut records =
            block.iter().map(|key| (seat(key), Record::take(&mut &bytes[(key % (1 << 31)) as usize..]))).peekable();
        while let Some((seat, record)) = records.next() {
            let record = record?;
            let mut value = Value::decode(record.value)?;
            let is_alike =
                |next: &Record| (next.id, next.minute, next.steps) == (record.id, record.minute, record.steps);
            while let Some((_, next)) = records.next_if(|next| next.1.as_ref().is_ok_and(is_alike)) {
                value.merge(&Value::decode(next?.value)?);
            }
            record.steps.iter().for_each(|step| additions.add(step.bucket_of(record.minute), seat.slot, &value));
        }
        additions.write(connection, seat(&block[0]).block)?;
    }
    connection.prepare_cached("DELETE FROM journal")?.execute([])?;
    Ok(())
}
