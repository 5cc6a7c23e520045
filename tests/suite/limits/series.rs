//! Limits on series and memory: known series go on, new tag sets fold, and the rest is refused.

use super::{await_limit, await_total, limit, rejected, stored};
use crate::harness::{Backend, Daemon, Setup, await_eq, eventually};

crate::on_backends!([embedded, redis, cluster][series_in_the_store]);

const FOUR: [&str; 4] = ["a.hits:1|c|#id:1", "a.level:1|g|#id:1", "a.wait:1|ms|#id:1", "a.who:ann|s|#id:1"];
/// A new tag set of each type, a second one of the counter, and a new name.
const NEW: &str =
    "a.hits:10|c|#id:2\na.level:9|g|#id:2\na.wait:10|ms|#id:2\na.who:bob|s|#id:2\na.hits:100|c|#id:3\na.new:1|c";

/// With room for just [`FOUR`], sends them, then [`NEW`], then them again.
fn fill_and_overflow(daemon: &Daemon, name: &str) {
    daemon.send_lines(FOUR);
    await_eq(|| stored(daemon, "a.*").len(), 4);
    assert_eq!((limit(daemon, name)[0], limit(daemon, name)[2]), (4, 0));
    daemon.send(NEW);
    daemon.send_lines(FOUR.map(|line| line.replace(":1|", ":2|")));
    await_total(daemon, "a.hits", "value", 113);
    await_total(daemon, "a.wait", "sum", 13);
    await_total(daemon, "a.who", "unique", 2);
    await_total(daemon, "a.level", "last", 2);
    let folded = ["a.hits,overflow=true", "a.wait,overflow=true", "a.who,overflow=true"];
    assert_eq!(
        stored(daemon, "a.*").into_iter().filter(|series| !series.ends_with("id=1")).collect::<Vec<_>>(),
        folded
    );
    assert_eq!(limit(daemon, name)[2], 6);
}

#[test]
fn live_series() {
    let daemon = Setup::new().set("limits.live_series", "4").start();
    fill_and_overflow(&daemon, "live_series");
    assert_eq!((limit(&daemon, "live_series")[1], rejected(&daemon, "series_limit")), (7, 2));
    assert_eq!((daemon.metric("a_hits"), daemon.metric("a_hits{overflow=\"true\"}")), (113.0, 110.0));
}

fn series_in_the_store(backend: &Backend) {
    let setup = backend.setup().set("limits.stored_series", "4");
    let mut daemon = setup.start();
    fill_and_overflow(&daemon, "stored_series");
    daemon.stop();

    // None of them is live now, but they still take their room, and keep it.
    let daemon = setup.start();
    daemon.send("a.other:1|c\na.hits:1000|c|#id:4\na.level:3|g|#id:1");
    await_total(&daemon, "a.hits", "value", 1113);
    await_total(&daemon, "a.level", "last", 3);
    await_limit(&daemon, "stored_series", [4, 7, 2]);
}

#[test]
fn series_under_one_name() {
    let daemon = Setup::new().set("limits.series_per_name", "3").start();
    let send = |ids: std::ops::Range<u32>| {
        daemon.send_lines(ids.flat_map(|id| ["hits:1|c", "level:1|g"].map(|sample| format!("{sample}|#id:{id}"))));
    };
    send(0..3);
    await_limit(&daemon, "series_per_name", [3, 3, 0]);
    send(0..5);
    daemon.send("other:1|c|#id:9");
    daemon.settle();
    assert_eq!((limit(&daemon, "series_per_name"), rejected(&daemon, "name_limit")), ([3, 3, 4], 2));
    assert_eq!(stored(&daemon, "hits"), ["hits,id=0", "hits,id=1", "hits,id=2", "hits,overflow=true"]);
    assert_eq!((stored(&daemon, "level").len(), stored(&daemon, "other").len()), (3, 1));
    await_total(&daemon, "hits", "value", 8);
}

#[test]
fn aggregation_memory() {
    let (daemon, cap) = (Setup::new().set("limits.memory", "256KiB").start(), 256 << 10);
    let mut sent = 0;
    while limit(&daemon, "memory")[2] == 0 {
        assert!(sent < 1000, "the limit is never reached");
        daemon.send_lines([format!("wait:1|ms|#id:{sent}")]);
        sent += 1;
    }
    let [shown, used, refusals] = limit(&daemon, "memory");
    assert!(
        (shown, refusals) == (cap, 1) && (cap / 8 * 7..=cap).contains(&used),
        "{used} of {shown}, {refusals} refused"
    );
    daemon.send_lines(["wait:1|ms|#id:0", "wait:1|ms|#id:new", "new:1|c", "level:1|g"]);
    await_total(&daemon, "wait", "count", sent + 2);
    assert_eq!((stored(&daemon, "*").len(), rejected(&daemon, "memory_limit")), (sent as usize, 2));
}

