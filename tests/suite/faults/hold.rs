//! Batches that do not take the usual way through the spool: those that are held for Redis to get them
//! merged, and those that go straight to the embedded store.

use super::spool::files;
use crate::harness::{Backend, Daemon, await_eq, eventually};

const SERIES: usize = 1500;

/// Runs `check` while each flush has a sample of every one of many series. Gives how many each has had.
fn under_load(daemon: &Daemon, check: impl FnOnce() + Send) -> usize {
    let lines: Vec<String> = (0..SERIES).map(|series| format!("load:1|c|#id:{series}")).collect();
    std::thread::scope(|scope| {
        let checker = scope.spawn(check);
        let mut rounds = 0;
        while !checker.is_finished() {
            daemon.send_lines(&lines);
            rounds += 1;
        }
        rounds
    })
}

/// Sends a heartbeat and a counter together, until the session is live while the counter is held. Gives
/// how many were sent.
fn hold_a_counter(daemon: &Daemon) -> u64 {
    let mut sent = 0;
    eventually(|| {
        sent += 1;
        daemon.send(format!("sessions.web:user{sent}|s\nprobe:1|c"));
        await_eq(|| daemon.get("/v1/sessions/web").json()["active"].clone(), sent);
        let is_held = daemon.metric("tallyd_spool_batches") >= 3.0 && daemon.metric("tallyd_spool_bytes") == 0.0;
        if is_held && daemon.total("probe", "day")["value"] != sent { Ok(sent) } else { Err("it was not held".into()) }
    })
}

#[test]
fn a_large_load_is_merged_exactly_and_its_sessions_do_not_wait() {
    let backend = Backend::redis();
    let daemon = backend.setup().set("flush_interval", "500ms").start();
    let mut probes = 0;
    let rounds = under_load(&daemon, || probes = hold_a_counter(&daemon));
    daemon.settle();
    assert_eq!(daemon.total("load", "day")["value"], rounds * SERIES);
    assert_eq!(daemon.total("probe", "day")["value"], probes);
    let batches = files(&daemon.setup.data_dir()).len() as f64;
    assert!(batches + 2.0 <= daemon.metric("tallyd_batches_sealed_total"), "{batches} batches were stored");
}

#[test]
fn held_batches_outlast_a_kill() {
    let backend = Backend::redis();
    let mut daemon = backend.setup().set("flush_interval", "500ms").start();
    let mut probes = 0;
    under_load(&daemon, || probes = hold_a_counter(&daemon));
    daemon.process.kill();
    let daemon = daemon.setup.start();
    daemon.settle();
    assert_eq!(daemon.total("probe", "day")["value"], probes);
}

#[test]
fn a_batch_that_the_embedded_store_is_slow_to_take_outlasts_a_kill() {
    let mut daemon = Backend::embedded().setup().start();
    daemon.send_lines(["hits:1|c"]);
    daemon.settle();
    let other_program = rusqlite::Connection::open(daemon.setup.data_dir().join("history.db")).unwrap();
    other_program.execute_batch("BEGIN IMMEDIATE").unwrap();
    daemon.send_lines(["hits:2|c"]);
    await_eq(|| files(&daemon.setup.data_dir()).len(), 1);
    daemon.process.kill();
    drop(other_program);
    let daemon = daemon.setup.start();
    daemon.settle();
    assert_eq!(daemon.total("hits", "day")["value"], 3);
}

#[test]
fn the_session_events_of_held_batches_are_sent_again_after_a_loss() {
    let backend = Backend::redis();
    let daemon = backend.setup().set("flush_interval", "500ms").start();
    let mut probes = 0;
    under_load(&daemon, || {
        probes = hold_a_counter(&daemon);
        backend.run::<()>(&["FLUSHALL"]);
        backend.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
        await_eq(|| daemon.metric("tallyd_store_replays_total") > 0.0, true);
    });
    daemon.settle();
    assert_eq!(daemon.get("/v1/sessions/web").json()["active"], probes);
    assert_eq!(daemon.total("probe", "day")["value"], probes);
}

#[test]
fn a_small_spool_loses_nothing_to_holding() {
    let backend = Backend::redis();
    let daemon = backend.setup().set("flush_interval", "500ms").set("limits.spool", "16KiB").start();
    let rounds = under_load(&daemon, || await_eq(|| daemon.metric("tallyd_batches_sealed_total") >= 10.0, true));
    daemon.settle();
    assert_eq!(daemon.total("load", "day")["value"], rounds * SERIES);
}
