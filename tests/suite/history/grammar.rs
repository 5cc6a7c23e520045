//! Properties of the parser.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;
use statsd_parser::Metric;
use tallyd::model::Step;
use tallyd::parse::{Parsed, Reason, Type, amount, identity, mask, parse};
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
fn a_known_spelling_of_any_length_stores_what_a_new_one_does() {
    let (opened, now, mut random) = (Backend::embedded().open(|_| {}), at("2027-01-01T00:10:30Z"), Rng::with_seed(9));
    let mut text = |seed| {
        let (mut spelling, mut text) = (Rng::with_seed(seed), String::new());
        for series in 0..3000 {
            let value = |_| *random.choice(&["1", "42", "0.25", "-3", "+1.5", "1e3", "9007199254740993", "x"]).unwrap();
            let values = (0..spelling.usize(1..4)).map(value).collect::<Vec<_>>().join(":");
            let name = "n".repeat(spelling.usize(..80));
            text += &format!("{name}{series}:{values}");
            let fields: [&[&str]; 4] = [
                &["|c", "|g", "|ms", "|d", "|s"],
                &["", "", "|@0.5", "|@0.3"],
                &["", "|#k:v", "|#route:/v1/orders,env:production"],
                &["\n", "\n", "\r\n", "|T1798762230\n", "|T1798761600\n", "|T1798761600|c:box\n"],
            ];
            text.extend(fields.map(|choices| *spelling.choice(choices).unwrap()));
        }
        text
    };
    let (earlier, later, mut warm) = (text(1), text(1), Pipeline::new(&opened));
    warm.feed_shard(0, earlier.as_bytes(), now - 1_000_000);
    warm.seal(now);
    let [known, new] = [warm, Pipeline::new(&opened)].map(|mut pipeline| {
        let (outcomes, batches) = (pipeline.feed_shard(0, later.as_bytes(), now), pipeline.seal(now));
        let entries = batches.iter().flat_map(|batch| batch.entries());
        (outcomes, entries.map(|entry| format!("{entry:?}")).collect::<BTreeSet<_>>())
    });
    assert!(known.1.len() > 2000 && known.0.contains(&Err(Reason::BadValue)));
    assert_eq!(known.0, new.0);
    assert_eq!(known.1.symmetric_difference(&new.1).next(), None);
}

#[test]
fn a_space_ends_a_tag_only_before_another_field() {
    let (opened, now) = (Backend::embedded().open(|_| {}), at("2027-01-01T00:10:30Z"));
    let mut pipeline = Pipeline::new(&opened);
    let (kept, trimmed) = (":1|c|#k:v |@1", ":10:10|c|#k:v ");
    for (name, lines) in [("one", [kept, trimmed]), ("other", [trimmed, kept])] {
        lines.repeat(2).iter().for_each(|line| pipeline.store(&format!("{name}{line}"), now));
        let series = pipeline.query(name, Step::Day, now..now + 1, now);
        let totals: Vec<_> = series.iter().map(|one| json!([one["tags"]["k"], one["total"]["value"]])).collect();
        assert_eq!(totals, [json!(["v", 40]), json!(["v ", 2])]);
    }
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
