use fastrand::Rng;

use super::*;
use crate::model::{Number, SECOND, Stat, Timer, Unit};

const WINDOW: u32 = 20_000;

fn number(random: &mut Rng, habit: u8) -> f64 {
    match habit {
        0 => random.i32(-50..50).into(),
        1 => f64::from(random.i32(0..100_000)) / 100.0,
        2 => random.f64() * 1e-3,
        _ => random.choice([0.0, -0.0, 1e300, -1e-300, 0.1, 2f64.powi(63), f64::MAX]).unwrap(),
    }
}

fn value(kind: Kind, random: &mut Rng, habit: u8, start: Micros) -> Value {
    let mut value = Value::empty(kind);
    for _ in 0..random.usize(1..if kind == Kind::Set && habit == 3 { 1500 } else { 6 }) {
        let sample = number(random, habit);
        match &mut value {
            Value::Counter(sum) if habit == 0 => *sum += Number::from(sample as i64),
            Value::Counter(sum) => *sum += Number { whole: i128::from(random.i64(..)) << habit, fraction: sample },
            Value::Gauge(gauge) => gauge.merge(&Stat::of(sample, start + random.i64(0..60) * SECOND).into()),
            Value::Set(set) => set.add(&random.u64(..5000).to_le_bytes()),
            Value::Timer(timer) => {
                let mut one = Timer::new(Unit::Milliseconds);
                one.add(sample, random.choice([1.0, 1.0, 10.0, 1.0 / 0.3]).unwrap());
                timer.merge(&one);
            }
        }
    }
    if let Value::Gauge(gauge) = &mut value {
        gauge.lasts = random.u32(..=u32::from(habit));
    }
    value
}

/// A block with random buckets, and those buckets.
fn block(kind: Kind, random: &mut Rng) -> (BlockId, Vec<u8>, Vec<(u32, Value)>) {
    let (id, habit, gap) = (BlockId { kind, step: Step::Minute, window: WINDOW }, random.u8(..4), random.usize(1..9));
    let buckets = id.buckets().step_by(gap).take(random.usize(1..200));
    let parts: Vec<_> =
        buckets.map(|index| (index, value(kind, random, habit, id.step.bucket(index).start()))).collect();
    let mut column = Column::new(kind, Detail::Full);
    column.merge(parts.clone(), Micros::MAX / 2);
    (id, id.encode(&column), parts)
}

fn encoded((bucket, mut value): (u32, Value)) -> (u32, Vec<u8>) {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    (bucket, bytes)
}

#[test]
fn any_range_of_a_block_reads_back_bit_for_bit() {
    let mut random = Rng::with_seed(1);
    for kind in Kind::ALL.into_iter().cycle().take(240) {
        let (id, bytes, parts) = block(kind, &mut random);
        let start = id.buckets().start - 5 + random.u32(..100);
        let (wanted, mut column) = (start..start + random.u32(..900), Column::new(kind, Detail::Full));
        id.decode(&bytes, wanted.clone(), &mut column).unwrap();
        let found = column.buckets.iter().enumerate().map(|(position, bucket)| (*bucket, column.value(position)));
        // Through its stored form, as that is what a set is compared in.
        let stored = |part| Value::decode(&encoded(part).1).unwrap();
        let sent = parts.into_iter().filter(|part| wanted.contains(&part.0)).map(|part| (part.0, stored(part)));
        let comparable = |(bucket, value): (u32, Value)| match value {
            Value::Set(mut set) => (bucket, set.unique().to_le_bytes().into()),
            value => encoded((bucket, value)),
        };
        assert!(found.map(comparable).eq(sent.map(comparable)), "{kind:?}");
    }
}

#[test]
fn damaged_bytes_never_panic_and_leave_whole_columns() {
    let mut random = Rng::with_seed(2);
    for kind in Kind::ALL.into_iter().cycle().take(80) {
        let (id, bytes, _) = block(kind, &mut random);
        for _ in 0..30 {
            let (mut damaged, mut column) = (bytes.clone(), Column::new(kind, Detail::Full));
            damaged[random.usize(..bytes.len().min(60))] = random.u8(..);
            damaged.truncate(bytes.len() - random.usize(..2));
            if id.decode(&damaged, id.buckets(), &mut column).is_err() {
                assert!(column.buckets.is_empty());
            }
            (0..column.buckets.len()).for_each(|position| drop(column.value(position)));
        }
    }
}

#[test]
fn a_reading_outranks_a_compacted_one_of_the_same_second() {
    let id = BlockId { kind: Kind::Gauge, step: Step::Minute, window: WINDOW };
    let (bucket, now) = (id.last_bucket(), Micros::MAX / 2);
    let reading =
        |value, micros| vec![(bucket.index, Value::Gauge(Box::new(Stat::of(value, bucket.start() + micros).into())))];
    let [mut written, mut read] = [(); 2].map(|()| Column::new(Kind::Gauge, Detail::Full));
    written.merge(reading(1.0, 300_000), now);
    id.decode(&id.encode(&written), id.buckets(), &mut read).unwrap();
    read.merge([reading(2.0, 600_000), reading(3.0, 100_000)].concat(), now);
    assert!(matches!(read.value(0), Value::Gauge(gauge) if gauge.absolute.unwrap().last == 2.0));
}

#[test]
fn a_reading_in_the_last_second_of_a_minute_stays_in_that_minute() {
    let id = BlockId { kind: Kind::Gauge, step: Step::Hour, window: WINDOW / 10 };
    let stamp = |index| id.step.bucket(index).start() + 60 * SECOND - 1;
    let hours = id.buckets().take(2).map(|index| (index, Value::Gauge(Box::new(Stat::of(1.0, stamp(index)).into()))));
    let mut column = Column::new(Kind::Gauge, Detail::Full);
    column.merge(hours.collect(), Micros::MAX / 2);
    for HeadEntry { minute, value, .. } in id.entries(&id.encode(&column)).unwrap() {
        assert!(matches!(value, Value::Gauge(gauge) if crate::model::minute_of(gauge.stamp()) == minute));
    }
}

#[test]
fn a_reading_outranks_a_compacted_one_though_a_later_bucket_follows() {
    let id = BlockId { kind: Kind::Gauge, step: Step::Minute, window: WINDOW };
    let (first, now) = (id.buckets().start, Micros::MAX / 2);
    let reading = |index, value, micros| {
        (index, Value::Gauge(Box::new(Stat::of(value, id.step.bucket(index).start() + micros).into())))
    };
    let [mut written, mut read] = [(); 2].map(|()| Column::new(Kind::Gauge, Detail::Full));
    written.merge(vec![reading(first, 1.0, 300_000), reading(first + 480, 9.0, 0)], now);
    id.decode(&id.encode(&written), id.buckets(), &mut read).unwrap();
    read.merge(vec![reading(first, 2.0, 600_000)], now);
    assert!(matches!(read.value(0), Value::Gauge(gauge) if gauge.absolute.unwrap().last == 2.0));
}
