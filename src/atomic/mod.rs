//! Counters, rate limits, id sequences and locks for applications.
//!
//! A request is checked here, waits in a [`queue`] with those that came at the same time, and is
//! answered once the store has committed it. Nothing is spooled: while the store is away, each fails.

mod format;
pub mod input;
mod lease;
mod locks;
mod outcomes;
mod queue;
mod quorum;

use std::sync::Arc;

use serde::Serialize;
use tokio::runtime::Handle;
use utoipa::ToSchema;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

pub use lease::{Lease, Renewal, Taken, random_token, this_process, watch};

use crate::settings::Settings;
use crate::store::atomic::{
    Amount, Answer, Budget, Content, IN_ORDER, Keep, Kind, Memo, Millis, Op, Refusal, Request, unexpected,
};
use crate::store::{self, Store};
use format::Format;
use input::{Assignment, IdBlock, Increment, Names, RateLimit, require};
use outcomes::{Operation, Outcomes};
use queue::Queue;
use quorum::Quorum;

const LONGEST_LIST: usize = 10_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Refused(Refusal),
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// An `Idempotency-Key`. Only its hash is stored.
#[derive(Clone, Copy)]
pub struct Key(u128);

impl Key {
    pub fn new(text: &[u8]) -> Key {
        Key(xxh3_128(text))
    }

