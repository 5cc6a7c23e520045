//! Deletes and moves series in `history.db`. Each step is one transaction, of as many series as fit in its time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::blocks::{self, GroupBlocks};
use super::group::Group;
use super::series_table::Listing;
use super::{EmbeddedHistory, State, compact, index, write};
use crate::clock::Now;
use crate::history::block::{BlockId, HeadEntry};
use crate::history::edit::Erasure;
use crate::history::marker::Pending;
use crate::history::series_cache::{HourSpan, SeriesCache};
use crate::history::{Action, Cutoff, Edit, HistoryEditor, IndexEntry};
use crate::model::{Batch, Kind, Series, Step};
use crate::store::Error;
use crate::store::sqlite::rewrite_table;

/// Batches and reads wait for a step.
const STEP_TIME: Duration = Duration::from_millis(50);
const GROUPS_AT_A_TIME: usize = 12;
const SERIES_AT_A_TIME: usize = 512;
/// Writing the index anew takes at most one part in this many of the time.
const SCRUB_PAUSE_FACTOR: u32 = 50;
const MAX_SCRUB_PAUSE: Duration = Duration::from_secs(1800);

/// What happens to the buckets of one slot.
enum SlotEdit {
    Delete,
    Erase(Erasure),
    /// To the series with this id.
    MoveTo(u32),
}

/// The edits of one group's series, by id, and the hours that those span.
type GroupEdit = (BTreeMap<u32, SlotEdit>, HourSpan);

struct Editor<'a> {
    connection: &'a Connection,
    state: &'a mut State,
    cutoff: Cutoff,
    now: Now,
    /// The head's memory has entries that the journal lacks.
    needs_flush: bool,
    /// By text. They are written together, as the step ends.
    index_changes: BTreeMap<&'a str, Option<Listing>>,
}

impl<'a> Editor<'a> {
    fn find(&self, series: &Series) -> Result<Option<Listing>, Error> {
        let changed = self.index_changes.get(series.text()).copied();
        changed.map_or_else(|| index::find(self.connection, series.borrowed()), Ok)
    }

    /// Changes the index, and gives what is left to do to the series' buckets.
    fn edit_index(&mut self, series: &'a Series, action: &'a Action) -> Result<Option<(Listing, SlotEdit)>, Error> {
        let Some(own) = self.find(series)? else { return Ok(None) };
        let edit = match action {
            Action::Erase(minutes) => {
                return Ok(Some((own, SlotEdit::Erase(Erasure::new(minutes.clone(), self.now.wall)))));
            }
            Action::Delete => Some(SlotEdit::Delete),
            Action::MoveTo(target) => {
                let other = self.find(target)?;
                let merged = other.map_or(own, |other| Listing { hours: other.hours.with(own.hours), ..other });
                self.index_changes.insert(target.text(), Some(merged));
                other.map(|other| SlotEdit::MoveTo(other.id))
            }
        };
        self.index_changes.insert(series.text(), None);
        Ok(edit.map(|edit| (own, edit)))
    }

    fn edit_group(&mut self, group: Group, (mut edits, hours): GroupEdit) -> Result<(), Error> {
        if self.state.head.open.contains_key(&group) {
            self.state.head.flush(self.connection, self.now.wall)?;
        }
        while self.state.head.rows.contains_key(&group) {
            compact::merge_rows(self.connection, &mut self.state.head, group, self.cutoff, self.now.wall)?;
        }
        for id in Step::ALL
            .map(|step| BlockId::spanning(group.kind, step, hours.buckets(step, self.cutoff)))
            .into_iter()
            .flatten()
        {
            self.edit_row(id, group, &mut edits)?;
        }
        for (id, edit) in edits {
            if group.kind == Kind::Gauge {
                self.edit_current(id, &edit)?;
            }
            if let SlotEdit::Erase(erasure) = edit {
                erasure.into_rebuilt().try_for_each(|entry| self.add(id, entry))?;
            }
        }
        Ok(())
    }

