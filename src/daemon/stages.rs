//! Starts the stages, and stops them in the order of the flow. What can refuse a start comes first.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tracing::{info, warn};

use super::snapshot_file::SnapshotFile;
use super::{Error, sockets};
use crate::aggregate::Aggregator;
use crate::atomic::Atomics;
use crate::backends::Backends;
use crate::data_dir::DataDir;
use crate::flush::{self, Destination, Flusher};
use crate::history::RetentionPolicy;
use crate::http::App;
use crate::import::Importer;
use crate::listen::{self, LineMonitor, Listeners, Outputs, StatsdSocket};
use crate::mapping::Mapping;
use crate::migrate::Transfers;
use crate::model::Retention;
use crate::query::Engine;
use crate::relay::{self, Relay};
use crate::sessions::Sessions;
use crate::settings::{Settings, Size, StoreUrl};
use crate::spool::{self, Spool};
use crate::store;
use crate::upkeep::{Upkeep, UpkeepHealth};

/// The stages that have threads of their own.
pub(super) struct Stages {
    listeners: Listeners,
    flusher: Flusher,
    aggregator: Arc<Aggregator>,
    snapshot_file: Arc<Mutex<SnapshotFile>>,
}

/// The daemon once it receives statsd, before it serves HTTP.
pub(super) struct Started {
    pub stages: Stages,
    pub app: App,
    pub upkeep: Upkeep,
    pub http_socket: TcpListener,
    /// Keep other daemons away from the data directory, and from an embedded store elsewhere.
    pub locks: (DataDir, Option<DataDir>),
}

pub(super) fn start(
    settings: Settings,
    mapping: Mapping,
    inherited: Vec<StatsdSocket>,
    runtime: &Handle,
) -> Result<Started, Error> {
    let settings = Arc::new(settings);
    let bound = sockets::open(&settings, inherited)?;
    let own_addresses = sockets::addresses(&bound.sockets);
    relay::check(&settings.relay, &own_addresses)?;
    let http_socket = listen::bind_tcp(settings.http.listen)?;
    let data_dir = DataDir::lock(&settings.data_dir()?)?;
    let store_dir = lock_store_dir(&settings, &data_dir)?;
    let mut spool = open_spool(&settings, &data_dir)?;
    let listening = announce(&settings, &bound.sockets, http_socket.local_addr()?, &data_dir);
    let aggregator = Arc::new(Aggregator::new(settings.clone(), mapping));
    // No sample is too old until the store has said how long it keeps them.
    aggregator.set_retention(Retention::UNKNOWN);
    let snapshot_file = restore_metrics(&aggregator, &data_dir);
    let monitor = Arc::new(LineMonitor::new(&settings.sessions.prefix));
    let relay = Arc::new(Relay::start(&settings, &own_addresses)?);
    let outputs = Outputs { aggregator: &aggregator, monitor: monitor.clone(), relay };
    // An upgrade or a repair of the store can take longer than a socket's buffer lasts.
    let listeners = Listeners::start(bound, &settings, data_dir.path(), outputs)?;
    let (backends, retention, atomics) = match open_store(&settings, &spool, runtime) {
        Ok(opened) => opened,
        Err(error) => {
            listeners.stop();
            flush::spool_all(&aggregator, spool);
            return Err(error);
        }
    };
    let transfers = Transfers::new(settings.clone(), backends.clone(), data_dir.path(), runtime.clone());
    let importer = Arc::new(Importer::new(settings.clone(), &backends));
    let Backends { history, sessions, atomic, metadata, clock } = backends;
    let (sessions, session_clock) = (Arc::new(Sessions::new(&settings, sessions, clock.clone())), clock.clone());
    aggregator.set_session_clock(move |wall| wall - session_clock.offset());
    spool.expect_retention(retention.expected());

    let destination = Destination {
        writer: history.writer,
        reader: history.reader.clone(),
        retention: retention.clone(),
        coverage: history.coverage,
        editor: history.editor.clone(),
        edits: history.edits.clone(),
        sessions: sessions.clone(),
        metadata: metadata.clone(),
        clock: clock.clone(),
    };
    let flusher = Flusher::start(&settings, aggregator.clone(), spool, destination, runtime.clone())?;

    let (mapped, progress) = (aggregator.clone(), flusher.progress());
    let engine = Engine::new(history.reader.clone(), &settings)
        .with_mapping(move || mapped.mapping())
        .with_metadata(metadata.clone())
        .with_replay(move || progress.is_replaying());
    let engine = Arc::new(engine);
    let upkeep = Upkeep {
        engine: engine.clone(),
        leases: atomic,
        history: history.upkeep,
        reader: history.reader.clone(),
        editor: history.editor,
        edits: history.edits.clone(),
        retention: history.retention,
        sessions: sessions.clone(),
        metadata: metadata.clone(),
        clock: clock.clone(),
        health: Arc::new(UpkeepHealth::new(settings.sessions.reconcile_interval)),
    };
    let (listener_health, progress) = (listeners.health(), flusher.progress());
    let stages = Stages { listeners, flusher, aggregator: aggregator.clone(), snapshot_file };
    let app = App {
        settings,
        aggregator,
        history: history.reader,
        engine,
        edits: history.edits,
        transfers,
        retention,
        clock,
        upkeep: upkeep.health.clone(),
        metadata,
        importer,
        monitor,
        listener_health,
        progress,
        listening,
        sessions,
        atomics,
    };
    Ok(Started { stages, app, upkeep, http_socket, locks: (data_dir, store_dir) })
}

