//! Gauges that lose a tag become the sum of their levels.

use serde_json::{Value, json};

use super::{DAY, HOUR, assert_same, compact, count, fleet, now, ok, rename, setup, store, strand};
use crate::harness::{Backend, Daemon, await_eq};

crate::on_backends!([embedded, redis, cluster] [
    a_folded_gauge_answers_as_their_sum_did,
    a_gauge_of_the_new_name_is_added_if_it_ran_meanwhile_and_else_continues_the_line,
]);

/// Sums of fractions depend a little on their order.
fn rounded(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(format!("{:.6}", number.as_f64().unwrap())),
        Value::Array(items) => items.iter().map(rounded).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, rounded(field))).collect(),
        other => other.clone(),
    }
}

/// With `by`, of the sums that the gauge is to become.
fn answers(daemon: &Daemon, end: i64, by: &str) -> String {
    let spans = [("minute", 5 * HOUR), ("7m", DAY), ("hour", 7 * DAY), ("day", 7 * DAY), ("day", 502 * DAY)];
    let history = spans.map(|(step, span)| {
        daemon.get(&format!("/v1/query?name=load&step={step}&from={}&to={end}{by}", end - span)).json()["series"].take()
    });
    let query = if by.is_empty() { "load" } else { "sum%20by%20(zone)(load)" };
    let levels = [(60, 5 * HOUR), (HOUR, 7 * DAY)].map(|(step, span)| {
        let end = end / step * step;
        let path = format!("/api/v1/query_range?query={query}&start={}&end={end}&step={step}", end - span);
        let series = daemon.get(&path).json()["data"]["result"].take();
        series.as_array().unwrap().iter().map(|series| series["values"].clone()).collect::<Value>()
    });
    rounded(&json!([history, levels])).to_string()
}

fn a_folded_gauge_answers_as_their_sum_did(backend: &Backend) {
    let (host, end, mut random) = (setup(backend), now() / 60 * 60, fastrand::Rng::with_seed(3));
    let mut lines = Vec::new();
    for (age, zone) in [4 * HOUR, 2 * DAY, 6 * DAY, 500 * DAY].into_iter().flat_map(|age| [(age, 0), (age, 1)]) {
        // Steady hosts that overlap, one that runs alone later, and one whose level is held for a day.
        let minutes: [Vec<i64>; 4] =
            [(0..70).collect(), (30..100).step_by(5).collect(), (170..190).collect(), vec![3, 40]];
        let hosts = minutes.iter().enumerate().take(if zone == 0 { 3 } else { 4 });
        for (host, minute) in hosts.flat_map(|(host, minutes)| minutes.iter().map(move |minute| (host, minute))) {
            let tags = if host == 0 { format!("zone:{zone}") } else { format!("zone:{zone},host:{host}") };
            lines.push(format!("load:{}|g|#{tags}|T{}", random.i32(-20..500), end - age + minute * 60 + 7));
        }
    }
    let mut daemon = host.start();
    store(&daemon, lines);
    daemon.stop();
    compact(backend, &host);
    let host = host.set("retention.minute", "4d");
    let mut daemon = host.start();
    ok(&daemon, "POST", "/v1/retention/apply", "");
    let wanted = answers(&daemon, end, "&by=zone");

    let body = json!({"from": "load", "to": "load", "drop_tags": ["host"]});
    assert_eq!([0; 2].map(|_| rename(&daemon, body.clone())["renamed"].take()), [5, 0]);
    assert_eq!(count(&daemon, "name=*load&name=tallyd*"), Some(2));
    assert_same(&answers(&daemon, end, ""), &wanted);
    let (file, other) = (host.file("backup", ""), setup(&Backend::embedded()));
    for (host, command) in [(&host, "backup"), (&other, "restore")] {
        assert!(host.command().args([command, &file, "--yes"]).output().unwrap().status.success());
    }
    assert_same(&answers(&other.start(), end, ""), &wanted);
    daemon.stop();
    compact(backend, &host);
    let daemon = host.start();
    assert_same(&answers(&daemon, end, ""), &wanted);

    // Only the level that is held for a day is left, and a change applies to it.
    let level = |daemon: &Daemon| {
        daemon.get("/v1/query?name=load&tag=zone:1&from=-1m").json()["series"][0]["total"]["last"].as_f64()
    };
    let held = level(&daemon).unwrap();
    let rollups = daemon.get("/metrics/rollups?name=load").text;
    assert!(
        rollups.lines().any(|line| line.contains("zone=\"1\"") && line.ends_with(&format!(" {held}"))),
        "{rollups}"
    );
    store(&daemon, ["load:+1|g|#zone:1"]);
    assert_eq!(level(&daemon), Some(held + 1.0));
}

