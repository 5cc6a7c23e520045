//! Authorizes every request.
//!
//! With a token set, a request must carry it. Without one, the peer, `Host` and `Origin` must all be local,
//! which stops cross-site requests and DNS rebinding.

use std::net::IpAddr;

use axum::http::{HeaderName, Method, StatusCode, header, request::Parts, uri::Authority};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::{ApiError, prometheus};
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

pub(super) fn authorize(http: &Http, request: &Parts, peer: IpAddr) -> Result<(), ApiError> {
    let path = request.uri.path();
    if matches!(path, "/-/healthy" | "/-/ready") || path == "/metrics" && http.open_metrics {
        Ok(())
    } else if http.token.is_none() && http.read_token.is_none() {
        check_local(http, request, peer)
    } else if matches!(path, "/" | "/openapi.json") || path.starts_with("/assets/") {
        // The page holds no data, and must load in order to ask for a token.
        Ok(())
    } else {
        check_token(http, request)
    }
}

fn header_text(request: &Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or("?"))
}

/// A bearer token, or the password of Basic auth with any user.
fn token_of(request: &Parts) -> Option<Vec<u8>> {
    let (scheme, credentials) = header_text(request, header::AUTHORIZATION)?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" => {
            BASE64_STANDARD.decode(credentials.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

fn check_token(http: &Http, request: &Parts) -> Result<(), ApiError> {
    let given = token_of(request);
    let is = |token: &Option<Secret>| {
        token.as_ref().zip(given.as_ref()).is_some_and(|(token, given)| token.expose().as_bytes().ct_eq(given).into())
    };
    let only_reads =
        matches!(request.method, Method::GET | Method::HEAD) || request.uri.path().starts_with(prometheus::PREFIX);
    let is_session_lookup = request.uri.path().strip_prefix("/v1/sessions/").is_some_and(|rest| rest.contains('/'));
    if is(&http.token) {
        Ok(())
    } else if !is(&http.read_token) {
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "a valid token is needed; send it as Authorization: Bearer TOKEN, or as the password of Basic auth",
        ))
    } else if only_reads && !is_session_lookup {
        Ok(())
    } else {
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            "this is the read-only token; use http.token to write, or to look up a session",
        ))
    }
}

/// The host of `host:port`, in lower case. `None` for `user@host`, which no browser sends.
fn host_of(authority: &str) -> Option<String> {
    let authority = authority.parse::<Authority>().ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().to_ascii_lowercase())
}

fn is_listed(http: &Http, authority: &str) -> bool {
    let host = host_of(authority);
    host.is_some() && http.hosts.iter().any(|listed| host_of(listed) == host)
}

fn is_loopback(authority: &str) -> bool {
    host_of(authority).is_some_and(|host| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

fn check_local(http: &Http, request: &Parts, peer: IpAddr) -> Result<(), ApiError> {
    let refuse = |message: &str| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", message));
    let host = header_text(request, header::HOST);
    // A page on another port of this host is a different origin.
    let is_own_origin =
        |origin: &str| origin.split_once("://").is_some_and(|(_, site)| Some(site) == host || is_listed(http, site));
    if !peer.to_canonical().is_loopback() {
        refuse("only /metrics is open to other hosts; set http.token to reach the rest")
    } else if host.is_some_and(|host| !is_loopback(host) && !is_listed(http, host)) {
        refuse("the Host header names another host; use localhost, add the name to http.hosts, or set http.token")
    } else if header_text(request, header::ORIGIN).is_some_and(|origin| !is_own_origin(origin)) {
        refuse("the Origin header names another site; set http.token to let other sites in")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_secret_or_open_metrics_allows_an_open_address() {
        let open = Http { listen: "0.0.0.0:9102".parse().unwrap(), ..Http::default() };
        assert!(check_exposure(&open).is_err());
        assert!(check_exposure(&Http { token: "a".parse().ok(), ..open.clone() }).is_ok());
        assert!(check_exposure(&Http { read_token: "a".parse().ok(), ..open.clone() }).is_ok());
        assert!(check_exposure(&Http { open_metrics: true, ..open }).is_ok());
    }

    #[test]
    fn another_host_gets_only_metrics_whatever_name_it_asks_for() {
        let http = Http { open_metrics: true, ..Http::default() };
        let admits = |path: &str| {
            let request = axum::http::Request::get(path).header(header::HOST, "localhost").body(()).unwrap();
            authorize(&http, &request.into_parts().0, [192, 0, 2, 1].into()).is_ok()
        };
        assert_eq!(["/metrics", "/-/ready", "/metrics/rollups", "/v1/series"].map(admits), [true, true, false, false]);
    }
}
