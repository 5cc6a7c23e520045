//! Ids and fences do not repeat, whatever Redis forgets.

use serde_json::json;

use super::{assert_refused, next_fence, ok, post};
use crate::faults::sentinel::Sentinel;
use crate::harness::{Cluster, Daemon, Redis, Setup, await_eq, eventually};

/// The next numbers of two sequences and a lock, once the store is back.
fn draw(daemon: &Daemon) -> [i64; 3] {
    let id = |name| {
        eventually(|| {
            let reply = post(daemon, &format!("/v1/ids/{name}"), json!({"count": 1000}));
            reply.json()["last"].as_i64().ok_or(reply.text)
        })
    };
    // A sequence shares its slot with the lock of that name, so that slot is known to be back.
    [id("order"), id("invoice"), next_fence(daemon, "order")]
}

#[track_caller]
fn assert_beyond(later: [i64; 3], earlier: [i64; 3]) {
    assert!(
        later[0] >= earlier[0] + 1000 && later[1] >= earlier[1] + 1000 && later[2] > earlier[2],
        "{later:?} {earlier:?}"
    );
}

#[test]
fn numbers_pass_those_that_a_snapshot_lacks() {
    let mut redis = Redis::start(&[]);
    let setup = Setup::new().store(&redis.url());
    let mut daemon = setup.start();
    // The snapshot has an old value of one sequence, and nothing of the other.
    assert_eq!(ok(post(&daemon, "/v1/ids/order", json!({})))["first"], 1);
    redis.run::<()>(&["SAVE"]);
    let mut before = draw(&daemon);
    for _ in 0..2 {
        daemon.process.kill();
        redis.restart();
        daemon = setup.start();
        let after = draw(&daemon);
        assert_beyond(after, before);
        before = draw(&daemon);
        assert_eq!(before[0], after[0] + 1000, "it jumps only once");
    }
}

#[test]
fn a_daemon_fails_while_redis_is_away_and_knows_one_that_came_back_empty() {
    let mut redis = Redis::start(&[]);
    let daemon = Setup::new().store(&redis.url()).start();
    let before = draw(&daemon);
    redis.process.kill();
    assert_refused(post(&daemon, "/v1/counters/hits/incr", json!({})), 503, "store_unavailable");
    assert_refused(post(&daemon, "/v1/counters", json!({"increments": [{"name": "hits"}]})), 503, "store_unavailable");
    redis.restart();
    assert_beyond(draw(&daemon), before);
    assert_refused(daemon.get("/v1/counters/hits"), 404, "not_found");
}

#[test]
fn no_number_is_issued_beyond_the_clock() {
    let redis = Redis::start(&[]);
    let daemon = Setup::new().store(&redis.url()).start();
    redis.run::<()>(&["HSET", "metrics:{0}:order:sequence", "last", "5", "server", "another"]);
    let block = ok(post(&daemon, "/v1/ids/order", json!({"count": 300_000})));
    assert!(block["last"].as_i64().unwrap() <= tallyd::clock::now());
    let ahead = (tallyd::clock::now() + 3_600_000_000).to_string();
    redis.run::<()>(&["HSET", "metrics:{0}:order:sequence", "last", &ahead]);
    assert!(post(&daemon, "/v1/ids/order", json!({})).text.contains("ahead of the server's clock"));
}

#[test]
fn numbers_pass_those_that_a_sentinel_failover_lost() {
    let mut sentinel = Sentinel::start();
    let daemon = Setup::new().store(&sentinel.url()).start();
    let before = draw(&daemon);
    // As if the replica had never been told.
    let primary = &sentinel.nodes[sentinel.primary()];
    primary.run::<()>(&["DEL", "metrics:{0}:order:sequence", "metrics:{0}:fence"]);
    primary.run::<()>(&["HSET", "metrics:{0}:invoice:sequence", "last", "1"]);
    sentinel.fail_over();
    assert_beyond(draw(&daemon), before);
}

#[test]
fn numbers_pass_those_that_a_cluster_lost() {
    let mut cluster = Cluster::start(0);
    let daemon = Setup::new().store(&cluster.url()).start();
    let before = draw(&daemon);
    for node in &mut cluster.nodes {
        node.restart();
    }
    for node in &cluster.nodes {
        await_eq(|| node.run::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"), true);
    }
    assert_beyond(draw(&daemon), before);
}

#[test]
fn numbers_jump_when_a_clusters_replicas_take_over() {
    let mut cluster = Cluster::start(1);
    let daemon = Setup::new().store(&cluster.url()).start();
    let (before, start) = (draw(&daemon), tallyd::clock::now());
    cluster.nodes[..3].iter_mut().for_each(|primary| primary.process.kill());
    cluster.nodes[3..].iter().for_each(|replica| replica.run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]));
    for node in &cluster.nodes[3..] {
        await_eq(|| node.run::<String>(&["CLUSTER", "INFO"]).contains("cluster_slots_ok:16384"), true);
    }
    let after = draw(&daemon);
    assert_beyond(after, before);
    assert!(after.iter().all(|number| *number > start), "{after:?}");
}
