//! The reader of one datagram socket.
//!
//! Being woken costs far more than a line does. So while datagrams keep coming the reader naps and
//! takes what has gathered, and only when a nap brings nothing does it sleep until it is woken.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use smallvec::SmallVec;
use socket2::Socket;

use super::receive::{Buffers, DATAGRAMS};
use super::{DRAIN, Stop, Transport, Watch, bind};
use crate::aggregate::Intake;
use crate::clock;
use crate::parse::Reason;

/// The fastest that a burst is expected to fill a socket's buffer, in bytes a microsecond.
const FILL_RATE: usize = 1000;
/// No UDP datagram is longer.
const LONGEST_UDP: usize = 65_535;

pub(super) struct Reader {
    pub socket: Arc<Socket>,
    pub transport: Transport,
    pub intake: Intake,
    pub watch: Arc<Watch>,
    pub stop: Arc<Stop>,
}

impl Reader {
    pub fn run(self, longest: usize) {
        let is_udp = self.transport == Transport::Udp;
        let mut buffers = Buffers::new(longest.min(if is_udp { LONGEST_UDP } else { 8 << 20 }));
        // A Unix socket's queue may hold as few as ten datagrams, which leaves no time for a nap.
        let nap =
            is_udp.then(|| Duration::from_micros((bind::granted(&self.socket) / FILL_RATE).clamp(100, 4000) as u64));
        let mut was_busy = false;
        while !self.stop.wanted.load(Relaxed) {
            let count = self.read(&mut buffers);
            let is_busy = std::mem::replace(&mut was_busy, count == DATAGRAMS) || count > 0;
            match nap {
                _ if count == DATAGRAMS => {}
                Some(nap) if is_busy => std::thread::sleep(nap),
                _ => drop(poll(
                    &mut [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.stop.signal, PollFlags::IN)],
                    None,
                )),
            }
        }
        let deadline = Instant::now() + DRAIN;
        while self.read(&mut buffers) == DATAGRAMS && Instant::now() < deadline {}
    }

    /// Folds what is waiting, and says how many datagrams that was.
    fn read(&self, buffers: &mut Buffers) -> usize {
        let datagrams = match buffers.receive(&self.socket) {
            Ok(datagrams) => datagrams,
            Err(error) => {
                if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                    crate::warn_sometimes!("cannot receive on {}: {error}", self.transport.name());
                }
                return 0;
            }
        };
        let (count, now) = (datagrams.len(), clock::now());
        let (mut burst, witness) = (self.intake.burst(now), self.watch.witness(now));
        let mut admitted = SmallVec::<[_; DATAGRAMS]>::new();
        for datagram in datagrams {
            if burst.admits(datagram.length) && datagram.length == datagram.bytes.len() {
                admitted.push(datagram);
            } else {
                witness.see(datagram.bytes, Err(Reason::LineTooLong), || datagram.sender());
            }
        }
        let inputs = admitted.iter().enumerate().map(|(place, datagram)| (datagram.bytes, place));
        burst.feed_many(inputs, |line, outcome, place| witness.see(line, outcome, || admitted[place].sender()));
        count
    }
}
