//! Counters, rate limits, id sequences and leases in `state.db`. Requests that come together are
//! one transaction, at one instant. The rules are those of the scripts in `../redis/lua/`.

mod counter;
mod issued;
mod limit;
mod lock;
mod rows;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::store::{AtomicStore, KeepPolicy, Listing, ObjectType, Op, OpResponse, OpResult, Refusal, Request};
use crate::store::sqlite::{Db, Tables};
use crate::store::{Error, StoreClock};
use issued::{IssuedFile, advance};
use rows::{RowKey, Rows};

pub(crate) const TABLES: Tables = Tables {
    format_1: include_str!("format_1.sql"),
    upgrade: |_| Ok(()),
    after_repair: |_| Ok(()),
    is_intact: |_, _| true,
};

/// Run at start with the host's downtime in microseconds, to extend idempotency records and locks by it. Only the
/// wall clock measures downtime, and it may be wrong. It is trusted to expire counters and rate limits, but not to
/// forget an idempotency key or to free a lock.
pub(crate) const AFTER_DOWNTIME: &str =
    "UPDATE atomics SET expires = expires + ? / 1000 WHERE kind IN ('answer', 'lock')";

pub(crate) struct EmbeddedAtomics {
    db: Arc<Db>,
    clock: Arc<dyn StoreClock>,
    issued: IssuedFile,
    was_restored: bool,
}

impl EmbeddedAtomics {
    /// `issued` is the file that counts the numbers issued, apart from the database.
    pub fn open(db: Arc<Db>, clock: Arc<dyn StoreClock>, issued: &Path) -> Result<EmbeddedAtomics, Error> {
        let issued = IssuedFile::open(issued)?;
        let (count, time) = (issued.issued(), clock.clone());
        let was_restored = db.write_blocking(move |connection| {
            let mut rows = Rows::new(connection, &*time, None);
            let was_restored = issued::catch_up(&mut rows, count)?;
            rows.finish().map(|()| was_restored)
        })?;
        Ok(EmbeddedAtomics { db, clock, issued, was_restored })
    }
}

#[async_trait]
impl AtomicStore for EmbeddedAtomics {
    async fn perform(&self, requests: Vec<Request>) -> Vec<Result<OpResponse, Error>> {
        let (count, clock, db) = (requests.len(), self.clock.clone(), Arc::downgrade(&self.db));
        let written = self.db.write(move |connection| {
            let mut rows = Rows::new(connection, &*clock, db.upgrade().and_then(|db| db.last_loss(&["atomics"])));
            let responses =
                requests.into_iter().map(|request| run_once(&mut rows, request)).collect::<Result<_, _>>()?;
            let issued = rows.issued;
            rows.finish()?;
            Ok::<(Vec<OpResponse>, _), _>((responses, issued))
        });
        match written.await {
            Ok((responses, issued)) => {
                self.issued.raise(issued);
                responses.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error); count],
        }
    }

    async fn names(&self, after: Option<&str>) -> Result<(Vec<(ObjectType, String)>, Option<String>), Error> {
        let (kind, name) = after.and_then(|after| after.split_once(' ')).unwrap_or_default();
        let kind = if kind == ObjectType::Sequence.name() { ObjectType::Sequence } else { ObjectType::Counter };
        let name = name.to_owned();
        let names = self.db.read(move |connection| rows::names(connection, kind, &name)).await?;
        let next = match names.last() {
            Some(last) => Some(format!("{} {last}", kind.name())),
            None => (kind == ObjectType::Counter).then(|| format!("{} ", ObjectType::Sequence.name())),
        };
        Ok((names.into_iter().map(|name| (kind, name)).collect(), next))
    }

    async fn counters(&self, listing: &Listing, limit: usize) -> Result<Vec<String>, Error> {
        let (Listing { pattern, after, .. }, now) = (listing.clone(), self.clock.store_time() / 1000);
        self.db.read(move |connection| rows::counters(connection, &pattern, &after, limit, now)).await
    }

    async fn skip(&self, count: i64) -> Result<(), Error> {
        let clock = self.clock.clone();
        let skip = self.db.write(move |connection| {
            let mut rows = Rows::new(connection, &*clock, None);
            issued::skip(&mut rows, count).and_then(|()| rows.finish())
        });
        skip.await
    }

    fn fences(&self) -> usize {
        1
    }

    fn was_restored(&self) -> bool {
        self.was_restored
    }
}

/// Runs a request, unless its idempotency record has the answer.
fn run_once(rows: &mut Rows, mut request: Request) -> Result<OpResponse, Error> {
    let Some(record) = request.record.take() else {
        return Ok(OpResponse { answer: run(rows, request)?, repeated: false });
    };
    let key = ("answer", format!("{}:{}:{:032x}", request.name, request.kind.name(), record.key));
    if matches!(record.keep, KeepPolicy::Any | KeepPolicy::Success)
        && let Some(((digest, answer), _)) = rows.get::<(String, OpResult)>(&key)?
    {
        let repeated = digest == record.digest;
        return Ok(OpResponse { answer: if repeated { answer } else { Refusal::KeyReused.into() }, repeated });
    }
    let answer = run(rows, request)?;
    match (record.keep, &answer) {
        (KeepPolicy::Nothing, _) => rows.remove(key),
        (KeepPolicy::Success, answer) if answer.is_refusal() => {}
        _ => rows.put(key, &(record.digest, &answer), Some(rows.now + record.ttl))?,
    }
    Ok(OpResponse { answer, repeated: false })
}

fn run(rows: &mut Rows, request: Request) -> Result<OpResult, Error> {
    let key = match request.kind {
        ObjectType::Fence => fence_key(),
        kind => (kind.name(), request.state_name().into_owned()),
    };
    match request.op {
        Op::Add { add, .. } => counter::change(rows, key, |counter| counter.add(add)),
        Op::Set { value, field, ttl } => counter::change(rows, key, |counter| counter.set(value, field, ttl)),
        Op::Merge { content, ttl } => counter::change(rows, key, |counter| counter.merge(content, ttl)),
        Op::Delete { field } => counter::change(rows, key, |counter| counter.delete(field)),
        Op::Get { field } => counter::get(rows, &key, field.as_deref()),
        Op::Show { field } => counter::show(rows, &key, field.as_deref()),
        Op::Spend(spend) => limit::spend(rows, key, spend).map(OpResult::Budget),
        Op::Clear => limit::clear(rows, key).map(OpResult::Cleared),
        Op::Next { count } => advance(rows, key, |last| last.saturating_add(count)),
        Op::Raise { last } => advance(rows, key, |_| last),
        Op::Acquire { token, owner, ttl } => lock::acquire(rows, key, token, owner, ttl),
        Op::Inspect => lock::inspect(rows, &key),
        Op::Free => lock::inspect(rows, &key).inspect(|_| rows.remove(key)),
        Op::Reenter { token, ttl } => lock::change(rows, key, &token, 1, |left| left.max(ttl)),
        Op::Renew { token, ttl } => lock::change(rows, key, &token, 0, |_| ttl),
        Op::Release { token } => lock::change(rows, key, &token, -1, |left| left),
        Op::Settle(_) => Err(Error::Unusable("the embedded store cannot be part of a quorum".into())),
        Op::Nothing => Ok(OpResult::Done),
    }
}

/// All locks share one fence.
fn fence_key() -> RowKey {
    (ObjectType::Fence.name(), "0".into())
}
