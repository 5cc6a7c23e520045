//! What an operator does to look at atomic state and to mend it.

use super::input::{RaiseRequest, require};
use super::metrics::Operation;
use super::sequence::MAX_RAISE;
use super::store::{Content, Holder, Listing, Millis, ObjectType, Op, OpResult, Refusal, Request, unexpected};
use super::{Atomics, Error, IdempotencyKey, content_of};
use crate::model::Pattern;

/// What a counter holds, and the Unix time at which it expires.
pub type StoredCounter = (Content, Option<Millis>);

impl Atomics {
    /// A page of counters in order by name, and the cursor of the next if there are more. The first has no cursor.
    pub async fn list_counters(
        &self,
        pattern: Pattern,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<(String, Option<StoredCounter>)>, Option<String>), Error> {
        let parsed = cursor.map_or(Some((fastrand::u64(..), "")), |cursor| {
            let (id, after) = cursor.split_once(':')?;
            Some((u64::from_str_radix(id, 16).ok()?, after))
        });
        let (id, after) = parsed.ok_or_else(|| Error::Invalid("next must be as the page before gave it".into()))?;
        let mut names = match pattern.exact() {
            Some(name) => Vec::from_iter((name > after).then(|| name.to_owned())),
            None => self.store.counters(&Listing { id, pattern, after: after.into() }, limit + 1).await?,
        };
        let next = (names.len() > limit).then(|| format!("{id:x}:{}", names[limit - 1]));
        names.truncate(limit);
        let reads = names.iter().map(|name| Request::new(ObjectType::Counter, name, Op::Show { field: None }));
        let (responses, mut page) = (self.store.perform(reads.collect()).await, Vec::new());
        for (name, response) in names.into_iter().zip(responses) {
            match response?.answer {
                OpResult::Refused(Refusal::Missing) => {}
                answer => page.push((name, content_of(answer))),
            }
        }
        Ok((page, next))
    }

    /// Gives back all of a key's budgets, and says how many had something spent.
    pub async fn clear_limit(&self, name: String, key: Option<IdempotencyKey>) -> Result<i64, Error> {
        match self.run(Operation::Clear, self.request(ObjectType::Limit, name, Op::Clear, key)?).await? {
            OpResult::Cleared(count) => Ok(count),
            _ => Err(unexpected().into()),
        }
    }

    /// Gives the sequence's last number, which is `last` unless it was higher.
    pub async fn raise(&self, entity: String, body: RaiseRequest, key: Option<IdempotencyKey>) -> Result<i64, Error> {
        require((0..=MAX_RAISE).contains(&body.last), || format!("last must be from 0 to {MAX_RAISE}"))?;
        let request = self.request(ObjectType::Sequence, entity, Op::Raise { last: body.last }, key)?;
        self.run(Operation::Raise, request).await?.last().map_err(Error::Store)
    }

    pub async fn holder(&self, name: String) -> Result<Holder, Error> {
        self.ask_holder(Operation::Inspect, self.request(ObjectType::Lock, name, Op::Inspect, None)?).await
    }

    /// Frees a lock whoever holds it, and says who did.
    pub async fn free(&self, name: String, key: Option<IdempotencyKey>) -> Result<Holder, Error> {
        self.ask_holder(Operation::Free, self.request(ObjectType::Lock, name, Op::Free, key)?).await
    }

    async fn ask_holder(&self, operation: Operation, request: Request) -> Result<Holder, Error> {
        let result = match &self.quorum {
            Some(quorum) => quorum.ask_holder(&request).await,
            None => self.queue.call(request).await,
        };
        match self.metrics.count(operation, result)? {
            OpResult::Held(holder) => Ok(holder),
            _ => Err(unexpected().into()),
        }
    }
}
