//! What a handler knows of the request that it serves: its connection and its memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::server::HttpConnection;
use super::{Api, ApiError};
use crate::query::{self, Reservation};

/// How long one request may wait for memory. It is longer than a client takes to count as stalled.
pub(super) const MEMORY_WAIT: Duration = Duration::from_secs(5);
const MEMORY_POLL: Duration = Duration::from_millis(20);
/// What a streamed answer holds on its way out: a chunk, hyper's buffer and the state of gzip.
const STREAM_BYTES: usize = 640 << 10;

#[derive(Clone)]
pub(super) struct Client {
    pub api: Arc<Api>,
    pub connection: Arc<HttpConnection>,
    pub memory: Arc<Reservation>,
}

impl<S: Sync> FromRequestParts<S> for Client {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Client, ApiError> {
        Ok(Client::of(&parts.extensions).clone())
    }
}

impl Client {
    pub fn of(extensions: &axum::http::Extensions) -> &Client {
        extensions.get::<Client>().expect("the server adds one to every request")
    }

    /// The memory to reserve for streaming an answer.
    pub fn stream_bytes(&self) -> usize {
        STREAM_BYTES.min(self.memory.buffer_bytes())
    }

    /// Waits up to `timeout` for [`Reservation::try_reserve_ahead`], and closes stalled clients to make room.
    pub async fn wait_for_memory(&self, needed: usize, wanted: usize, timeout: Duration) -> Result<(), query::Error> {
        let deadline = Instant::now() + timeout;
        while !self.memory.try_reserve_ahead(needed, wanted) {
            if self.api.connections.close_stalled_for_memory() {
                // The closed connection gives its memory back on its own task.
                tokio::time::sleep(Duration::from_millis(1)).await;
            } else if Instant::now() < deadline {
                tokio::time::sleep(MEMORY_POLL).await;
            } else {
                self.api.engine.memory.count_refusal();
                return Err(query::Error::MemoryInUse(needed));
            }
        }
        Ok(())
    }
}
