//! Reads columns. One `MGET` takes a series' head, blocks and plain keys, so compaction cannot come between them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::Value as Reply;

use super::head::{Head, Runs};
use super::keys::SeriesKeys;
use super::plain_keys::PlainKeyNames;
use super::{RedisHistory, values};
use crate::history::block::{BlockId, ReadRequest, add_part};
use crate::history::{ColumnVisitor, HistoryReader, HistoryUpkeep, IndexEntry, Usage};
use crate::model::{Column, Coverage, Current, Detail, Kind, Retention, Series, Step};
use crate::store::Error;
use crate::store::redis::call::{Call, parse};

/// A plain key counts as 1, and a head or a block as [`BLOCK_WEIGHT`], for its size.
pub(super) const WEIGHT_PER_PIPELINE: usize = 16_000;
const BLOCK_WEIGHT: usize = 16;
/// How many buckets are looked for in plain keys, for a counter that only an application writes.
const MAX_UNLISTED_KEYS: u32 = 25_000;

/// What `MGET` found at a key.
enum Found {
    Nothing,
    Bytes(Vec<u8>),
    OtherType,
}

/// The read of one series: its position in the request, and the buckets whose plain keys it takes.
struct SeriesRead {
    position: usize,
    keys: SeriesKeys,
    plain: Runs,
}

/// What the reads of one request share.
struct ColumnReader<'a> {
    history: &'a RedisHistory,
    request: ReadRequest,
    plain_keys: PlainKeyNames,
    columns: [Column; 4],
    /// A series comes back here if its head names plain keys that were not read.
    pending: Vec<SeriesRead>,
}

impl ColumnReader<'_> {
    fn blocks(&self, kind: Kind) -> impl Iterator<Item = BlockId> + use<> {
        BlockId::spanning(kind, self.request.step, self.request.buckets.clone())
    }

    fn read(&mut self, reads: impl Iterator<Item = SeriesRead>, visit: ColumnVisitor) -> Result<(), Error> {
        let mut reads = reads.peekable();
        while reads.peek().is_some() {
            let (mut sent, mut calls, mut weight) = (Vec::new(), Vec::new(), 0);
            while let Some(read) = reads.next_if(|_| weight < WEIGHT_PER_PIPELINE) {
                let mut call = Call::new("MGET", read.keys.slot).arg(read.keys.head());
                call = self.blocks(read.keys.kind).fold(call, |call, id| call.arg(read.keys.block(id)));
                weight += BLOCK_WEIGHT * call.command.args_iter().len();
                let buckets = || read.plain.within(self.request.buckets.clone()).flatten();
                self.plain_keys.add(&mut call, &read.keys, buckets());
                weight += buckets().count();
                calls.push(call);
                sent.push(read);
            }
            sent.into_iter().zip(self.history.get(calls)?).for_each(|(read, found)| self.assemble(read, &found, visit));
        }
        Ok(())
    }

    fn assemble(&mut self, mut read: SeriesRead, found: &[Found], visit: ColumnVisitor) {
        let (request, kind, mut unreadable) = (&self.request, read.keys.kind, Vec::new());
        let head = match &found[0] {
            Found::Nothing => Some(Head::default()),
            Found::Bytes(bytes) => Head::decode(bytes, request.now).ok(),
            Found::OtherType => None,
        };
        unreadable.extend(head.is_none().then(|| request.buckets.clone()));
        let (Head { entries, plain }, before) = (head.unwrap_or_default(), read.plain.clone());
        plain[request.step as usize].within(request.buckets.clone()).for_each(|run| read.plain.insert(run));
        if read.plain != before {
            return self.pending.push(read);
        }
        let (mut found, mut blocks, mut parts) = (found[1..].iter(), Vec::new(), Vec::new());
        for (id, found) in self.blocks(kind).zip(&mut found) {
            match found {
                Found::Nothing => {}
                Found::Bytes(value) if let Ok(block) = values::block(value) => blocks.push((id, block)),
                _ => unreadable.push(id.buckets()),
            }
        }
        for (index, found) in read.plain.within(request.buckets.clone()).flatten().zip(found) {
            match found {
                Found::Nothing => {}
                Found::Bytes(bytes) if let Some(value) = values::plain(kind, bytes) => parts.push((index, value)),
                _ => unreadable.push(index..index + 1),
            }
        }
        for entry in entries {
            if let Some(bucket) = request.bucket_of(entry.minute, entry.steps) {
                add_part(&mut parts, bucket, Cow::Owned(entry.value), request.now);
            }
        }
        let column = &mut self.columns[kind as usize];
        request.assemble(column, blocks.into_iter(), parts);
        column.unreadable.extend(unreadable);
        column.unreadable.sort_by_key(|buckets| buckets.start);
        visit(read.position, column);
    }
}

impl HistoryReader for RedisHistory {
    fn retention(&self) -> Retention {
        self.retention.in_force()
    }

