//! `tallyd backup` and `tallyd restore`, between every two kinds of store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{ends, fill, now};
use crate::harness::{Backend, Daemon, Process, Redis, Setup, await_eq};

const DAY: i64 = 86_400;

#[track_caller]
fn run(host: &Setup, arguments: &[&str], code: i32, words: &str) {
    ends(Process::start(host.command().args(arguments)), code, words);
}

fn backup_of(host: &Setup) -> String {
    let path = host.dir.path().join("tallyd.backup").display().to_string();
    run(host, &["backup", &path, "--yes"], 0, "Wrote");
    path
}

fn next_id(daemon: &Daemon, entity: &str) -> i64 {
    daemon.request("POST", &format!("/v1/ids/{entity}"), "").json()["first"].as_i64().unwrap()
}

fn answers(daemon: &Daemon, to: i64) -> Vec<Value> {
    let history =
        [("minute", DAY / 4), ("minute", 19 * DAY), ("hour", 30 * DAY), ("day", 600 * DAY)].map(|(step, age)| {
            format!(
                "/v1/query?name=app.*&step={step}&from={}&to={}",
                to - age,
                if age == 19 * DAY { to - age + DAY / 4 } else { to }
            )
        });
    let state = ["/v1/series?name=app.*", "/v1/counters/stock", "/v1/sessions/web/ann"].map(String::from);
    let mut all: Vec<_> = history.iter().chain(&state).map(|path| daemon.get(path).json()).collect();
    all.push(daemon.get("/v1/retention").json()["steps"][0]["in_force"].take());
    all
}

crate::on_backends!([embedded, redis, cluster][a_backup_gives_the_same_answers_in_every_store]);

