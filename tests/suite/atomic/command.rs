//! `tallyd lock`.

use std::process::Command;

use rustix::process::Signal;

use super::{held, lock, next_fence, ok};
use crate::harness::{Daemon, Process, Setup, TALLYD, await_eq, eventually};

fn start(daemon: &Daemon, flags: &[&str], words: &[&str]) -> Process {
    let mut command = Command::new(TALLYD);
    command.env("TALLYD_URL", daemon.url()).args(["lock", "night/job"]).args(flags).arg("--").args(words);
    Process::start(&mut command)
}

/// Runs a script that prints a line and stays, and gives that line.
fn start_script(daemon: &Daemon, ttl: &str, script: &str) -> (Process, String) {
    let process = start(daemon, &["--ttl", ttl], &["sh", "-c", script]);
    let line =
        eventually(|| process.log().split_once('\n').map(|lines| lines.0.to_owned()).ok_or_else(|| process.log()));
    (process, line)
}

fn is_running(pid: &str) -> bool {
    assert!(pid.parse::<u32>().is_ok(), "{pid}");
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn passes_the_status_on_and_releases() {
    let daemon = Setup::new().start();
    for (words, status) in [
        (&["sh", "-c", "test \"$TALLYD_LOCK_FENCE\" -gt 0 && exit 7"][..], 7),
        (&["sh", "-c", "kill -9 $$"], 137),
        (&["/no/such/program"], 127),
        (&[TALLYD, "lock", "night/job", "--", "true"], 0),
    ] {
        let mut process = start(&daemon, &[], words);
        assert_eq!(process.wait().code(), Some(status), "{}", process.log());
        next_fence(&daemon, "night%2Fjob");
    }
}

#[test]
fn waits_only_when_told_to() {
    let daemon = Setup::new().start();
    let grant = ok(lock(&daemon, "night%2Fjob"));
    let (mut patient, mut hasty) =
        (start(&daemon, &["--wait", "1h"], &["true"]), start(&daemon, &[], &["echo", "ran"]));
    assert_eq!(hasty.wait().code(), Some(75));
    assert!(hasty.log().contains("held by \"test\"") && !hasty.log().contains("ran"), "{}", hasty.log());
    ok(daemon.request("DELETE", &held("night%2Fjob", &grant), ""));
    assert!(patient.wait().success());
}

#[test]
fn renews_and_passes_signals_on() {
    let daemon = Setup::new().start();
    let (mut process, _) = start_script(&daemon, "4s", "trap 'exit 3' TERM; echo up; while sleep 0.1; do :; done");
    await_eq(|| daemon.metric("tallyd_atomic_operations_total{operation=\"renew\",outcome=\"ok\"}") >= 6.0, true);
    assert_eq!(lock(&daemon, "night%2Fjob").status, 409);
    process.signal(Signal::TERM);
    assert_eq!(process.wait().code(), Some(3));
    next_fence(&daemon, "night%2Fjob");
}

#[test]
fn stops_all_that_the_command_started_when_the_lock_is_lost() {
    for is_taken_away in [true, false] {
        let mut daemon = Setup::new().start();
        let (mut process, line) =
            start_script(&daemon, "3s", "trap '' TERM; sleep 90 & echo $! $TALLYD_LOCK_TOKEN; wait");
        let (grandchild, token) = line.split_once(' ').unwrap();
        if is_taken_away {
            ok(daemon.request("DELETE", &format!("/v1/locks/night%2Fjob/{token}"), ""));
        } else {
            daemon.process.kill();
        }
        assert_eq!(process.wait().code(), Some(76));
        await_eq(|| is_running(grandchild), false);
    }
}

#[test]
fn the_command_does_not_outlive_a_kill() {
    let daemon = Setup::new().start();
    let (mut process, child) = start_script(&daemon, "30s", "echo $$; exec sleep 90");
    process.kill();
    await_eq(|| is_running(&child), false);
}
