//! The spool alone, on a virtual clock.

use std::path::{Path, PathBuf};

use tallyd::model::{
    Batch, Current, Entry, Gauge, Item, Items, Kind, Micros, SECOND, Series, Step, Steps, Value, ValueRef, minute_of,
};
use tallyd::settings::Settings;
use tallyd::spool::Spool;
use tempfile::TempDir;

use crate::harness::{Redis, Setup, await_eq};

const HOUR: Micros = 3600 * SECOND;
const NOON: Micros = 20_000 * 24 * HOUR + 12 * HOUR;

/// The batch files of a data directory, in order.
pub fn files(data_dir: &Path) -> Vec<PathBuf> {
    files_ending(data_dir, &["unsent", "stored"])
}

pub fn files_ending(data_dir: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let all = std::fs::read_dir(data_dir.join("spool")).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<PathBuf> =
        all.filter(|file| extensions.iter().any(|end| file.extension() == Some(end.as_ref()))).collect();
    files.sort();
    files
}

fn open(data_dir: &Path, cap: u64) -> Spool {
    let mut spool = Spool::open(data_dir, "store", cap, HOUR).unwrap();
    spool.set_retention(Settings::default().retention.for_new_store());
    spool
}

/// What busy series gather in some seconds. Of every twenty, one is a set with a new member each
/// second, three are timers with ten samples a second, two are gauges, and the rest are counters.
fn batch(series: usize, seconds: i64, number: u64, now: Micros) -> Batch {
    let (mut items, mut random) = (Items::default(), fastrand::Rng::with_seed(number));
    for place in 0..series {
        let kind = match place % 20 {
            0 => Kind::Set,
            1..4 => Kind::Timer,
            4..6 => Kind::Gauge,
            _ => Kind::Counter,
        };
        let mut value = Value::empty(kind);
        match &mut value {
            Value::Counter(count) => *count = seconds.into(),
            Value::Gauge(gauge) => gauge.shift(seconds as f64, now),
            Value::Timer(timer) => (0..10 * seconds).for_each(|_| timer.add((random.f64() * 7.0).exp(), 1.0)),
            Value::Set(set) => (0..seconds).for_each(|_| set.add(&random.u64(..).to_le_bytes())),
        }
        let tags = [("environment", "production"), ("route", "/v2/orders/checkout"), ("number", &place.to_string())];
        let series = Series::new(&format!("shop.frontend.{}", kind.name()), kind, &tags);
        items.push_value(series.borrowed(), minute_of(now), Steps::ALL, &mut value);
    }
    items.seal(1, number..=number, now)
}

/// Acknowledges all that waits, and gives the numbers of each batch.
fn drain(spool: &mut Spool, now: Micros) -> Vec<(u64, u64)> {
    let next = || {
        let batch = spool.take(now).unwrap()?.batch;
        spool.acknowledge(&batch);
        Some((batch.header.first, batch.header.last))
    };
    std::iter::from_fn(next).collect()
}

/// The spool grows in step with the series, so `OUTAGE_SERIES` of them get that share of the default.
#[test]
fn a_days_outage_at_ten_thousand_series_fits_the_default_spool() {
    let series: usize = std::env::var("OUTAGE_SERIES").map_or(20, |count| count.parse().unwrap());
    let (redis, cap) = (Redis::start(&[]), Settings::default().limits.spool.0 / 10_000 * series as u64);
    let setup = Setup::new().store(&redis.url());
    let (mut spool, end) = (open(&setup.data_dir(), cap), Step::Minute.bucket_at(tallyd::clock::now()).start());
    // A flush stands for a whole minute, as merging would leave it, until the last two.
    let flushes = std::iter::repeat_n(60, 1438).chain(std::iter::repeat_n(1, 120));
    let mut now = end - 24 * HOUR;
    for (number, seconds) in (1..).zip(flushes) {
        spool.push(batch(series, seconds, number, now));
        now += seconds * SECOND;
        spool.shrink(now.into());
    }
    let bytes: u64 = files(&setup.data_dir()).iter().map(|file| file.metadata().unwrap().len()).sum();
    println!("{series} series take {bytes} bytes of {cap}");
    drop(spool);

    let daemon = setup.start();
    await_eq(|| daemon.metric("tallyd_spool_batches"), 0.0);
    let answer = |kind: &str, number: usize, step: &str, from: Micros| {
        let range = format!("step={step}&from={}&to={}", from / SECOND, end / SECOND - 1);
        daemon.get(&format!("/v1/query?name=shop.frontend.{kind}&tag=number:{number}&{range}")).json()["series"][0]
            .clone()
    };
    for step in ["hour", "day"] {
        let total = |kind, number, field| answer(kind, number, step, end - 25 * HOUR)["total"][field].as_f64().unwrap();
        assert_eq!([total("counter", 6, "value"), total("gauge", 4, "last")], [86_400.0; 2]);
        assert_eq!(total("timer", 1, "count"), 864_000.0);
        assert!((total("set", 0, "unique") / 86_400.0 - 1.0).abs() < 0.03);
    }
    for (step, from, each) in [("minute", end - HOUR, 60), ("hour", end - 23 * HOUR, 3600)] {
        let points = answer("counter", 6, step, from)["points"].as_array().unwrap().clone();
        assert!(points[1..points.len() - 1].iter().all(|point| point["value"] == each), "{points:?}");
    }
}