/// Restores `/metrics` from its file, and has each flush keep that file up to date.
fn restore_metrics(aggregator: &Aggregator, data_dir: &DataDir) -> Arc<Mutex<SnapshotFile>> {
    let file = Arc::new(Mutex::new(SnapshotFile::open(data_dir.path(), aggregator)));
    let shared = file.clone();
    aggregator.after_flush(move |aggregator| shared.lock().save(aggregator));
    file
}

fn lock_store_dir(settings: &Settings, data_dir: &DataDir) -> Result<Option<DataDir>, Error> {
    let StoreUrl::Embedded(Some(dir)) = &settings.store else { return Ok(None) };
    let is_data_dir = dir.canonicalize().ok() == data_dir.path().canonicalize().ok();
    Ok((!is_data_dir).then(|| DataDir::lock(dir)).transpose()?)
}

/// A store that is away can be waited for. One that can never work stops the start.
fn open_store(
    settings: &Arc<Settings>,
    spool: &Spool,
    runtime: &Handle,
) -> Result<(Backends, Arc<RetentionPolicy>, Arc<Atomics>), Error> {
    let backends = Backends::open(&settings.store, settings, runtime)?;
    let atomics = Arc::new(Atomics::new(settings, backends.atomic.clone(), runtime)?);
    let retention = RetentionPolicy::new(backends.history.retention.clone(), settings, &spool.retention_copy_path());
    match backends.history.writer.check().and_then(|_| retention.refresh()) {
        Err(error @ store::Error::Unusable(_)) => Err(error.into()),
        _ => Ok((backends, Arc::new(retention), atomics)),
    }
}

impl Stages {
    /// Aggregates what the sockets hold, seals it, and gives the store a little time to take it.
    pub fn stop(self) {
        self.listeners.stop();
        if !self.flusher.stop() {
            warn!("some batches have not reached the store; they stay in the spool, and are sent at the next start");
        }
        // Between rewrites, the file has the time of a series' last sample only roughly.
        self.snapshot_file.lock().rewrite(&self.aggregator);
    }
}

fn open_spool(settings: &Settings, data_dir: &DataDir) -> Result<Spool, spool::Error> {
    // The embedded store never loses what it has acknowledged.
    let window = if let StoreUrl::Redis(_) = settings.store { settings.redis.replay_window.micros() } else { 0 };
    let destination = format!("{} {}", settings.store, settings.redis.prefix.0);
    Spool::open(data_dir.path(), &destination, settings.limits.spool.0, window)
}

/// Says where it listens and stores, and gives the former.
fn announce(settings: &Settings, sockets: &[StatsdSocket], http: SocketAddr, data_dir: &DataDir) -> Vec<String> {
    info!("tallyd {}", env!("CARGO_PKG_VERSION"));
    let mut listening: Vec<String> = Vec::new();
    for socket in sockets {
        if listening.last() == Some(&socket.to_string()) {
            continue;
        }
        let buffer = socket.udp_buffer_bytes().map(|granted| {
            let is_capped = granted < settings.ingest.receive_buffer.bytes();
            let cause = if is_capped { ", all that net.core.rmem_max allows" } else { "" };
            format!(" (receive buffer {}{cause})", Size(granted as u64))
        });
        info!("statsd on {socket}{}", buffer.unwrap_or_default());
        listening.push(socket.to_string());
    }
    settings.relay.iter().for_each(|target| info!("relaying to {target}"));
    info!("HTTP on http://{http}");
    info!("store {}, data in {}", settings.store, data_dir.path().display());
    listening
}
