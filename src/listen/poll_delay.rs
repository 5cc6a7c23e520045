//! How long a reader sleeps before it reads its socket again.
//!
//! Being woken for each datagram costs far more than its lines do. So under steady traffic a reader
//! sleeps for a moment, and then reads all that has queued. Otherwise it blocks until data comes.
//! The delay must be so short that a burst cannot fill the socket meanwhile.

use std::io;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::model::Micros;

/// The fastest that a burst is expected to fill a socket's buffer, in bytes a microsecond.
const FILL_RATE: usize = 1000;
/// In microseconds.
const MAX_DELAY: usize = 4000;
/// How many datagrams should queue during one delay. With fewer, waking up is much of their cost; with
/// more, each costs the kernel about a tenth more.
const TARGET_DATAGRAMS: usize = 128;

/// In microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct PollDelay {
    length: usize,
    max: usize,
}

impl PollDelay {
    /// What waits at a Unix socket counts against its sender's buffer, of about 100 KiB.
    pub const UNIX: PollDelay = PollDelay::up_to(100);
    /// A TCP sender's own buffer takes what ours cannot.
    pub const TCP: PollDelay = PollDelay::up_to(1000);

    const fn up_to(max: usize) -> PollDelay {
        PollDelay { length: max, max }
    }

    pub fn for_udp(buffer: usize) -> PollDelay {
        PollDelay::up_to((buffer / FILL_RATE).clamp(PollDelay::UNIX.length, MAX_DELAY))
    }

    /// `None` if the socket's queue is short, as Linux' default of ten datagrams is: during a delay it
    /// would fill, and senders would block or drop.
    pub fn for_unixgram() -> Option<PollDelay> {
        try_to_queue(TARGET_DATAGRAMS).ok().map(|()| PollDelay::UNIX)
    }

    /// Whether to delay, given the time between the last two reads that brought data.
    pub fn is_worthwhile(self, gap: Micros) -> bool {
        gap.unsigned_abs() < 2 * self.length as u64
    }

    /// Whether datagrams that were received over this time may wait one more delay to be aggregated.
    /// The socket is not read while they are, so with a small buffer only a few may wait.
    pub fn may_defer(self, time: Micros, until_flush: Micros) -> bool {
        time.unsigned_abs() < 10 * self.max as u64 && until_flush > 3 * self.max as Micros
    }

    /// Moves halfway towards the length that would have brought [`TARGET_DATAGRAMS`].
    pub fn adapt(&mut self, received: usize) {
        self.length = (self.length * 2 * TARGET_DATAGRAMS / (TARGET_DATAGRAMS + received))
            .clamp(PollDelay::UNIX.length, self.max);
    }

    pub fn sleep(self) {
        std::thread::sleep(Duration::from_micros(self.length as u64));
    }
}

/// Fails if `net.unix.max_dgram_qlen` is too low for this many. It tries a socket of its own, since
/// the systemd service cannot read `/proc/sys`.
fn try_to_queue(datagrams: usize) -> io::Result<()> {
    let [receiver, sender] = [(); 2].map(|()| Socket::new(Domain::UNIX, Type::DGRAM, None));
    let (receiver, sender) = (receiver?, sender?);
    // Given no name, Linux makes up an abstract one.
    receiver.bind(&SockAddr::unix("")?)?;
    sender.connect(&receiver.local_addr()?)?;
    (0..datagrams).try_for_each(|_| sender.send_with_flags(&[], libc::MSG_DONTWAIT).map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_finds_the_kernels_queue_length() {
        let setting = std::fs::read_to_string("/proc/sys/net/unix/max_dgram_qlen").unwrap();
        let slots = setting.trim().parse::<usize>().unwrap() + 1;
        for datagrams in [1, 11, 12, TARGET_DATAGRAMS] {
            assert_eq!(try_to_queue(datagrams).is_ok(), datagrams <= slots, "{datagrams} of {slots}");
        }
    }

    #[test]
    fn the_delay_settles_on_its_target_within_what_the_buffer_allows() {
        let settled = |buffer, datagrams_per_ms: usize| {
            let mut delay = PollDelay::for_udp(buffer);
            (0..50).for_each(|_| delay.adapt(delay.length * datagrams_per_ms / 1000));
            delay.length
        };
        assert_eq!([settled(4 << 20, 1), settled(212_992, 1), settled(4 << 20, 5000)], [4000, 212, 100]);
        assert!(settled(4 << 20, 100).abs_diff(1280) < 20);
    }
}
