//! The samples that were sent, and the comparison of a daemon's answers with them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::Value as Json;
use tallyd::model::{Batch, Kind, Series, Value};

use crate::harness::Daemon;

/// Of each shape. On a Cluster they spread over all primaries.
const SERIES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Counter,
    Level,
    Delta,
    Timer,
    Set,
}

const SHAPES: [Shape; 5] = [Shape::Counter, Shape::Level, Shape::Delta, Shape::Timer, Shape::Set];

impl Shape {
    fn series(self, number: usize) -> Series {
        let kind = [Kind::Counter, Kind::Gauge, Kind::Gauge, Kind::Timer, Kind::Set][self as usize];
        Series::untagged(&format!("load.{self:?}.{number}"), kind)
    }
}

/// One series of each shape.
pub fn some_series() -> [Series; 5] {
    SHAPES.map(|shape| shape.series(0))
}

/// Every series' samples in order. They are whole numbers, so that sums are exact.
#[derive(Clone, Default)]
pub struct Truth {
    samples: BTreeMap<(Shape, usize), Vec<f64>>,
    /// Daemons' samples have no order among them, on which all of a gauge but a sum of deltas depends.
    is_pooled: bool,
}

impl Truth {
    /// Makes up one more sample for each series, and gives the lines.
    pub fn round(&mut self, random: &mut fastrand::Rng) -> String {
        let mut lines = String::new();
        for (shape, number) in SHAPES.into_iter().flat_map(|shape| (0..SERIES).map(move |number| (shape, number))) {
            let (value, kind) = match shape {
                Shape::Counter => (number as i64 + 1, "c"),
                Shape::Level => (random.i64(0..1000), "g"),
                Shape::Delta => (random.i64(-5..20), "g"),
                Shape::Timer => ((random.f64() * 9.0).exp() as i64, "ms"),
                Shape::Set => (random.i64(0..1 << 52), "s"),
            };
            let sign = if shape == Shape::Delta && value >= 0 { "+" } else { "" };
            writeln!(lines, "{}:{sign}{value}|{kind}", shape.series(number).name()).unwrap();
            self.samples.entry((shape, number)).or_default().push(value as f64);
        }
        lines
    }

    pub fn pool(&mut self, other: &Truth) {
        self.is_pooled = true;
        other.samples.iter().for_each(|(key, more)| self.samples.entry(*key).or_default().extend(more));
    }

    /// Forgets the samples that a killed daemon had not spooled. Its spool must hold all that it ever sealed.
    pub fn keep_spooled(&mut self, data_dir: &Path) {
        let mut amounts = BTreeMap::<String, f64>::new();
        for batch in spooled(data_dir) {
            for entry in batch.entries() {
                *amounts.entry(entry.series.name().into()).or_default() += match Value::decode(entry.value).unwrap() {
                    Value::Counter(number) => number.as_f64(),
                    Value::Gauge(gauge) => gauge.relative.or(gauge.absolute).unwrap().count as f64,
                    Value::Timer(timer) => timer.count,
                    Value::Set(mut set) => set.unique() as f64,
                };
            }
        }
        for ((shape, number), samples) in &mut self.samples {
            let each = if *shape == Shape::Counter { number + 1 } else { 1 };
            let count = amounts[shape.series(*number).name()] as usize / each;
            assert!(count <= samples.len(), "more was spooled than was sent");
            samples.truncate(count);
        }
    }

    /// The first difference, at any resolution.
    pub fn compare(&self, daemon: &Daemon) -> Result<(), String> {
        for step in ["minute", "hour", "day"] {
            let reply = daemon.get(&format!("/v1/query?name=load.*&step={step}&from=-100m"));
            let answer = reply.json();
            let lines = answer["series"].as_array().ok_or(reply.text)?;
            for ((shape, number), samples) in &self.samples {
                let series = shape.series(*number);
                let line = lines.iter().find(|line| line["name"] == series.name());
                let total = line.map_or(&Json::Null, |line| &line["total"]);
                for (field, wanted, tolerance) in self.figures(*shape, samples) {
                    if total[field].as_f64().is_none_or(|found| (found - wanted).abs() > wanted.abs() * tolerance) {
                        return Err(format!("{series} by {step} is {total}, but {field} should be {wanted}"));
                    }
                }
            }
        }
        Ok(())
    }

    /// Each field, its value, and the share of it by which an answer may differ.
    fn figures(&self, shape: Shape, samples: &[f64]) -> Vec<(&'static str, f64, f64)> {
        let mut readings = samples.to_vec();
        if shape == Shape::Delta {
            (1..readings.len()).for_each(|place| readings[place] += readings[place - 1]);
        }
        let (count, sum, last) = (readings.len() as f64, readings.iter().sum::<f64>(), readings[readings.len() - 1]);
        readings.sort_by(f64::total_cmp);
        let [min, max] = [("min", readings[0], 0.0), ("max", readings[readings.len() - 1], 0.0)];
        let percentile = |name, percent: usize| (name, readings[(readings.len() * percent).div_ceil(100) - 1], 0.01);
        match shape {
            Shape::Counter => vec![("value", sum, 0.0)],
            Shape::Level if self.is_pooled => vec![min, max],
            Shape::Delta if self.is_pooled => vec![("last", last, 0.0)],
            Shape::Level | Shape::Delta => vec![("last", last, 0.0), min, max],
            Shape::Timer => {
                let [p50, p90, p99] = [percentile("p50", 50), percentile("p90", 90), percentile("p99", 99)];
                vec![("count", count, 0.0), ("sum", sum, 0.0), min, max, p50, p90, p99]
            }
            Shape::Set => {
                readings.dedup();
                vec![("unique", readings.len() as f64, if readings.len() <= 1000 { 0.0 } else { 0.03 })]
            }
        }
    }
}

/// The batches in a data directory, without those that a merged one stands for.
fn spooled(data_dir: &Path) -> Vec<Batch> {
    let files = super::spool::files(data_dir).into_iter();
    let mut batches: Vec<Batch> =
        files.map(|file| tallyd::spool::decode(&std::fs::read(file).unwrap()).unwrap()).collect();
    batches.sort_by_key(|batch| (batch.header.writer, batch.header.first, std::cmp::Reverse(batch.header.last)));
    batches.dedup_by(|part, whole| part.header.writer == whole.header.writer && part.header.last <= whole.header.last);
    batches
}
