//! Deletes and moves series in Redis.
//!
//! Each partition has a *mark*, which is raised before an edit's first write there and again after its last.
//! So a daemon that has not seen the edit is refused, a leader that was paused changes nothing once the edit is
//! done, and a server that has lost some of an edit shows it.

mod erase;
mod parcel;
mod take;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::RedisHistory;
use super::keys::{ParsedKey, Partition};
use crate::clock::Now;
use crate::history::marker::Pending;
use crate::history::series_cache::HourSpan;
use crate::history::targets::TargetBuckets;
use crate::history::{Action, Edit, EditLog, EditMarks, EditState, HistoryEditor, IndexEntry};
use crate::model::{Batch, Entry, Step};
use crate::store::Error;
use crate::store::redis::Epoch;
use crate::store::redis::call::{Call, Script, parse};

static RAISE_MARK: Script = Script::new(include_str!("../lua/raise_mark.lua"));

/// For a write that no edit has to hold back. Lua reads the bound as a double.
pub(super) const ANY_MARK: RangeInclusive<u64> = 0..=1 << 62;
/// Each rewrite of the append-only file forks the server.
const SCRUB_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct EditContext {
    /// `None` in a process that is no daemon, whose batches no edit is meant for.
    expected: Option<Arc<EditLog>>,
    marks_read: Option<Epoch>,
    pass_began: Option<Epoch>,
}

impl Partition {
    /// A call of a script that starts with `lua/mark.lua`. `add_keys` adds this many keys of the script's own.
    pub(super) fn marked_call(
        &self,
        script: &'static Script,
        marks: &RangeInclusive<u64>,
        key_count: usize,
        add_keys: impl FnOnce(Call) -> Call,
    ) -> Call {
        add_keys(script.call(self.slot, key_count + 1)).arg(self.mark()).arg(marks.start()).arg(marks.end())
    }
}

impl RedisHistory {
    pub(super) fn expected_marks(&self) -> RangeInclusive<u64> {
        self.edits.lock().expected.as_ref().map_or(ANY_MARK, |log| log.expected_marks())
    }

    /// An edit that is under way may have taken a series out of the index just before this batch was written.
    pub(super) fn list_edited_series(&self, batch: &Batch, now: Now) -> Result<(), Error> {
        let Some(log) = self.edits.lock().expected.clone() else { return Ok(()) };
        let (pending, mut series): (Vec<_>, _) = (log.unfinished().collect(), BTreeMap::new());
        let is_edited =
            |entry: &Entry| !entry.steps.is_empty() && pending.iter().any(|edit| edit.action(entry.series).is_some());
        for entry in batch.entries().take_while(|_| !pending.is_empty()).filter(is_edited) {
            let hours = series.entry(entry.series).or_insert(HourSpan::EMPTY);
            *hours = hours.with(TargetBuckets::of(&entry).hours());
        }
        self.list_series(&series.into_iter().collect::<Vec<_>>(), &log.expected_marks(), now)
    }

    /// Gives each partition's mark from before.
    fn raise_each_mark(&self, mark: u64) -> Result<Vec<u64>, Error> {
        let raise = |partition: &Partition| RAISE_MARK.call(partition.slot, 1).arg(partition.mark()).arg(mark);
        self.redis.send_blocking(self.keys.partitions.iter().map(raise).collect())?.into_iter().map(parse).collect()
    }

    /// On Cluster, one server can lose its part of an edit while another has taken the series out of the index.
    fn list_from_keys(&self, edit: &Edit, marks: &[u64], now: Now) -> Result<(), Error> {
        let (mut cursor, this_hour) = (None, Step::Hour.bucket_at(now.wall).index);
        loop {
            let keys;
            (keys, cursor) = self.redis.runtime.block_on(self.redis.scan(cursor.as_deref()))?;
            let keys: Vec<_> = keys.iter().filter_map(|key| self.keys.parse(str::from_utf8(key).ok()?)).collect();
            let is_left = |key: &&ParsedKey| {
                marks[self.keys.partition_of(key.series())] <= edit.number && edit.action(key.series()).is_some()
            };
            let first_hour = |key: &ParsedKey| match key {
                ParsedKey::Plain(_, bucket) => bucket.first_minute() / 60,
                ParsedKey::Block(_, id) => id.step.bucket(id.buckets().start).first_minute() / 60,
                ParsedKey::Undated(_) => this_hour,
            };
            let left = keys
                .iter()
                .filter(is_left)
                .map(|key| (key.series(), HourSpan { first: first_hour(key), last: this_hour }));
            self.list_series(&left.collect::<Vec<_>>(), &ANY_MARK, now)?;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }
}

impl HistoryEditor for RedisHistory {
    fn begin_edit(&self, edit: &Edit, now: Now) -> Result<(), Error> {
        self.ensure_upgraded()?;
        let marks = self.raise_each_mark(edit.number)?;
        self.edits.lock().pass_began = Some(self.redis.epoch());
        let has_begun_before = edit.state == EditState::Repeating || marks.contains(&edit.number);
        if has_begun_before && marks.len() > 1 {
            self.list_from_keys(edit, &marks, now)?;
        }
        self.deliver_waiting(now)
    }

