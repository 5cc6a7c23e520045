//! SIGHUP.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::page::Page;
use super::{reload, with_mapping};
use crate::harness::{Setup, await_eq};

fn rules(version: usize) -> String {
    format!("mappings: [{{match: job.*, name: jobs, labels: {{queue: $1, version: {version}}}}}]")
}

#[test]
fn reloads_under_traffic_lose_no_line() {
    let (daemon, done) = (with_mapping(Setup::new(), &rules(0)).start(), AtomicBool::new(false));
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let (socket, mut sent) = (UdpSocket::bind("127.0.0.1:0").unwrap(), 0);
            while !done.load(Relaxed) && sent < 1_000_000 {
                for queue in 0..50 {
                    let lines = format!("job.q{queue}:1|c\nsteady:1|c\nwait:1|h");
                    socket.send_to(lines.as_bytes(), ("127.0.0.1", daemon.setup.port)).unwrap();
                }
                sent += 50;
                // No more is in flight than even a small receive buffer holds.
                while daemon.metric("tallyd_lines_total") < f64::from(3 * (sent - 50)) {
                    assert_eq!(daemon.metric("tallyd_udp_drops_total"), 0.0);
                }
            }
            sent
        });
        for version in 1..=10 {
            reload(&daemon, &rules(version));
            await_eq(|| daemon.metric(&format!("jobs{{queue=\"q0\",version=\"{version}\"}}")) > 0.0, true);
        }
        done.store(true, Relaxed);
        sender.join().unwrap()
    });
    daemon.settle();
    assert_eq!(["jobs", "steady", "wait_count"].map(|name| daemon.metric(name)), [f64::from(sent); 3]);
    assert_eq!(daemon.total("jobs", "day")["value"], sent);
    assert_eq!(daemon.total("wait", "day")["count"], sent);
    assert_eq!(daemon.metric("tallyd_exporter_clashes_total"), 0.0);
}

#[test]
fn a_bad_file_leaves_the_old_rules_in_force() {
    let daemon = with_mapping(Setup::new(), &rules(1)).start();
    reload(&daemon, "mappings:\n- match: job.*\n  name: not-a-name");
    assert_eq!(daemon.metric("tallyd_reload_failures_total"), 1.0);
    await_eq(|| daemon.process.log().contains("line 3: name must be"), true);
    daemon.send_lines(["job.mail:1|c"]);
    assert_eq!(Page::of(&daemon, "/metrics").users().lines(), ["jobs{queue=mail,version=1} 1"]);
}
