//! Entries that are not in blocks yet: this minute's in memory, and earlier ones in the table `head`.
//!
//! The table is only appended to. Each flush of the memory adds one row for each group, under the
//! next number, so it writes neighbouring pages. Late samples take the same way as any other.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};

use super::group::Group;
use super::journal::{self, JournalEntry, JournalRow};
use super::open_group::OpenGroup;
use super::verified;
use crate::history::block::HeadEntry;
use crate::model::{Current, Damaged, Gauge, Kind, Micros, Minute, Steps, Value, ValueDecoder, codec, minute_of};
use crate::store::Error;

/// Past either, the memory is flushed before its minute is over. The second bounds the work of a start.
const MAX_BYTES: usize = 64 << 20;
const MAX_JOURNAL_ENTRIES: usize = 20_000_000;
/// A row of the table.
#[derive(Clone, Copy)]
pub(super) struct HeadRow {
    pub key: i64,
    /// The minute of its flush, or 0 if it is due at once.
    pub written: Minute,
    /// The minutes that its entries are for.
    pub oldest: Minute,
    pub newest: Minute,
}

#[derive(Default)]
pub(super) struct Head {
    pub open: HashMap<Group, Box<OpenGroup>>,
    /// Oldest first.
    pub rows: HashMap<Group, Vec<HeadRow>>,
    decoder: ValueDecoder,
    /// The minute in which the first entry of `open` came.
    opened: Option<Minute>,
    bytes: usize,
    journal_entries: usize,
    next_flush: i64,
}

fn key(flush: i64, group: Group) -> i64 {
    flush << 34 | (group.kind as i64) << 32 | i64::from(group.first_id)
}

impl Head {
    pub fn load(connection: &Connection) -> Result<Head, Error> {
        let mut head = Head::default();
        let mut select = connection.prepare("SELECT key, written, oldest, newest FROM head ORDER BY key")?;
        for row in select.query_map([], |row| row.try_into())? {
            let (key, written, oldest, newest): (i64, _, _, _) = row?;
            let group = Group { kind: Kind::ALL[(key >> 32 & 3) as usize], first_id: key as u32 };
            head.rows.entry(group).or_default().push(HeadRow { key, written, oldest, newest });
            head.next_flush = (key >> 34) + 1;
        }
        journal::replay(connection, |row, now| head.apply(connection, row, now))?;
        Ok(head)
    }

    pub fn current(&self, connection: &Connection, id: u32) -> Result<Option<Current>, Error> {
        let (group, slot) = Group::of(Kind::Gauge, id);
        let open = self.open.get(&group).and_then(|open| open.current(slot));
        open.map_or_else(|| stored_current(connection, id), |current| Ok(Some(current)))
    }

    /// It is written with the next flush.
    pub fn set_current(&mut self, id: u32, current: Current) {
        let (group, slot) = Group::of(Kind::Gauge, id);
        *self.open.entry(group).or_default().current_mut(slot) = Some(current);
    }

    pub fn remove_current(&mut self, connection: &Connection, id: u32) -> Result<(), Error> {
        let (group, slot) = Group::of(Kind::Gauge, id);
        self.open.get_mut(&group).into_iter().for_each(|open| *open.current_mut(slot) = None);
        Ok(connection.prepare_cached("DELETE FROM gauges WHERE id = ?")?.execute([id]).map(drop)?)
    }

    /// Adds the entries of a batch, and applies those of gauges to their present values.
    pub fn apply(&mut self, connection: &Connection, row: &JournalRow, now: Micros) -> Result<(), Error> {
        let mut last: Option<(Group, &mut OpenGroup)> = None;
        for entry in row.entries() {
            let JournalEntry { id, minute, steps, value } = entry?;
            let Ok(kind) = Value::kind_of(value) else { continue };
            let (group, slot) = Group::of(kind, id);
            let open = match last {
                Some((same, open)) if same == group => open,
                _ => self.open.entry(group).or_default(),
            };
            let grown = if kind == Kind::Timer {
                open.add_timer(slot, (minute, steps), value)
            } else if let Ok(value) = self.decoder.decode(value) {
                if let Value::Gauge(gauge) = value {
                    resolve(connection, id, gauge, open.current_mut(slot), now)?;
                }
                open.add(slot, (minute, steps), value, now)
            } else {
                0
            };
            self.bytes = self.bytes.wrapping_add_signed(grown);
            self.journal_entries += 1;
            last = Some((group, open));
        }
        if last.is_some() {
            self.opened.get_or_insert(minute_of(now));
        }
        Ok(())
    }

