//! TCP and Unix stream connections, all on one thread of their own.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use socket2::Socket;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};

use super::frames::{Frame, Frames, Framing};
use super::nap::Nap;
use super::readable::readable;
use super::{Bound, DRAIN, Stop, Transport, Watch, push_lines};
use crate::aggregate::Intake;
use crate::model::Micros;
use crate::parse::Reason;
use crate::settings::Settings;
use crate::telemetry::{Limit, described_counter};
use crate::{clock, warn_sometimes};

const READ_BYTES: usize = 64 << 10;
/// Each read has the sender push out what it has, so reading again at once would chase it line by line.
const TCP_PAUSE: Duration = Duration::from_micros(500);

thread_local! {
    /// Taken when no connection has more to read, so that all of them share one waking.
    static NAP: Cell<Option<Nap>> = const { Cell::new(None) };
}

struct Streams {
    settings: Arc<Settings>,
    intake: Intake,
    watch: Arc<Watch>,
    buffer: RefCell<Vec<u8>>,
    text: RefCell<Vec<u8>>,
    open: Cell<u64>,
    /// Those of the open connections that are on a Unix socket.
    open_unix: Cell<u64>,
    last_read: Cell<Micros>,
    limit: Limit,
    cut_short: metrics::Counter,
    stopping: watch::Receiver<bool>,
}

pub(super) fn start(
    sockets: Vec<Bound>,
    settings: Arc<Settings>,
    intake: Intake,
    watch: Arc<Watch>,
    stop: Arc<Stop>,
) -> io::Result<JoinHandle<()>> {
    let nap = || NAP.take().into_iter().for_each(Nap::take);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(nap).build()?;
    let entered = runtime.enter();
    let register = |bound: Bound| {
        Ok((
            readable(bound.socket)?,
            if bound.transport == Transport::Tcp { Framing::Lines } else { Framing::Prefixed },
        ))
    };
    let listeners: Vec<_> = sockets.into_iter().map(register).collect::<io::Result<_>>()?;
    let signal = readable(stop.signal.try_clone()?.into())?;
    drop(entered);
    let limit = Limit::new("connections", settings.limits.connections as u64);
    let cut_short = described_counter(
        "tallyd_stream_fragments_total",
        "Connections that ended in the middle of a line or frame, which was not counted.",
    );
    std::thread::Builder::new().name("streams".into()).spawn(move || {
        let ((tell, stopping), tasks) = (watch::channel(false), LocalSet::new());
        let streams = Rc::new(Streams {
            settings,
            intake,
            watch,
            buffer: vec![0; READ_BYTES].into(),
            text: RefCell::default(),
            open: 0.into(),
            open_unix: 0.into(),
            last_read: 0.into(),
            limit,
            cut_short,
            stopping,
        });
        for (listener, framing) in listeners {
            tasks.spawn_local(streams.clone().accept(listener, framing));
        }
        tasks.spawn_local(async move { tell.send_replace(signal.readable().await.is_ok()) });
        runtime.block_on(tasks);
    })
}

impl Streams {
    async fn stopped(&self) {
        self.stopping.clone().wait_for(|stopping| *stopping).await.ok();
    }

    async fn accept(self: Rc<Self>, listener: AsyncFd<Socket>, framing: Framing) {
        let admit = |(socket, peer): (Socket, socket2::SockAddr)| {
            if self.open.get() >= self.limit.cap {
                self.limit.refuse(1);
                warn_sometimes!("a connection is refused: limits.connections is reached");
            } else if let Ok(socket) = readable(socket) {
                self.count(framing, 1);
                spawn_local(self.clone().serve(socket, framing, peer.as_socket().map(|peer| peer.ip().to_canonical())));
            }
        };
        loop {
            tokio::select! {
                accepted = listener.async_io(Interest::READABLE, Socket::accept) => match accepted {
                    Ok(accepted) => admit(accepted),
                    Err(error) => {
                        warn_sometimes!("cannot accept a connection: {error}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
                () = self.stopped() => break,
            }
        }
        // Those that wait to be accepted may have sent their lines already.
        std::iter::from_fn(|| listener.get_ref().accept().ok()).take(1024).for_each(admit);
    }

    fn count(&self, framing: Framing, change: i64) {
        self.open_unix.update(|open| open.wrapping_add_signed(if framing == Framing::Prefixed { change } else { 0 }));
        self.open.update(|open| open.wrapping_add_signed(change));
        self.limit.set_use(self.open.get());
    }

    async fn serve(self: Rc<Self>, socket: AsyncFd<Socket>, framing: Framing, sender: Option<IpAddr>) {
        let mut frames = Frames::new(framing, self.settings.limits.line.bytes());
        let idle = self.settings.ingest.idle_connection.duration();
        let mut stopped = std::pin::pin!(self.stopped());
        loop {
            let read = socket.async_io(Interest::READABLE, |socket| self.read(socket, &mut frames, sender));
            tokio::select! {
                read = tokio::time::timeout(idle, read) => match read {
                    Ok(Ok(READ_BYTES)) => tokio::task::yield_now().await,
                    Ok(Ok(1..4096)) if framing == Framing::Lines => tokio::time::sleep(TCP_PAUSE).await,
                    Ok(Ok(1..)) => {}
                    Ok(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
                    _ => break,
                },
                () = &mut stopped => {
                    let deadline = Instant::now() + DRAIN;
                    while matches!(self.read(socket.get_ref(), &mut frames, sender), Ok(1..)) && Instant::now() < deadline {
                        tokio::task::yield_now().await;
                    }
                    break;
                }
            }
        }
        // What is left may be a line cut short, which could read as another series.
        self.cut_short.increment(frames.is_mid_frame().into());
        self.count(framing, -1);
    }

    /// Reads once and folds what is whole. 0 is the end of the stream.
    fn read(&self, mut socket: &Socket, frames: &mut Frames, sender: Option<IpAddr>) -> io::Result<usize> {
        let mut buffer = self.buffer.borrow_mut();
        let (length, now) = (socket.read(&mut buffer)?, clock::now());
        let nap = if self.open_unix.get() > 0 { Nap::UNIX } else { Nap::TCP };
        NAP.set(nap.pays(now - self.last_read.replace(now)).then_some(nap));
        let (mut burst, mut witness) = (self.intake.burst(now), self.watch.witness(now));
        // Frames may be one line each, and lines are cheapest in groups.
        let mut text = self.text.borrow_mut();
        let mut gather = |frame: Frame| match frame {
            Frame::Whole(bytes, length) | Frame::TooLong(bytes, length) if !burst.admits(length) => {
                witness.see(bytes, Err(Reason::LineTooLong), || sender)
            }
            Frame::Whole(bytes, _) | Frame::TooLong(bytes, _) => push_lines(&mut text, bytes),
        };
        if length == 0 {
            frames.finish(&mut gather)
        } else {
            frames.push(&buffer[..length], &mut gather)
        }
        burst.feed(&text, |line, outcome| witness.see(line, outcome, || sender));
        text.clear();
        Ok(length)
    }
}