    fn edit_series(&self, edit: &Edit, series: &[(IndexEntry, Action)], now: Now) -> Result<usize, Error> {
        match series {
            [(entry, Action::Erase(minutes)), ..] => self.erase(edit, entry, minutes, now).map(|()| 1),
            _ => self.take_series(edit, series, now),
        }
    }

    fn add_buckets(&self, edit: &Edit, batches: Vec<Batch>, now: Now) -> Result<(), Error> {
        self.send_whole_series(&batches, edit.number..=edit.number, now)?;
        self.release_markers(&batches)
    }

    fn finish_edit(&self, edit: &Edit, now: Now) -> Result<(), Error> {
        // This also finds a connection that has broken since the last step.
        self.raise_each_mark(edit.number)?;
        if self.edits.lock().pass_began != Some(self.redis.epoch()) {
            return Err(Error::Unavailable("a server changed during a deletion or a rename".into()));
        }
        self.raise_each_mark(edit.done_mark())?;
        self.deliver_waiting(now)
    }

    /// Snapshots, and the files of replicas, follow the servers' own settings.
    fn scrub(&self) -> Result<Duration, Error> {
        for slot in self.redis.runtime.block_on(self.redis.bulk.primaries())? {
            let info: String = self.redis.call_blocking(Call::new("INFO", slot).arg("persistence"))?;
            let is_set = |field| info.lines().any(|line| line.split_once(':') == Some((field, "1")));
            if is_set("aof_rewrite_in_progress") {
                return Err(Error::Unavailable("it is still rewriting its append-only file".into()));
            } else if is_set("aof_enabled")
                && let Err(error) = self.redis.call_blocking::<()>(Call::new("BGREWRITEAOF", slot))
            {
                tracing::warn!("deleted names and tags stay in Redis' append-only file until it is rewritten: {error}");
            }
        }
        Ok(SCRUB_PAUSE)
    }

    fn lacks(&self, batch: &Batch) -> Result<Vec<bool>, Error> {
        let (state, header) = (&mut *self.state.lock(), &batch.header);
        self.load_markers(state, header.writer)?;
        let markers = state.ledger.partitions(header.writer);
        let lacks = |(position, entry): (u64, Entry)| matches!(markers[self.keys.partition_of(entry.series)].marker.pending(header), Pending::From(first) if position >= first);
        Ok((0..).zip(batch.entries()).map(lacks).collect())
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn expect_edits(&self, log: Arc<EditLog>) {
        let old = self.edits.lock().expected.replace(log.clone());
        if old.is_some_and(|old| {
            old.expected_marks() != log.expected_marks() || old.unfinished().count() != log.unfinished().count()
        }) {
            self.state.lock().cache = Default::default();
        }
    }

    fn has_stale_marks(&self) -> bool {
        self.edits.lock().marks_read != Some(self.redis.epoch())
    }

    fn marks(&self) -> Result<Option<EditMarks>, Error> {
        let store_id = self.redis.runtime.block_on(self.redis.inspect())?.id;
        let (epoch, marks) = (self.redis.epoch(), self.raise_each_mark(0)?);
        self.edits.lock().marks_read = Some(epoch);
        Ok(marks.iter().min().zip(marks.iter().max()).map(|(&lowest, &highest)| EditMarks {
            store_id,
            lowest,
            highest,
        }))
    }

    fn raise_marks(&self, mark: u64) -> Result<(), Error> {
        self.raise_each_mark(mark).map(drop)
    }
}
