//! What Redis holds, as other programs see it, and how it leaves plain keys and heads.

use std::sync::Arc;

use serde_json::json;
use tallyd::history::Cutoff;
use tallyd::model::{SECOND, Step};

use super::{HOUR, Pipeline, at};
use crate::harness::{Backend, Redis};

fn server(backend: &Backend) -> &Redis {
    let Backend::Redis(redis) = backend else { unreachable!() };
    redis
}

#[test]
fn counters_live_in_plain_keys_that_expire() {
    let backend = Backend::redis();
    let (opened, redis, now) = (backend.open(|_| {}), server(&backend), at("2027-01-01T22:43:10Z"));
    redis.run::<()>(&["INCRBY", "metrics:hits:hour:2027010122", "100"]);
    redis.run::<()>(&["INCRBY", "metrics:only.theirs:hour:2027010122", "7"]);
    let mut pipeline = Pipeline::new(&opened);
    pipeline.store("hits:2|c\nhalf:0.5|c|#b:x;y=z,a:1\nlevel:1|g\ntook:1|ms\nwho:a|s", now);
    pipeline.store("half:2|c|#a:1,b:x;y=z\nlevel:+1|g", now);
    for (key, value, ttl) in [
        ("metrics:hits:minute:202701012243", "2", 15 * 86_400 + 50),
        ("metrics:hits:hour:2027010122", "102", 400 * 86_400 + 1010),
        ("metrics:hits:day:20270101", "2", 1830 * 86_400 + 4610),
        (r"metrics:half;a=1;b=x\;y\=z:day:20270101", "2.5", 1830 * 86_400 + 4610),
    ] {
        assert_eq!(redis.run::<String>(&["GET", key]), value);
        assert!((ttl - 60..=ttl).contains(&redis.run::<i64>(&["TTL", key])), "{key}");
    }
    let mut lasting: Vec<String> = redis.run(&["KEYS", "*"]);
    lasting.retain(|key| redis.run::<i64>(&["TTL", key]) < 0 && !key.contains("theirs"));
    assert_eq!(lasting, ["metrics:format"]);
    assert_eq!(pipeline.point("only.theirs", Step::Hour, now, now)["value"], 7);
    assert_eq!(pipeline.query("nobody", Step::Hour, now..now + 1, now), [json!(null); 0]);
}

#[test]
fn a_bad_key_costs_only_itself() {
    let backend = Backend::redis();
    let (opened, redis, now) = (backend.open(|_| {}), server(&backend), at("2027-01-01T22:43:10Z"));
    for key in ["metrics:list:day:20270101", "metrics:level:gauge:head", "metrics:took:timer:head"] {
        redis.run::<()>(&["LPUSH", key, "x"]);
    }

    redis.run::<()>(&["SET", "metrics:text:day:20270101", "many"]);
    redis.run::<()>(&["SET", "metrics:full:day:20270101", &i64::MAX.to_string()]);
    let mut pipeline = Pipeline::new(&opened);
    pipeline.feed_shard(0, b"list:1|c\ntext:1|c\nfull:1|c\nlevel:1|g\ntook:1|ms\nfine:1|c", now);
    let batch = Arc::clone(&pipeline.seal(now)[0]);
    let refused_keys = opened.store.history.writer.apply(&batch, now.into()).unwrap().refused_keys;
    assert!(
        refused_keys.len() == 5 && refused_keys.iter().all(|report| report.starts_with("metrics:")),
        "{refused_keys:?}"
    );
    for (name, field, day) in [
        ("fine", "value", json!(1)),
        ("full", "value", json!(i64::MAX)),
        ("list", "value", json!(null)),
        ("text", "value", json!(null)),
        ("level", "last", json!(null)),
        ("took", "count", json!(null)),
    ] {
        assert_eq!(pipeline.point(name, Step::Day, now, now)[field], day, "{name}");
        let hour = if field == "value" { json!(1) } else { json!(null) };
        assert_eq!(pipeline.point(name, Step::Hour, now, now)[field], hour, "{name}");
    }
}

fn compact(pipeline: &Pipeline, now: i64) {
    let history = &pipeline.opened.store.history;
    while history.upkeep.compact(Cutoff::new(&history.reader.retention(), |_| now), now.into()).unwrap() {}
}

#[test]
fn a_plain_key_goes_into_a_block_with_what_an_application_added() {
    let backend = Backend::redis();
    let (opened, redis, now) = (backend.open(|_| {}), server(&backend), at("2027-01-01T10:43:10Z"));
    let mut pipeline = Pipeline::new(&opened);
    pipeline.store("hits:2|c", now);
    redis.run::<()>(&["INCRBY", "metrics:hits:minute:202701011043", "10"]);
    redis.run::<()>(&["INCRBY", "metrics:hits:minute:202701011120", "5"]);
    // This one leaves redis.plain_keys before the next compaction.
    redis.run::<()>(&["INCRBY", "metrics:hits:minute:202701010850", "7"]);
    let minutes = || redis.run::<Vec<String>>(&["KEYS", "metrics:hits:minute:*"]).len();
    compact(&pipeline, now + HOUR);
    assert_eq!(minutes(), 2, "the others are still within redis.plain_keys");
    compact(&pipeline, now + 5 * HOUR);
    assert_eq!((minutes(), redis.run::<u32>(&["GET", "metrics:hits:hour:2027010110"])), (0, 2));
    let values = ["2027-01-01T08:50:00Z", "2027-01-01T10:43:00Z", "2027-01-01T11:20:00Z"]
        .map(|time| pipeline.point("hits", Step::Minute, at(time), now + 5 * HOUR)["value"].clone());
    assert_eq!(values, [7, 12, 5]);
}

#[test]
fn a_long_range_has_the_plain_keys_that_no_head_names() {
    let backend = Backend::redis();
    let (opened, redis, now) = (backend.open(|_| {}), server(&backend), at("2027-01-01T10:43:10Z"));
    let mut pipeline = Pipeline::new(&opened);
    pipeline.store("own:1|c\nshared:1|c", now - HOUR);
    pipeline.store("own:2|c\nshared:2|c", now);
    redis.run::<()>(&["INCRBY", "metrics:shared:minute:202701011010", "5"]);
    let sum = |name| {
        let series = pipeline.query(name, Step::Minute, now - HOUR..now, now);
        series[0]["points"].as_array().unwrap().iter().filter_map(|point| point["value"].as_i64()).sum::<i64>()
    };
    assert_eq!(["own", "shared"].map(sum), [3, 8]);
}

#[test]
fn a_head_does_not_grow_with_the_number_of_flushes() {
    let backend = Backend::redis();
    let (opened, start) = (backend.open(|_| {}), at("2027-01-01T00:00:00Z"));
    let (mut pipeline, mut largest) = (Pipeline::new(&opened), 0);
    for second in 0..1200 {
        pipeline.store(&format!("took:{}|ms\nlevel:{second}|g", second % 7), start + second * SECOND);
        largest = ["took:timer", "level:gauge"]
            .map(|series| server(&backend).run(&["STRLEN", &format!("metrics:{series}:head")]))
            .into_iter()
            .fold(largest, u64::max);
    }
    assert!((1000..5000).contains(&largest), "{largest}");
    compact(&pipeline, start + 2 * HOUR);
    assert_eq!(server(&backend).run::<Vec<String>>(&["KEYS", "*:head*"]), [""; 0]);
    assert_eq!(pipeline.point("took", Step::Day, start, start + 2 * HOUR)["count"], 1200);
}
