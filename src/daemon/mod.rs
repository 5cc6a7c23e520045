//! Starts every stage, runs until it is told to stop, and then drains them in the order of the flow.

mod data_dir;
mod log;
mod systemd;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tracing::{error, info, warn};

pub use data_dir::DataDir;
pub use log::start_logging;

use crate::aggregate::Aggregator;
use crate::atomic::Atomics;
use crate::flush::Flusher;
use crate::listen::{self, Bound, Listeners, Watch};
use crate::mapping::{self, Mapping};
use crate::sessions::Sessions;
use crate::settings::{self, Settings, Size, Sources, StoreUrl};
use crate::spool::{self, Spool};
use crate::store::{self, Store};
use crate::{clock, http, telemetry};

/// How long requests in flight may take once the daemon is stopping.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error(transparent)]
    Mapping(#[from] mapping::Error),
    #[error(transparent)]
    Listen(#[from] listen::Error),
    #[error(transparent)]
    Spool(#[from] spool::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    DataDir(#[from] data_dir::Error),
    #[error("{0}")]
    Exposed(String),
    #[error("cannot start: {0}")]
    System(#[from] std::io::Error),
}

/// All that can be checked without touching a socket or a store.
pub fn load(sources: &Sources) -> Result<(Settings, Mapping), Error> {
    let settings = sources.load()?;
    http::check_exposure(&settings.http).map_err(Error::Exposed)?;
    let mapping = Mapping::load(&settings)?;
    Ok((settings, mapping))
}

/// Serves until SIGTERM or SIGINT.
pub fn run(sources: &Sources) -> Result<(), Error> {
    // Before any thread starts, as it changes the environment.
    let inherited = systemd::inherited_sockets()?;
    let (settings, mapping) = load(sources)?;
    let settings = Arc::new(settings);
    start_logging(settings.log);
    telemetry::install();
    raise_file_limit();
    let runtime = runtime()?;
    let signals = runtime.block_on(async { Signals::new() })?;

    let sockets = listen::bind(&settings, inherited)?;
    let http_socket = listen::bind_tcp(settings.http.listen)?;
    let data_dir = DataDir::lock(&settings.data_dir()?)?;
    let store = store::open(&settings.store, &settings, runtime.handle())?;
    let atomics = Arc::new(Atomics::new(&settings, store.clone(), runtime.handle())?);
    let sessions = Arc::new(Sessions::new(&settings, store.clone()));
    let spool = open_spool(&settings, &data_dir)?;
    let listening = announce(&settings, &sockets, http_socket.local_addr()?, &data_dir);

    let (aggregator, watch) =
        (Arc::new(Aggregator::new(settings.clone(), mapping)), Arc::new(Watch::new(&settings.sessions.prefix)));
    let listeners = Listeners::start(sockets, &settings, &aggregator, &watch)?;
    if let Err(error) = first_contact(&*store) {
        listeners.stop();
        return Err(error.into());
    }
    let flusher = Flusher::start(
        &settings,
        aggregator.clone(),
        spool,
        store.clone(),
        sessions.clone(),
        runtime.handle().clone(),
    )?;
    let (meter, progress) = (listeners.meter(), flusher.progress());
    let supervisor = systemd::Supervisor::new(&settings, listening.clone(), meter.clone(), progress.clone());
    let app = http::App {
        settings,
        aggregator: aggregator.clone(),
        store,
        watch,
        meter,
        progress,
        listening,
        sessions: sessions.clone(),
        atomics,
    };

    let (stop, stopping) = watch::channel(false);
    let stopped = || {
        let mut stopping = stopping.clone();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    };
    let tasks = runtime.block_on(async {
        let socket = tokio::net::TcpListener::from_std(http_socket)?.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(socket, http::router(app).into_make_service_with_connect_info::<SocketAddr>())
            .with_graceful_shutdown(stopped());
        let tasks = [tokio::spawn(async { drop(server.await) }), tokio::spawn(sessions.reconcile(stopped()))];
        info!("ready");
        tokio::select! {
            () = signals.serve(sources, &aggregator, &supervisor) => {}
            () = supervisor.run() => {}
        }
        Ok::<_, std::io::Error>(tasks)
    })?;

    supervisor.stopping();
    listeners.stop();
    stop.send_replace(true);
    if !flusher.stop() {
        warn!("some batches have not reached the store; they stay in the spool, and are sent at the next start");
    }
    runtime.block_on(async { tokio::time::timeout(LAST_REQUESTS, futures_util::future::join_all(tasks)).await.ok() });
    runtime.shutdown_timeout(LAST_REQUESTS);
    info!("stopped");
    Ok(())
}

/// Half the cores, as the others are for reading datagrams and for Redis.
pub fn runtime() -> std::io::Result<Runtime> {
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    tokio::runtime::Builder::new_multi_thread().worker_threads(workers).thread_name("http").enable_all().build()
}

/// The usual soft limit of 1,024 files is below `limits.connections` with the daemon's own.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

fn open_spool(settings: &Settings, data_dir: &DataDir) -> Result<Spool, spool::Error> {
    // The embedded store never loses what it has acknowledged.
    let window = if let StoreUrl::Redis(_) = settings.store { settings.redis.replay_window.micros() } else { 0 };
    let destination = format!("{} {}", settings.store, settings.redis.prefix.0);
    Spool::open(data_dir.path(), &destination, settings.limits.spool.0, window, settings.retention.retention())
}

/// A store that is away can be waited for. One that can never work stops the start.
fn first_contact(store: &dyn Store) -> Result<(), store::Error> {
    match store.check() {
        Err(error @ store::Error::Unusable(_)) => Err(error),
        _ => Ok(()),
    }
}

/// Says where it listens and stores, and gives the former.
fn announce(settings: &Settings, sockets: &[Bound], http: SocketAddr, data_dir: &DataDir) -> Vec<String> {
    info!("tallyd {}", env!("CARGO_PKG_VERSION"));
    let mut listening: Vec<String> = Vec::new();
    for socket in sockets {
        if listening.last() == Some(&socket.to_string()) {
            continue;
        }
        let buffer = socket.granted().map(|granted| {
            let capped = if granted < settings.ingest.receive_buffer.bytes() {
                ", all that net.core.rmem_max allows"
            } else {
                ""
            };
            format!(" (receive buffer {}{capped})", Size(granted as u64))
        });
        info!("statsd on {socket}{}", buffer.unwrap_or_default());
        listening.push(socket.to_string());
    }
    info!("HTTP on http://{http}");
    info!("store {}, data in {}", settings.store, data_dir.path().display());
    listening
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Signals> {
        // With a handler, a write past the file size limit fails like one to a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Reloads when asked, and returns when told to stop.
    async fn serve(mut self, sources: &Sources, aggregator: &Arc<Aggregator>, supervisor: &systemd::Supervisor) {
        let failures = telemetry::described_counter(
            "tallyd_reload_failures_total",
            "Reloads that were refused, and left the old rules in force.",
        );
        let reloads = telemetry::described_counter(
            "tallyd_reloads_total",
            "Reloads of the mapping and tag rules that took effect.",
        );
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return,
                _ = self.interrupt.recv() => return,
                _ = self.hangup.recv() => {}
            }
            supervisor.reloading();
            let (sources, aggregator) = (sources.clone(), aggregator.clone());
            match tokio::task::spawn_blocking(move || {
                load(&sources).map(|(_, mapping)| aggregator.reload(mapping, clock::now()))
            })
            .await
            {
                Ok(Err(cause)) => {
                    failures.increment(1);
                    error!("the reload is refused, and the old rules stay in force: {cause}");
                }
                _ => {
                    reloads.increment(1);
                    info!("the mapping and tag rules are reloaded; other settings need a restart");
                }
            }
            supervisor.ready();
        }
    }
}
