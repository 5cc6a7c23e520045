//! 64 clients over three daemons, while Redis' replies are cut at random and retried by key.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::{held, keyed, ok};
use crate::harness::{Daemon, Proxy, Redis, Reply, Setup, eventually};

const CLIENTS: usize = 64;

pub(super) struct Fleet(pub Vec<Daemon>);

impl Fleet {
    /// Each retry goes to the next daemon.
    fn send(&self, method: &str, path: &str, number: usize, body: Value) -> Reply {
        let mut daemons = self.0.iter().cycle().skip(number % self.0.len());
        eventually(|| match keyed(daemons.next().unwrap(), method, path, &number.to_string(), &body) {
            reply if reply.status == 503 => Err(reply.text),
            reply => Ok(reply),
        })
    }

    /// Posts `count` requests, and gives how many were granted. All others must have `refusal`.
    fn granted(&self, count: usize, path: &str, body: &Value, refusal: u16) -> usize {
        let statuses = at_once(count, |number| self.send("POST", path, number, body.clone()).status);
        assert_eq!(statuses.iter().find(|status| ![200, refusal].contains(status)), None);
        statuses.into_iter().filter(|status| *status == 200).count()
    }

    pub fn assert_holders_take_turns(&self, turns: usize) {
        let (inside, fences) = (AtomicBool::new(false), Mutex::new(Vec::new()));
        at_once(turns, |number| {
            let claim = json!({"owner": number.to_string(), "ttl": "10m", "wait": "55s"});
            let grant = ok(self.send("POST", "/v1/locks/job", number, claim));
            assert!(!inside.swap(true, SeqCst), "two holders at once");
            fences.lock().unwrap().push(grant["fence"].as_i64().unwrap());
            ok(self.send("PUT", &held("job", &grant), turns + number, json!({"ttl": "10m"})));
            inside.store(false, SeqCst);
            assert_eq!(ok(self.send("DELETE", &held("job", &grant), 2 * turns + number, json!({})))["holds"], 0);
        });
        assert!(fences.into_inner().unwrap().is_sorted_by(|earlier, later| earlier < later));
    }
}

fn at_once<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let job = &job;
        let client = |first| scope.spawn(move || (first..count).step_by(CLIENTS).map(job).collect::<Vec<T>>());
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

fn with_cut_replies(test: impl FnOnce(&Fleet)) {
    let redis = Redis::start(&[]);
    let proxy = Proxy::start(redis.port, 7);
    let fleet = Fleet((0..3).map(|_| Setup::new().store(&proxy.url()).start()).collect());
    proxy.faults.cut_per_mille.store(40, SeqCst);
    test(&fleet);
    assert!(proxy.faults.cuts.load(SeqCst) > 0);
}

#[test]
fn ten_thousand_buyers_buy_a_thousand_items() {
    with_cut_replies(|fleet| {
        ok(fleet.send("PUT", "/v1/counters/stock", usize::MAX, json!({"value": 1000})));
        assert_eq!(fleet.granted(10_000, "/v1/counters/stock/incr", &json!({"by": -1, "min": 0}), 409), 1000);
        assert_eq!(ok(fleet.send("GET", "/v1/counters/stock", 0, json!({})))["value"], 0);
    });
}

#[test]
fn each_limiter_admits_its_limit_and_no_id_repeats() {
    with_cut_replies(|fleet| {
        for algorithm in ["fixed", "sliding", "token_bucket"] {
            let limit = json!({"limit": 300, "window": "30d", "algorithm": algorithm});
            assert_eq!(fleet.granted(600, &format!("/v1/limits/{algorithm}"), &limit, 429), 300);
        }
        let blocks = at_once(1000, |number| ok(fleet.send("POST", "/v1/ids/order", number, json!({"count": 3}))));
        let ids = blocks.iter().flat_map(|block| block["first"].as_i64().unwrap()..=block["last"].as_i64().unwrap());
        assert_eq!(ids.collect::<BTreeSet<_>>(), (1..=3000).collect());
    });
}

#[test]
fn lock_holders_never_overlap() {
    with_cut_replies(|fleet| fleet.assert_holders_take_turns(128));
}

#[test]
fn an_increment_without_a_key_is_never_sent_twice() {
    with_cut_replies(|fleet| {
        let replies = at_once(3000, |number| fleet.0[number % 3].request("POST", "/v1/counters/hits/incr", ""));
        let answered = || replies.iter().filter(|reply| reply.status == 200);
        let values: BTreeSet<i64> = answered().map(|reply| reply.json()["value"].as_i64().unwrap()).collect();
        let total = ok(fleet.send("GET", "/v1/counters/hits", 0, json!({})))["value"].as_i64().unwrap();
        assert_eq!(values.len(), answered().count());
        assert!((*values.last().unwrap()..=3000).contains(&total), "{total}");
    });
}

#[test]
fn the_embedded_store_has_all_that_it_acknowledged_after_a_kill() {
    let mut daemon = Setup::new().start();
    let (grant, killed) = (ok(super::lock(&daemon, "job")), AtomicBool::new(false));
    let acknowledged = at_once(CLIENTS, |client| {
        let (path, member) = [("/v1/counters/hits/incr", "value"), ("/v1/ids/order", "last")][client % 2];
        let mut highest = 0;
        while let Ok(reply) = daemon.try_request("POST", path, &[], "") {
            highest = ok(reply)[member].as_i64().unwrap();
            if highest > 500 && !killed.swap(true, SeqCst) {
                daemon.process.signal(rustix::process::Signal::KILL);
            }
        }
        highest
    });
    daemon.process.wait();
    let daemon = daemon.setup.start();
    let highest = |first| acknowledged.iter().skip(first).step_by(2).max().copied();
    assert!(ok(daemon.request("POST", "/v1/counters/hits/incr", ""))["value"].as_i64() > highest(0));
    assert!(ok(daemon.request("POST", "/v1/ids/order", ""))["first"].as_i64() > highest(1));
    assert_eq!(ok(daemon.request("DELETE", &held("job", &grant), ""))["fence"], grant["fence"]);
}
