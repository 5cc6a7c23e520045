//! Who may ask what.
//!
//! With a token set, requests must bear one. Without, they must come from this host and be meant
//! for it, so that a web page can reach the API neither directly nor by rebinding its own name.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{ApiError, Shared};
use crate::settings::{Http, Secret};

/// Refuses settings that would open the API to the network.
pub fn check_exposure(http: &Http) -> Result<(), String> {
    if http.listen.0.ip().is_loopback() || http.token.is_some() || http.read_token.is_some() || http.open_metrics {
        return Ok(());
    }
    Err(format!(
        "HTTP on {} is open to other hosts, so it needs a token: set TALLYD_HTTP__TOKEN or http.token_file, or set TALLYD_HTTP__OPEN_METRICS=true to open /metrics alone",
        http.listen
    ))
}

pub(super) async fn guard(api: Shared, request: Request, next: Next) -> Response {
    let mut response = match admit(&api.app.settings.http, &request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn admit(http: &Http, request: &Request) -> Result<(), ApiError> {
    let path = request.uri().path();
    if matches!(path, "/-/healthy" | "/-/ready") || path == "/metrics" && http.open_metrics {
        Ok(())
    } else if http.token.is_none() && http.read_token.is_none() {
        check_local(http, request)
    } else if matches!(path, "/" | "/openapi.json") || path.starts_with("/assets/") {
        // The page holds no data, and must load in order to ask for a token.
        Ok(())
    } else {
        check_token(http, request)
    }
}

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or("?"))
}

fn check_token(http: &Http, request: &Request) -> Result<(), ApiError> {
    let given = text(request, header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|parts| parts.0.eq_ignore_ascii_case("bearer"));
    let is = |token: &Option<Secret>| {
        token
            .as_ref()
            .zip(given)
            .is_some_and(|(token, given)| token.expose().as_bytes().ct_eq(given.1.trim().as_bytes()).into())
    };
    let is_of_one_session = request.uri().path().strip_prefix("/v1/sessions/").is_some_and(|rest| rest.contains('/'));
    if is(&http.token) {
        Ok(())
    } else if !is(&http.read_token) {
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "a valid token is needed; send it as Authorization: Bearer TOKEN",
        ))
    } else if matches!(*request.method(), Method::GET | Method::HEAD) && !is_of_one_session {
        Ok(())
    } else {
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            "this is the read-only token; use http.token to write, or to look up a session",
        ))
    }
}

fn check_local(http: &Http, request: &Request) -> Result<(), ApiError> {
    let refuse = |message: &str| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", message));
    let is_listed = |name: &str| http.hosts.iter().any(|host| host.eq_ignore_ascii_case(name));
    let is_own = |name: &str| {
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_loopback())
            || name.eq_ignore_ascii_case("localhost")
            || is_listed(name)
    };
    let names = |authority: &str, accepts: &dyn Fn(&str) -> bool| {
        authority.parse::<Authority>().is_ok_and(|authority| accepts(authority.host()))
    };
    let host = text(request, header::HOST);
    let is_own_origin = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, origin)| Some(origin) == host || names(origin, &is_listed))
    };
    if !request.extensions().get::<ConnectInfo<SocketAddr>>().is_some_and(|peer| peer.ip().to_canonical().is_loopback())
    {
        refuse("only /metrics is open to other hosts; set http.token to reach the rest")
    } else if host.is_some_and(|host| !names(host, &is_own)) {
        refuse("the Host header names another host; use localhost, add the name to http.hosts, or set http.token")
    } else if text(request, header::ORIGIN).is_some_and(|origin| !is_own_origin(origin)) {
        refuse("the Origin header names another site; set http.token to let other sites in")
    } else {
        Ok(())
    }
}
