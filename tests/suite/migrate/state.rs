//! Sessions, atomic counters, sequences and fences.

use serde_json::{Value, json};

use super::{embedded, ends, migrate, start};
use crate::harness::{Cluster, Daemon, Redis, Setup};

#[track_caller]
fn post(daemon: &Daemon, path: &str, body: Value) -> Value {
    let reply = daemon.request("POST", path, &body.to_string());
    assert!(reply.status < 300, "{reply:?}");
    reply.json()
}

fn fence(daemon: &Daemon, lock: &str) -> i64 {
    post(daemon, &format!("/v1/locks/{lock}"), json!({"owner": "test", "ttl": "1ms"}))["fence"].as_i64().unwrap()
}

#[test]
fn they_survive_redis_cluster_and_the_way_back() {
    let (first, last, redis, cluster) = (Setup::new(), Setup::new(), Redis::start(&[]), Cluster::start(0));
    let mut daemon = first.start();
    // More than a page of each.
    daemon.send_lines((0..1200).map(|id| format!("sessions.web:{id}|s")));
    let increments: Vec<_> = (0..600).map(|id| json!({"name": format!("c{id}"), "by": id + 1})).collect();
    post(&daemon, "/v1/counters", json!({"increments": increments}));
    post(&daemon, "/v1/counters/cart/incr", json!({"by": 3, "field": "pears", "ttl": "1h"}));
    let started = post(&daemon, "/v1/sessions/shop", json!({"user": "ann", "ttl": "2h"}));
    let session = format!("/v1/sessions/shop/{}", started["id"].as_str().unwrap());
    let mut next_id = post(&daemon, "/v1/ids/order", json!({"count": 50}))["last"].as_i64().unwrap() + 1;
    let mut highest = (0..5).map(|lock| fence(&daemon, &format!("old{lock}"))).max().unwrap();
    daemon.settle();
    let read = |daemon: &Daemon| {
        let fields = [
            (&*session, "user"),
            (&session, "expires"),
            ("/v1/sessions/web", "active"),
            ("/v1/counters/cart", "fields"),
        ];
        let counters = (0..600).step_by(7).map(|id| daemon.get(&format!("/v1/counters/c{id}")).json()["value"].clone());
        fields
            .map(|(path, field)| daemon.get(path).json()[field].clone())
            .into_iter()
            .chain(counters)
            .collect::<Vec<_>>()
    };
    let original = read(&daemon);
    assert_eq!((&original[0], &original[2], &original[4]), (&json!("ann"), &json!(1200), &json!(1)));
    daemon.stop();

    for leg in [embedded(&first), redis.url(), cluster.url(), "embedded".into()].windows(2) {
        migrate(&last, &leg[0], &leg[1], "sessions: 1,201, counters and sequences: 602");
        migrate(&last, &leg[0], &leg[1], "nothing changed");
        let mut daemon = if leg[1] == "embedded" { last.start() } else { Setup::new().store(&leg[1]).start() };
        assert_eq!(read(&daemon), original, "in {}", leg[1]);
        assert_eq!(post(&daemon, "/v1/ids/order", json!({}))["first"], next_id);
        let new = fence(&daemon, &format!("new{next_id}"));
        assert!(new > highest, "the fence went from {highest} to {new}");
        (next_id, highest) = (next_id + 1, new);
        daemon.stop();
    }
    let ttls = |server: &Redis| {
        let keys: Vec<String> = server.run(&["KEYS", "*:cart:counter"]);
        keys.iter().map(|key| server.run::<i64>(&["TTL", key])).collect::<Vec<_>>()
    };
    let ttls: Vec<_> = cluster.nodes.iter().chain([&redis]).flat_map(ttls).collect();
    assert!(ttls.len() == 2 && ttls.iter().all(|ttl| (3000..=3600).contains(ttl)), "{ttls:?}");
}

#[test]
fn counters_of_two_hosts_add_up_once_and_no_sequence_falls() {
    let redis = Redis::start(&[]);
    let shared = Setup::new().store(&redis.url()).start();
    post(&shared, "/v1/sessions/first", json!({}));
    for (amount, pool) in [(20, "second"), (1, "third")] {
        let host = Setup::new();
        let mut daemon = host.start();
        post(&daemon, "/v1/counters/stock/incr", json!({"by": amount}));
        post(&daemon, "/v1/ids/order", json!({"count": amount}));
        post(&daemon, &format!("/v1/sessions/{pool}"), json!({}));
        daemon.stop();
        // A refused session leaves the migration open, so that the counter is offered again.
        let tight = host.file("tight.toml", "limits.pools = 1");
        ends(start(&host, "embedded", &redis.url(), &["--config", &tight]), 1, "limits.pools is reached");
        migrate(&host, "embedded", &redis.url(), "resumed");
        assert_eq!(shared.get(&format!("/v1/sessions/{pool}")).json()["active"], 1);
    }
    assert_eq!(shared.get("/v1/counters/stock").json()["value"], 21);
    assert_eq!(post(&shared, "/v1/ids/order", json!({}))["first"], 21);
}
