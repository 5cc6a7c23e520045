//! The reader of one datagram socket.
//!
//! Being woken costs far more than a line does. So while datagrams keep coming the reader naps and
//! takes what has gathered, and only when a nap brings nothing does it sleep until it is woken.
//! A nap must be short, or a burst would overflow the socket, but each one lets the processor's
//! caches go cold. So under heavy traffic the datagrams of several naps are folded together.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use socket2::Socket;

use super::receive::{Buffers, DATAGRAMS};
use super::{DRAIN, Stop, Transport, Watch, bind};
use crate::aggregate::Intake;
use crate::clock;
use crate::model::{Micros, SECOND, minute_of};
use crate::parse::Reason;

/// The fastest that a burst is expected to fill a socket's buffer, in bytes a microsecond.
const FILL_RATE: usize = 1000;
/// No UDP datagram is longer.
const LONGEST_UDP: usize = 65_535;
/// Traffic is heavy when one nap brings this many datagrams.
const HEAVY: usize = 16;
const MOST_HELD_BYTES: usize = 1 << 20;
const MOST_HELD_TIME: Micros = 40_000;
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
    bytes: Vec<u8>,
    datagrams: Vec<(Range<usize>, Option<IpAddr>)>,
    longest: usize,
    first_at: Micros,
    last_at: Micros,
    wary_until: Micros,
}

impl Reader {
    pub fn run(self, longest: usize) {
        let is_udp = self.transport == Transport::Udp;
        let mut buffers = Buffers::new(longest.min(if is_udp { LONGEST_UDP } else { 8 << 20 }));
        // A Unix socket's queue may hold as few as ten datagrams, which leaves no time for a nap.
        let nap =
            is_udp.then(|| Duration::from_micros((bind::granted(&self.socket) / FILL_RATE).clamp(100, 4000) as u64));
        let mut held = Held::default();
        while !self.stop.wanted.load(Relaxed) {
            let count = self.drain(&mut buffers, &mut held, || self.stop.wanted.load(Relaxed));
            if count < HEAVY || nap.is_none() || (held.last_at - held.first_at).abs() >= MOST_HELD_TIME {
                self.fold(&mut held);
            }
            match nap {
                Some(nap) if count > 0 => std::thread::sleep(nap),
                _ => self.await_datagram(),
            }
        }
        let deadline = Instant::now() + DRAIN;
        self.drain(&mut buffers, &mut held, || Instant::now() >= deadline);
        self.fold(&mut held);
    }

    fn await_datagram(&self) {
        let mut either = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.stop.signal, PollFlags::IN)];
        poll(&mut either, None).ok();
    }

    /// Receives until the socket is empty, and says how many datagrams that was.
    fn drain(&self, buffers: &mut Buffers, held: &mut Held, is_over: impl Fn() -> bool) -> usize {
        let (mut total, mut is_warm) = (0, false);
        loop {
            // Asking for senders is a tenth of a small datagram's cost, so a backlog of good lines goes without.
            let count = self.receive(buffers, held, total == 0 || held.last_at < held.wary_until);
            total += count;
            is_warm |= held.bytes.len() >= MOST_HELD_BYTES || held.datagrams.len() >= MOST_HELD_BYTES / 64;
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
        if held.datagrams.is_empty() || minute_of(now) != minute_of(held.last_at) {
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
            held.datagrams.push((held.bytes.len()..held.bytes.len() + datagram.length, datagram.sender()));
            held.bytes.extend_from_slice(datagram.bytes);
        }
        count
    }

    /// The shard is let go between groups of datagrams, for a flush that waits.
    fn fold(&self, held: &mut Held) {
        let (witness, mut rejected) = (self.watch.witness(held.last_at), false);
        for datagrams in held.datagrams.chunks(4 * DATAGRAMS) {
            let inputs = datagrams.iter().enumerate().map(|(place, datagram)| (&held.bytes[datagram.0.clone()], place));
            self.intake.burst(held.last_at).feed_many(inputs, |line, outcome, place| {
                rejected |= outcome.is_err();
                witness.see(line, outcome, || datagrams[place].1);
            });
        }
        if rejected {
            held.wary_until = held.last_at + WARY;
        }
        held.bytes.clear();
        held.datagrams.clear();
    }
}
