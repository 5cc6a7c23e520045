//! Counters, rate limits, id sequences and leases in Redis.
//!
//! Requests that come together are one pipeline. A plain increment is an `INCRBY`, which costs Redis
//! a sixth of what the script does. All others share a script with those of their partition. Nothing
//! is sent again that may have run.

mod keys;
mod ledgers;
mod listing;
mod scripts;
mod witness;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use redis::Value as Reply;

use super::store::{Add, AtomicStore, Grant, Listing, ObjectType, Op, OpResponse, OpResult, Request, unexpected};
use crate::store::Error;
use crate::store::redis::call::{Call, parse};
use crate::store::redis::{Redis, partition_count};
use keys::Keys;
use ledgers::Preparation;
use listing::ScannedNames;
use scripts::Budgets;
use witness::Witness;

/// The most budgets of one key that a request clears. Lua takes no more than 8,000 arguments.
const MAX_BUDGETS: usize = 5000;

pub(crate) struct RedisAtomics {
    redis: Arc<Redis>,
    keys: Keys,
    witness: Mutex<Witness>,
    preparation: Mutex<Preparation>,
    scanned: Arc<tokio::sync::Mutex<Option<ScannedNames>>>,
}

impl RedisAtomics {
    /// `witness` is the file in which it remembers the store.
    pub fn new(redis: Arc<Redis>, witness: Option<PathBuf>) -> RedisAtomics {
        let keys = Keys::new(&redis.prefix, partition_count(redis.connector.is_cluster()));
        let witness = Witness::open(witness, format!("{} {}", redis.connector.url, redis.prefix));
        RedisAtomics { redis, keys, witness: witness.into(), preparation: Mutex::default(), scanned: Arc::default() }
    }
}

/// Which requests a call is for, by their positions.
enum Sent {
    Increment(usize),
    Script(Vec<usize>),
}

type Results = Vec<Result<OpResponse, Error>>;

#[async_trait]
impl AtomicStore for RedisAtomics {
    async fn perform(&self, requests: Vec<Request>) -> Results {
        if let Err(error) = self.redis.verify().await {
            return vec![Err(error); requests.len()];
        }
        let (mut results, mut budgets) = (vec![Err(unexpected()); requests.len()], Budgets::new());
        let takes_numbers =
            |request: &Request| matches!(request.op, Op::Next { .. } | Op::Raise { .. } | Op::Acquire { .. });
        let needs_ledgers = requests.iter().any(takes_numbers);
        let prepared = if needs_ledgers { self.prepare_ledgers().await } else { Ok(()) };
        let (mut calls, mut others) = (Vec::new(), Vec::new());
        for (position, request) in requests.iter().enumerate() {
            if let Some(call) = self.plain_increment(request) {
                calls.push((call, Sent::Increment(position)));
                continue;
            }
            let ready = match request.op {
                Op::Clear => self.budgets(request).await.map(|keys| drop(budgets.insert(position, keys))),
                _ if takes_numbers(request) => prepared.clone(),
                _ => Ok(()),
            };
            match ready {
                Ok(()) => others.push(position),
                Err(error) => results[position] = Err(error),
            }
        }
        let scripts = |positions| {
            self.scripts(&requests, positions, &budgets).into_iter().map(|(call, sent)| (call, Sent::Script(sent)))
        };
        calls.extend(scripts(others));
        let unfit = self.exchange(calls, &mut results).await;
        if !unfit.is_empty() {
            self.exchange(scripts(unfit).collect(), &mut results).await;
        }
        if needs_ledgers {
            self.witness_numbers(&requests, &results);
        }
        results
    }

    async fn names(&self, after: Option<&str>) -> Result<(Vec<(ObjectType, String)>, Option<String>), Error> {
        let (keys, next) = self.redis.scan(after).await?;
        Ok((keys.iter().filter_map(|key| self.keys.named_by(key)).collect(), next))
    }

    async fn counters(&self, listing: &Listing, limit: usize) -> Result<Vec<String>, Error> {
        self.list_counters(listing, limit).await
    }

    fn fences(&self) -> usize {
        self.keys.partitions.len()
    }

    async fn skip(&self, count: i64) -> Result<(), Error> {
        self.redis.verify().await?;
        self.prepare_ledgers().await?;
        self.touch_ledgers("skip", &count.to_string()).await
    }

    async fn mark_alive(&self) -> Result<(), Error> {
        self.redis.verify().await?;
        self.prepare_ledgers().await?;
        self.touch_ledgers("alive", "").await
    }
}

impl RedisAtomics {
    fn plain_increment(&self, request: &Request) -> Option<Call> {
        let Op::Add { add: Add { by, field: None, ttl: None, min: None, max: None }, ordered: false } = &request.op
        else {
            return None;
        };
        let by = by.as_whole().filter(|_| request.record.is_none())?;
        let partition = &self.keys.partitions[self.keys.partition_of(request)];
        let call = Call::new("INCRBY", partition.slot).arg(partition.state(request)).arg(by);
        Some(Call { grows: true, waits_for_replicas: true, ..call })
    }

    /// A script must be told every key that it deletes.
    async fn budgets(&self, request: &Request) -> Result<Vec<String>, Error> {
        let list = self.keys.partitions[self.keys.partition_of(request)].state(request);
        parse(self.redis.quick.one(Call::on("ZREVRANGE", &list).arg(0).arg(MAX_BUDGETS - 1)).await?)
    }

    /// Notes each result, and gives the positions of the increments that `INCRBY` could not do.
    async fn exchange(&self, calls: Vec<(Call, Sent)>, results: &mut Results) -> Vec<usize> {
        let (calls, sent): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let mut unfit = Vec::new();
        for (sent, reply) in sent.into_iter().zip(self.redis.quick.send(calls).await) {
            match sent {
                Sent::Increment(position) => match reply.and_then(parse::<i64>) {
                    // It met a fraction, fields, an overflow or a server that is nearly full, and changed nothing.
                    Err(Error::Rejected(_) | Error::WrongType(_)) => unfit.push(position),
                    value => {
                        results[position] =
                            value.map(|value| OpResponse { answer: OpResult::Value(value.into()), repeated: false })
                    }
                },
                Sent::Script(positions) => match reply.and_then(parse::<Vec<Reply>>) {
                    Ok(replies) => (positions.iter().zip(replies))
                        .for_each(|(position, reply)| results[*position] = scripts::outcome(reply)),
                    Err(error) => positions.iter().for_each(|position| results[*position] = Err(error.clone())),
                },
            }
        }
        unfit
    }

    fn witness_numbers(&self, requests: &[Request], results: &Results) {
        let mut witness = self.witness.lock();
        for (request, result) in requests.iter().zip(results) {
            if let Ok(OpResponse {
                answer: OpResult::Last(last) | OpResult::Granted(Grant { fence: last, .. }), ..
            }) = result
                && !matches!(request.op, Op::Next { count: 0 })
                && let Some(key) = self.keys.partitions[self.keys.partition_of(request)].sequence(request)
            {
                if request.kind == ObjectType::Sequence {
                    witness.keep_if_unusual(&key, *last, matches!(request.op, Op::Raise { .. }));
                }
                witness.observe(key, *last);
            }
        }
        witness.save();
    }
}
