//! What happens to every request: it is authorized and routed, and its answer gets the headers that all have.
//!
//! These are plain calls, as each layer of middleware would box and clone its way through every request.

use std::net::IpAddr;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, Request, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::{Client, atomic, guard, prometheus};

/// The daemon's clock, in Unix milliseconds. A proxy would replace `Date` with its own.
const TIME: HeaderName = HeaderName::from_static("tallyd-time");

pub(super) async fn respond(
    request: Request<Incoming>,
    peer: IpAddr,
    client: Client,
    router: &TowerToHyperService<Router>,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let is_prometheus = parts.uri.path().starts_with(prometheus::PREFIX);
    let response = if let Err(refusal) = guard::authorize(&client.api.app.settings.http, &parts, peer) {
        refusal.into_response()
    } else if let Some(name) = atomic::incremented_counter(&parts) {
        atomic::increment_directly(name, parts, Body::new(body), &client).await.into_response()
    } else {
        parts.extensions.insert(client);
        let Ok(response) = router.call(Request::from_parts(parts, body)).await;
        response
    };
    let mut response = if is_prometheus { prometheus::reshape(response) } else { response };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(TIME, (crate::clock::now() / 1000).into());
    response
}