fn a_backup_gives_the_same_answers_in_every_store(backend: &Backend) {
    let (source, time, mut random) =
        (backend.setup().set("retention.minute", "20d").start(), now() / 60 * 60, fastrand::Rng::with_seed(1));
    let ages = [0, 2 * DAY, 19 * DAY - DAY / 8, 25 * DAY, 500 * DAY]
        .into_iter()
        .flat_map(|age| (1..50).map(move |step| age + step * 97));
    source.send_lines(ages.flat_map(|age| {
        let (value, zone) = (random.u32(1..5000), random.u8(..2));
        ["c", "g", "ms", "s"].map(|kind| format!("app.load:{value}|{kind}|#zone:{zone}|T{}", time - age))
    }));
    source.settle();
    source.request("PUT", "/v1/counters/stock", r#"{"value": 12.5}"#);
    source.request("PUT", "/v1/sessions/web/ann", "");
    next_id(&source, "order");
    let (file, wanted) = (backup_of(&source.setup), answers(&source, time));
    assert!(wanted.iter().all(|answer| answer["error"].is_null()), "{:?}", &wanted[4..]);
    let issued = ["order", "later"].map(|entity| (0..3).map(|_| next_id(&source, entity)).max().unwrap());

    for (destination, is_running) in
        [(Backend::embedded(), backend.servers().len() == 1), (Backend::redis(), true), (Backend::cluster(), false)]
    {
        let host = destination.setup();
        let running = is_running.then(|| host.start());
        run(&host, &["restore", &file, "--yes"], 0, "Restored");
        let daemon = running.unwrap_or_else(|| host.start());
        run(&host, &["restore", &file, "--yes"], 0, "already restored");
        crate::edits::assert_same(&json!(answers(&daemon, time)).to_string(), &json!(wanted).to_string());
        assert!(next_id(&daemon, "order") > issued[0] && next_id(&daemon, "later") > issued[1]);
    }
}

#[test]
fn a_file_that_is_not_whole_is_refused_before_anything_is_written() {
    let (source, stopped, running) = (Setup::new(), Setup::new(), Setup::new().start());
    fill(&source, (0..4000).map(|id| format!("hits:1|c|#id:{id:0200}")));
    let good = std::fs::read(backup_of(&source)).unwrap();
    let changed = |position: usize| [&good[..position], &[good[position] ^ 2], &good[position + 1..]].concat();
    let first_frame = 16 + 4 + u32::from_le_bytes(good[16..20].try_into().unwrap()) as usize + 8;
    assert!(first_frame < good.len());
    let cut =
        [0, 5, 17, first_frame, good.len() / 2, good.len() - 1].map(|length| (good[..length].to_vec(), "truncated"));
    let others = [
        (changed(14), "upgrade tallyd"),
        (changed(0), "not a backup"),
        (changed(good.len() - 20), "damaged"),
        ([&good[..], b"x"].concat(), "damaged"),
    ];
    for (bytes, words) in cut.into_iter().chain(others) {
        let path = stopped.file("bad", "");
        std::fs::write(&path, &bytes).unwrap();
        run(&stopped, &["restore", &path, "--yes"], 1, words);
        let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let mut reply = agent.post(running.url() + "/v1/restore").send(&bytes[..]).unwrap();
        assert!(reply.status() == 400 && reply.body_mut().read_to_string().unwrap().contains(words));
    }
    assert!(!stopped.data_dir().exists());
    assert_eq!(running.get("/v1/series").json()["series"], json!([]));
}

#[test]
fn a_store_that_is_in_use_takes_a_backup_only_on_request() {
    let source = Setup::new();
    fill(&source, ["hits:5|c"]);
    let (file, daemon) = (backup_of(&source), Setup::new().start());
    run(&source, &["backup", &file], 1, "exists");
    run(&source, &["restore", &file, "--merge", "--yes"], 1, "already holds samples");
    run(&daemon.setup, &["backup", "-", "--store", "embedded"], 1, "go through it with --url");
    run(&daemon.setup, &["restore", &file], 1, "add --yes");
    run(&daemon.setup, &["restore", &file, "--dry-run"], 0, "Nothing has changed");
    daemon.send("hits:1|c");
    await_eq(|| daemon.total("hits", "day")["value"].clone(), 1);
    run(&daemon.setup, &["restore", &file, "--yes"], 1, "not empty");
    run(&daemon.setup, &["restore", &file], 1, "not empty");
    run(&daemon.setup, &["restore", "-"], 1, "save it to a file");
    run(&daemon.setup, &["restore", &file, "--merge", "--yes"], 0, "Restored");
    assert_eq!(daemon.total("hits", "day")["value"], 6);

    assert_eq!(daemon.request("DELETE", "/v1/series?name=*&all=true", "").status, 200);
    run(&daemon.setup, &["restore", &file, "--yes"], 0, "Restored");
    assert_eq!(daemon.total("hits", "day")["value"], 5, "a backup undoes a deletion");
}

#[test]
fn a_replay_into_a_restored_redis_adds_only_what_came_after_the_backup() {
    let mut redis = Redis::start(&[]);
    let (host, earlier) = (Setup::new().store(&redis.url()), format!("earlier:1|c|T{}", now() - 600));
    fill(&host, ["hits:1|c", &earlier]);
    let file = backup_of(&host);
    // A spool keeps its times to the second.
    let then = now();
    await_eq(|| now() > then, true);
    fill(&host, ["hits:10|c"]);
    redis.restart();
    let mut too_early = Setup::new().store(&redis.url()).start();
    too_early.send(&earlier);
    too_early.settle();
    too_early.stop();
    run(&host, &["restore", &file, "--merge", "--yes"], 1, "count twice");
    redis.restart();

    run(&host, &["restore", &file, "--yes"], 0, "Restored");
    let daemon = host.start();
    daemon.settle();
    assert_eq!(daemon.total("hits", "minute")["value"], 11);
}

#[test]
fn a_backup_under_writes_has_the_same_total_at_every_step() {
    let (backend, is_done) = (Backend::redis(), AtomicBool::new(false));
    let (source, restored) = (backend.setup().set("flush_interval", "20ms").start(), Setup::new());
    let lines: Vec<_> = (0..100).map(|id| format!("hits:1|c|#id:{id}")).collect();
    source.send_lines(&lines);
    let file = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                source.send_lines(&lines)
            }
        });
        let file = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| backup_of(&source.setup)));
        is_done.store(true, Relaxed);
        file.unwrap()
    });
    run(&restored, &["restore", &file, "--yes"], 0, "Restored");
    let [minute, hour, day] = super::totals(&restored, "hits", "value");
    assert!(minute.as_i64() >= Some(100) && minute == hour && hour == day, "{minute} {hour} {day}");
}

#[test]
fn a_gauge_keeps_its_mean_over_time_once_its_minutes_have_expired() {
    let (source, hour) = (Setup::new(), now() / 3600 * 3600 - 2 * DAY);
    // The level is 0 for 50 minutes, and 60 for 10. The mean of the readings is about 55.
    let readings = [(0, 0)].into_iter().chain((50..60).map(|minute| (minute, 60)));
    fill(&source, readings.map(|(minute, level)| format!("tank:{level}|g|T{}", hour + minute * 60)));
    let mean = |daemon: &Daemon| {
        daemon.get(&format!("/v1/query?name=tank&step=hour&from={hour}&to={}", hour + 3600)).json()["series"][0]["total"]["mean"].as_f64()
    };
    crate::edits::compact(&Backend::Embedded, &source);
    let daemon = source.set("retention.minute", "1h").start();
    assert_eq!(daemon.request("POST", "/v1/retention/apply", "").status, 200);
    assert_eq!(mean(&daemon), Some(10.0));
    let file = backup_of(&daemon.setup);
    for backend in [Backend::embedded(), Backend::redis()] {
        let host = backend.setup();
        run(&host, &["restore", &file, "--yes"], 0, "Restored");
        assert_eq!(mean(&host.start()), Some(10.0));
        crate::edits::compact(&backend, &host);
        assert_eq!(mean(&host.start()), Some(10.0));
    }
}
