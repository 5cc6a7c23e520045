//! The reconciler in real daemons: repair, history, leadership and tidiness.

use rustix::process::Signal;
use tallyd::clock;

use super::{active, brisk, keys, run};
use crate::harness::{Backend, Daemon, await_eq, eventually};

crate::on_backends!([embedded, redis, cluster][an_emptied_pool_reads_zero_and_then_leaves_nothing]);

const LEADER: &str = "tallyd_reconciler_leader";

fn history(daemon: &Daemon) -> serde_json::Value {
    daemon.get("/v1/query?name=sessions.web.active").json()["series"][0]["total"].clone()
}

fn an_emptied_pool_reads_zero_and_then_leaves_nothing(backend: &Backend) {
    let daemon = brisk(backend).set("sessions.ttl", "1s").start();
    // Enough for several steps of pruning.
    let lines: Vec<String> = (0..1200).map(|id| format!("sessions.web:{id}|s")).collect();
    eventually(|| {
        daemon.send_lines(&lines);
        Some(history(&daemon)).filter(|total| total["max"] == 1200.0).ok_or("no period has seen them all".into())
    });
    await_eq(|| history(&daemon)["last"].as_f64(), Some(0.0));
    await_eq(|| daemon.get("/v1/sessions").json()["pools"].as_array().unwrap().len(), 0);
    assert_eq!((active(&daemon, "web"), keys(backend, "sessions:*")), (0, vec![]));
    assert_eq!(daemon.metric("tallyd_reconciler_drift_total"), 0.0);
}

#[test]
fn a_count_that_was_changed_by_hand_is_repaired() {
    let backend = Backend::redis();
    let (daemon, count) = (brisk(&backend).start(), "sessions:{web}:count");
    (0..3).for_each(|_| _ = daemon.request("POST", "/v1/sessions/web", ""));
    for (damage, drift) in [(&["SET", count, "10"][..], 7.0), (&["DEL", count], 10.0)] {
        run::<()>(&backend, damage);
        assert_eq!(active(&daemon, "web"), 3);
        await_eq(|| daemon.metric("tallyd_reconciler_drift_total"), drift);
        assert_eq!(run::<u64>(&backend, &["GET", count]), 3);
    }
}

fn await_upkeep(daemon: &Daemon) {
    let since = clock::now() as f64 / 1e6;
    await_eq(|| daemon.metric("tallyd_reconciler_last_success_seconds") > since, true);
}

#[test]
fn another_daemon_leads_after_a_pause_and_after_a_kill() {
    let backend = Backend::redis();
    let first = brisk(&backend).start();
    first.request("POST", "/v1/sessions/web", "");
    await_upkeep(&first);
    let mut second = brisk(&backend).start();
    let fence = || run::<u64>(&backend, &["GET", "metrics:reconciler:fence"]);
    let first_fence = fence();

    first.process.signal(Signal::STOP);
    await_upkeep(&second);
    let second_fence = fence();
    assert!(second_fence > first_fence);
    first.process.signal(Signal::CONT);
    await_eq(|| (first.metric("tallyd_reconciler_fenced_total") >= 1.0, first.metric(LEADER)), (true, 0.0));

    second.process.kill();
    await_upkeep(&first);
    assert!(fence() > second_fence);
}

/// A period of ten years holds the whole test. Each leader sees another count, so a second record would show.
#[test]
fn a_new_leader_does_not_record_the_same_period_again() {
    for backend in [Backend::embedded(), Backend::redis()] {
        let setup = backend.setup().set("sessions.reconcile_interval", "3650d");
        for leader in 0..3 {
            let mut daemon = setup.start();
            await_eq(|| daemon.metric("tallyd_reconciler_last_success_seconds") > 0.0, true);
            daemon.request("POST", "/v1/sessions/web", "");
            assert_eq!(history(&daemon)["max"].as_f64(), (leader > 0).then_some(1.0));
            daemon.stop();
            assert_eq!(keys(&backend, "*:lease"), [""; 0], "a daemon that stops gives up the lease");
        }
    }
}
