//! Looking at atomic state and mending it, by request and by subcommand.

use std::process::Command;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{assert_refused, held, keyed, lock, next_fence, ok, post};
use crate::harness::{Backend, Daemon, Setup, TALLYD};

fn state_can_be_read_and_mended(backend: &Backend) {
    let daemon = backend.setup().set("redis.timeout", "30s").start();
    for part in [lists_counters, clears_a_limit, shows_and_frees_a_lock, raises_a_sequence] {
        part(&daemon);
    }
}

crate::on_backends!([embedded, redis, cluster][state_can_be_read_and_mended]);

#[track_caller]
pub(super) fn assert_expires_in(answer: &Value, seconds: i64) {
    let left =
        answer["expires"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second();
    assert!((seconds - 60..=seconds).contains(&left), "{answer}");
}

fn lists_counters(daemon: &Daemon) {
    let mut names: Vec<_> = (0..25).map(|number| format!("stock:{number}")).chain(["stock:*[é".into()]).collect();
    let all = names.iter().map(String::as_str).chain(["stocks", "other"]).map(|name| json!({"name": name}));
    ok(post(daemon, "/v1/counters", json!({"increments": all.collect::<Vec<_>>()})));
    ok(post(daemon, "/v1/counters/litres/incr", json!({"field": "diesel", "by": 0.5, "ttl": "1h"})));
    ok(post(daemon, "/v1/ids/stock:99", json!({})));
    let (mut listed, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let page = ok(daemon.get(&format!("/v1/counters?name=stock:*&limit=13&next={after}")));
        assert_eq!(page["counters"].as_array().unwrap().len(), 13);
        listed.extend(page["counters"].as_array().unwrap().iter().map(|counter| counter["name"].clone()));
        next = page["next"].as_str().map(String::from);
    }
    names.sort();
    assert_eq!(listed, names);
    let list = |pattern: &str| ok(daemon.get(&format!("/v1/counters?name={pattern}")))["counters"].clone();
    assert_eq!([list("other"), list("none")], [json!([{"name": "other", "value": 1}]), json!([])]);
    assert_eq!(list("*:%5C*%5B*"), json!([{"name": "stock:*[é", "value": 1}]));
    assert_eq!(list("*tres")[0]["fields"], json!({"diesel": 0.5}));
    assert_expires_in(&list("*tres")[0], 3600);
    assert_refused(daemon.get("/v1/counters?pattern=a"), 400, "invalid_request");
    assert_refused(daemon.get("/v1/counters?next=stock:7"), 400, "invalid_request");
    let first = || ok(daemon.get("/v1/counters?name=stock:*&limit=1"))["counters"][0]["name"].clone();
    assert_eq!(first(), "stock:*[é");
    ok(post(daemon, "/v1/counters/stock:!/incr", json!({})));
    assert_eq!(first(), "stock:!", "a new listing has the newest counters");
}

fn clears_a_limit(daemon: &Daemon) {
    let budgets =
        [("user", "fixed", "1h"), ("user", "fixed", "1d"), ("user", "sliding", "1h"), ("user", "token_bucket", "1h")];
    let spend = |(key, algorithm, window)| {
        post(daemon, &format!("/v1/limits/{key}"), json!({"limit": 1, "window": window, "algorithm": algorithm})).status
    };
    let neighbours = ["user:7", "user:fixed:3600000"].map(|key| (key, "fixed", "1h"));
    assert_eq!((budgets.map(spend), neighbours.map(spend), budgets.map(spend)), ([200; 4], [200; 2], [429; 4]));
    let retry = || keyed(daemon, "POST", "/v1/limits/user", "retry", &json!({"limit": 1, "window": "1h"})).status;
    assert_eq!(retry(), 429);
    let clear = || ok(daemon.request("DELETE", "/v1/limits/user", ""));
    assert_eq!([clear(), clear()], [json!({"cleared": 4}), json!({"cleared": 0})]);
    assert_eq!([retry(), retry()], [200; 2], "a 429 is not kept under its key, and a 200 is");
    assert_eq!((budgets.map(spend), neighbours.map(spend)), ([429, 200, 200, 200], [429; 2]));
}

pub(super) fn shows_and_frees_a_lock(daemon: &Daemon) {
    assert_refused(daemon.get("/v1/locks/job"), 404, "not_found");
    let grant = ok(lock(daemon, "job"));
    let shown = ok(daemon.get("/v1/locks/job"));
    assert_eq!(shown, json!({"owner": "test", "fence": grant["fence"], "expires": shown["expires"]}));
    assert_expires_in(&shown, 600);
    for path in ["/v1/locks/job", "/v1/locks/job?force=false"] {
        assert_refused(daemon.request("DELETE", path, ""), 400, "invalid_request");
    }
    let free = || daemon.request("DELETE", "/v1/locks/job?force=true", "");
    assert_eq!(ok(free())["fence"], grant["fence"]);
    assert_refused(free(), 404, "not_found");
    assert_refused(daemon.request("PUT", &held("job", &grant), r#"{"ttl": "1m"}"#), 409, "lock_not_held");
    assert!(next_fence(daemon, "job") > grant["fence"].as_i64().unwrap());
}

fn raises_a_sequence(daemon: &Daemon) {
    let raise = |last: i64| daemon.request("PUT", "/v1/ids/order", &json!({"last": last}).to_string());
    for last in [5000, 100_000_000, 8_000_000_000_000_000] {
        assert_eq!(ok(raise(last)), json!({"last": last}));
        assert_eq!(ok(post(daemon, "/v1/ids/order", json!({})))["first"], last + 1);
        assert_eq!(ok(raise(7)), json!({"last": last + 1}));
    }
    [-1, 8_000_000_000_000_001].into_iter().for_each(|last| assert_refused(raise(last), 400, "invalid_request"));
}

#[test]
fn each_request_has_a_subcommand() {
    let daemon = Setup::new().start();
    let run = |words: &[&str]| {
        let output = Command::new(TALLYD).env("TALLYD_URL", daemon.url()).args(words).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    daemon.request("PUT", "/v1/counters/big", r#"{"value": 9007199254740993.5}"#);
    ok(post(&daemon, "/v1/counters/litres/incr", json!({"field": "diesel"})));
    ok(post(&daemon, "/v1/limits/user%2F7", json!({"limit": 1, "window": "1h"})));
    ok(lock(&daemon, "night%2Fjob"));
    for (words, status, text) in [
        (&["counters"][..], 0, "diesel"),
        (&["counters", "b*"], 0, "9007199254740993.5"),
        (&["counters", "b*", "--json"], 0, "9007199254740993.5"),
        (&["counters", "none"], 0, "No atomic counter matches"),
        (&["limits", "clear", "user/7"], 0, "given back: 1"),
        (&["locks", "show", "night/job"], 0, "is held by \"test\""),
        (&["locks", "free", "night/job"], 0, "is free"),
        (&["locks", "show", "night/job"], 1, "nobody holds"),
        (&["ids", "raise", "order", "5000"], 0, "is at 5000"),
        (&["ids", "raise", "order", "10"], 0, "already at 5000"),
    ] {
        let found = run(words);
        assert!(found.0 == status && found.1.contains(text), "{words:?}: {found:?}");
    }
}
