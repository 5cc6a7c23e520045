//! What stops a migration before it writes.

use super::{embedded, fill, migrate, refused};
use crate::harness::{Redis, Setup, eventually, free_port};

#[test]
fn a_missing_source_is_not_made() {
    let (host, other, redis) = (Setup::new(), Setup::new(), Redis::start(&[]));
    refused(&host, "embedded", &embedded(&other), "cannot find an embedded store");
    refused(&host, &redis.url(), "embedded", "holds nothing");
    assert!(!host.data_dir().exists() && !other.data_dir().exists());
}

#[test]
fn a_store_is_not_added_to_itself_or_its_copy() {
    let (host, copy, redis) = (Setup::new(), Setup::new(), Redis::start(&[]));
    fill(&host, ["hits:1|c"]);
    refused(&host, "embedded", &format!("{}/../data", embedded(&host)), "the same store");
    std::fs::create_dir(copy.data_dir()).unwrap();
    std::fs::copy(host.data_dir().join("history.db"), copy.data_dir().join("history.db")).unwrap();
    refused(&host, "embedded", &embedded(&copy), "the same store");
    migrate(&host, "embedded", &redis.url(), "added");
    refused(&host, &redis.url(), &format!("{}/0", redis.url()), "the same store");
}

#[test]
fn a_running_daemon_keeps_its_directory() {
    let (stopped, running) = (Setup::new(), Setup::new());
    fill(&stopped, ["hits:1|c"]);
    let _daemon = running.start();
    refused(&running, "embedded", &embedded(&stopped), "locked by another tallyd");
    refused(&running, &embedded(&stopped), "embedded", "locked by another tallyd");
}

#[test]
fn unsent_batches_must_reach_the_source_first() {
    let mut redis = Redis::start(&[]);
    let (host, other) = (Setup::new().store(&redis.url()), Setup::new());
    let mut daemon = host.start();
    redis.process.kill();
    daemon.send("hits:5|c");
    eventually(|| (daemon.metric("tallyd_spool_batches") > 0.0).then_some(()).ok_or("nothing is spooled".into()));
    daemon.process.kill();
    redis.restart();
    refused(&host, &redis.url(), &embedded(&other), "unsent");

    fill(&host, ["hits:1|c"]);
    migrate(&host, &redis.url(), &embedded(&other), "added");
    assert_eq!(super::totals(&other, "hits", "value"), [6; 3]);
}

#[test]
fn no_error_repeats_a_password() {
    let (host, redis) = (Setup::new(), Redis::start(&["--requirepass", "right-hunter2"]));
    fill(&host, ["hits:1|c"]);
    let url = |password: &str, port: &dyn std::fmt::Display| format!("redis://:{password}@127.0.0.1:{port}");
    let outputs = [
        refused(&host, "embedded", &url("hunter2", &"x"), "bad --to"),
        refused(&host, "embedded", &url("hunter2", &free_port()), "127.0.0.1"),
        refused(&host, "embedded", &url("hunter2", &redis.port), "127.0.0.1"),
        migrate(&host, "embedded", &url("right-hunter2", &redis.port), "added"),
    ];
    assert!(!outputs.concat().contains("hunter2"), "{outputs:?}");
}
