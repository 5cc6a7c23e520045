//! A renamed metric answers as if it had been sent under its new name.

use serde_json::json;

use super::{DAY, HOUR, assert_same, compact, count, now, ok, rename, setup, store};
use crate::harness::{Backend, Setup, await_eq, eventually};

crate::on_backends!([embedded, redis, cluster] [
    a_merge_equals_sending_under_the_new_name,
    a_kill_in_mid_rename_loses_and_doubles_nothing,
]);

fn a_merge_equals_sending_under_the_new_name(backend: &Backend) {
    let (host, end, mut random) = (setup(backend), now() / 60 * 60, fastrand::Rng::with_seed(2));
    let mut lines = |name: &str, offset: i64| {
        let ages = [0, 3 * HOUR, 3 * DAY, 30 * DAY, 500 * DAY]
            .into_iter()
            .flat_map(|age| (1..40).map(move |minute| age + minute * 240));
        let samples = ages.flat_map(|age| {
            let (value, id, time) = (random.u32(1..500), random.u8(..3), end - age + offset);
            let tags = format!("zone:{}", random.u8(..2));
            let own = if name == "old" { format!("{tags},request_id:{id}") } else { tags.clone() };
            ["c", "g", "ms", "s"]
                .map(|kind| format!("{name}:{value}|{kind}|#{own}|T{time}\nwanted:{value}|{kind}|#{tags}|T{time}"))
        });
        samples.collect::<Vec<_>>().join("\n")
    };
    let mut daemon = host.start();
    store(&daemon, [lines("old", 0), lines("new.name", 7)].join("\n").lines());
    daemon.stop();
    compact(backend, &host);
    let mut daemon = host.start();
    store(&daemon, lines("old", 61).lines());

    let body = json!({"from": "old", "to": "new.name", "drop_tags": ["request_*"], "merge_gauges": true});
    assert_eq!(ok(&daemon, "POST", "/v1/series/rename?dry_run=true", &body.to_string())["renamed"], 24);
    assert_eq!([rename(&daemon, body.clone()), rename(&daemon, body)], [json!({"renamed": 24}), json!({"renamed": 0})]);
    assert_eq!((count(&daemon, "name=old"), daemon.metric("old")), (Some(0), 0.0));
    store(&daemon, ["new.name:+1|g|#zone:0", "wanted:+1|g|#zone:0"]);
    daemon.stop();
    compact(backend, &host);
    let daemon = host.start();
    for (step, span) in [("minute", 4 * HOUR), ("hour", 32 * DAY), ("day", 502 * DAY)] {
        let [new, wanted] = ["new.name", "wanted"].map(|name| {
            daemon
                .get(&format!("/v1/query?name={name}&step={step}&from={}&to={end}", end - span))
                .text
                .replace(name, "")
        });
        assert_same(&new, &wanted);
    }
    assert_eq!(daemon.total("new.name", "minute")["last"], daemon.total("wanted", "minute")["last"]);
}

fn a_kill_in_mid_rename_loses_and_doubles_nothing(backend: &Backend) {
    const SERIES: u32 = 1500;
    let (host, body) = (setup(backend), json!({"from": "hits", "to": "hits", "drop_tags": ["id"]}));
    let mut daemon = host.start();
    store(&daemon, (0..SERIES).flat_map(|id| ["1|c", "1|g", "2|ms"].map(|sample| format!("hits:{sample}|#id:{id}"))));
    std::thread::scope(|scope| {
        scope.spawn(|| daemon.try_request("POST", "/v1/series/rename", &[], &body.to_string()));
        eventually(|| count(&daemon, "name=hits&tag=id:0").filter(|left| *left < 3).ok_or("it has not begun".into()));
        daemon.process.signal(rustix::process::Signal::KILL);
    });
    daemon.process.kill();
    let daemon = host.start();
    await_eq(|| (daemon.get("/v1/tasks").json(), count(&daemon, "name=hits")), (json!({"tasks": []}), Some(3)));
    for step in ["minute", "hour", "day"] {
        let series = daemon.get(&format!("/v1/query?name=hits&step={step}")).json()["series"].take();
        assert_eq!(
            [(0, "value"), (1, "last"), (2, "count")].map(|(at, field)| &series[at]["total"][field]),
            [SERIES; 3]
        );
    }
}

#[test]
fn a_rule_has_new_samples_follow() {
    let rules = "[[tags]]\nmatch = 'legacy.*.hits'\nname = 'api.*.hits'\ndrop = ['id']";
    let daemon = Setup::new().config(rules).start();
    store(&daemon, ["legacy.v1.web.hits:2|c|#id:1", "api.v1.web.hits:3|c"]);
    assert_eq!(daemon.total("api.v1.web.hits", "minute")["value"], 5);
    assert_eq!([count(&daemon, "name=legacy*"), count(&daemon, "name=api*")], [Some(0), Some(1)]);
    assert!(Setup::new().config("[[tags]]\nmatch = 'a'\nname = 'b.*'").refusal().contains("more stars"));
}

#[test]
fn a_request_that_cannot_be_meant_is_refused() {
    let daemon = Setup::new().start();
    for (body, words) in [
        (json!({"from": "a"}), "missing field"),
        (json!({"from": "a", "to": "a"}), "the same"),
        (json!({"from": "a", "to": ""}), "1 to 512 bytes"),
        (json!({"from": "a", "to": "b\u{1}c"}), "control character"),
        (json!({"from": "a.*", "to": "b.*"}), "exact names"),
        (json!({"from": "a", "to": "b", "drop_tag": ["id"]}), "unknown field"),
    ] {
        let reply = daemon.request("POST", "/v1/series/rename", &body.to_string());
        assert!(reply.status == 400 && reply.text.contains(words), "{body}: {reply:?}");
    }
}
