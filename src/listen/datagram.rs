//! The reader of one datagram socket.
//!
//! Each nap lets the processor's caches go cold, so under heavy traffic the datagrams of several
//! naps are folded together.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use socket2::Socket;

use super::nap::Nap;
use super::receive::{Buffers, DATAGRAMS};
use super::{DRAIN, Stop, Transport, Watch, bind, push_lines};
use crate::aggregate::Intake;
use crate::clock;
use crate::model::{Micros, SECOND, minute_of};
use crate::parse::Reason;

/// No UDP datagram is longer.
const LONGEST_UDP: usize = 65_535;
/// Traffic is heavy when one nap brings this many datagrams.
const HEAVY: usize = 16;
const MOST_HELD_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 128 << 10;
/// How long after a rejected line every datagram's sender is asked for.
const WARY: Micros = 600 * SECOND;

pub(super) struct Reader {
    pub socket: Arc<Socket>,
    pub transport: Transport,
    pub intake: Intake,
    pub watch: Arc<Watch>,
    pub stop: Arc<Stop>,
}

/// Datagrams that are received and not folded yet, all of one minute.
#[derive(Default)]
struct Held {
    /// Each ends with a newline.
    text: Vec<u8>,
    /// Where in `text` the sender changes.
    senders: Vec<(usize, Option<IpAddr>)>,
    longest: usize,
    first_at: Micros,
    last_at: Micros,
    wary_until: Micros,
}

impl Reader {
    pub fn run(self, longest: usize) {
        let is_udp = self.transport == Transport::Udp;
        let mut buffers = Buffers::new(longest.min(if is_udp { LONGEST_UDP } else { 8 << 20 }));
        let mut nap = if is_udp { Some(Nap::for_udp(bind::granted(&self.socket))) } else { Nap::for_unixgram() };
        let (mut held, mut haul) = (Held::default(), 0);
        while !self.stop.wanted.load(Relaxed) {
            let before = held.last_at;
            haul = self.drain(&mut buffers, &mut held, haul, || self.stop.wanted.load(Relaxed));
            let nap = nap.as_mut().filter(|nap| haul >= HEAVY || haul > 0 && nap.pays(held.last_at - before));
            if haul < HEAVY || !nap.as_ref().is_some_and(|nap| nap.may_hold(held.last_at - held.first_at)) {
                self.fold(&mut held);
            }
            match nap {
                Some(nap) => {
                    nap.fit(haul);
                    nap.take();
                }
                None => self.await_datagram(),
            }
        }
        let deadline = Instant::now() + DRAIN;
        self.drain(&mut buffers, &mut held, 0, || Instant::now() >= deadline);
        self.fold(&mut held);
    }

    fn await_datagram(&self) {
        let mut either = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.stop.signal, PollFlags::IN)];
        poll(&mut either, None).ok();
    }

    /// Receives until the socket is empty, and says how many datagrams that was.
    fn drain(&self, buffers: &mut Buffers, held: &mut Held, last_haul: usize, is_over: impl Fn() -> bool) -> usize {
        let (mut total, mut is_warm) = (0, false);
        loop {
            // Asking for senders is a tenth of a small datagram's cost, so a torrent of good lines goes without.
            let count = self.receive(buffers, held, total.max(last_haul) < DATAGRAMS || held.last_at < held.wary_until);
            total += count;
            is_warm |= held.text.len() + size_of_val(&held.senders[..]) >= MOST_HELD_BYTES;
            if is_warm {
                self.fold(held);
            }
            if count < DATAGRAMS || is_over() {
                return total;
            }
        }
    }

    fn receive(&self, buffers: &mut Buffers, held: &mut Held, with_senders: bool) -> usize {
        let datagrams = match buffers
            .receive(&self.socket, with_senders || self.transport != Transport::Udp || self.watch.is_tapped())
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
        if held.text.is_empty() || minute_of(now) != minute_of(held.last_at) {
            self.fold(held);
            held.first_at = now;
        }
        held.last_at = now;
        for datagram in datagrams {
            if datagram.length > held.longest {
                if !self.intake.burst(now).admits(datagram.length) || datagram.length > datagram.bytes.len() {
                    self.watch.witness(now).see(datagram.bytes, Err(Reason::LineTooLong), || datagram.sender());
                    continue;
                }
                held.longest = datagram.length;
            }
            held.push(datagram.bytes, datagram.sender());
        }
        count
    }

    /// The shard is let go between pieces, for a flush that waits.
    fn fold(&self, held: &mut Held) {
        let (mut witness, mut rejected, mut rest) = (self.watch.witness(held.last_at), false, &held.text[..]);
        while !rest.is_empty() {
            let end = rest.get(PIECE_BYTES..).and_then(|later| memchr::memchr(b'\n', later));
            let piece;
            (piece, rest) = rest.split_at(end.map_or(rest.len(), |end| PIECE_BYTES + end + 1));
            self.intake.burst(held.last_at).feed(piece, |line, outcome| {
                rejected |= outcome.is_err();
                witness.see(line, outcome, || held.sender_of(line));
            });
        }
        if rejected {
            held.wary_until = held.last_at + WARY;
        }
        held.text.clear();
        held.senders.clear();
    }
}

impl Held {
    fn push(&mut self, datagram: &[u8], sender: Option<IpAddr>) {
        if self.senders.last().is_none_or(|last| last.1 != sender) {
            self.senders.push((self.text.len(), sender));
        }
        push_lines(&mut self.text, datagram);
    }

    /// `line` is a part of `text`.
    fn sender_of(&self, line: &[u8]) -> Option<IpAddr> {
        let place = self.text.element_offset(line.first()?)?;
        self.senders[self.senders.partition_point(|change| change.0 <= place) - 1].1
    }
}
