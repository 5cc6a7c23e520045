//! Delivers what a rename has taken from one series to another, which on Cluster is on another server.
//!
//! A parcel stays in its source's partition until it has arrived. It is sent as the parts of a batch are,
//! under a marker of its own, so whoever finds it can send it again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::super::RedisHistory;
use super::super::head::{Head, frames};
use super::super::keys::ParsedKey;
use super::super::part::{MarkerMove, PartBuilder};
use super::super::values;
use super::ANY_MARK;
use crate::clock::Now;
use crate::history::block::HeadEntry;
use crate::history::marker::Marker;
use crate::history::series_cache::SeriesCache;
use crate::model::{Batch, Damaged, Items, Series};
use crate::store::Error;
use crate::store::redis::call::{Call, parse};

const ENTRIES_PER_PART: usize = 500;
const PARTS_PER_PIPELINE: usize = 64;
/// In seconds: how long a marker outlasts its parcel, for a leader that was paused with a copy of it.
const MARKER_AFTERLIFE: u32 = 3600;

pub(super) struct Parcel {
    /// Where it waits.
    pub partition: usize,
    pub id: u64,
    /// As `lua/take.lua` packs them.
    pub bytes: Vec<u8>,
}

impl RedisHistory {
    /// The entries of one of a parcel's keys, which is given the name that it would have under the target.
    fn unpack_key(&self, key: &str, value: &[u8], now: Now) -> Result<Vec<HeadEntry>, Damaged> {
        Ok(match self.keys.parse(key).ok_or(Damaged)? {
            ParsedKey::Plain(series, bucket) => {
                vec![HeadEntry::of(bucket, values::plain(series.kind(), value).ok_or(Damaged)?)]
            }
            ParsedKey::Block(_, id) => id.entries(values::block(value)?)?,
            ParsedKey::Undated(_) if key.ends_with(":head") => Head::decode(value, now.wall)?.entries,
            // The target takes its present value from the latest reading.
            ParsedKey::Undated(_) => Vec::new(),
        })
    }

    /// The same parcel always gives the same entries: its blocks oldest first, and last its head.
    fn unpack(&self, parcel: &Parcel, now: Now) -> Result<Batch, Damaged> {
        let frames: Vec<&[u8]> = frames(&parcel.bytes).collect::<Result<_, _>>()?;
        let (target, keys) = frames.split_first().ok_or(Damaged)?;
        let target = Series::from_text(str::from_utf8(target).map_err(|_| Damaged)?);
        let (stem, mut items) = (self.keys.of(target).stem().to_owned(), Items::default());
        for [suffix, value] in keys.as_chunks().0.iter().rev() {
            let key = format!("{stem}{}", String::from_utf8_lossy(suffix));
            match self.unpack_key(&key, value, now) {
                Ok(entries) => entries
                    .into_iter()
                    .for_each(|mut entry| items.push_value(target, entry.minute, entry.steps, &mut entry.value)),
                Err(Damaged) => {
                    crate::warn_sometimes!("what a rename found for {key:?} is not what tallyd wrote, and is dropped")
                }
            }
        }
        Ok(items.seal(parcel.id, 1..=1, now.wall))
    }

    pub(super) fn deliver(&self, parcels: &[Parcel], now: Now) -> Result<(), Error> {
        let batches: Vec<Batch> = parcels.iter().filter_map(|parcel| self.unpack(parcel, now).ok()).collect();
        self.send_whole_series(&batches, ANY_MARK, now)?;
        let remove =
            |parcel: &Parcel| Call::on("HDEL", &self.keys.partitions[parcel.partition].parcels()).arg(parcel.id);
        self.redis.send_blocking(parcels.iter().map(remove).collect())?;
        self.release_markers(&batches)
    }

    /// Each batch has one series, and a writer of its own.
    pub(super) fn send_whole_series(
        &self,
        batches: &[Batch],
        marks: RangeInclusive<u64>,
        now: Now,
    ) -> Result<(), Error> {
        let (mut cache, mut parts) = (SeriesCache::default(), Vec::new());
        self.list_entries_of(batches.iter().flat_map(Batch::entries), &mut cache, &marks, now)?;
        let mut builder = PartBuilder::new(self.retention.in_force(), self.window, marks, now);
        for batch in batches {
            let entries: Vec<_> = batch.entries().collect();
            let Some(first) = entries.first() else { continue };
            let partition = &self.keys.partitions[self.keys.partition_of(first.series)];
            let key = partition.marker(batch.header.writer);
            for (sent, entries) in (0usize..).zip(entries.chunks(ENTRIES_PER_PART)) {
                let from = if sent == 0 { String::new() } else { sent.to_string() };
                let marker = MarkerMove { key: key.clone(), from, to: (sent + 1).to_string(), ttl: Marker::LIFETIME };
                let call = builder.call(partition, &marker, entries.iter().copied(), &mut cache);
                parts.push((Call { waits_for_replicas: true, ..call }, sent + 1));
                if parts.len() == PARTS_PER_PIPELINE {
                    self.send_parcel_parts(std::mem::take(&mut parts), now)?;
                }
            }
        }
        self.send_parcel_parts(parts, now)
    }

    pub(super) fn release_markers(&self, batches: &[Batch]) -> Result<(), Error> {
        let expire = |batch: &Batch| {
            let partition = &self.keys.partitions[self.keys.partition_of(batch.entries().next()?.series)];
            Some(Call::on("EXPIRE", &partition.marker(batch.header.writer)).arg(MARKER_AFTERLIFE))
        };
        self.redis.send_blocking(batches.iter().filter_map(expire).collect()).map(drop)
    }

    /// Each call comes with the number of its parcel's parts that have arrived once it has.
    fn send_parcel_parts(&self, parts: Vec<(Call, usize)>, now: Now) -> Result<(), Error> {
        let ((calls, counts), mut all_grown): ((Vec<_>, Vec<_>), _) = (parts.into_iter().unzip(), Vec::new());
        for (reply, count) in self.redis.send_blocking(calls)?.into_iter().zip(counts) {
            let (marker, refused_keys, grown): (String, Vec<String>, Vec<String>) = parse(reply)?;
            if marker.parse().unwrap_or(0) < count {
                return Err(Error::Unavailable("the parts of a renamed series arrived out of order".into()));
            } else if let Some(first) = refused_keys.first() {
                crate::warn_sometimes!("a bucket of a renamed series is lost: {first:?}");
            }
            all_grown.extend(grown);
        }
        self.merge_frames(&mut all_grown, now)
    }

    /// Delivers the parcels that an interrupted pass has left.
    pub(super) fn deliver_waiting(&self, now: Now) -> Result<(), Error> {
        let calls = self.keys.partitions.iter().map(|partition| Call::on("HGETALL", &partition.parcels()));
        for (partition, reply) in self.redis.send_blocking(calls.collect())?.into_iter().enumerate() {
            for (id, bytes) in parse::<BTreeMap<u64, Vec<u8>>>(reply)? {
                self.deliver(&[Parcel { partition, id, bytes }], now)?;
            }
        }
        Ok(())
    }
}
