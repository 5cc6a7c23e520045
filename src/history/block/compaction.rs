//! Merges entries of one series' head into its blocks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{BlockId, HeadEntry, add_part};
use crate::history::Cutoff;
use crate::model::{Column, ColumnValues, Damaged, Detail, Kind, Level, Micros, Step, Steps, Value};

/// A block's bytes, or none if it has no bucket left.
type NewBlock = (BlockId, Option<Vec<u8>>);

pub(crate) struct Compaction {
    kind: Kind,
    cutoff: Cutoff,
    now: Micros,
    /// Minutes come first, as a gauge's hours and days are summarised from them.
    parts: BTreeMap<BlockId, Vec<(u32, Value)>>,
}

impl Compaction {
    /// Buckets before `cutoff` are dropped, from the entries and from each block that is rewritten.
    pub fn new(kind: Kind, cutoff: Cutoff, now: Micros) -> Compaction {
        Compaction { kind, cutoff, now, parts: BTreeMap::new() }
    }

    /// Entries must come in their order of arrival.
    pub fn add(&mut self, entry: &HeadEntry) {
        for bucket in entry.steps.iter().map(|step| step.bucket_of(entry.minute)) {
            if bucket >= self.cutoff.oldest(bucket.step) {
                let parts = self.parts.entry(BlockId::of(self.kind, bucket)).or_default();
                add_part(parts, bucket.index, Cow::Borrowed(&entry.value), self.now);
            }
        }
        // A migration or an edit brings each step apart, and a gauge's hours and days are summarised from its minutes.
        let has_minutes = entry.minute >= self.cutoff.oldest(Step::Minute).index;
        if self.kind == Kind::Gauge && entry.steps != Steps::ALL && has_minutes {
            Step::ALL.into_iter().for_each(|step| self.rewrite(BlockId::of(self.kind, step.bucket_of(entry.minute))));
        }
    }

    /// Has a block rewritten even if no entry is for it, which drops its expired buckets.
    pub fn rewrite(&mut self, id: BlockId) {
        self.parts.entry(id).or_default();
    }

    /// The blocks that it will change.
    pub fn block_ids(&self) -> impl ExactSizeIterator<Item = BlockId> + use<'_> {
        self.parts.keys().copied()
    }

    /// Gives the blocks in the order of [`Compaction::block_ids`].
    pub fn finish<'a>(self, old: impl Fn(BlockId) -> Option<&'a [u8]>) -> Result<Vec<NewBlock>, Damaged> {
        let (mut blocks, mut gauge_minutes) = (Vec::with_capacity(self.parts.len()), Vec::new());
        for (id, parts) in self.parts {
            let mut column = Column::new(self.kind, Detail::Full);
            if let Some(bytes) = old(id) {
                id.decode(bytes, self.cutoff.oldest(id.step).index..u32::MAX, &mut column)?;
            }
            column.merge(parts, self.now);
            if id.step != Step::Minute {
                gauge_minutes.iter().for_each(|minutes| summarise(&mut column, id.step, minutes));
            }
            blocks.push((id, (!column.buckets.is_empty()).then(|| id.encode(&column))));
            if (self.kind, id.step) == (Kind::Gauge, Step::Minute) {
                gauge_minutes.push(column);
            }
        }
        Ok(blocks)
    }
}

/// Sets the level of each hour or day whose readings are all in `minutes`, which are of one day. A stored sum
/// comes with its own.
fn summarise(coarse: &mut Column, step: Step, minutes: &Column) {
    let (ColumnValues::Gauge(gauges), ColumnValues::Gauge(fine)) = (&mut coarse.values, &minutes.values) else {
        return;
    };
    let mut start = 0;
    for run in minutes.buckets.chunk_by(|one, next| step.bucket_of(*one) == step.bucket_of(*next)) {
        let (bucket, readings) = (step.bucket_of(run[0]), fine.count[start..][..run.len()].iter().sum::<u64>());
        start += run.len();
        if let Ok(position) = coarse.buckets.binary_search(&bucket.index)
            && gauges.count[position] == readings
            && (gauges.lasts(position) == 0 || gauges.level[position].is_none())
        {
            gauges.level[position] = Level::of(bucket, &minutes.buckets, fine);
        }
    }
}
