//! What one HTTP connection is doing, and for how long it has been waiting for its client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::query::Reservation;

/// How long a client may take to send its headers or its body, or leave its answer unread.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// A client that keeps a request waiting this long is stalled. It is reported, and closed if its
/// slot or memory is needed.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// An idle connection is not closed to free its slot until this has passed, as its request may be on the way.
const IDLE_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Nothing has been received yet.
    Connected,
    ReadingHeaders,
    ReadingBody,
    /// A handler runs, or its answer is being streamed.
    Handling,
    /// hyper has the whole answer, and has not written all of it.
    Flushing,
    /// Kept alive between requests. This has no timeout, as closing could lose a request on its way.
    Idle,
}

struct State {
    phase: Phase,
    /// Kept only in the phases that wait for the client, as reading the clock costs time.
    phase_since: Instant,
    /// Set while the socket takes no more bytes.
    blocked_since: Option<Instant>,
    /// The memory that the request in progress has reserved.
    memory: Option<Arc<Reservation>>,
    /// Set for health checks and status, which do not count against the limit on connections.
    is_exempt: bool,
    /// See [`HttpConnection::allow_stalling`].
    may_stall: bool,
    /// Set once the body of an answer has failed midway.
    has_failed: bool,
}

impl State {
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        if !matches!(phase, Phase::Handling | Phase::Flushing) {
            self.phase_since = Instant::now();
        }
    }

    /// Since when a request has been waiting for its client to send or to read.
    fn waiting_since(&self) -> Option<Instant> {
        let is_reading = matches!(self.phase, Phase::ReadingHeaders | Phase::ReadingBody);
        self.blocked_since.or(is_reading.then_some(self.phase_since))
    }

    fn has_request(&self) -> bool {
        matches!(self.phase, Phase::ReadingBody | Phase::Handling | Phase::Flushing)
    }
}

pub struct HttpConnection {
    pub(super) id: u64,
    state: Mutex<State>,
    close: Notify,
}

impl HttpConnection {
    pub(super) fn new(id: u64) -> HttpConnection {
        let (phase, phase_since) = (Phase::Connected, Instant::now());
        let state = State {
            phase,
            phase_since,
            blocked_since: None,
            memory: None,
            is_exempt: false,
            may_stall: false,
            has_failed: false,
        };
        HttpConnection { id, state: Mutex::new(state), close: Notify::new() }
    }

    pub(super) fn close(&self) {
        self.close.notify_one();
    }

    /// Completes once [`HttpConnection::close`] has been called.
    pub(super) async fn closed(&self) {
        self.close.notified().await;
    }

    pub(super) fn on_bytes_read(&self) {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Connected | Phase::Idle) {
            state.enter(Phase::ReadingHeaders);
        }
    }

    pub(super) fn on_request(&self, memory: Arc<Reservation>, is_exempt: bool) {
        let mut state = self.state.lock();
        state.enter(Phase::Handling);
        (state.memory, state.is_exempt, state.may_stall) = (Some(memory), is_exempt, false);
    }

    /// While this is set, the request is waiting for the client, so the time counts towards a stall.
    pub fn set_reading_body(&self, is_reading: bool) {
        self.state.lock().enter(if is_reading { Phase::ReadingBody } else { Phase::Handling });
    }

    /// Exempts the current answer from [`CLIENT_TIMEOUT`]. It is still closed if its slot or memory is needed.
    pub fn allow_stalling(&self) {
        self.state.lock().may_stall = true;
    }

    pub(super) fn on_write(&self, is_blocked: bool) {
        let mut state = self.state.lock();
        state.blocked_since = is_blocked.then(|| state.blocked_since.unwrap_or_else(Instant::now));
    }

    pub(super) fn on_answer_failed(&self) {
        self.state.lock().has_failed = true;
    }

    pub(super) fn on_answer_ended(&self) {
        self.state.lock().enter(Phase::Flushing);
    }

    pub(super) fn on_flushed(&self) {
        let mut state = self.state.lock();
        if state.phase == Phase::Flushing {
            state.enter(Phase::Idle);
            state.memory = None;
        }
    }

    /// Whether a request is in progress that counts against `limits.http_connections`.
    pub(super) fn has_counted_request(&self) -> bool {
        let state = self.state.lock();
        state.has_request() && !state.is_exempt
    }

    /// Whether the client lacks a part of its answer.
    pub(super) fn is_answer_incomplete(&self) -> bool {
        let state = self.state.lock();
        state.has_failed || state.has_request()
    }

    pub(super) fn holds_memory(&self) -> bool {
        self.state.lock().memory.as_ref().is_some_and(|memory| memory.bytes() > 0)
    }

    /// When it began to wait for its client, if that is at least [`STALLED_AFTER`] ago.
    pub(super) fn stalled_since(&self, now: Instant) -> Option<Instant> {
        self.state.lock().waiting_since().filter(|since| now - *since >= STALLED_AFTER)
    }

    /// When it became idle, if that is at least [`IDLE_AFTER`] ago. Incomplete headers count as idle.
    pub(super) fn idle_since(&self, now: Instant) -> Option<Instant> {
        let state = self.state.lock();
        Some(state.phase_since).filter(|since| !state.has_request() && now - *since >= IDLE_AFTER)
    }

    /// Whether the client has passed [`CLIENT_TIMEOUT`] in sending headers or reading. A late body is left to its
    /// handler, which answers 408.
    pub(super) fn has_timed_out(&self, now: Instant) -> bool {
        let state = self.state.lock();
        let lacks_headers = matches!(state.phase, Phase::Connected | Phase::ReadingHeaders);
        let since = state.blocked_since.filter(|_| !state.may_stall).or(lacks_headers.then_some(state.phase_since));
        since.is_some_and(|since| now - since >= CLIENT_TIMEOUT)
    }
}
