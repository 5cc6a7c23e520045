//! The hot functions, without sockets or a store: `cargo bench`.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fastrand::Rng;
use tallyd::aggregate::{Aggregator, Intake};
use tallyd::mapping::Mapping;
use tallyd::model::{Kind, Micros, Set, Timer, Value};
use tallyd::parse;

const NOW: Micros = 1_800_000_000_000_000;
const LINES: usize = 50_000;
const SERIES: u32 = 10_000;

type Shape = fn(u32, &mut Rng) -> String;

const SHAPES: [(&str, Shape); 8] = [
    ("counter", |series, _| format!("shop.checkout.step{series}:1|c")),
    ("gauge", |series, random| format!("shop.checkout.step{series}:{:.2}|g", random.f64() * 100.0)),
    ("timer", |series, random| format!("shop.checkout.step{series}:{:.3}|ms", (random.f64() * 6.0).exp())),
    ("set", |series, random| format!("shop.checkout.step{series}:user{}|s", random.u32(..500))),
    ("tagged", |series, _| format!("shop.requests:1|c|#env:prod,region:north-1,route:/v1/items/{series}")),
    ("dated", |series, random| {
        format!("shop.requests:1|c|#route:/v1/items/{series}|T{}", 1_800_000_000 + random.u32(..60))
    }),
    ("packed values", |series, random| {
        format!("shop.checkout.step{series}:{}:{}:{}|d", random.u8(..), random.u8(..), random.u8(..))
    }),
    ("rejected", |series, _| format!("shop.checkout.step{series}:1,5|c")),
];

fn text(shape: Shape) -> String {
    let mut random = Rng::with_seed(1);
    (0..LINES).map(|_| shape(random.u32(..SERIES), &mut random) + "\n").collect()
}

fn lines(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("line");
    group.throughput(Throughput::Elements(LINES as u64));
    let tagged = text(SHAPES[4].1);
    group.bench_function("scan", |bench| {
        bench.iter(|| {
            let mut scanner = parse::Scanner::new(tagged.as_bytes());
            while black_box(scanner.next_group()).is_some() {}
        })
    });
    group.bench_function("parse", |bench| {
        bench.iter(|| tagged.lines().for_each(|line| _ = black_box(parse::parse(line.as_bytes()))))
    });
    for (name, shape) in SHAPES {
        let (aggregator, text) = (Aggregator::new(Default::default(), Mapping::default()), text(shape));
        let intake = aggregator.intake();
        group.bench_function(name, |bench| bench.iter(|| intake.burst(NOW).feed(text.as_bytes(), |_, _| {})));
    }
}

/// Readers with a core each, and the same series. The throughput is of them all.
fn readers(criterion: &mut Criterion) {
    const PASSES: usize = 20;
    let (mut group, text) = (criterion.benchmark_group("readers"), text(SHAPES[0].1));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for count in (0..=cores.ilog2()).map(|power| 1 << power) {
        let aggregator = Aggregator::new(Default::default(), Mapping::default());
        let intakes: Vec<_> = (0..count).map(|_| aggregator.intake()).collect();
        let read = |intake: &Intake| (0..PASSES).for_each(|_| intake.burst(NOW).feed(text.as_bytes(), |_, _| {}));
        group.throughput(Throughput::Elements((count * PASSES * LINES) as u64));
        group.bench_function(count.to_string(), |bench| {
            bench
                .iter(|| std::thread::scope(|scope| intakes.iter().for_each(|intake| _ = scope.spawn(|| read(intake)))))
        });
    }
}

fn sketches(criterion: &mut Criterion) {
    let (mut timer, mut set, mut random) = (Timer::default(), Set::default(), Rng::with_seed(2));
    for _ in 0..10_000 {
        timer.add((random.f64() * 6.0).exp(), 1.0);
        set.add(&random.u64(..).to_le_bytes());
    }
    for (kind, mut value) in [(Kind::Timer, Value::Timer(timer.into())), (Kind::Set, Value::Set(set.into()))] {
        let mut bytes = Vec::new();
        value.encode(&mut bytes);
        criterion.bench_function(&format!("{}/decode and merge", kind.name()), |bench| {
            bench.iter(|| value.merge(&Value::decode(&bytes).unwrap()))
        });
        criterion.bench_function(&format!("{}/encode", kind.name()), |bench| {
            bench.iter(|| value.encode(black_box(&mut Vec::new())))
        });
    }
}

criterion_group!(benches, lines, readers, sketches);
criterion_main!(benches);
