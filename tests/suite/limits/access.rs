//! Tokens, and the guard on `Host` and `Origin` that stands in for them.

use crate::harness::{Daemon, Setup};

const WRITE: (&str, &str) = ("POST", "/v1/counters/hits/incr");
const READS: [&str; 7] =
    ["/metrics", "/metrics/rollups", "/v1/series", "/v1/query?name=a", "/v1/status", "/v1/top", "/v1/sessions"];

fn status(daemon: &Daemon, (method, path): (&str, &str), headers: &[(&str, &str)]) -> u16 {
    daemon.try_request(method, path, headers, "").unwrap().status
}

fn bearing(daemon: &Daemon, request: (&str, &str), token: &str) -> u16 {
    status(daemon, request, &[("Authorization", &format!("Bearer {token}"))])
}

/// Its requests bear no token unless they are given one.
fn start(setup: Setup) -> Daemon {
    let mut daemon = setup.start();
    daemon.token = None;
    daemon
}

#[test]
fn one_token_allows_all_and_the_other_only_reading() {
    let daemon = start(Setup::new().set("http.token", "007").set("http.read_token", "viewer"));
    for path in READS {
        let found = ["007", "viewer", "7", "00", "0077", ""].map(|token| bearing(&daemon, ("GET", path), token));
        assert_eq!((found, daemon.get(path).status), ([200, 200, 401, 401, 401, 401], 401), "{path}");
    }
    assert_eq!(["wrong", "viewer", "007"].map(|token| bearing(&daemon, WRITE, token)), [401, 403, 200]);
    for request in [("DELETE", "/v1/counters/hits"), ("PUT", "/v1/sessions/web/id"), ("GET", "/v1/sessions/web/id")] {
        assert_eq!(bearing(&daemon, request, "viewer"), 403, "{request:?}");
    }
    let schemes = ["bearer 007", "Basic 007", "007"];
    assert_eq!(schemes.map(|value| status(&daemon, WRITE, &[("Authorization", value)])), [200, 401, 401]);

    let refusal = daemon.get("/no/such/path");
    assert_eq!((refusal.status, refusal.header("WWW-Authenticate")), (401, "Bearer"));
    assert_eq!(refusal.json()["error"]["code"], "unauthorized");
    assert_eq!(["/-/healthy", "/-/ready", "/", "/openapi.json"].map(|path| daemon.get(path).status), [200; 4]);
}

#[test]
fn a_read_token_alone_lets_nobody_write() {
    let daemon = start(Setup::new().set("http.read_token", "viewer"));
    assert_eq!((status(&daemon, WRITE, &[]), bearing(&daemon, WRITE, "viewer")), (401, 403));
}

#[test]
fn tokens_come_from_files_as_editors_save_them() {
    let setup = Setup::new();
    let (full, read) = (setup.file("token", "\u{feff}secret\r\n"), setup.file("read-token", "viewer\n"));
    let daemon = start(setup.set("http.token_file", &full).set("http.read_token_file", &read));
    assert_eq!(["secret", "viewer", ""].map(|token| bearing(&daemon, WRITE, token)), [200, 403, 401]);
}

#[test]
fn a_token_that_is_empty_or_missing_stops_the_start() {
    let setup = Setup::new();
    let empty = setup.file("token", "\n");
    for (key, value) in [("http.token", ""), ("http.token_file", &empty), ("http.token_file", &format!("{empty}.none"))]
    {
        let refusal = setup.clone().set(key, value).refusal();
        assert!(refusal.contains(key), "{refusal}");
    }
}

#[test]
fn open_metrics_opens_that_page_alone() {
    let daemon = start(Setup::new().set("http.token", "secret").set("http.open_metrics", "true"));
    assert_eq!(READS.map(|path| daemon.get(path).status), [200, 401, 401, 401, 401, 401, 401]);
    let daemon = start(Setup::new().set("http.open_metrics", "true"));
    let by_name = |path| status(&daemon, ("GET", path), &[("Host", "node.test")]);
    assert_eq!(READS.map(by_name), [200, 403, 403, 403, 403, 403, 403]);
}

#[test]
fn an_address_that_others_can_reach_needs_a_token() {
    for host in ["0.0.0.0", "[::]"] {
        let setup = Setup::new();
        let address = format!("{host}:{}", setup.http_port);
        let refusal = setup.set("http.listen", &address).refusal();
        assert!(refusal.contains(&address) && refusal.contains("TALLYD_HTTP__TOKEN"), "{refusal}");
    }
}

#[test]
fn without_a_token_a_foreign_host_or_origin_is_refused() {
    let daemon = start(Setup::new().set("http.hosts", "stats.test,proxy.test:8443"));
    let answers = |name: &str, value: &str| {
        [WRITE, ("GET", "/metrics")].map(|request| status(&daemon, request, &[(name, value)]))
    };
    for host in
        ["site.test", "localhost.site.test", "127.0.0.1.site.test:80", "stats.test.site.test", "site.test@localhost"]
    {
        assert_eq!(answers("Host", host), [403; 2], "{host}");
    }
    for origin in ["http://site.test", "null", "http://localhost:1", "http://127.0.0.1", "http://stats.test.site.test"]
    {
        assert_eq!(answers("Origin", origin), [403; 2], "{origin}");
    }
    assert_eq!(daemon.get("/v1/counters/hits").status, 404, "no refused request has counted");

    for host in ["localhost", "LOCALHOST:9102", "[::1]:9102", "127.0.0.2", "stats.test:80", "proxy.test:8443"] {
        assert_eq!(answers("Host", host), [200; 2], "{host}");
    }
    for origin in [&daemon.url(), "https://stats.test", "https://proxy.test:8443"] {
        assert_eq!(answers("Origin", origin), [200; 2], "{origin}");
    }
    assert_eq!(status(&daemon, ("GET", "/-/healthy"), &[("Host", "site.test")]), 200);
}

#[test]
fn with_a_token_any_host_name_will_do() {
    let daemon = Setup::new().set("http.token", "secret").start();
    assert_eq!(status(&daemon, WRITE, &[("Host", "site.test"), ("Origin", "http://site.test")]), 200);
}
