//! The reader of one datagram socket.
//!
//! The processor's caches go cold during each [`PollDelay`]. So under steady traffic the reader keeps the
//! datagrams of several delays, and aggregates them together, in time for the next flush.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use socket2::Socket;

use super::poll_delay::PollDelay;
use super::receive::{DATAGRAMS_PER_CALL, ReceiveBuffers};
use super::{DRAIN_TIMEOUT, LineMonitor, StopSignal, Transport, push_lines, socket};
use crate::aggregate::Intake;
use crate::clock;
use crate::model::{Micros, SECOND, minute_of};
use crate::parse::Reason;
use crate::relay::Relay;

/// No UDP datagram is longer.
const MAX_UDP_BYTES: usize = 65_535;
/// Traffic is heavy when one delay brings this many datagrams.
const HEAVY_DATAGRAMS: usize = 16;
const MAX_PENDING_BYTES: usize = 1 << 20;
/// About how much text is fed under one lock of the shard.
const BURST_BYTES: usize = 128 << 10;
/// How long after a rejected line the reader asks the kernel for every datagram's sender.
const ASK_SENDERS_FOR: Micros = 600 * SECOND;

pub(super) struct DatagramReader {
    pub socket: Socket,
    pub transport: Transport,
    pub intake: Intake,
    pub monitor: Arc<LineMonitor>,
    pub relay: Arc<Relay>,
    pub stop: Arc<StopSignal>,
    pub flush_interval: Micros,
}

/// Datagrams that are received and not aggregated yet, all of one minute.
#[derive(Default)]
struct PendingDatagrams {
    /// Each ends with a newline.
    text: Vec<u8>,
    /// Where in `text` the sender changes.
    senders: Vec<(usize, Option<IpAddr>)>,
    /// The longest datagram so far that was within `limits.line`. Only a longer one needs checking.
    longest: usize,
    first_at: Micros,
    last_at: Micros,
    rejected_at: Micros,
}

impl DatagramReader {
    pub fn run(self, longest: usize) {
        let is_udp = self.transport == Transport::Udp;
        let mut buffers = ReceiveBuffers::new(longest.min(if is_udp { MAX_UDP_BYTES } else { 8 << 20 }));
        let mut delay = if is_udp {
            Some(PollDelay::for_udp(socket::receive_buffer_bytes(&self.socket)))
        } else {
            PollDelay::for_unixgram()
        };
        let (mut pending, mut received) = (PendingDatagrams::default(), 0);
        while !self.stop.wanted.load(Relaxed) {
            let before = pending.last_at;
            received = self.drain(&mut buffers, &mut pending, received, || self.stop.wanted.load(Relaxed));
            let delay = delay.as_mut().filter(|delay| {
                received >= HEAVY_DATAGRAMS || received > 0 && delay.is_worthwhile(pending.last_at - before)
            });
            let until_flush = self.flush_interval - pending.last_at.rem_euclid(self.flush_interval);
            let may_defer = |delay: &&mut PollDelay| delay.may_defer(pending.last_at - pending.first_at, until_flush);
            if received < 2 || !delay.as_ref().is_some_and(may_defer) {
                self.aggregate(&mut pending);
            }
            match delay {
                Some(delay) => {
                    delay.adapt(received);
                    delay.sleep();
                }
                None => self.await_datagram(),
            }
        }
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        self.drain(&mut buffers, &mut pending, 0, || Instant::now() >= deadline);
        self.aggregate(&mut pending);
    }

    fn await_datagram(&self) {
        let mut either = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.stop.signal, PollFlags::IN)];
        poll(&mut either, None).ok();
    }

    /// Receives until the socket is empty, and says how many datagrams that was.
    fn drain(
        &self,
        buffers: &mut ReceiveBuffers,
        pending: &mut PendingDatagrams,
        last_received: usize,
        is_over: impl Fn() -> bool,
    ) -> usize {
        let (mut total, mut is_overfull) = (0, false);
        loop {
            // The sender's address is a tenth of a small datagram's cost, and only rejected lines need it.
            // So it is not asked for while traffic is heavy and no line has been rejected lately.
            let is_light = total.max(last_received) < DATAGRAMS_PER_CALL;
            let has_rejected = (pending.last_at - pending.rejected_at).abs() < ASK_SENDERS_FOR;
            let count = self.receive(buffers, pending, is_light || has_rejected);
            total += count;
            is_overfull |= pending.text.len() + size_of_val(&pending.senders[..]) >= MAX_PENDING_BYTES;
            if is_overfull {
                self.aggregate(pending);
            }
            if count < DATAGRAMS_PER_CALL || is_over() {
                return total;
            }
        }
    }

    fn receive(&self, buffers: &mut ReceiveBuffers, pending: &mut PendingDatagrams, with_senders: bool) -> usize {
        let datagrams = match buffers
            .receive(&self.socket, with_senders || self.transport != Transport::Udp || self.monitor.is_tapped())
        {
            Ok(datagrams) => datagrams,
            Err(error) => {
                if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                    crate::warn_sometimes!("cannot receive on {}: {error}", self.transport.name());
                }
                return 0;
            }
        };
        let (count, now) = (datagrams.len(), clock::now());
        if pending.text.is_empty() || minute_of(now) != minute_of(pending.last_at) {
            self.aggregate(pending);
            pending.first_at = now;
        }
        pending.last_at = now;
        let start = pending.text.len();
        for datagram in datagrams {
            if datagram.length > pending.longest {
                if !self.intake.burst(now).admits(datagram.length) || datagram.length > datagram.bytes.len() {
                    self.monitor.observer(now).observe(datagram.bytes, Err(Reason::LineTooLong), || datagram.sender());
                    continue;
                }
                pending.longest = datagram.length;
            }
            pending.push(datagram.bytes, datagram.sender());
        }
        self.relay.repeat(&pending.text[start..]);
        count
    }

    /// Feeds the pending text in several bursts, so that a flush can have the shard in between.
    fn aggregate(&self, pending: &mut PendingDatagrams) {
        let (mut observer, mut rejected, mut rest) = (self.monitor.observer(pending.last_at), false, &pending.text[..]);
        while !rest.is_empty() {
            let end = rest.get(BURST_BYTES..).and_then(|later| memchr::memchr(b'\n', later));
            let chunk;
            (chunk, rest) = rest.split_at(end.map_or(rest.len(), |end| BURST_BYTES + end + 1));
            self.intake.burst(pending.last_at).feed(chunk, |line, result| {
                rejected |= result.is_err();
                observer.observe(line, result, || pending.sender_of(line));
            });
        }
        if rejected {
            pending.rejected_at = pending.last_at;
        }
        pending.text.clear();
        pending.senders.clear();
    }
}

impl PendingDatagrams {
    fn push(&mut self, datagram: &[u8], sender: Option<IpAddr>) {
        if self.senders.last().is_none_or(|last| last.1 != sender) {
            self.senders.push((self.text.len(), sender));
        }
        push_lines(&mut self.text, datagram);
    }

    /// `line` is a part of `text`.
    fn sender_of(&self, line: &[u8]) -> Option<IpAddr> {
        let index = self.text.element_offset(line.first()?)?;
        self.senders[self.senders.partition_point(|change| change.0 <= index) - 1].1
    }
}
