//! Starts that must be refused, and stops that must lose nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use rustix::process::Signal;

use super::assert_has;
use crate::harness::{Backend, Redis, Setup, await_eq, free_port};

#[test]
fn a_taken_port_is_named_with_its_flag() {
    let setup = Setup::new();
    let udp = UdpSocket::bind(("127.0.0.1", setup.port)).unwrap();
    assert_has(&setup.refusal(), &[&setup.port.to_string(), "in use", "--udp"]);
    drop(udp);
    let _http = TcpListener::bind(("127.0.0.1", setup.http_port)).unwrap();
    assert_has(&setup.refusal(), &[&setup.http_port.to_string(), "in use", "--http"]);
}

#[test]
fn a_second_daemon_gets_neither_a_shared_port_nor_the_data_directory() {
    let first = Setup::new().set("ingest.threads", "2");
    let daemon = first.start();
    let same_port = Setup::new().set("ingest.threads", "2").set("udp", &format!("127.0.0.1:{}", first.port));
    assert_has(&same_port.refusal(), &["in use"]);
    let same_data = Setup::new().set("data_dir", first.data_dir().to_str().unwrap());
    assert_has(&same_data.refusal(), &["locked by another tallyd", "--data-dir"]);
    daemon.settle();
}

#[test]
fn a_bad_setting_is_named_with_its_origin_and_what_is_valid() {
    for (setup, told) in [
        (Setup::new().config("[limits]\ntagz = 3"), ["limits.tagz", "config.toml", "tags"]),
        (Setup::new().config("[retention]\nhour = 5"), ["retention.hour", "config.toml", "2h"]),
        (Setup::new().set("http.tokn", "x"), ["http.tokn", "TALLYD_HTTP__TOKN", "token"]),
        (Setup::new().set("limits.tags", "many"), ["limits.tags", "TALLYD_LIMITS__TAGS", "whole number"]),
        (Setup::new().args(&["--flush-interval", "5"]), ["flush_interval", "--flush-interval", "500ms"]),
        (Setup::new().args(&["--store", "mysql://db"]), ["store", "--store", "redis://"]),
    ] {
        assert_has(&setup.refusal(), &told);
        assert!(!setup.data_dir().exists());
    }
}

/// Answers `INFO` as Redis 6.2 does, and all else with OK.
fn play_old_redis(mut stream: TcpStream) -> Option<()> {
    let mut lines = BufReader::new(stream.try_clone().ok()?).lines().map_while(Result::ok);
    loop {
        let words: usize = lines.next()?.strip_prefix('*')?.parse().ok()?;
        let command: Vec<String> = lines.by_ref().take(2 * words).collect();
        let reply = if command.get(1)? == "INFO" { "$22\r\nredis_version:6.2.14\r\n\r\n" } else { "+OK\r\n" };
        stream.write_all(reply.as_bytes()).ok()?;
    }
}

#[test]
fn a_redis_before_7_is_refused() {
    let port = free_port();
    let server = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for stream in server.incoming().flatten() {
            std::thread::spawn(|| play_old_redis(stream));
        }
    });
    let setup = Setup::new().store(&format!("redis://127.0.0.1:{port}")).set("redis.timeout", "30s");
    assert_has(&setup.refusal(), &["6.2.14", "7.0 or later"]);
}

fn leave_data(setup: &Setup) {
    let mut daemon = setup.start();
    daemon.settle();
    daemon.stop();
}

#[test]
fn a_newer_embedded_format_is_left_untouched() {
    for name in ["history.db", "state.db"] {
        let setup = Setup::new();
        leave_data(&setup);
        let file = setup.data_dir().join(name);
        rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&file).unwrap();
        assert_has(&setup.refusal(), &[name, "format 99", "upgrade tallyd"]);
        assert!(std::fs::read(&file).unwrap() == before);
    }
}

#[test]
fn a_newer_redis_format_is_left_untouched() {
    let redis = Redis::start(&[]);
    let setup = Setup::new().store(&redis.url()).set("redis.timeout", "30s");
    leave_data(&setup);
    let [key]: [String; 1] = redis.run(&["KEYS", "*format*"]);
    redis.run::<()>(&["HSET", &key, "version", "99"]);
    let writes = || redis.run::<redis::InfoDict>(&["INFO"]).get::<u64>("rdb_changes_since_last_save").unwrap();
    let before = writes();
    assert_has(&setup.refusal(), &["format 99", "upgrade tallyd"]);
    assert_eq!(writes(), before);
}

fn stop_with_a_backlog(backend: &Backend) {
    let setup = backend.setup().set("flush_interval", "1h");
    for signal in [Signal::TERM, Signal::INT] {
        let mut daemon = setup.start();
        daemon.process.signal(Signal::STOP);
        (0..100).for_each(|_| daemon.send("n:1|c"));
        daemon.process.signal(signal);
        daemon.process.signal(Signal::CONT);
        assert!(daemon.process.wait().success());
    }
    let daemon = setup.start();
    await_eq(|| daemon.total("n", "day")["value"].clone(), 200);
}

#[test]
fn sigterm_and_sigint_drain_into_either_store() {
    [Backend::embedded(), Backend::redis()].iter().for_each(stop_with_a_backlog);
}

#[test]
fn a_closed_log_does_not_end_the_daemon() {
    let setup = Setup::new();
    // The daemon's log is a pipe whose reader exits at once.
    let mut command = super::wrapped(&setup, "bash", &["-c", "exec 2> >(true); wait $!; exec \"$0\""]);
    let mut daemon = setup.start_with(&mut command);
    daemon.send_lines(["bad"]);
    daemon.settle();
    daemon.stop();
}