    pub fn add(&mut self, id: u32, HeadEntry { minute, steps, value }: HeadEntry, now: Micros) {
        self.opened.get_or_insert(minute_of(now));
        let (group, slot) = Group::of(value.kind(), id);
        let open = self.open.entry(group).or_default();
        self.bytes = self.bytes.wrapping_add_signed(open.add(slot, (minute, steps), &value, now));
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES || self.journal_entries >= MAX_JOURNAL_ENTRIES
    }

    pub fn is_from_before(&self, now: Micros) -> bool {
        self.opened.is_some_and(|minute| minute != minute_of(now))
    }

    pub fn has_bulk(&self) -> bool {
        self.open.values().any(|open| open.is_bulk())
    }

    /// Writes the memory to the tables, and empties the journal.
    pub fn flush(&mut self, connection: &Connection, now: Micros) -> Result<(), Error> {
        let mut groups: Vec<_> = self.open.drain().collect();
        groups.sort_unstable_by_key(|group| group.0);
        let mut insert = connection.prepare_cached("INSERT INTO head VALUES (?, ?, ?, ?, ?, ?)")?;
        let mut replace = connection.prepare_cached("REPLACE INTO gauges VALUES (?, ?, ?)")?;
        let (mut bytes, mut encoded) = (Vec::new(), Vec::new());
        for (group, open) in groups {
            for (slot, current) in open.currents() {
                replace.execute((group.first_id + slot, current.value, current.stamp))?;
            }
            let entries = open.entries(|_, _| true);
            let minutes = || entries.iter().map(|entry| entry.1.minute);
            let (Some(oldest), Some(newest)) = (minutes().min(), minutes().max()) else { continue };
            let written = if open.is_bulk() { 0 } else { minute_of(now) };
            let row = HeadRow { key: key(self.next_flush, group), written, oldest, newest };
            bytes.clear();
            for (slot, mut entry) in entries {
                encoded.clear();
                entry.value.encode(&mut encoded);
                codec::put(&mut bytes, &(slot | entry.steps.bits() << 5, entry.minute - oldest));
                codec::put_bytes(&mut bytes, &encoded);
            }
            insert.execute((row.key, written, oldest, newest, crc32fast::hash(&bytes), &bytes))?;
            self.rows.entry(group).or_default().push(row);
        }
        connection.prepare_cached("DELETE FROM journal")?.execute([])?;
        (self.opened, self.bytes, self.journal_entries, self.next_flush) = (None, 0, 0, self.next_flush + 1);
        Ok(())
    }
}

/// Applies a gauge's samples to its present value, which is read from the table unless it is `known`.
#[inline]
fn resolve(
    connection: &Connection,
    id: u32,
    gauge: &mut Gauge,
    known: &mut Option<Current>,
    now: Micros,
) -> Result<(), Error> {
    let mut current = known.map_or_else(|| stored_current(connection, id).map(Option::unwrap_or_default), Ok)?;
    current.forget_future_stamp(now);
    (*gauge, *known) = (gauge.resolve(&mut current), Some(current));
    Ok(())
}

fn stored_current(connection: &Connection, id: u32) -> Result<Option<Current>, Error> {
    let mut select = connection.prepare_cached("SELECT value, stamp FROM gauges WHERE id = ?")?;
    Ok(select.query_row([id], |row| Ok(Current { value: row.get(0)?, stamp: row.get(1)? })).optional()?)
}

impl HeadRow {
    /// Visits each entry, a gauge's in order of arrival: its slot, minute, steps and encoded value. Gives the row's size.
    pub fn read(
        self,
        connection: &Connection,
        mut visit: impl FnMut(u8, Minute, Steps, &[u8]) -> Result<(), Damaged>,
    ) -> Result<usize, Error> {
        let mut select = connection.prepare_cached("SELECT checksum, bytes FROM head WHERE key = ?")?;
        let mut rows = select.query([self.key])?;
        // Only a repair can have removed it since it was listed.
        let Some(row) = rows.next()? else { return Ok(0) };
        let bytes = verified(row, 0, 1)?;
        for entry in codec::records(bytes, codec::take::<(u8, Minute, &[u8])>) {
            let (slot_and_steps, offset, value) = entry?;
            visit(slot_and_steps & 31, self.oldest + offset, Steps::from_bits(slot_and_steps >> 5), value)?;
        }
        Ok(bytes.len())
    }
}
