//! What the first release stored, in `tests/data/format1`, opened by this build.

mod fixture;
mod freeze;
mod interrupted;

use serde_json::{Value, json};

use crate::harness::Daemon;
use fixture::{Fixture, LOCK, PAYMENT, ask, assert_same_answers, spend};
use interrupted::survives_kills_during_the_upgrade;

fn write_metrics(daemon: &Daemon) {
    daemon.send(
        "app.orders:7|c\napp.litres:0.5|c\napp.depth:+1|g\napp.query:2|ms\napp.visitors:ann|s\napp.visitors:eve|s",
    );
    daemon.settle();
    let total = |name, field: &str| {
        daemon.get(&format!("/v1/query?name=app.{name}&step=day&from=-395d")).json()["series"][0]["total"][field]
            .clone()
    };
    assert_eq!(total("orders", "value"), 3037);
    assert_eq!(total("litres", "value"), 7.25);
    assert_eq!(total("depth", "last").as_f64(), Some(116.0));
    assert_eq!(total("query", "count").as_f64(), Some(25.0));
    assert_eq!(total("visitors", "unique"), 6);
}

fn write_sessions(daemon: &Daemon) {
    assert_eq!(daemon.request("DELETE", "/v1/sessions/web/first", "").status, 204);
    daemon.send("sessions.web:second|s\nsessions.web:fourth|s\nsessions.web:fifth|s");
    daemon.settle();
    assert_eq!(daemon.get("/v1/sessions/web").json()["active"], 4);
}

fn write_atomic_state(daemon: &Daemon, has_same_server: bool) {
    let post = |path, body| ask(daemon, ["POST", path, "", body])["body"].clone();
    assert_eq!(ask(daemon, PAYMENT)["body"]["value"], 3001);
    assert_eq!(post("/v1/counters/balance/incr", "{}")["value"], 3002);
    assert_eq!(post("/v1/counters/litres/incr", r#"{"by": 0.2, "field": "diesel"}"#)["value"], 0.3);
    for algorithm in ["fixed", "sliding", "token_bucket"] {
        assert_eq!([1, 1].map(|cost| spend(daemon, algorithm, cost)["status"].clone()), [200, 429], "{algorithm}");
    }
    // On a Redis that has restarted, ids jump.
    let id = post("/v1/ids/order", "{}")["first"].as_u64().unwrap();
    assert!(if has_same_server { id == 42 } else { id >= 42 }, "{id}");

    let (held, other) = (ask(daemon, LOCK)["body"].clone(), r#"{"owner": "other", "ttl": "1h"}"#);
    assert_eq!(post("/v1/locks/report", other)["error"], json!({"code": "lock_busy"}));
    let release = format!("/v1/locks/report/{}", held["token"].as_str().unwrap());
    assert!(daemon.request("DELETE", &release, "").status < 300);
    let fence = |grant: &Value| grant["fence"].as_u64().unwrap();
    assert!(fence(&post("/v1/locks/report", other)) > fence(&held));
}

fn answers_as_released_and_takes_more(name: &str) {
    let fixture = Fixture::open(name);
    let mut daemon = fixture.setup.start();
    assert_same_answers(&fixture.answers(&daemon), &fixture.released_answers());
    write_metrics(&daemon);
    write_sessions(&daemon);
    write_atomic_state(&daemon, name == "embedded");
    for loss in ["tallyd_spool_lost_batches_total", "tallyd_store_lost_entries_total", "tallyd_store_replays_total"] {
        assert_eq!(daemon.metric(loss), 0.0, "{loss}");
    }
    let before = fixture.answers(&daemon);
    daemon.stop();
    assert_same_answers(&fixture.answers(&fixture.setup.start()), &before);
}

/// Makes a test of each function for each fixture, such as `cluster::name`.
macro_rules! on_fixtures {
    ($tests:tt) => {
        on_fixtures!($tests embedded redis cluster spool);
    };
    ([$($test:ident),*] $fixture:ident) => {
        mod $fixture {
            $(#[test]
            fn $test() {
                super::$test(stringify!($fixture));
            })*
        }
    };
    ($tests:tt $($fixture:ident)*) => {
        $(on_fixtures!($tests $fixture);)*
    };
}

on_fixtures!([answers_as_released_and_takes_more, survives_kills_during_the_upgrade]);

#[test]
fn a_damaged_name_costs_only_its_series() {
    let (fixture, names) = (Fixture::open("embedded"), "/v1/series?name=app*");
    let database = rusqlite::Connection::open(fixture.setup.data_dir().join("history.db")).unwrap();
    let damage = "UPDATE series SET text = text || CAST(x'b0' AS TEXT) WHERE text LIKE 'app.orders%'";
    assert_eq!(database.execute(damage, []), Ok(1));
    drop(database);
    fixture::date_files(&fixture.setup.data_dir());

    let released = fixture.released_answers().into_iter().find(|answer| answer["request"] == format!("GET {names}"));
    let mut wanted = released.unwrap()["body"]["series"].as_array().unwrap().clone();
    wanted.retain(|series| series["name"] != "app.orders");
    let daemon = fixture.setup.start();
    let listed = daemon.get(names).json();
    assert_same_answers(listed["series"].as_array().unwrap(), &wanted);
    daemon.await_problem("store_damaged");
}
