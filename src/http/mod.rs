//! The HTTP API, `/metrics` and the web page. Handlers read a request, call one stage and shape its
//! answer. Their annotations make `/openapi.json`.
//!
//! `server` bounds the connections, `stream` the time of queries, and `client` reserves memory for a request.

mod atomic;
mod backup;
mod browse;
mod client;
mod dispatch;
pub mod edits;
mod error;
mod extract;
mod guard;
mod gzip;
pub mod history;
mod import;
mod metrics;
mod openapi;
mod page;
mod params;
mod prometheus;
pub mod retention;
mod rollups;
mod server;
pub mod sessions;
pub mod status;
mod stream;
pub mod tasks;
mod workers;

use std::sync::Arc;

use axum::{Router, middleware};
use tokio::net::TcpListener;
use utoipa_axum::router::OpenApiRouter;

pub use atomic::LOCK_BUSY;
pub use error::{ApiError, ErrorDetail, LIMIT_EXCEEDED};
pub use guard::check_exposure;
pub use history::WARNING_HEADER;
pub use server::SPARE_CONNECTIONS;

use crate::aggregate::Aggregator;
use crate::flush::Progress;
use crate::history::HistoryReader;
use crate::listen::{LineMonitor, ListenerHealth};
use crate::promql::Promql;
use crate::query::Engine;
use crate::settings::Settings;
use crate::telemetry::{Limit, LimitName};
use client::Client;
use server::HttpConnections;
use workers::Workers;

/// The parts of the daemon that handlers call.
pub struct App {
    pub settings: Arc<Settings>,
    pub aggregator: Arc<Aggregator>,
    pub history: Arc<dyn HistoryReader>,
    pub engine: Arc<Engine>,
    pub edits: Arc<crate::history::StoredEdits>,
    pub transfers: crate::migrate::Transfers,
    pub retention: Arc<crate::history::RetentionPolicy>,
    pub clock: Arc<dyn crate::store::StoreClock>,
    pub upkeep: Arc<crate::upkeep::UpkeepHealth>,
    pub metadata: Arc<dyn crate::store::Metadata>,
    pub importer: Arc<crate::import::Importer>,
    pub monitor: Arc<LineMonitor>,
    pub listener_health: ListenerHealth,
    pub progress: Progress,
    /// Where statsd is received, such as `udp 127.0.0.1:8125`.
    pub listening: Vec<String>,
    pub sessions: Arc<crate::sessions::Sessions>,
    pub atomics: Arc<crate::atomic::Atomics>,
}

/// What handlers share.
struct Api {
    app: App,
    engine: Arc<Engine>,
    promql: Arc<Promql>,
    connections: HttpConnections,
    body_limit: Limit,
    /// In milliseconds.
    query_time: Limit,
    /// For queries, which may wait for the store.
    query_workers: Workers,
    /// For short tasks that only compute: gzip, pieces of `/metrics` and large request bodies.
    cpu_workers: Workers,
    /// `/v1/top` goes through every live series, so it runs one at a time.
    top_workers: Workers,
    /// `/v1/status` never waits behind other work.
    status_workers: Workers,
    /// A deletion or a rename first counts its series, which may read the whole index.
    edit_workers: Workers,
}

type Shared = axum::extract::State<Arc<Api>>;
type Routes = OpenApiRouter<Arc<Api>>;

/// Serves until `stopped`, and then until the requests in progress have ended.
pub fn serve(app: App, listener: TcpListener, stopped: impl Future<Output = ()>) -> impl Future<Output = ()> {
    let limits = &app.settings.limits;
    let (engine, progress, edits) = (app.engine.clone(), app.progress.clone(), app.edits.clone());
    let promql = Promql::new(engine.clone(), &app.settings, move || progress.last_flush());
    let api = Arc::new(Api {
        promql: Arc::new(promql.with_edits(move || *edits.followed().expected_marks().start())),
        connections: HttpConnections::new(limits.http_connections, engine.memory.clone()),
        engine,
        body_limit: Limit::new(LimitName::Body, limits.body.0),
        query_time: Limit::new(LimitName::QueryTime, limits.query_time.duration().as_millis() as u64),
        query_workers: Workers::new(8),
        cpu_workers: Workers::new(4),
        top_workers: Workers::new(1),
        status_workers: Workers::new(2),
        edit_workers: Workers::new(2),
        app,
    });
    server::serve(listener, api.clone(), router(api), stopped)
}

fn router(api: Arc<Api>) -> Router {
    let gzip = middleware::from_fn_with_state(api.clone(), gzip::compress);
    let large = [history::routes(), browse::routes(), metrics::routes(), rollups::routes(), status::routes()];
    let large = large.into_iter().fold(Routes::new(), Routes::merge).layer(gzip.clone());
    let data = edits::routes().merge(backup::routes()).merge(import::routes()).merge(tasks::routes());
    let (routes, document) = large
        .merge(data)
        .merge(retention::routes())
        .merge(sessions::routes())
        .merge(atomic::routes())
        .split_for_parts();
    routes
        .merge(page::routes().merge(openapi::routes(document)).merge(prometheus::routes()).layer(gzip))
        .fallback(error::no_such_path)
        .method_not_allowed_fallback(error::no_such_method)
        .with_state(api)
}
