//! `/metrics/rollups`.

use tallyd::model::{SECOND, Step};

use super::page::Page;
use crate::harness::{Backend, Daemon, Setup, eventually};

crate::on_backends!([embedded, redis, cluster][each_type_has_its_current_and_previous_buckets]);

/// Runs `attempt` with a new prefix for its names, until one has run within a single minute.
fn within_a_minute<T>(attempt: impl Fn(&str, i64) -> T) -> T {
    eventually(|| {
        let began = tallyd::clock::now();
        let found = attempt(&format!("t{began}"), began);
        let is_one = Step::Minute.bucket_at(began) == Step::Minute.bucket_at(tallyd::clock::now());
        is_one.then_some(found).ok_or("the minute turned".into())
    })
}

/// A series' gain today and yesterday, which holds whenever the test runs.
fn gains(daemon: &Daemon, query: &str) -> Vec<String> {
    let mut gains = std::collections::BTreeMap::<String, f64>::new();
    for (key, value) in Page::of(daemon, &format!("/metrics/rollups?{query}")).samples {
        let labels = key.strip_prefix("tallyd_rollup_value{").filter(|labels| labels.contains("step=day"));
        let own = |label: &&str| !label.starts_with("step=") && !label.starts_with("period=");
        if let Some(labels) = labels {
            *gains
                .entry(labels.trim_end_matches('}').split(',').filter(own).collect::<Vec<_>>().join(","))
                .or_default() += value;
        }
    }
    gains.iter().map(|(labels, gain)| format!("{labels} {gain}")).collect()
}

fn each_type_has_its_current_and_previous_buckets(backend: &Backend) {
    let daemon = backend.setup().start();
    for step in Step::ALL {
        let (name, page) = within_a_minute(|name, now| {
            let before = step.bucket_at(now).start() / SECOND - 1;
            let samples = ["2|c", "3|c", "1|g", "3|g", "a|s", "b|s", "100|ms", "300|ms", &format!("7|c|T{before}")];
            daemon.send_lines(samples.map(|sample| format!("{name}:{sample}")));
            daemon.settle();
            (name.to_owned(), Page::of(&daemon, &format!("/metrics/rollups?name={name}")))
        });
        let value = |family: &str, period: &str, stat: &str, unit: &str| {
            let key = format!("tallyd_rollup_{family}{{name={name},period={period},{stat}step={}{unit}}}", step.name());
            page.samples.get(&key).copied()
        };
        assert_eq!([value("value", "current", "", ""), value("value", "previous", "", "")], [Some(5.0), Some(7.0)]);
        assert_eq!([value("unique", "current", "", ""), value("unique", "previous", "", "")], [Some(2.0), Some(0.0)]);
        assert_eq!(value("level", "current", "stat=mean,", ""), Some(2.0));
        assert_eq!(value("level", "previous", "stat=last,", ""), None, "what is not known is not zero");
        assert_eq!(value("timer", "current", "stat=count,", ""), Some(2.0));
        assert!((value("timer", "current", "stat=p99,", ",unit=ms").unwrap() - 300.0).abs() <= 3.0);
        assert_eq!(value("timer", "previous", "stat=p99,", ",unit=ms"), None);
    }
}

#[test]
fn every_daemon_gives_the_same_page_of_the_whole_fleet() {
    let backend = Backend::redis();
    // The reconciler would record a gauge between the two scrapes.
    let daemons = [(); 2].map(|()| backend.setup().set("sessions.reconcile_interval", "1h").start());
    for (daemon, host) in daemons.iter().zip(["a", "b"]) {
        daemon.send_lines([format!("hits:2|c|#host:{host}"), format!("users:{host}|s"), "total:3|c".into()]);
        assert_eq!(daemon.request("POST", "/v1/sessions/w%22b", "{}").status / 100, 2);
        daemon.settle();
    }
    let [first, second] = within_a_minute(|_, _| daemons.each_ref().map(|daemon| daemon.get("/metrics/rollups").text));
    assert_eq!(first, second);
    assert_eq!(Page::parse(&first).samples["tallyd_rollup_sessions{pool=w\\\"b}"], 2.0);
    assert_eq!(gains(&daemons[0], "name=hits&name=total&by="), ["name=hits 4", "name=total 6"]);
    drop(backend);
    assert_eq!(daemons[0].get("/metrics/rollups").status, 503, "an outage is not an empty page");
}

#[test]
fn series_are_filtered_and_merged() {
    let daemon = Setup::new().set("rollups.names", "api.*").start();
    daemon.send_lines(["api.a:1|c|#env:x,k:1", "api.a:2|c|#env:x,k:2", "api.b:4|c|#env:y", "web:8|c|#name:n"]);
    daemon.send_lines(["twin:1|c|#k.k:v", "twin:2|c|#k_k:v"]);
    daemon.settle();
    let api = ["env=x,k=1,name=api.a 1", "env=x,k=2,name=api.a 2", "env=y,name=api.b 4"];
    assert_eq!(gains(&daemon, ""), api);
    assert_eq!(gains(&daemon, "name=*.a&name=api.*&name=api.b"), api);
    assert_eq!(gains(&daemon, "name=web&name=twin"), ["k_k=v,name=twin 3", "name=web,tag_name=n 8"]);
    assert_eq!(gains(&daemon, "by=env&tag=env:x"), ["env=x,name=api.a 3"]);
    assert_eq!(gains(&daemon, "type=set"), [""; 0]);
    for query in ["nam=a".into(), "type=x".into(), "name=a&".repeat(65)] {
        assert_eq!(daemon.get(&format!("/metrics/rollups?{query}")).status, 400);
    }
}

#[test]
fn past_the_limit_the_first_names_are_shown_and_the_page_says_so() {
    let daemon = Setup::new().set("limits.rollup_series", "2").start();
    daemon.send_lines(["m.a:1|c", "m.b:1|c|#j:1,k:1", "m.b:1|c|#j:2,k:2", "m.b:1|c|#j:3,k:1"]);
    daemon.settle();
    let truncated =
        |query: &str| Page::of(&daemon, &format!("/metrics/rollups?{query}")).samples["tallyd_rollup_truncated"];
    assert_eq!(gains(&daemon, "name=m.*&by="), ["name=m.a 1", "name=m.b 3"]);
    assert_eq!(truncated("name=m.*&by="), 0.0);
    assert_eq!(gains(&daemon, "name=m.b&name=m.a"), ["j=1,k=1,name=m.b 1", "name=m.a 1"]);
    assert_eq!(truncated("name=m.*"), 1.0);
    assert_eq!(gains(&daemon, "name=m.*&by=k"), ["name=m.a 1"], "no sum is shown without all its parts");
    assert_eq!(daemon.metric("tallyd_limit_refusals_total{limit=\"rollup_series\"}"), 3.0);
}
