//! Counters, rate limits, id sequences and leases in Redis.
//!
//! Requests that come together are one pipeline. A plain increment is an `INCRBY`, and all others
//! share a script with those of their lane. Nothing is sent again that may have run.

mod birth;
mod keys;

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use redis::Value as Reply;

use super::Redis;
use super::call::{Call, Script, parse};
use crate::store::Error;
use crate::store::atomic::{Add, Answer, Atomics, IN_ORDER, Kind, Op, Outcome, Request, unexpected};
use keys::{Keys, Lane};

const KEYS_PER_SCAN: usize = 1000;

macro_rules! script {
    ($header:literal) => {
        Script::new(concat!(
            $header,
            include_str!("../lua/atomic/start.lua"),
            include_str!("../lua/atomic/amount.lua"),
            include_str!("../lua/atomic/counter.lua"),
            include_str!("../lua/atomic/limit.lua"),
            include_str!("../lua/atomic/sequence.lua"),
            include_str!("../lua/atomic/lock.lua"),
            include_str!("../lua/atomic/run.lua"),
        ))
    };
}

/// A full server refuses it before its first write.
static GROWING: Script = script!("#!lua\n");
/// For requests that take no memory, and so may run on a full server.
static NOT_GROWING: Script = script!("#!lua flags=allow-oom\n");

pub(super) struct State {
    keys: Keys,
    birth: Mutex<Option<birth::Birth>>,
}

impl State {
    pub fn new(metrics: &super::Keys) -> State {
        State { keys: Keys::new(&metrics.prefix, metrics.lanes.len()), birth: Mutex::default() }
    }
}

/// Which requests a call is for, by their places.
enum Sent {
    /// Increments of one counter by positive amounts, or a lone one by any, sent as their sum.
    Sum(Vec<(usize, i64)>),
    Script(Vec<usize>),
}

type Results = Vec<Result<Outcome, Error>>;

#[async_trait]
impl Atomics for Redis {
    async fn perform(&self, requests: Vec<Request>) -> Results {
        let birth = match self.birth().await {
            Ok(birth) => birth,
            Err(error) => return vec![Err(error); requests.len()],
        };
        let mut results = vec![Err(unexpected()); requests.len()];
        let (mut calls, others) = self.sums(&requests);
        calls.extend(self.scripts(&requests, others, &birth));
        let unfit = self.exchange(calls, &mut results).await;
        if !unfit.is_empty() {
            self.exchange(self.scripts(&requests, unfit, &birth), &mut results).await;
        }
        results
    }

    async fn names(&self, after: Option<&str>) -> Result<(Vec<(Kind, String)>, Option<String>), Error> {
        self.verify().await?;
        let (server, cursor) = after.and_then(|after| after.split_once(' ')).unwrap_or(("0", "0"));
        let (server, primaries) = (server.parse().unwrap_or(usize::MAX), self.bulk.primaries().await?);
        let slot = primaries.get(server).ok_or_else(|| Error::Unavailable("the Cluster has lost a primary".into()))?;
        let scan = Call::new("SCAN", *slot).arg(cursor).arg("COUNT").arg(KEYS_PER_SCAN);
        let (cursor, keys): (u64, Vec<Vec<u8>>) = parse(self.bulk.one(scan).await?)?;
        let server = server + usize::from(cursor == 0);
        let names = keys.iter().filter_map(|key| self.atomic.keys.named_by(key)).collect();
        Ok((names, (server < primaries.len()).then(|| format!("{server} {cursor}"))))
    }

    fn fences(&self) -> usize {
        self.atomic.keys.lanes.len()
    }
}

impl Redis {
    /// A call for the plain increments of each counter, and the places of all other requests.
    fn sums(&self, requests: &[Request]) -> (Vec<(Call, Sent)>, Vec<usize>) {
        let (mut sums, mut others) = (Vec::<(i64, Vec<(usize, i64)>)>::new(), Vec::new());
        let mut open = foldhash::HashMap::<&str, usize>::default();
        for (place, request) in requests.iter().enumerate() {
            let Some(by) = plain_increment(request) else {
                others.push(place);
                continue;
            };
            // With mixed signs, a sum could hide an overflow on the way to it.
            let index = if by > 0 { *open.entry(&request.name).or_insert(sums.len()) } else { sums.len() };
            match sums.get_mut(index) {
                Some((sum, parts)) if sum.checked_add(by).is_some() => {
                    *sum += by;
                    parts.push((place, by));
                }
                _ => sums.push((by, vec![(place, by)])),
            }
        }
        let call = |(sum, parts): (i64, Vec<(usize, i64)>)| {
            let request = &requests[parts[0].0];
            let lane = &self.atomic.keys.lanes[self.atomic.keys.lane_of(request)];
            (Call::new("INCRBY", lane.slot).arg(lane.state(request)).arg(sum), Sent::Sum(parts))
        };
        (sums.into_iter().map(call).collect(), others)
    }