    fn read_columns(
        &self,
        series: &[&IndexEntry],
        step: Step,
        buckets: Range<u32>,
        detail: Detail,
        visit: ColumnVisitor,
    ) -> Result<(), Error> {
        self.ensure_upgraded()?;
        let now = self.now();
        let recent = self.window.buckets(step, now.trusted).start.max(buckets.start)..buckets.end;
        let read = |(position, entry): (usize, &&IndexEntry)| SeriesRead {
            position,
            keys: self.keys.of(entry.series.borrowed()),
            plain: Runs::default(),
        };
        let (mut reads, mut listed) = (Vec::from_iter(series.iter().enumerate().map(read)), Vec::new());
        for (read, entry) in reads.iter_mut().zip(series).filter(|(read, _)| read.keys.kind == Kind::Counter) {
            if entry.is_unlisted() {
                read.plain.insert(recent.clone());
                read.plain.insert(buckets.start.max(buckets.end.saturating_sub(MAX_UNLISTED_KEYS))..buckets.end);
            } else {
                listed.push((&read.keys, &mut read.plain));
            }
        }
        self.find_plain_keys(&mut listed, (step, recent), now.wall)?;
        let (request, columns) = (
            ReadRequest { step, buckets: buckets.clone(), detail, now: now.wall },
            Kind::ALL.map(|kind| Column::new(kind, detail)),
        );
        let mut reader =
            ColumnReader { history: self, request, plain_keys: PlainKeyNames::new(step), columns, pending: reads };
        while let reads = std::mem::take(&mut reader.pending)
            && !reads.is_empty()
        {
            reader.read(reads.into_iter(), visit)?;
        }
        Ok(())
    }

    fn coverage(&self) -> Result<Arc<Coverage>, Error> {
        self.ensure_upgraded()?;
        if self.may_evict.load(Relaxed) {
            self.note_evictions()?;
        }
        self.coverage.read()
    }

    fn currents(&self, gauges: &[Series<&str>]) -> Result<Vec<Option<Current>>, Error> {
        let mut currents = Vec::with_capacity(gauges.len());
        for gauges in gauges.chunks(WEIGHT_PER_PIPELINE) {
            let calls = gauges
                .iter()
                .map(|gauge| self.keys.of(*gauge))
                .map(|keys| Call::new("MGET", keys.slot).arg(keys.current()));
            for reply in self.redis.send_blocking(calls.collect())? {
                currents.push(parse::<(Option<Vec<u8>>,)>(reply)?.0.as_deref().and_then(values::current));
            }
        }
        Ok(currents)
    }

    /// On Cluster, the fullest primary stands for all.
    fn usage(&self) -> Result<Usage, Error> {
        let servers = self.redis.runtime.block_on(self.redis.servers())?;
        let limited = servers.iter().filter_map(|server| Some((server.maxmemory? as i64, server.used_memory as i64)));
        let (count, fullest) = (servers.len() as i64, limited.map(|(max, used)| (max - used, max)).min());
        Ok(Usage {
            bytes: self.block_sizes()?.iter().map(|size| size.1).sum(),
            free: fullest.map(|(free, _)| free * count),
            reserve: fullest.map_or(0, |(_, max)| (max * count / 10).cast_unsigned()),
        })
    }
}

impl RedisHistory {
    /// Sends calls of `MGET`, which gives nil for a key of another type too. So the keys that it did not
    /// return are counted, and only if some exist is each asked for its type.
    fn get(&self, calls: Vec<Call>) -> Result<Vec<Vec<Found>>, Error> {
        let found = |reply| if let Reply::BulkString(bytes) = reply { Found::Bytes(bytes) } else { Found::Nothing };
        let replies = self.redis.send_blocking(calls.clone())?.into_iter();
        let mut all: Vec<Vec<Found>> = replies
            .map(|reply| Ok(parse::<Vec<Reply>>(reply)?.into_iter().map(found).collect()))
            .collect::<Result<_, Error>>()?;
        let mut absent = Vec::new();
        for (call, found) in calls.iter().zip(&mut all) {
            let missing = call.command.args_iter().skip(1).zip(found).filter_map(|pair| match pair {
                (redis::Arg::Simple(key), found @ Found::Nothing) => Some((key, found)),
                _ => None,
            });
            absent.extend(Some((call.slot, missing.collect::<Vec<_>>())).filter(|absent| !absent.1.is_empty()));
        }
        let counts =
            absent.iter().map(|(slot, keys)| keys.iter().fold(Call::new("EXISTS", *slot), |call, key| call.arg(key.0)));
        for (count, (slot, keys)) in self.redis.send_blocking(counts.collect())?.into_iter().zip(absent) {
            if count != Reply::Int(0) {
                let types =
                    self.redis.send_blocking(keys.iter().map(|key| Call::new("TYPE", slot).arg(key.0)).collect())?;
                for ((_, found), kind) in keys.into_iter().zip(types) {
                    if !matches!(&*parse::<String>(kind)?, "none" | "string") {
                        *found = Found::OtherType;
                    }
                }
            }
        }
        Ok(all)
    }
}
