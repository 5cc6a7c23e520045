//! Applies batches: each goes to the journal and to the head's memory, in one transaction with its marker.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::journal::JournalEntry;
use super::register::register;
use super::{EmbeddedHistory, State};
use crate::clock::Now;
use crate::history::marker::{Marker, Pending};
use crate::history::targets::{TargetBuckets, TargetFinder};
use crate::history::{Applied, HistoryWriter};
use crate::model::{Batch, Retention};
use crate::store::{Error, StoreInfo};

impl HistoryWriter for EmbeddedHistory {
    fn check(&self) -> Result<StoreInfo, Error> {
        self.db.read_blocking(|connection| {
            let id: i64 = connection.prepare_cached("SELECT id FROM store")?.query_row([], |row| row.get(0))?;
            Ok(StoreInfo { id: id.cast_unsigned(), risks: Vec::new() })
        })
    }

    fn apply(&self, batch: &Arc<Batch>, now: Now) -> Result<Applied, Error> {
        let (batch, retention) = (batch.clone(), self.retention.in_force());
        self.write(move |connection, state| {
            let header = &batch.header;
            let marker = marker_of(connection, header.writer)?;
            match marker.pending(header) {
                Pending::From(0) => {}
                Pending::Overlap => return Ok(Applied { overlapped: header.count, ..Applied::default() }),
                _ => return Ok(Applied::default()),
            }
            let written = write_entries(connection, state, retention, &batch, now)?;
            let marker =
                Marker { first: header.first, last: header.last, position: u64::MAX, total: marker.total + written };
            let mut replace = connection.prepare_cached("REPLACE INTO markers VALUES (?, ?, ?)")?;
            replace.execute((header.writer.cast_signed(), marker.to_string(), now.wall.max(header.sealed)))?;
            Ok(Applied { written, ..Applied::default() })
        })
    }

    fn audit(&self) -> Result<(), Error> {
        Ok(())
    }

    fn needs_audit(&self) -> bool {
        false
    }

    fn take_lost_entries(&self) -> u64 {
        0
    }
}

pub(super) fn marker_of(connection: &Connection, writer: u64) -> Result<Marker, Error> {
    let mut select = connection.prepare_cached("SELECT marker FROM markers WHERE writer = ?")?;
    let text: Option<String> = select.query_row([writer.cast_signed()], |row| row.get(0)).optional()?;
    Ok(Marker::parse(&text.unwrap_or_default()))
}

/// Adds a batch's entries to the buckets that still retain them, and says how many it added.
pub(super) fn write_entries(
    connection: &Connection,
    state: &mut State,
    retention: Retention,
    batch: &Batch,
    now: Now,
) -> Result<u64, Error> {
    let mut finder = TargetFinder::new(retention, now.trusted);
    let retained = batch.items.entries().filter(|(_, entry)| finder.find(TargetBuckets::of(entry)).is_some());

    let mut order = register(connection, &mut state.series, retained, now.wall)?;

    // In the order of ids, the head's memory is read front to back, and the journal's ids take a few bits each.
    order.sort_unstable();
    let row = &mut state.journal_row;
    for listed in &order {
        if let Some((minute, steps, value)) = batch.items.value_at(listed.position())
            && let Some(TargetBuckets { minute, steps }) = finder.find(TargetBuckets { minute, steps })
        {
            row.push(JournalEntry { id: listed.id(), minute, steps, value });
        }
    }
    state.head.apply(connection, row, now.wall)?;

    // The batch that is sealed as a minute begins has the last second of the minute before.
    if state.head.is_full() || state.head.is_from_before(now.wall) {
        state.head.flush(connection, now.wall)?;
    } else {
        state.journal_rate.add(row.write(connection, now.wall)?);
    }
    row.clear();
    Ok(order.len() as u64)
}
