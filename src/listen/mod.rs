//! Sockets in, bursts of lines to the aggregator. Readers never wait for the store.
//!
//! Each datagram socket has a thread and a shard. All stream connections share one of each.

mod bind;
mod connections;
mod datagram;
mod drops;
mod frames;
mod monitor;
mod poll_delay;
mod readable;
mod receive;
mod rejections;
mod socket;
mod stream;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

pub use bind::{Bound, Error, bind, bind_tcp};
pub use monitor::{LineMonitor, Tap, Tapped};
pub use rejections::Rejection;
pub use socket::{Origin, StatsdSocket, Transport};

use crate::aggregate::{Aggregator, Intake};
use crate::relay::Relay;
use crate::settings::Settings;
use crate::telemetry::own;
use drops::KernelDrops;

/// The longest that a stopping reader goes on reading, if its socket does not run empty.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Adds a datagram or frame to text that will be fed as one. Its last line may lack a newline.
#[inline]
fn push_lines(text: &mut Vec<u8>, lines: &[u8]) {
    text.extend_from_slice(lines.strip_suffix(b"\n").unwrap_or(lines));
    text.push(b'\n');
}

/// Tells readers to finish, and wakes those that sleep.
struct StopSignal {
    wanted: AtomicBool,
    signal: OwnedFd,
}

/// Where readers take their lines.
pub struct Outputs<'a> {
    pub aggregator: &'a Aggregator,
    pub monitor: Arc<LineMonitor>,
    pub relay: Arc<Relay>,
}

/// The threads that read some sockets.
struct Readers {
    stop: Arc<StopSignal>,
    threads: Vec<JoinHandle<()>>,
    intakes: Vec<Intake>,
    /// Socket files to remove at the end.
    files: Vec<socket::SocketFile>,
}

pub struct Listeners {
    readers: Readers,
    relay: Arc<Relay>,
    health: ListenerHealth,
}

/// Lets the rest of the daemon check on the sockets and their readers.
#[derive(Clone)]
pub struct ListenerHealth {
    drops: Arc<Mutex<KernelDrops>>,
    intakes: Vec<Intake>,
}

impl ListenerHealth {
    /// Brings `tallyd_udp_drops_total` up to date.
    pub fn count_drops(&self) {
        self.drops.lock().count();
    }

    /// Waits for each reader to finish its burst. It hangs if one is stuck, which lets the watchdog notice.
    pub fn await_readers(&self) {
        self.intakes.iter().for_each(|intake| drop(intake.burst(crate::clock::now())));
    }
}

impl Listeners {
    /// What waits in the retired sockets is read first, as it is the oldest.
    pub fn start(bound: Bound, settings: &Arc<Settings>, data_dir: &Path, outputs: Outputs) -> io::Result<Listeners> {
        let drops = KernelDrops::open(data_dir, &bound.sockets, &bound.retired)?;
        for granted in bound.sockets.iter().filter_map(StatsdSocket::udp_buffer_bytes) {
            own::UDP_RECEIVE_BUFFER_BYTES.handle().set(granted as f64);
        }
        Readers::start(bound.retired, settings, &outputs)?.stop();
        let readers = Readers::start(bound.sockets, settings, &outputs)?;
        let health = ListenerHealth { drops: Arc::new(drops.into()), intakes: readers.intakes.clone() };
        Ok(Listeners { readers, relay: outputs.relay, health })
    }

    pub fn health(&self) -> ListenerHealth {
        self.health.clone()
    }

    /// Returns when all that was queued at the sockets has been aggregated and relayed.
    pub fn stop(self) {
        self.readers.stop();
        self.health.count_drops();
        self.relay.stop();
    }
}

impl Readers {
    fn start(mut sockets: Vec<StatsdSocket>, settings: &Arc<Settings>, outputs: &Outputs) -> io::Result<Readers> {
        let stop = Arc::new(StopSignal { wanted: AtomicBool::new(false), signal: eventfd(0, EventfdFlags::CLOEXEC)? });
        let files = sockets.iter_mut().filter_map(|bound| bound.file.take()).collect();
        let (streams, datagrams): (Vec<_>, Vec<_>) = sockets.into_iter().partition(|bound| bound.transport.is_stream());
        let (mut threads, mut intakes) = (Vec::new(), Vec::new());
        let mut intake = || intakes.push_mut(outputs.aggregator.intake()).clone();
        for StatsdSocket { socket, transport, .. } in datagrams {
            let (monitor, relay) = (outputs.monitor.clone(), outputs.relay.clone());
            let reader = datagram::DatagramReader {
                socket,
                transport,
                intake: intake(),
                monitor,
                relay,
                stop: stop.clone(),
                flush_interval: settings.flush_interval.micros(),
            };
            let longest = settings.limits.line.bytes();
            threads.push(std::thread::Builder::new().name("read".into()).spawn(move || reader.run(longest))?);
        }
        if !streams.is_empty() {
            threads.push(stream::start(streams, settings.clone(), intake(), outputs, &stop)?);
        }
        Ok(Readers { stop, threads, intakes, files })
    }

    fn stop(self) {
        self.stop.wanted.store(true, Relaxed);
        rustix::io::write(&self.stop.signal, &1u64.to_ne_bytes()).ok();
        drop(self.files);
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
