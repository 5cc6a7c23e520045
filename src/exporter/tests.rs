//! Series and values in, the page's text out.

use super::*;
use crate::model::{Gauge, Kind, Stat, Timer};

const WALL: Micros = 1_800_000_000 * SECOND;

fn register(
    exporter: &mut Exporter,
    id: u32,
    name: &str,
    kind: Kind,
    config: &MetricConfig,
    generation: u16,
) -> Option<Histogram> {
    let series = Series::new(name, kind, &[("k", "v")]);
    exporter.register(id, series.borrowed(), &Arc::new(config.clone()), generation)
}

fn at(seconds: Micros) -> Moment {
    Moment { wall: WALL + seconds * SECOND, uptime: seconds * SECOND }
}

fn count(exporter: &mut Exporter, id: u32, amount: i64, seconds: Micros) {
    exporter.add(id, ValueRef::Counter(amount.into()), None, at(seconds));
}

fn samples(exporter: &Exporter, mut scrape: Scrape) -> Vec<String> {
    let text: String = std::iter::from_fn(|| exporter.next_chunk(&mut scrape)).collect();
    text.lines().filter(|line| !line.starts_with('#')).map(|line| line.replace('"', "")).collect()
}

fn page(exporter: &mut Exporter, seconds: Micros) -> Vec<String> {
    let scrape = exporter.begin_scrape(seconds * SECOND);
    samples(exporter, scrape)
}

#[test]
fn series_with_the_same_sanitised_name_share_a_total_until_the_last_is_gone() {
    let mut exporter = Exporter::default();
    for (id, name) in [(0, "a.b"), (1, "a_b")] {
        register(&mut exporter, id, name, Kind::Counter, &MetricConfig::default(), 0);
        count(&mut exporter, id, 2, 0);
    }
    exporter.unregister(0);
    assert_eq!(page(&mut exporter, 0), ["a_b{k=v} 4"]);
    exporter.unregister(1);
    assert_eq!((page(&mut exporter, 0).len(), exporter.bytes()), (0, 0));
}

#[test]
fn a_series_that_loses_a_clash_adds_nothing() {
    let mut exporter = Exporter::default();
    register(&mut exporter, 0, "t", Kind::Timer, &MetricConfig::default(), 0);
    for (id, name) in [(1, "t"), (2, "t_count"), (3, "tallyd_lines")] {
        register(&mut exporter, id, name, Kind::Counter, &MetricConfig::default(), 0);
        count(&mut exporter, id, 1, 0);
        assert!(!exporter.shows(id, 0), "{name}");
    }
    assert!(page(&mut exporter, 0).is_empty());
}

#[test]
fn a_total_starts_again_after_its_ttl() {
    let mut exporter = Exporter::default();
    register(
        &mut exporter,
        7,
        "hits",
        Kind::Counter,
        &MetricConfig { ttl: Some(10 * SECOND), ..MetricConfig::default() },
        0,
    );
    count(&mut exporter, 7, 5, 0);
    assert_eq!([9, 10].map(|seconds| exporter.shows(7, seconds * SECOND)), [true, false]);
    count(&mut exporter, 7, 1, 10);
    assert_eq!(page(&mut exporter, 10), ["hits{k=v} 1"]);
}

#[test]
fn only_a_later_generation_changes_the_buckets() {
    let mut exporter = Exporter::default();
    for (bound, generation, wanted) in [(1.0, u16::MAX, "le=1} 1"), (2.0, 0, "le=2} 1"), (3.0, u16::MAX, "le=2} 2")] {
        let config = MetricConfig { observer: Observer::Histogram([bound].into()), ..MetricConfig::default() };
        let mut histogram = register(&mut exporter, 0, "t", Kind::Timer, &config, generation).unwrap();
        histogram.observe(0.5, 1.0);
        exporter.add(0, ValueRef::Timer(&Timer::default()), Some(&histogram), at(0));
        assert_eq!(page(&mut exporter, 0)[0], format!("t_bucket{{k=v,{wanted}"));
    }
}

#[test]
fn a_late_gauge_reading_loses_unless_the_present_one_is_from_the_future() {
    let mut exporter = Exporter::default();
    register(&mut exporter, 0, "level", Kind::Gauge, &MetricConfig::default(), 0);
    for (value, seconds, wanted) in [(1.0, 0, 1), (2.0, -5, 1), (3.0, 9000, 3), (4.0, 1, 4)] {
        let reading = Gauge::from(Stat::of(value, at(seconds).wall));
        exporter.add(0, ValueRef::Gauge(&reading), None, at(1));
        assert_eq!(page(&mut exporter, 1), [format!("level{{k=v}} {wanted}")]);
    }
}

#[test]
fn a_scrape_leaves_out_what_is_registered_after_it_began() {
    let mut exporter = Exporter::default();
    let scrape = exporter.begin_scrape(0);
    register(&mut exporter, 0, "hits", Kind::Counter, &MetricConfig::default(), 0);
    count(&mut exporter, 0, 1, 0);
    assert!(samples(&exporter, scrape).is_empty());
    assert_eq!(page(&mut exporter, 0), ["hits{k=v} 1"]);
}
