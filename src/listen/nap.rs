//! When a reader naps, and for how long.
//!
//! Being woken costs far more than a line does. So while traffic is brisk a reader naps and takes
//! what has gathered; otherwise it sleeps until it is woken. A nap must be so short that a burst
//! cannot fill the socket meanwhile.

use std::io;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::model::Micros;

/// The fastest that a burst is expected to fill a socket's buffer, in bytes a microsecond.
const FILL_RATE: usize = 1000;
const LONGEST: usize = 4000;
/// What a nap should bring. With fewer datagrams the waking shows; with more, each costs the kernel
/// about a tenth more.
const BEST_HAUL: usize = 128;

/// In microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nap {
    length: usize,
    longest: usize,
}

impl Nap {
    /// What waits at a Unix socket counts against its sender's buffer, of about 100 KiB.
    pub const UNIX: Nap = Nap::up_to(100);
    /// A TCP sender's own buffer takes what ours cannot.
    pub const TCP: Nap = Nap::up_to(1000);

    const fn up_to(longest: usize) -> Nap {
        Nap { length: longest, longest }
    }

    pub fn for_udp(buffer: usize) -> Nap {
        Nap::up_to((buffer / FILL_RATE).clamp(Nap::UNIX.length, LONGEST))
    }

    /// `None` where a socket's queue leaves no time: Linux' own default is ten datagrams.
    pub fn for_unixgram() -> Option<Nap> {
        fill_a_queue(BEST_HAUL).ok().map(|()| Nap::UNIX)
    }

    /// Whether traffic that came so long after the last is brisk.
    pub fn pays(self, gap: Micros) -> bool {
        gap.unsigned_abs() < 2 * self.length as u64
    }

    /// Whether datagrams gathered over this time may wait one more nap. The socket is not read while
    /// they are folded, so a small buffer allows few.
    pub fn may_hold(self, time: Micros) -> bool {
        time.unsigned_abs() < 10 * self.longest as u64
    }

    /// Moves halfway towards the length that would have brought the best haul.
    pub fn fit(&mut self, haul: usize) {
        self.length = (self.length * 2 * BEST_HAUL / (BEST_HAUL + haul)).clamp(Nap::UNIX.length, self.longest);
    }

    pub fn take(self) {
        std::thread::sleep(Duration::from_micros(self.length as u64));
    }
}

/// Tries `net.unix.max_dgram_qlen` on a socket of our own, as the service cannot read `/proc/sys`.
fn fill_a_queue(datagrams: usize) -> io::Result<()> {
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
        let places = setting.trim().parse::<usize>().unwrap() + 1;
        for datagrams in [1, 11, 12, BEST_HAUL] {
            assert_eq!(fill_a_queue(datagrams).is_ok(), datagrams <= places, "{datagrams} of {places}");
        }
    }

    #[test]
    fn a_nap_settles_on_the_best_haul_within_what_the_buffer_allows() {
        let settled = |buffer, datagrams_per_ms: usize| {
            let mut nap = Nap::for_udp(buffer);
            (0..50).for_each(|_| nap.fit(nap.length * datagrams_per_ms / 1000));
            nap.length
        };
        assert_eq!([settled(4 << 20, 1), settled(212_992, 1), settled(4 << 20, 5000)], [4000, 212, 100]);
        assert!(settled(4 << 20, 100).abs_diff(1280) < 20);
    }
}
