//! The index of series, which `lua/index.lua` explains. A series is listed before its samples are
//! written, and again in each hour that it has some.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::RedisHistory;
use super::ttl::index_ttl;
use crate::clock::Now;
use crate::history::series_cache::{HourSpan, SeriesCache};
use crate::history::targets::{TargetBuckets, TargetFinder};
use crate::history::{IndexEntry, IndexFilter, IndexPage, SeriesIndex, TimeCursor, TimePage};
use crate::model::{Batch, Entry, Series};
use crate::store::redis::call::{Call, Script, parse};
use crate::store::redis::fence::{fence_check, parse_fenced};
use crate::store::{Error, FencedError};

static LIST: Script = Script::new(concat!(
    "#!lua\n",
    include_str!("lua/mark.lua"),
    include_str!("lua/index.lua"),
    include_str!("lua/list.lua")
));
static UNLIST: Script =
    Script::new(concat!("#!lua flags=allow-oom\n", include_str!("lua/index.lua"), include_str!("lua/unlist.lua")));
static SCAN: Script =
    Script::new(concat!("#!lua flags=no-writes\n", include_str!("lua/index.lua"), include_str!("lua/scan.lua")));
static EXPIRE: Script =
    Script::new(concat!(fence_check!(), include_str!("lua/index.lua"), include_str!("lua/expire.lua")));

/// Each keeps a script to a few milliseconds.
const SERIES_PER_WRITE: usize = 150;
const SERIES_PER_SCAN: usize = 1500;
const SERIES_PER_PIPELINE: usize = 5000;

/// Members by text, and the hour and text to go on from.
type ScanReply = (Vec<String>, Option<(u32, String)>);

fn digits(hour: u32) -> String {
    format!("{:08}", hour.min(99_999_999))
}

fn entry_of(member: &str) -> Option<IndexEntry> {
    let (text, hours) = member.rsplit_once('\0')?;
    let (first, last) = hours.split_at_checked(8)?;
    Some(IndexEntry {
        series: Series::from_text(text.into()),
        first_hour: first.parse().ok()?,
        last_hour: last.parse().ok()?,
        id: None,
    })
}

impl RedisHistory {
    /// Lists those of a batch's series that `cache` does not know to be listed. If it fails, `cache` must be reset.
    pub(super) fn list_batch(&self, batch: &Batch, cache: &mut SeriesCache, now: Now) -> Result<(), Error> {
        self.list_entries_of(batch.entries(), cache, &self.expected_marks(), now)
    }

    pub(super) fn list_entries_of<'a>(
        &self,
        entries: impl Iterator<Item = Entry<'a>>,
        cache: &mut SeriesCache,
        marks: &RangeInclusive<u64>,
        now: Now,
    ) -> Result<(), Error> {
        let (mut finder, mut missing) = (TargetFinder::new(self.retention.in_force(), now.trusted), BTreeMap::new());
        for entry in entries.filter(|entry| finder.find(TargetBuckets::of(entry)).is_some()) {
            let listed = &mut cache.entry(cache.fingerprint(entry.series)).hours;
            let hours = listed.with(TargetBuckets::of(&entry).hours());
            if std::mem::replace(listed, hours) != hours {
                missing.insert(entry.series, hours);
            }
        }
        self.list_series(&missing.into_iter().collect::<Vec<_>>(), marks, now)
    }

    pub(super) fn list_series(
        &self,
        series: &[(Series<&str>, HourSpan)],
        marks: &RangeInclusive<u64>,
        now: Now,
    ) -> Result<(), Error> {
        let (ttl, writes) = (index_ttl(&self.retention.in_force(), now), &self.index_writes);
        for series in series.chunks(SERIES_PER_PIPELINE) {
            let mut series: Vec<_> =
                series.iter().map(|one| (self.keys.index_partition_of(one.0.name()), one)).collect();
            series.sort_by_key(|one| one.0);
            let (mut calls, mut counters) = (Vec::new(), Vec::new());
            for series in series.chunk_by(|one, next| one.0 == next.0).flat_map(|same| same.chunks(SERIES_PER_WRITE)) {
                let partition = &self.keys.partitions[series[0].0];
                let counter = writes.key(&self.redis, partition.slot);
                let call = partition.marked_call(&LIST, marks, 3, |call| call.arg(&partition.index()).arg(&counter));
                let call = call.arg(ttl).arg(writes.ttl_seconds());
                let add = |call: Call, (_, (series, hours)): &(usize, &(Series<&str>, HourSpan))| {
                    call.arg(series.text()).arg(digits(hours.first)).arg(digits(hours.last))
                };
                calls.push(series.iter().fold(call, add));
                counters.push((writes.floor(&counter), counter));
            }
            for ((floor, counter), reply) in counters.into_iter().zip(self.redis.send_blocking(calls)?) {
                writes.observe(counter, floor, parse(reply)?);
            }
        }
        Ok(())
    }

    pub(super) fn unlist_series<'a>(&self, series: impl Iterator<Item = Series<&'a str>>) -> Result<(), Error> {
        let mut by_partition = BTreeMap::<usize, Vec<String>>::new();
        series.for_each(|one| {
            by_partition.entry(self.keys.index_partition_of(one.name())).or_default().push(one.text().into())
        });
        let calls = by_partition.iter().flat_map(|(number, texts)| {
            let partition = &self.keys.partitions[*number];
            texts
                .chunks(SERIES_PER_WRITE)
                .map(|texts| UNLIST.call(partition.slot, 2).arg(&partition.index()).arg(texts))
        });
        self.redis.send_blocking(calls.collect()).map(drop)
    }

    /// Drops some of the series whose last sample was before `first_hour`. True if there may be more.
    pub(super) fn expire_series(&self, fence: i64, first_hour: u32) -> Result<bool, FencedError> {
        let calls = self.keys.index_partitions().iter().map(|partition| {
            self.redis
                .fenced(&EXPIRE, partition.slot, &partition.index(), fence)
                .arg(digits(first_hour))
                .arg(SERIES_PER_WRITE)
        });
        let counts = self.redis.send_blocking(calls.collect())?.into_iter().map(parse_fenced);
        Ok(counts.collect::<Result<Vec<usize>, _>>()?.contains(&SERIES_PER_WRITE))
    }

    /// Up to `limit` members by text, from `from` on, of those that start with `prefix`.
    fn range_by_text(&self, partition: usize, from: &str, prefix: &str, limit: usize) -> Call {
        // No UTF-8 holds the byte 255.
        let to = [b"(", prefix.as_bytes(), &[255]].concat();
        Call::on("ZRANGEBYLEX", &self.keys.partitions[partition].index()[0])
            .arg(format!("[{from}"))
            .arg(to)
            .arg("LIMIT")
            .arg(0)
            .arg(limit)
    }

    fn read_index<T: redis::FromRedisValue>(&self, calls: impl Iterator<Item = Call>) -> Result<Vec<T>, Error> {
        self.ensure_upgraded()?;
        self.redis.send_blocking(calls.collect())?.into_iter().map(parse).collect()
    }
}

