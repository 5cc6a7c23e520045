//! Properties of the parser.

use fastrand::Rng;
use statsd_parser::Metric;
use tallyd::parse::{Parsed, Type, amount, identity, mask, parse};
use tallyd::settings::Limits;

use super::{Pipeline, at};
use crate::harness::Backend;

#[test]
fn any_bytes_are_counted_and_a_known_spelling_reads_as_a_new_one() {
    const PIECES: &[&[u8]] = &[
        b"a",
        b"sessions.p",
        b":",
        b":",
        b"1",
        b"2.5",
        b"-",
        b"+",
        b"e308",
        b"|",
        b"|c",
        b"|g",
        b"|ms",
        b"|s",
        b"|@",
        b"0.1",
        b"|#",
        b",",
        b"=",
        b"[",
        b"]",
        b";",
        b"|T",
        b"1798761600",
        b"_sc|",
        b"_e{",
        b"\r",
        b"\0",
        b" ",
        b"\xff",
        b"\xc3\xa9",
        b"9223372036854775807",
        b"a:1|c",
        b"|T1798761600",
        b"|T1000000000",
        b"a:1|s",
    ];
    let (opened, now, mut random) = (Backend::embedded().open(|_| {}), at("2027-01-01T00:00:00Z"), Rng::with_seed(7));
    let (mut warm, mut accepted) = (Pipeline::new(&opened), 0);
    for _ in 0..30_000 {
        let line: Vec<u8> = (0..random.usize(..7)).flat_map(|_| *random.choice(PIECES).unwrap()).copied().collect();
        let outcomes = warm.feed_shard(0, &line, now);
        assert_eq!(outcomes.len(), usize::from(parse(&line) != Ok(Parsed::Blank)));
        assert_eq!(outcomes, Pipeline::new(&opened).feed_shard(0, &line, now), "{}", line.escape_ascii());
        assert!(!mask(&line, "sessions.").contains(char::is_control));
        accepted += outcomes.iter().flatten().count();
    }
    assert!(accepted > 1000);
    warm.flush(now);
}

#[test]
fn agrees_with_the_statsd_parser_crate() {
    let mut random = Rng::with_seed(8);
    let word = |random: &mut Rng| {
        (0..random.usize(1..12))
            .map(|_| random.choice("abcXYZ019._-/é".chars().collect::<Vec<_>>()).unwrap())
            .collect::<String>()
    };
    for _ in 0..10_000 {
        let value = match random.u8(..3) {
            0 => random.i32(..).to_string(),
            1 => format!("{:.3}", random.f64() * 1000.0),
            _ => format!("{:e}", random.f64() * 1e-3),
        };
        let rate = if random.bool() { format!("|@0.{}", random.u8(1..)) } else { String::new() };
        let tags: Vec<String> =
            (0..random.usize(..4)).map(|_| format!("{}:{}", word(&mut random), word(&mut random))).collect();
        let tags = if tags.is_empty() { String::new() } else { format!("|#{}", tags.join(",")) };
        let text =
            format!("{}:{value}|{}{rate}{tags}", word(&mut random), random.choice(["c", "m", "g", "ms", "h"]).unwrap());

        let theirs = statsd_parser::parse(&*text).unwrap();
        let (kind, value, rate) = match theirs.metric {
            Metric::Counter(metric) => (Type::Counter, metric.value, metric.sample_rate),
            Metric::Meter(metric) => (Type::Counter, metric.value, metric.sample_rate),
            Metric::Gauge(metric) => (Type::Gauge, metric.value, metric.sample_rate),
            Metric::Timing(metric) => (Type::Milliseconds, metric.value, metric.sample_rate),
            Metric::Histogram(metric) => (Type::Histogram, metric.value, metric.sample_rate),
            _ => unreachable!(),
        };
        let Ok(Parsed::Metric(line)) = parse(text.as_bytes()) else { panic!("{text}") };
        let (ours, sample) = (identity(&line, &Limits::default()).unwrap(), line.samples[0]);
        assert_eq!(
            (&*ours.name, sample.kind, sample.weight),
            (&*theirs.name, kind, 1.0 / rate.unwrap_or(1.0)),
            "{text}"
        );
        assert_eq!(amount(sample.values.as_bytes()).unwrap().as_f64(), value, "{text}");
        assert!(
            theirs.tags.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str())).eq(ours.tags),
            "{text}"
        );
    }
}