    /// A key of its own for each `part`.
    fn derive(self, part: impl Serialize) -> Key {
        Key::new(&serde_json::to_vec(&(self.0, part)).unwrap_or_default())
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Ids {
    pub first: i64,
    pub last: i64,
    /// With a format, each from the first to the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids: Option<Vec<String>>,
}

pub struct Atomics {
    store: Arc<dyn Store>,
    queue: Queue,
    /// Holds the locks, if there is one.
    quorum: Option<Quorum>,
    names: Names,
    memo_ttl: Millis,
    outcomes: Outcomes,
}

impl Atomics {
    pub fn new(settings: &Arc<Settings>, store: Arc<dyn Store>, runtime: &Handle) -> Result<Atomics, store::Error> {
        Ok(Atomics {
            queue: Queue::new(store.clone(), runtime),
            store,
            quorum: Quorum::new(settings, runtime)?,
            names: Names { longest: settings.limits.name.bytes() },
            memo_ttl: settings.atomic.idempotency_ttl.micros() / 1000,
            outcomes: Outcomes::new(),
        })
    }

    /// `meaning` is all that makes two requests the same.
    fn memo(&self, key: Option<Key>, meaning: &impl Serialize) -> Option<Memo> {
        key.map(|key| {
            let digest = format!("{:016x}", xxh3_64(&serde_json::to_vec(meaning).unwrap_or_default()));
            Memo { key: key.0, digest, ttl: self.memo_ttl, keep: Keep::Any }
        })
    }

    fn request(&self, kind: Kind, name: String, op: Op, key: Option<Key>) -> Result<Request, Error> {
        self.names.check("a name", &name)?;
        Ok(Request { kind, name, memo: self.memo(key, &op), op })
    }

    async fn run(&self, operation: Operation, request: Request) -> Result<Answer, Error> {
        self.outcomes.note(operation, self.queue.ask(request).await)
    }

    pub async fn increment(&self, name: String, increment: Increment, key: Option<Key>) -> Result<Amount, Error> {
        require(increment.name.is_none(), || "the path names the counter; leave name out of the body".into())?;
        let op = Op::Add { add: increment.checked(self.names)?, ordered: false };
        value_of(self.run(Operation::Incr, self.request(Kind::Counter, name, op, key)?).await?)
    }

    /// One result each, in order. The whole fails if any is invalid, or if it is safe to send again
    /// and the store failed.
    pub async fn increment_all(
        &self,
        list: Vec<Increment>,
        key: Option<Key>,
    ) -> Result<Vec<Result<Amount, Error>>, Error> {
        let requests = self.list_requests(list, key)?;
        if key.is_some() {
            let meaning: Vec<_> = requests.iter().map(|request| (&request.name, &request.op)).collect();
            // Named by its key, so that the lists of a Cluster are spread over its slots.
            let memo = self.memo(key, &meaning);
            let name = memo.as_ref().map(|memo| format!("{:x}", memo.key as u16)).unwrap_or_default();
            if let Answer::Refused(refusal) =
                self.queue.ask(Request { kind: Kind::List, name, op: Op::Note, memo }).await?.answer
            {
                return Err(Error::Refused(refusal));
            }
        }
        let (mut results, mut failure) = (Vec::with_capacity(requests.len()), None::<store::Error>);
        for part in requests.chunks(IN_ORDER) {
            let outcomes = match &failure {
                Some(failure) => vec![Err(failure.clone()); part.len()],
                None => self.store.perform(part.into()).await,
            };
            failure = outcomes.iter().find_map(|outcome| outcome.as_ref().err()).cloned();
            results.extend(
                outcomes.into_iter().map(|outcome| self.outcomes.note(Operation::Incr, outcome).and_then(value_of)),
            );
        }
        match failure {
            Some(failure) if key.is_some() || results.iter().all(|result| matches!(result, Err(Error::Store(_)))) => {
                Err(failure.into())
            }
            _ => Ok(results),
        }
    }

    fn list_requests(&self, list: Vec<Increment>, key: Option<Key>) -> Result<Vec<Request>, Error> {
        require(list.len() <= LONGEST_LIST, || format!("a list has at most {LONGEST_LIST} increments; send several"))?;
        let request = |place: usize, mut increment: Increment| {
            let name = increment.name.take().unwrap_or_default();
            let op = Op::Add { add: increment.checked(self.names)?, ordered: true };
            self.request(Kind::Counter, name, op, key.map(|key| key.derive(place)))
        };
        let placed = |(place, increment)| {
            request(place, increment).map_err(|error| Error::Invalid(format!("increments[{place}]: {error}")))
        };
        list.into_iter().enumerate().map(placed).collect()
    }

    pub async fn set(&self, name: String, assignment: Assignment, key: Option<Key>) -> Result<Amount, Error> {
        let Assignment { value, field, ttl } = assignment;
        self.names.check_field(field.as_deref())?;
        let op = Op::Set { value: value.0, field, ttl: ttl.map(input::Lifetime::millis) };
        value_of(self.run(Operation::Set, self.request(Kind::Counter, name, op, key)?).await?)
    }

    pub async fn get(&self, name: String, field: Option<String>) -> Result<Option<Content>, Error> {
        self.names.check_field(field.as_deref())?;
        self.run(Operation::Get, self.request(Kind::Counter, name, Op::Get { field }, None)?).await.map(content_of)
    }

    /// Gives what it held, unless that was not a number.
    pub async fn delete(
        &self,
        name: String,
        field: Option<String>,
        key: Option<Key>,
    ) -> Result<Option<Content>, Error> {
        self.names.check_field(field.as_deref())?;
        self.run(Operation::Delete, self.request(Kind::Counter, name, Op::Delete { field }, key)?).await.map(content_of)
    }

    pub async fn spend(&self, name: String, limit: &RateLimit, key: Option<Key>) -> Result<Budget, Error> {
        match self.run(Operation::Limit, self.request(Kind::Limit, name, Op::Spend(limit.checked()?), key)?).await? {
            Answer::Budget(budget) => Ok(budget),
            _ => Err(unexpected().into()),
        }
    }

    pub async fn ids(&self, entity: String, block: IdBlock, key: Option<Key>) -> Result<Ids, Error> {
        let (count, format) = (block.count()?, block.format.as_deref().map(Format::parse).transpose()?);
        let mut request = self.request(Kind::Sequence, entity, Op::Next { count }, None)?;
        request.memo = self.memo(key, &(count, &block.format));
        let Answer::Last(last) = self.run(Operation::Ids, request).await? else { return Err(unexpected().into()) };
        let first = last - (count - 1);
        Ok(Ids { first, last, ids: format.map(|format| (first..=last).map(|id| format.apply(id)).collect()) })
    }
}

fn value_of(answer: Answer) -> Result<Amount, Error> {
    if let Answer::Value(value) = answer { Ok(value) } else { Err(unexpected().into()) }
}

fn content_of(answer: Answer) -> Option<Content> {
    match answer {
        Answer::Value(value) => Some(Content::Value(value)),
        Answer::Counter { content, .. } => Some(content),
        _ => None,
    }
}