#[test]
fn the_replay_window_runs_from_the_send_and_outlasts_an_outage() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1 << 20);
    spool.push(batch(1, 1, 1, NOON - 90 * 60 * SECOND));
    assert_eq!(drain(&mut spool, NOON), [(1, 1)]);
    spool.shrink((NOON + 5 * HOUR).into());
    spool.rewind();
    assert_eq!(drain(&mut spool, NOON + HOUR), [(1, 1)]);
    assert_eq!(files(dir.path()).len(), 1);
    assert_eq!(drain(&mut spool, NOON + HOUR + 1), []);
    assert_eq!(files(dir.path()).len(), 0);
}

#[test]
fn a_merge_does_not_apply_a_change_to_a_reading_that_came_late() {
    let (dir, series) = (TempDir::new().unwrap(), Series::untagged("level", Kind::Gauge));
    let mut spool = open(dir.path(), 1 << 20);
    for number in 1..=3 {
        let (mut gauge, mut items, now) = (Gauge::default(), Items::default(), NOON + 15 * SECOND + number);
        if number == 1 {
            gauge.set(5.0, NOON + 5 * SECOND)
        } else {
            gauge.shift(1.0, now)
        }
        items.push_ref(series.borrowed(), minute_of(now), ValueRef::Gauge(&gauge));
        spool.push(items.seal(1, number as u64..=number as u64, now));
    }
    let (merged, mut current) =
        (spool.take(NOON).unwrap().unwrap().batch, Current { value: 100.0, stamp: NOON + 10 * SECOND });
    for entry in merged.entries() {
        let Ok(Value::Gauge(gauge)) = Value::decode(entry.value) else { panic!("{entry:?}") };
        gauge.resolve(&mut current);
    }
    assert_eq!((merged.header.last, merged.header.count, current.value), (3, 2, 102.0));
}

#[test]
fn a_merge_that_the_disk_refuses_leaves_its_parts() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1 << 20);
    (1..=3).for_each(|number| spool.push(batch(1, 1, number, NOON + number as i64)));
    // Every file is first written under this name.
    std::fs::create_dir(dir.path().join("spool/partial")).unwrap();
    spool.shrink((NOON + 120 * SECOND).into());
    drop(spool);
    assert_eq!(drain(&mut open(dir.path(), 1 << 20), NOON), [(1, 1), (2, 2), (3, 3)]);
}

#[test]
fn a_crash_between_a_merge_and_the_removal_of_its_parts_leaves_one_batch() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1 << 20);
    (1..=3).for_each(|number| spool.push(batch(1, 1, number, NOON + number as i64)));
    spool.take(NOON).unwrap();
    assert_eq!(files(dir.path()).len(), 4);
    drop(spool);
    assert_eq!(drain(&mut open(dir.path(), 1 << 20), NOON), [(1, 3)]);
    assert_eq!(files(dir.path()).len(), 1);
}

#[test]
fn a_disk_without_room_gets_it_from_the_oldest_stored_batch() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1 << 20);
    (1..=2).for_each(|number| spool.push(batch(20, 1, number, NOON)));
    drain(&mut spool, NOON);
    // The first try meets ENOSPC, and removes the link.
    std::os::unix::fs::symlink("/dev/full", dir.path().join("spool/partial")).unwrap();
    spool.push(batch(1, 1, 3, NOON));
    drop(spool);
    assert_eq!(drain(&mut open(dir.path(), 1 << 20), NOON), [(2, 2), (3, 3)]);
}

