//! How long keys last, in seconds, and which of a counter's buckets are plain keys.

use std::ops::Range;

use crate::clock::Now;
use crate::history::block::BlockId;
use crate::model::{Bucket, MAX_AHEAD, Micros, Retention, SECOND, Step};
use crate::settings::PlainKeys;

/// A head is compacted within this long of a write.
const COMPACTION_LAG: Micros = 3700 * SECOND;

pub(super) fn seconds(length: Micros) -> i64 {
    (length + SECOND - 1) / SECOND
}

/// For a key that holds `count` buckets, up to `last`. One that a wrong clock dated far ahead lasts no
/// longer than a current one.
fn ttl(retention: &Retention, last: Bucket, count: usize, now: Now) -> i64 {
    let longest = retention.length(last.step) + last.step.length() * count as i64 + MAX_AHEAD;
    seconds(longest.min(retention.expiry(last) - now.trusted))
}

/// A plain key lasts for the whole retention, so nothing is lost if compaction is late.
pub(super) fn plain_ttl(retention: &Retention, bucket: Bucket, now: Now) -> i64 {
    ttl(retention, bucket, 1, now)
}

pub(super) fn block_ttl(retention: &Retention, id: BlockId, now: Now) -> i64 {
    ttl(retention, id.last_bucket(), id.buckets().len(), now)
}

/// For a key that must outlive every bucket that can be written now.
pub(super) fn index_ttl(retention: &Retention, now: Now) -> i64 {
    seconds(Step::Day.bucket_at(now.wall + MAX_AHEAD).end() - now.wall + retention.longest())
}

/// The setting `redis.plain_keys`. Daemons may differ in it, as each head says where its plain keys are.
#[derive(Clone, Copy)]
pub(super) struct PlainWindow([Micros; 3]);

impl PlainWindow {
    pub fn new(settings: &PlainKeys) -> PlainWindow {
        PlainWindow([settings.minute, settings.hour, settings.day].map(|length| length.micros()))
    }

    /// When a bucket stops being a plain key.
    pub fn end_of(self, bucket: Bucket) -> Micros {
        bucket.end() + self.0[bucket.step as usize]
    }

    pub fn is_plain(self, bucket: Bucket, now: Now) -> bool {
        self.end_of(bucket) > now.trusted
    }

    /// Where to look for keys that only an application has written. The last may have come just before its
    /// bucket left the window, and the next compaction must still find it.
    pub fn buckets(self, step: Step, now: Micros) -> Range<u32> {
        step.bucket_at(now - COMPACTION_LAG - self.0[step as usize]).index..step.bucket_at(now + MAX_AHEAD).index + 1
    }
}
