//! Gathers the requests that are waiting, so that they share a round trip or a commit.
//!
//! A single request is sent at once. The queue holds one entry for each waiting caller, so
//! `limits.http_connections` bounds it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::store::{AtomicStore, ObjectType, OpResponse, OpResult, Request};
use crate::store::Error;

const REQUESTS_PER_ROUND: usize = 1024;
/// How long one round of requests delays the next, so that a hung server stalls only the rounds that use it.
const MAX_ROUND_WAIT: Duration = Duration::from_millis(2);
/// A request with an idempotency record is sent again after a failure, while the caller has waited less than this.
const RESEND_WITHIN: Duration = Duration::from_millis(250);
const MAX_RESENDS: u32 = 2;
/// How long a request may wait for its ids; see [`OpResult::Early`]. A sequence that is short of them for 10 s turns fast.
const EARLY_TIMEOUT: Duration = Duration::from_secs(15);

type PendingRequest = (Request, oneshot::Sender<Result<OpResponse, Error>>);

#[derive(Clone)]
pub(super) struct Queue(mpsc::UnboundedSender<PendingRequest>);

impl Queue {
    pub fn new(store: Arc<dyn AtomicStore>, runtime: &Handle) -> Queue {
        let (sender, receiver) = mpsc::unbounded_channel();
        runtime.spawn(serve(store, receiver));
        Queue(sender)
    }

    /// Queues the request before it returns. Dropping the future does not cancel it.
    pub fn send(&self, request: Request) -> impl Future<Output = Result<OpResponse, Error>> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.0.send((request, sender)).ok();
        async { receiver.await.unwrap_or_else(|_| Err(Error::Unavailable("the daemon is stopping".into()))) }
    }

    /// Like [`Queue::send`], but retries where that is safe, and waits out an [`OpResult::Early`].
    pub async fn call(&self, request: Request) -> Result<OpResponse, Error> {
        // These, the most frequent requests, are never sent again, so they need no clone.
        if request.record.is_none() && matches!(request.kind, ObjectType::Counter | ObjectType::Limit) {
            return self.send(request).await;
        }
        // Boxed, so that the others do not pay for the size of this future.
        Box::pin(self.call_with_retries(request)).await
    }

    async fn call_with_retries(&self, request: Request) -> Result<OpResponse, Error> {
        let (start, mut resends) = (Instant::now(), 0);
        loop {
            match self.send(request.clone()).await {
                Ok(OpResponse { answer: OpResult::Early(micros), .. }) => {
                    let early = Duration::from_micros(micros.unsigned_abs());
                    if start.elapsed() + early > EARLY_TIMEOUT {
                        return Err(Error::Unavailable(format!(
                            "this sequence has so many ids only in {} s; ask for fewer, or later",
                            early.as_secs() + 1
                        )));
                    }
                    tokio::time::sleep(early).await;
                }
                Err(_) if request.record.is_some() && resends < MAX_RESENDS && start.elapsed() < RESEND_WITHIN => {
                    resends += 1;
                }
                result => return result,
            }
        }
    }
}

async fn serve(store: Arc<dyn AtomicStore>, mut queue: mpsc::UnboundedReceiver<PendingRequest>) {
    while let Some(first) = queue.recv().await {
        // Lets the connections that are ready add their requests.
        tokio::task::yield_now().await;
        let waiting = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
        let (requests, callers): (Vec<_>, Vec<_>) = waiting.take(REQUESTS_PER_ROUND).unzip();
        let store = store.clone();
        let round = tokio::spawn(async move {
            for (caller, result) in callers.into_iter().zip(store.perform(requests).await) {
                caller.send(result).ok();
            }
        });
        tokio::time::timeout(MAX_ROUND_WAIT, round).await.ok();
    }
}
