//! Accepts HTTP connections, and serves each with hyper.
//!
//! `limits.http_connections` bounds them. A client that stops sending its request or reading its
//! answer is closed after [`CLIENT_TIMEOUT`], or sooner if its connection or memory is needed.

mod connection;
mod registry;
mod socket;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::http::{HeaderValue, Request, Response, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;

pub(super) use connection::{CLIENT_TIMEOUT, HttpConnection};
pub(super) use registry::HttpConnections;

use super::{Api, ApiError, Client, dispatch};
use crate::warn_sometimes;
use socket::{TrackedBody, TrackedSocket};

/// Sockets that are accepted beyond `limits.http_connections`, to answer health checks and to refuse
/// other requests with a reason.
pub const SPARE_CONNECTIONS: usize = 8;
/// Bounds a request's headers, and the part of a streamed answer that waits for the socket.
const BUFFER_BYTES: usize = 128 << 10;
/// Bodies up to this size are not counted against `limits.query_memory`.
pub(super) const SMALL_BODY: usize = 16 << 10;
/// An accept that failed, as for lack of descriptors, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `stopped`, and then until the requests in progress have ended.
pub(super) async fn serve(listener: TcpListener, api: Arc<Api>, router: Router, stopped: impl Future<Output = ()>) {
    let sockets = api.app.settings.limits.http_connections.saturating_add(SPARE_CONNECTIONS);
    let sockets = Arc::new(Semaphore::new(sockets.min(Semaphore::MAX_PERMITS)));
    let (mut tasks, (stop, stopping)) = (JoinSet::new(), watch::channel(()));
    let accept_all = async {
        while let Ok(permit) = sockets.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let client = Accepted { stream, peer, permit, connection: api.connections.open() };
                    tasks.spawn(serve_connection(client, api.clone(), router.clone(), stopping.clone()));
                }
                Err(error) => {
                    warn_sometimes!("cannot accept an HTTP connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
            while tasks.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        () = accept_all => {}
        () = api.connections.supervise() => {}
        () = super::status::watch(&api) => {}
        () = stopped => {}
    }
    drop((listener, stop));
    while tasks.join_next().await.is_some() {}
}

struct Accepted {
    stream: TcpStream,
    peer: SocketAddr,
    permit: OwnedSemaphorePermit,
    connection: Arc<HttpConnection>,
}

/// When this returns, hyper drops the handler or body of any request in progress, which cancels it.
async fn serve_connection(client: Accepted, api: Arc<Api>, router: Router, mut stopping: watch::Receiver<()>) {
    let Accepted { stream, peer, permit, connection } = client;
    let socket = TokioIo::new(TrackedSocket::new(stream, connection.clone(), permit));
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| handle(request, peer, &api, &connection, &router));
    let mut builder = http1::Builder::new();
    // hyper's own timeout for headers would also close connections that are idle between requests.
    builder.max_buf_size(BUFFER_BYTES).header_read_timeout(None);
    let mut serving = pin!(builder.serve_connection(socket, service));
    tokio::select! {
        _ = serving.as_mut() => {}
        () = connection.closed() => {}
        _ = stopping.changed() => {
            serving.as_mut().graceful_shutdown();
            serving.await.ok();
        }
    }
    api.connections.remove(&connection);
}

async fn handle(
    request: Request<Incoming>,
    peer: SocketAddr,
    api: &Arc<Api>,
    connection: &Arc<HttpConnection>,
    router: &TowerToHyperService<Router>,
) -> Result<Response<TrackedBody>, Infallible> {
    let memory = Arc::new(api.engine.memory.reservation());
    let is_exempt = matches!(request.uri().path(), "/-/healthy" | "/-/ready" | "/v1/status");
    let response = if api.connections.begin_request(connection, memory.clone(), is_exempt) {
        let client = Client { api: api.clone(), connection: connection.clone(), memory: memory.clone() };
        dispatch::respond(request, peer.ip(), client, router).await
    } else {
        let cap = api.app.settings.limits.http_connections;
        let message = format!("{cap} requests are in progress (limits.http_connections); try again");
        ([(header::CONNECTION, HeaderValue::from_static("close"))], ApiError::overloaded(message)).into_response()
    };
    // An answer that is not streamed, such as a block of ids, is in memory until the client takes it.
    let length = response.body().size_hint().lower() as usize;
    if length > SMALL_BODY {
        memory.force_at_least(length);
    }
    Ok(response.map(|body| TrackedBody::new(body, connection.clone())))
}
