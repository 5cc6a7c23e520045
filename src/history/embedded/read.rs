//! Reads columns, a group of series at a time: its blocks, its rows of the head, and its entries in memory.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rusqlite::Connection;

use super::group::{Group, MAX_SLOTS};
use super::head::{Head, HeadRow};
use super::series_table::Listing;
use super::{EmbeddedHistory, blocks, index};
use crate::clock;
use crate::history::block::{BlockId, ReadRequest, add_part};
use crate::history::{ColumnVisitor, HistoryReader, IndexEntry, Usage};
use crate::model::{Column, Coverage, Current, Detail, Kind, Retention, Series, Step, Value};
use crate::store::Error;

/// The disk is nearly full with less than this left, or a twentieth of a small one.
const DISK_RESERVE: u64 = 512 << 20;

/// A wanted series: its group, its slot, and its position in the request.
type Member = (Group, u8, usize);

/// What the head has for one group, as of the read's snapshot.
struct GroupHead {
    rows: Vec<HeadRow>,
    /// From memory: each part's slot and bucket.
    open: Vec<(u8, u32, Value)>,
}

/// What is read for one slot.
#[derive(Default)]
struct SlotData {
    /// Where each block is in the buffer that the group shares.
    blocks: Vec<(BlockId, Range<usize>)>,
    head: Vec<(u32, Value)>,
}

/// A bit for each slot.
fn slots_of(members: &[Member]) -> u32 {
    members.iter().fold(0, |slots, member| slots | 1 << member.1)
}

impl GroupHead {
    fn of(head: &Head, members: &[Member], request: &ReadRequest) -> GroupHead {
        let (group, slots, ReadRequest { step, buckets, .. }) = (members[0].0, slots_of(members), request);
        let overlaps = |row: &&HeadRow| {
            step.bucket_of(row.oldest).index < buckets.end && step.bucket_of(row.newest).index >= buckets.start
        };
        let is_wanted =
            |slot: u8, (minute, steps)| slots & 1 << slot != 0 && request.bucket_of(minute, steps).is_some();
        let open = head.open.get(&group).into_iter().flat_map(|open| open.entries(is_wanted));
        GroupHead {
            rows: head.rows.get(&group).into_iter().flatten().filter(overlaps).copied().collect(),
            open: open
                .filter_map(|(slot, entry)| Some((slot, request.bucket_of(entry.minute, entry.steps)?, entry.value)))
                .collect(),
        }
    }
}

/// Holds the memory that one group after another is read into.
struct GroupReader {
    request: ReadRequest,
    buffer: Vec<u8>,
    slots: [SlotData; MAX_SLOTS],
    columns: [Column; 4],
}

impl GroupReader {
    fn read(
        &mut self,
        connection: &Connection,
        members: &[Member],
        head: GroupHead,
        visit: ColumnVisitor,
    ) -> Result<(), Error> {
        let GroupReader { request, buffer, slots, columns } = self;
        let (group, wanted) = (members[0].0, slots_of(members));
        let is_wanted = |slot: u8| usize::from(slot) < MAX_SLOTS && wanted & 1 << slot != 0;
        buffer.clear();
        slots.iter_mut().for_each(|slot| slot.blocks.clear());
        for id in BlockId::spanning(group.kind, request.step, request.buckets.clone()) {
            blocks::read(connection, id, group, |slot, block| {
                if is_wanted(slot) {
                    slots[usize::from(slot)].blocks.push((id, buffer.len()..buffer.len() + block.len()));
                    buffer.extend_from_slice(block);
                }
            })?;
        }
        for row in head.rows {
            row.read(connection, |slot, minute, steps, value| {
                if is_wanted(slot)
                    && let Some(bucket) = request.bucket_of(minute, steps)
                {
                    add_part(
                        &mut slots[usize::from(slot)].head,
                        bucket,
                        Cow::Owned(Value::decode(value)?),
                        request.now,
                    );
                }
                Ok(())
            })?;
        }
        for (slot, bucket, value) in head.open {
            add_part(&mut slots[usize::from(slot)].head, bucket, Cow::Owned(value), request.now);
        }
        for same in members.chunk_by(|one, next| one.1 == next.1) {
            let (data, column) = (&mut slots[usize::from(same[0].1)], &mut columns[group.kind as usize]);
            request.assemble(
                column,
                data.blocks.iter().map(|(id, range)| (*id, &buffer[range.clone()])),
                std::mem::take(&mut data.head),
            );
            same.iter().for_each(|member| visit(member.2, column));
        }
        Ok(())
    }
}

impl HistoryReader for EmbeddedHistory {
    /// Nothing says which buckets lost rows were for, so after a loss no earlier empty bucket is a zero.
    fn retention(&self) -> Retention {
        let mut retention = self.retention.in_force();
        if let Some(time) = self.db.last_loss(&["blocks", "head", "journal", "series", "cells"]) {
            for step in Step::ALL {
                retention.mark_incomplete_before(step.bucket_at(time + step.length()));
            }
        }
        retention
    }

    fn read_columns(
        &self,
        series: &[&IndexEntry],
        step: Step,
        buckets: Range<u32>,
        detail: Detail,
        visit: ColumnVisitor,
    ) -> Result<(), Error> {
        let (request, state) = (ReadRequest { step, buckets, detail, now: clock::now() }, self.read_state()?);
        self.db.read_blocking(|connection| {
            // A snapshot starts with its first read, which must come while the state is locked.
            connection.prepare_cached("SELECT id FROM store")?.query_row([], |_| Ok(()))?;
            let unknown: Vec<_> =
                series.iter().filter(|entry| entry.id.is_none()).map(|entry| entry.series.borrowed()).collect();
            let (mut found, mut members) =
                (index::find_all(connection, &unknown)?.into_iter(), Vec::with_capacity(series.len()));
            for (position, entry) in series.iter().enumerate() {
                let id = entry.id.or_else(|| Some(found.next()??.id));
                members.extend(
                    id.map(|id| Group::of(entry.series.kind(), id)).map(|(group, slot)| (group, slot, position)),
                );
            }
            members.sort_unstable();
            let groups = members.chunk_by(|one, next| one.0 == next.0);
            let groups: Vec<_> =
                groups.map(|members| (members, GroupHead::of(&state.head, members, &request))).collect();
            drop(state);
            let columns = Kind::ALL.map(|kind| Column::new(kind, detail));
            let mut reader = GroupReader { request, buffer: Vec::new(), slots: Default::default(), columns };
            groups.into_iter().try_for_each(|(members, head)| reader.read(connection, members, head, visit))
        })
    }

    fn coverage(&self) -> Result<Arc<Coverage>, Error> {
        self.coverage.read()
    }

    fn currents(&self, gauges: &[Series<&str>]) -> Result<Vec<Option<Current>>, Error> {
        let state = self.read_state()?;
        self.db.read_blocking(|connection| {
            let current = |found: Option<Listing>| found.map_or(Ok(None), |own| state.head.current(connection, own.id));
            index::find_all(connection, gauges)?.into_iter().map(current).collect()
        })
    }

    fn usage(&self) -> Result<Usage, Error> {
        let (pages, disk) = (self.db.read_blocking(crate::store::sqlite::page_use)?, self.db.disk_space());
        Ok(Usage {
            bytes: pages.used_bytes,
            free: disk.map(|disk| (disk.available + pages.free_bytes).cast_signed()),
            reserve: disk.map_or(0, |disk| DISK_RESERVE.min(disk.capacity / 20)),
        })
    }
}
