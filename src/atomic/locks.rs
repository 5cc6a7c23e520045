//! Applications' locks, in the store or on a quorum. A waiter asks again and again, a little more
//! slowly each time, until its wait is over; waiters are not served in order.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::input::{Claim, Extension};
use super::lease::random_token;
use super::outcomes::Operation;
use super::{Atomics, Error, Key};
use crate::store;
use crate::store::atomic::{Answer, Grant, Keep, Kind, Memo, Op, Outcome, Refusal, Request, unexpected};

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Releases a lock whose token nobody will learn, because the store's reply was lost or the caller
/// has gone. It would otherwise stay taken until it expired.
struct Unclaimed<'a> {
    atomics: &'a Atomics,
    release: Option<Request>,
}

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        match (self.release.take(), &self.atomics.quorum) {
            (Some(release), Some(quorum)) => quorum.tell(&release),
            (Some(release), None) => drop(self.atomics.queue.send(release)),
            (None, _) => {}
        }
    }
}

impl Atomics {
    pub async fn lock(&self, name: String, claim: Claim, key: Option<Key>) -> Result<Grant, Error> {
        self.names.check("owner", &claim.owner)?;
        let (wait, ttl) = (claim.wait()?, claim.ttl.millis());
        if let Some(token) = claim.token {
            return self.change(Operation::Lock, name, Op::Reenter { token, ttl }, key).await;
        }
        let memo = self.memo(key, &(&claim.owner, ttl));
        let token = match key.filter(|_| self.quorum.is_some()) {
            // The servers that missed the first attempt must grant its repeat the same token.
            Some(key) => format!("{:032x}", key.derive((&name, &claim.owner, ttl)).0),
            None => random_token()?,
        };
        let acquire =
            self.request(Kind::Lock, name, Op::Acquire { token: token.clone(), owner: claim.owner, ttl }, None)?;
        // With a key, a repeat can still learn the token.
        let release = key.is_none().then(|| Request::new(Kind::Lock, &acquire.name, Op::Release { token }));
        let mut unclaimed = Unclaimed { atomics: self, release };
        let result = self.wait_for(Request { memo, ..acquire }, Instant::now() + wait).await;
        if result.is_ok() {
            unclaimed.release = None;
        }
        grant_of(self.outcomes.note(Operation::Lock, result)?)
    }

    pub async fn renew(
        &self,
        name: String,
        token: String,
        extension: Extension,
        key: Option<Key>,
    ) -> Result<Grant, Error> {
        self.change(Operation::Renew, name, Op::Renew { token, ttl: extension.ttl.millis() }, key).await
    }

    pub async fn release(&self, name: String, token: String, key: Option<Key>) -> Result<Grant, Error> {
        self.change(Operation::Release, name, Op::Release { token }, key).await
    }

    async fn change(&self, operation: Operation, name: String, op: Op, key: Option<Key>) -> Result<Grant, Error> {
        let request = self.request(Kind::Lock, name, op, key)?;
        grant_of(self.outcomes.note(operation, self.ask_locks(request).await)?)
    }

    async fn ask_locks(&self, request: Request) -> Result<Outcome, store::Error> {
        match &self.quorum {
            Some(quorum) => quorum.ask(request).await,
            None => self.queue.ask(request).await,
        }
    }

    async fn wait_for(&self, acquire: Request, deadline: Instant) -> Result<Outcome, store::Error> {
        let mut pause = FIRST_PAUSE;
        loop {
            // Only the last refusal is the request's answer.
            let is_last = Instant::now() >= deadline;
            let memo =
                acquire.memo.clone().map(|memo| Memo { keep: if is_last { Keep::Any } else { Keep::Success }, ..memo });
            match self.ask_locks(Request { memo, ..acquire.clone() }).await? {
                Outcome { answer: Answer::Refused(Refusal::Busy(_)), repeated: false } if !is_last => {}
                outcome => return Ok(outcome),
            }
            sleep_until(deadline.min(Instant::now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0))).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

fn grant_of(answer: Answer) -> Result<Grant, Error> {
    if let Answer::Granted(grant) = answer { Ok(grant) } else { Err(unexpected().into()) }
}