#[test]
fn stored_batches_give_way_before_unsent_ones() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), tallyd::spool::encode(&batch(20, 1, 1, NOON)).len() as u64 * 3 / 2);
    spool.push(batch(20, 1, 1, NOON));
    drain(&mut spool, NOON);
    spool.push(batch(20, 1, 2, NOON));
    spool.shrink(NOON.into());
    spool.rewind();
    assert_eq!(drain(&mut spool, NOON), [(2, 2)]);
}

/// One counter for each of these numbers, named with at least `width` digits.
fn counters(names: impl Iterator<Item = usize>, width: usize, number: u64, now: Micros) -> Batch {
    let (mut items, padding) = (Items::default(), "0".repeat(width));
    for name in names {
        let series = Series::untagged(&format!("{padding}{name}"), Kind::Counter);
        let (series, minute) = (series.borrowed(), minute_of(now));
        items.push(Item::Entry(Entry { series, minute, steps: Steps::ALL, value: b"c\x02" }));
    }
    items.seal(1, number..=number, now)
}

/// Sends each batch as soon as it is sealed.
fn store(spool: &mut Spool, batches: &[Batch]) {
    for batch in batches {
        spool.push(batch.clone());
        assert_eq!(drain(spool, batch.header.sealed).len(), 1);
    }
}

#[test]
fn a_replay_gives_the_same_batches() {
    let (dir, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let seal = |number: u64| match (number % 2, NOON + number as i64 * 10 * SECOND) {
        (0, now) => batch(random.usize(1..60), 1, number, now),
        (_, now) => counters(std::iter::repeat_with(|| random.usize(..300)).take(100), 1, number, now),
    };
    let batches: Vec<Batch> = (1..18).map(seal).collect();
    let mut spool = open(dir.path(), 1 << 20);
    store(&mut spool, &batches);

    spool.rewind();
    for mut spool in [spool, open(dir.path(), 1 << 20)] {
        for sealed in &batches {
            let read = spool.take(NOON).unwrap().unwrap().batch;
            assert_eq!((read.header, &read.items), (sealed.header, &sealed.items));
            spool.acknowledge(&read);
        }
    }
    let mut spool = open(dir.path(), 1 << 20);
    drain(&mut spool, NOON + 2 * HOUR);
    assert_eq!(files(dir.path()), [] as [PathBuf; 0]);
}

#[test]
fn a_batch_that_was_sent_over_a_week_ago_is_not_replayed() {
    let (dir, week) = (TempDir::new().unwrap(), 7 * 24 * HOUR);
    let reopen = || Spool::open(dir.path(), "store", 1 << 20, 10 * week).unwrap();
    let mut spool = reopen();
    store(&mut spool, &[batch(1, 1, 1, NOON)]);
    // The age runs from the send, not from the sealing.
    spool.push(batch(1, 1, 2, NOON));
    drain(&mut spool, NOON + HOUR);
    spool.push(batch(1, 1, 3, NOON));
    drop(spool);
    assert_eq!(reopen().take(NOON + week).unwrap().unwrap().batch.header.first, 1);
    assert_eq!(reopen().take(NOON + week + 1).unwrap().unwrap().batch.header.first, 2);
    assert_eq!(drain(&mut reopen(), NOON + 2 * week), [(3, 3)]);
}

#[test]
fn churning_series_are_merged_into_several_batches_of_bounded_size() {
    const FLUSHES: usize = 50;
    const SERIES: usize = 1000;
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1 << 30);
    for flush in 0..FLUSHES {
        spool.push(counters(flush * SERIES..(flush + 1) * SERIES, 4000, flush as u64 + 1, NOON + flush as i64));
    }
    spool.shrink((NOON + 120 * SECOND).into());
    let (mut merged, mut next) = (0, 0);
    while let Some(taken) = spool.take(NOON).unwrap() {
        assert!(taken.batch.items.size() < 140 << 20);
        for entry in taken.batch.entries() {
            assert_eq!((entry.series.name()[4000..].parse(), entry.value), (Ok(next), &b"c\x02"[..]));
            next += 1;
        }
        spool.acknowledge(&taken.batch);
        merged += 1;
    }
    assert_eq!((merged, next), (2, FLUSHES * SERIES));
}