impl SeriesIndex for RedisHistory {
    /// Each partition gives its first few. The page ends at the earliest series where one was cut short.
    fn list_entries(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<IndexPage<IndexEntry>, Error> {
        let partitions = self.partitions(prefix);
        let share = (limit + 1).min(2 * limit / partitions.len() + 64);
        let from = after.filter(|after| *after >= prefix).map_or(prefix.into(), |after| format!("{after}\x01"));
        let pages: Vec<Vec<String>> =
            self.read_index(partitions.map(|partition| self.range_by_text(partition, &from, prefix, share)))?;
        let cut = pages.iter().filter(|page| page.len() == share).filter_map(|page| page.last()).min();
        let mut all: Vec<_> = pages.iter().flatten().filter(|member| cut.is_none_or(|cut| *member <= cut)).collect();
        all.sort_unstable();
        let more = cut.is_some() || all.len() > limit;
        Ok(IndexPage { series: all.into_iter().take(limit).filter_map(|member| entry_of(member)).collect(), more })
    }

    fn partitions(&self, prefix: &str) -> Range<usize> {
        let name = Series::from_text(prefix).name().len();
        let only = self.keys.index_partition_of(&prefix[..name]);
        if name < prefix.len() { only..only + 1 } else { 0..self.keys.index_partitions().len() }
    }

    fn scan_by_time(&self, filter: &IndexFilter, cursors: &[TimeCursor], limit: usize) -> Result<Vec<TimePage>, Error> {
        let scan = |cursor: &TimeCursor| {
            let partition = &self.keys.partitions[cursor.partition];
            let call = SCAN.call(partition.slot, 2).arg(&partition.index()).arg(digits(cursor.hour)).arg(&cursor.after);
            call.arg(u8::from(cursor.is_descending))
                .arg(limit.min(SERIES_PER_SCAN))
                .arg(&filter.prefix)
                .arg(&filter.substrings)
        };
        let page = |((members, next), cursor): (ScanReply, &TimeCursor)| {
            (
                members.iter().filter_map(|member| entry_of(member)).collect(),
                next.map(|(hour, after)| TimeCursor { hour, after, ..*cursor }),
            )
        };
        Ok(self.read_index(cursors.iter().map(scan))?.into_iter().zip(cursors).map(page).collect())
    }

    fn contains(&self, series: &[Series<&str>], since_hour: u32) -> Result<Vec<bool>, Error> {
        let state = self.state.lock();
        let mut listed: Vec<bool> = series.iter().map(|series| state.cache.is_listed(*series, since_hour)).collect();
        drop(state);
        let unknown: Vec<usize> = (0..series.len()).filter(|position| !listed[*position]).collect();
        for positions in unknown.chunks(SERIES_PER_PIPELINE) {
            let find = |position: &usize| {
                let (series, prefix) = (series[*position], format!("{}\0", series[*position].text()));
                self.range_by_text(self.keys.index_partition_of(series.name()), &prefix, &prefix, 1)
            };
            for (position, found) in positions.iter().zip(self.read_index::<Vec<String>>(positions.iter().map(find))?) {
                listed[*position] =
                    found.iter().filter_map(|member| entry_of(member)).any(|entry| entry.last_hour >= since_hour);
            }
        }
        Ok(listed)
    }

    fn count(&self, since_hour: u32) -> Result<u64, Error> {
        let from = format!("[{}", digits(since_hour));
        let calls = self
            .keys
            .index_partitions()
            .iter()
            .map(|partition| Call::on("ZLEXCOUNT", &partition.index()[1]).arg(&from).arg("+"));
        Ok(self.read_index::<u64>(calls)?.into_iter().sum())
    }
}