    fn edit_row(&mut self, id: BlockId, group: Group, edits: &mut BTreeMap<u32, SlotEdit>) -> Result<(), Error> {
        let (mut row, mut has_changed) = (GroupBlocks::new(), false);
        blocks::read(self.connection, id, group, |slot, block| drop(row.insert(slot, block.into())))?;
        for (series, edit) in edits {
            let slot = Group::of(group.kind, *series).1;
            let is_spared =
                matches!(edit, SlotEdit::Erase(erasure) if erasure.buckets(id.step, id.buckets()).is_empty());
            let Some(block) = (!is_spared).then(|| row.remove(&slot)).flatten() else { continue };
            has_changed = true;
            match edit {
                SlotEdit::Erase(erasure) if !erasure.spans(id) => {
                    row.extend(erasure.filter_block(id, &block)?.map(|left| (slot, left)))
                }
                SlotEdit::Erase(_) | SlotEdit::Delete => {}
                SlotEdit::MoveTo(target) => {
                    id.entries(&block)?.into_iter().try_for_each(|entry| self.add(*target, entry))?
                }
            }
        }
        if has_changed { blocks::write(self.connection, id, group, &row).map(drop) } else { Ok(()) }
    }

    fn edit_current(&mut self, id: u32, edit: &SlotEdit) -> Result<(), Error> {
        let head = &mut self.state.head;
        let Some(current) = head.current(self.connection, id)? else { return Ok(()) };
        match edit {
            SlotEdit::Erase(erasure) if !erasure.contains(current.stamp) => return Ok(()),
            SlotEdit::MoveTo(target)
                if head.current(self.connection, *target)?.is_none_or(|own| own.stamp < current.stamp) =>
            {
                head.set_current(*target, current);
                self.needs_flush = true;
            }
            _ => {}
        }
        head.remove_current(self.connection, id)
    }

    fn add(&mut self, id: u32, entry: HeadEntry) -> Result<(), Error> {
        self.state.head.add(id, entry, self.now.wall);
        self.needs_flush = true;
        if self.state.head.is_full() { self.state.head.flush(self.connection, self.now.wall) } else { Ok(()) }
    }

    /// The series of a group are edited together, which writes its rows once. Series that were new in different
    /// batches alternate in the index, so several groups are gathered at a time.
    fn run(mut self, series: &'a [(IndexEntry, Action)]) -> Result<usize, Error> {
        let (deadline, mut left, connection) = (Instant::now() + STEP_TIME, series.iter(), self.connection);
        loop {
            let (mut groups, mut window) = (BTreeMap::<Group, GroupEdit>::new(), left.by_ref().take(SERIES_AT_A_TIME));
            while groups.len() < GROUPS_AT_A_TIME
                && let Some((IndexEntry { series, .. }, action)) = window.next()
            {
                if let Some((Listing { id, hours }, edit)) = self.edit_index(series, action)? {
                    let all = groups.entry(Group::of(series.kind(), id).0).or_insert((BTreeMap::new(), hours));
                    all.0.insert(id, edit);
                    all.1 = all.1.with(hours);
                }
            }
            groups.into_iter().try_for_each(|(group, edits)| self.edit_group(group, edits))?;
            if left.len() == 0 || Instant::now() >= deadline {
                break;
            }
        }
        index::apply(connection, self.index_changes.iter().map(|(text, listing)| (text.as_bytes(), *listing)))?;
        self.state.series = SeriesCache::default();
        if self.needs_flush {
            self.state.head.flush(connection, self.now.wall)?;
        }
        Ok(series.len() - left.len())
    }
}

impl HistoryEditor for EmbeddedHistory {
    fn edit_series(&self, _: &Edit, series: &[(IndexEntry, Action)], now: Now) -> Result<usize, Error> {
        let (series, cutoff) = (series.to_vec(), self.retention.cutoff());
        self.write(move |connection, state| {
            Editor { connection, state, cutoff, now, needs_flush: false, index_changes: BTreeMap::new() }.run(&series)
        })
    }

    fn add_buckets(&self, _: &Edit, batches: Vec<Batch>, now: Now) -> Result<(), Error> {
        let retention = self.retention.in_force();
        self.write(move |connection, state| {
            batches
                .iter()
                .try_for_each(|batch| write::write_entries(connection, state, retention, batch, now).map(drop))
        })
    }

    /// SQLite leaves copies of rows in the unused parts of a table's pages, and in its log.
    fn scrub(&self) -> Result<Duration, Error> {
        let began = Instant::now();
        self.db.write_blocking(|connection| {
            ["series", "metadata"].into_iter().try_for_each(|table| rewrite_table(connection, table))
        })?;
        self.db.empty_log();
        Ok(MAX_SCRUB_PAUSE.min(began.elapsed() * SCRUB_PAUSE_FACTOR))
    }

    fn lacks(&self, batch: &Batch) -> Result<Vec<bool>, Error> {
        let marker = self.db.read_blocking(|connection| write::marker_of(connection, batch.header.writer))?;
        Ok(vec![marker.pending(&batch.header) == Pending::From(0); batch.entries().count()])
    }
}