#[test]
fn an_idle_series_keeps_its_total_until_its_room_is_needed() {
    let daemon = Setup::new().set("ingest.idle_series", "200ms").set("limits.live_series", "2").start();
    let send_and_idle = |line: &str| {
        daemon.send_lines([line]);
        await_eq(|| daemon.metric("tallyd_series"), 0.0);
        ["first", "second", "third"].map(|name| daemon.metric(name))
    };
    assert_eq!(send_and_idle("first:5|c"), [5.0, 0.0, 0.0]);
    assert_eq!(send_and_idle("first:1|c"), [6.0, 0.0, 0.0]);
    assert_eq!(send_and_idle("second:7|c"), [6.0, 7.0, 0.0]);
    assert_eq!(send_and_idle("third:9|c"), [0.0, 7.0, 9.0]);
    assert_eq!(limit(&daemon, "live_series"), [2, 0, 0]);
    await_total(&daemon, "first", "value", 6);
}

#[test]
fn an_idle_series_gives_up_its_memory_and_a_ttl_ends_its_total() {
    let setup = Setup::new().set("ingest.idle_series", "200ms");
    let mapping = setup.file("mapping.yml", "mappings: [{match: 'brief.*', name: brief, ttl: 1s}]");
    let daemon = setup.set("mapping", &mapping).start();
    daemon.send_lines((0..100).map(|id| format!("wait:1|ms|#id:{id}")).chain(["brief.one:1|c".into()]));
    await_total(&daemon, "brief", "value", 1);
    await_eq(|| (daemon.metric("tallyd_series"), daemon.metric("brief")), (0.0, 0.0));
    // A live timer's cell and cache entry take it over this.
    eventually(|| Some(limit(&daemon, "memory")[1]).filter(|used| *used < 100 * 512).ok_or("it is still held".into()));
    assert_eq!(daemon.metric("wait_count"), 100.0);
}

/// The default limits allow a million series in a gibibyte, so a 256th of the one must fit in as much of the other.
#[test]
fn the_promised_number_of_timers_and_sets_fits_and_their_growth_is_counted() {
    const SERIES: u64 = 1_000_000 / 256;
    for kind in ["ms", "s"] {
        let daemon = Setup::new().set("limits.memory", "4MiB").start();
        let line = |id, value| format!("shop.checkout.wait:{value}|{kind}|#env:prod,host:web-{id}");
        daemon.send_lines((0..SERIES).map(|id| line(id, 1)));
        daemon.settle();
        let [_, thin, refusals] = limit(&daemon, "memory");
        assert_eq!(refusals, 0, "{kind}");
        daemon.send_lines((0..10).flat_map(|id| (1..=60).map(move |value| line(id, value))));
        eventually(|| (limit(&daemon, "memory")[1] >= thin + 10 * 59 * 8).then_some(()).ok_or("not counted".into()));
    }
}

fn peak_bytes(daemon: &Daemon) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    peak.unwrap().parse::<u64>().unwrap() << 10
}

/// `benches/flood.py` is the long form.
#[test]
fn a_flood_of_series_neither_grows_the_daemon_nor_harms_known_ones() {
    const ROUNDS: u32 = 20_000;
    let (daemon, cap) = (Setup::new().set("limits.memory", "2MiB").set("flush_interval", "500ms").start(), 2 << 20);
    let round = |id| {
        let fresh =
            ["c", "g", "ms", "s"].map(|kind| format!("wide.{kind}:1|{kind}|#id:{id}\nname.{id:0300}.{kind}:1|{kind}"));
        format!("known:1|c|#shard:{}\n{}", id % 10, fresh.join("\n")).lines().map(String::from).collect::<Vec<_>>()
    };
    daemon.send_lines((0..ROUNDS / 10).flat_map(round));
    let before = peak_bytes(&daemon);
    daemon.send_lines((ROUNDS / 10..ROUNDS).flat_map(round));
    // The names alone are 22 MB.
    assert!(peak_bytes(&daemon) < before + (8 << 20), "it grew from {before} to {}", peak_bytes(&daemon));
    assert!(limit(&daemon, "memory")[1] <= cap && rejected(&daemon, "memory_limit") > 0);
    for (name, field) in [("known", "value"), ("wide.c", "value"), ("wide.ms", "count")] {
        await_total(&daemon, name, field, ROUNDS);
    }
    assert_eq!(stored(&daemon, "known").len(), 10);
}