    fn scripts(&self, requests: &[Request], places: Vec<usize>, birth: &str) -> Vec<(Call, Sent)> {
        let mut groups = BTreeMap::<(usize, bool), Vec<usize>>::new();
        for place in places {
            let request = &requests[place];
            groups.entry((self.atomic.keys.lane_of(request), may_grow(request))).or_default().push(place);
        }
        let mut calls = Vec::new();
        // In reverse, so that a release runs after the grant that it undoes.
        for ((lane, may_grow), places) in groups.into_iter().rev() {
            let (script, lane) = (if may_grow { &GROWING } else { &NOT_GROWING }, &self.atomic.keys.lanes[lane]);
            for places in places.chunks(IN_ORDER) {
                let requests = places.iter().map(|place| &requests[*place]);
                let keys: Vec<String> = requests.clone().flat_map(|request| keys_of(lane, request)).collect();
                let texts = requests.map(|request| serde_json::to_string(request).unwrap_or_default());
                let call = texts.fold(script.call(lane.slot, keys.len()).arg(keys).arg(birth), Call::arg);
                calls.push((call, Sent::Script(places.into())));
            }
        }
        calls
    }

    /// Notes each result, and gives the places of the increments that `INCRBY` could not do.
    async fn exchange(&self, calls: Vec<(Call, Sent)>, results: &mut Results) -> Vec<usize> {
        let (calls, sent): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let mut unfit = Vec::new();
        for (sent, reply) in sent.into_iter().zip(self.quick.send(calls).await) {
            match sent {
                Sent::Sum(parts) => match reply.and_then(parse::<i64>) {
                    Ok(mut value) => {
                        for (place, by) in parts.into_iter().rev() {
                            results[place] = Ok(Outcome { answer: Answer::Value(value.into()), repeated: false });
                            value = value.wrapping_sub(by);
                        }
                    }
                    Err(error) if is_unfit(&error) => unfit.extend(parts.iter().map(|part| part.0)),
                    Err(error) => parts.iter().for_each(|part| results[part.0] = Err(error.clone())),
                },
                Sent::Script(places) => match reply.and_then(parse::<Vec<Reply>>) {
                    Ok(replies) => {
                        places.iter().zip(replies).for_each(|(place, reply)| results[*place] = outcome(reply))
                    }
                    Err(error) => places.iter().for_each(|place| results[*place] = Err(error.clone())),
                },
            }
        }
        unfit
    }
}

fn plain_increment(request: &Request) -> Option<i64> {
    match (&request.op, &request.memo) {
        (Op::Add { add: Add { by, field: None, ttl: None, min: None, max: None }, ordered: false }, None) => {
            by.as_whole()
        }
        _ => None,
    }
}

fn may_grow(request: &Request) -> bool {
    let takes_no_memory = matches!(
        request.op,
        Op::Get { .. } | Op::Delete { .. } | Op::Next { count: 0 } | Op::Renew { .. } | Op::Release { .. }
    );
    !takes_no_memory || request.memo.is_some()
}

/// Whether `INCRBY` met a fraction, fields or an overflow. It then changed nothing.
fn is_unfit(error: &Error) -> bool {
    let causes = ["value is not an integer", "would overflow", "holding the wrong kind of value"];
    matches!(error, Error::Unavailable(text) if causes.iter().any(|cause| text.contains(cause)))
}

fn keys_of(lane: &Lane, request: &Request) -> impl Iterator<Item = String> {
    let fence = matches!(request.op, Op::Acquire { .. } | Op::Settle(_)).then(|| lane.fence());
    [Some(lane.state(request)), fence, request.memo.as_ref().map(|memo| lane.memo(request, memo))].into_iter().flatten()
}

fn outcome(reply: Reply) -> Result<Outcome, Error> {
    match parse::<(u8, String)>(reply)? {
        (2, cause) => Err(Error::Unavailable(format!("Redis refused a command: {cause}"))),
        (code, answer) => {
            Ok(Outcome { answer: serde_json::from_str(&answer).map_err(|_| unexpected())?, repeated: code == 1 })
        }
    }
}
