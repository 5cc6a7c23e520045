//! What the leader does to `history.db`: compaction, expiry, and giving free pages back to the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::write::write_entries;
use super::{EmbeddedHistory, blocks, compact, index};
use crate::clock::Now;
use crate::history::block::BlockId;
use crate::history::marker::Marker;
use crate::history::{Cutoff, FencedPeriod, HistoryUpkeep, RetentionRecord};
use crate::model::{Batch, Kind, Step};
use crate::store::sqlite::{check_fence, page_use};
use crate::store::{Error, FencedError};

/// Each page that is given back may have to be moved first.
const PAGES_PER_VACUUM: u64 = 512;
const ROWS_PER_TRIM: usize = 32;

/// How many bytes went to the journal lately.
pub(super) struct JournalRate {
    /// In the last two periods.
    bytes: [u64; 2],
    period_start: Instant,
}

impl Default for JournalRate {
    fn default() -> JournalRate {
        JournalRate { bytes: [0; 2], period_start: Instant::now() }
    }
}

impl JournalRate {
    const PERIOD: Duration = Duration::from_secs(12);

    pub fn add(&mut self, bytes: usize) {
        if self.period_start.elapsed() >= JournalRate::PERIOD {
            let last = if self.period_start.elapsed() < 2 * JournalRate::PERIOD { self.bytes[1] } else { 0 };
            *self = JournalRate { bytes: [last, 0], period_start: Instant::now() };
        }
        self.bytes[1] += bytes as u64;
    }

    /// The room that the journal and the head will soon use again, which is not worth giving back.
    fn room(&self) -> u64 {
        if self.period_start.elapsed() < 2 * JournalRate::PERIOD { 10 * self.bytes[0].max(self.bytes[1]) } else { 0 }
    }
}

/// The windows that have the oldest retained bucket of each step.
fn oldest_blocks(cutoff: Cutoff) -> impl Iterator<Item = BlockId> {
    Step::ALL.into_iter().flat_map(move |step| Kind::ALL.map(|kind| BlockId::of(kind, cutoff.oldest(step))))
}

/// How many pages are free beyond `room` and a hundredth of the file.
fn spare_pages(connection: &Connection, room: u64) -> Result<u64, Error> {
    let pages = page_use(connection)?;
    Ok(pages.free_bytes.saturating_sub(room + pages.used_bytes / 100) / pages.page_bytes)
}

impl HistoryUpkeep for EmbeddedHistory {
    fn compact(&self, cutoff: Cutoff, now: Now) -> Result<bool, Error> {
        let state = self.read_state()?;
        let (needs_flush, room) =
            (state.head.is_from_before(now.wall) || state.head.has_bulk(), state.journal_rate.room());
        let is_due = compact::due_groups(&state.head, now.wall).next().is_some();
        drop(state);
        if is_due {
            self.write(move |connection, state| compact::step(connection, &mut state.head, cutoff, now.wall))?;
        } else if needs_flush {
            self.write(move |connection, state| state.head.flush(connection, now.wall))?;
        } else {
            let pages = self.db.read_blocking(|connection| spare_pages(connection, room))?.min(PAGES_PER_VACUUM);
            // Even a job that does nothing gives the writer its turn to cut the log back.
            self.db.write_blocking(move |connection| crate::store::sqlite::vacuum(connection, pages))?;
            return Ok(pages == PAGES_PER_VACUUM);
        }
        Ok(true)
    }

    fn block_sizes(&self) -> Result<Vec<(BlockId, u64)>, Error> {
        let (mut sizes, mut after) = (Vec::new(), -1);
        while let Some((id, bytes, last)) =
            self.db.read_blocking(|connection| blocks::next_window(connection, after))?
        {
            sizes.push((id, bytes));
            after = last;
        }
        Ok(sizes)
    }

    fn expire(&self, fence: i64, cutoff: Cutoff, now: Now) -> Result<bool, FencedError> {
        self.write(move |connection, state| {
            if let Err(fenced) = check_fence(connection, fence)? {
                return Ok(Err(fenced));
            }
            connection
                .prepare_cached("DELETE FROM markers WHERE written < ?")?
                .execute([now.trusted - Marker::LIFETIME])?;
            for id in oldest_blocks(cutoff) {
                if blocks::expire_before(connection, id)? {
                    return Ok(Ok(true));
                }
            }
            index::expire(connection, &mut state.series, cutoff.first_hour()).map(Ok)
        })?
    }

    /// Rows have no expiry of their own. But a block goes only when its last bucket expires, which is too
    /// late for buckets that are deleted on purpose. The cursor is the key of the last row that was trimmed.
    fn update_expiries(
        &self,
        record: RetentionRecord,
        cutoff: Cutoff,
        cursor: Option<&str>,
        now: Now,
    ) -> Result<Option<String>, Error> {
        if !record.pending.is_some_and(|pending| pending.shortens) {
            return Ok(None);
        }
        let (ids, mut after) =
            (oldest_blocks(cutoff).collect::<Vec<_>>(), cursor.and_then(|key| key.parse().ok()).unwrap_or(-1));
        self.write(move |connection, _| {
            for _ in 0..ROWS_PER_TRIM {
                let Some((key, id, group)) = blocks::next_row(connection, &ids, after)? else { return Ok(None) };
                compact::trim(connection, id, group, cutoff, now.wall)?;
                after = key;
            }
            Ok(Some(after.to_string()))
        })
    }

    fn apply_once(&self, batch: &Arc<Batch>, period: FencedPeriod, now: Now) -> Result<(), FencedError> {
        let (batch, retention) = (batch.clone(), self.retention.in_force());
        self.write(move |connection, state| {
            let mut select = connection.prepare_cached("SELECT fence, period FROM reconciler")?;
            let (fence, start) = select.query_row([], |row| row.try_into())?;
            let due = period.is_due(FencedPeriod { fence, start });
            if due == Ok(true) {
                write_entries(connection, state, retention, &batch, now)?;
                let mut update = connection.prepare_cached("UPDATE reconciler SET fence = ?, period = ?")?;
                update.execute((period.fence, period.start))?;
            }
            Ok(due.map(drop))
        })?
    }
}