/// The level in each of ten minutes.
fn levels(daemon: &Daemon, query: &str, start: i64) -> Value {
    let answer = daemon.get(&format!("/v1/query?{query}&step=minute&from={start}&to={}", start + 600)).json();
    answer["series"][0]["points"].as_array().unwrap().iter().map(|point| point["last"].clone()).collect()
}

fn a_gauge_of_the_new_name_is_added_if_it_ran_meanwhile_and_else_continues_the_line(backend: &Backend) {
    let (host, start) = (setup(backend), now() / 60 * 60 - HOUR);
    let daemon = host.start();
    // Each case has the minutes of the old name's two gauges, which read 3 and 4, and of the new name's, which reads 10.
    let cases: [(&str, &[i64], &[i64], _); 3] = [
        ("after", &[0, 1], &[4, 8], json!([7, 7, 7, 7, 10, 10, 10, 10, 10, 10])),
        ("before", &[4], &[0, 1], json!([10, 10, 10, 10, 7, 7, 7, 7, 7, 7])),
        ("meanwhile", &[2, 3, 4], &[1, 3], json!([null, 10, 17, 17, 17, 17, 17, 17, 10, 10])),
    ];
    for (case, old, new, _) in &cases {
        let line = |sample: &str, minute: &i64| format!("{sample}case:{case}|T{}", start + minute * 60);
        store(
            &daemon,
            old.iter().flat_map(|minute| ["old:3|g|#host:a,", "old:4|g|#host:b,"].map(|old| line(old, minute))),
        );
        store(&daemon, new.iter().map(|minute| line("new:10|g|#", minute)));
    }
    let fold = json!({"from": "old", "to": "new", "drop_tags": ["host"]});
    assert_eq!(rename(&daemon, fold.clone()), json!({"renamed": 6}));
    for (case, _, _, wanted) in cases {
        assert_eq!(levels(&daemon, &format!("name=new&tag=case:{case}"), start), wanted, "{case}");
    }

    store(&daemon, ["old:5|g|#host:a,case:before", "old:6|g|#host:b,case:before"]);
    rename(&daemon, fold);
    let total = daemon.get("/v1/query?name=new&tag=case:before").json()["series"][0]["total"].take();
    assert_eq!([&total["last"], &total["max"]], [11; 2]);

    store(&daemon, [format!("plain:1|g|T{start}"), format!("renamed:2|g|T{}", start + 300)]);
    rename(&daemon, json!({"from": "plain", "to": "renamed"}));
    assert_eq!(levels(&daemon, "name=renamed", start), json!([1, 1, 1, 1, 1, 2, 2, 2, 2, 2]));
}

#[test]
fn readings_that_come_late_wait_for_the_next_fold() {
    let backend = &Backend::redis();
    let (mut daemons, start) = (fleet(backend, 2), now() / 60 * 60 - HOUR);
    let line = |level: u8, minute: i64| format!("load:{level}|g|#host:{level}|T{}", start + minute * 60);
    store(&daemons[0], [line(1, 0), line(2, 0)]);
    strand(backend, &mut daemons[1], &[line(4, 5)]);
    let fold = json!({"from": "load", "to": "load", "drop_tags": ["host"]});
    rename(&daemons[0], fold.clone());
    daemons[1] = daemons[1].setup.start();
    let wanted = json!([3, 3, 3, 3, 3, 7, 7, 7, 7, 7]);
    await_eq(|| levels(&daemons[0], "name=load&by=", start), wanted.clone());
    rename(&daemons[0], fold);
    assert_eq!((levels(&daemons[0], "name=load", start), count(&daemons[0], "name=load")), (wanted, Some(1)));
}
