//! An answer, and its JSON and CSV.

use std::ops::Range;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::Figure;
use crate::model::{Series, Step};

#[derive(Debug)]
pub struct Answer {
    pub step: Step,
    pub buckets: Range<u32>,
    pub lines: Vec<Line>,
    /// One for each bucket, or none.
    pub labels: Vec<String>,
}

#[derive(Debug)]
pub struct Line {
    pub series: Series,
    pub unit: Option<&'static str>,
    pub fields: Vec<String>,
    /// Each point's fields in turn, and then the total's.
    pub(super) figures: Vec<Figure>,
}

impl Line {
    pub fn points(&self) -> impl Iterator<Item = &[Figure]> + Clone {
        self.figures[..self.figures.len() - self.fields.len()].chunks(self.fields.len())
    }

    pub fn total(&self) -> &[Figure] {
        &self.figures[self.figures.len() - self.fields.len()..]
    }
}

/// Serialises as a list, without making one.
struct Each<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Each<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

struct Point<'a> {
    time: Option<&'a String>,
    label: Option<&'a String>,
    fields: &'a [String],
    figures: &'a [Figure],
}

impl Serialize for Point<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.time.map(|time| map.serialize_entry("time", time)).transpose()?;
        self.label.map(|label| map.serialize_entry("label", label)).transpose()?;
        self.fields.iter().zip(self.figures).try_for_each(|(field, figure)| map.serialize_entry(field, figure))?;
        map.end()
    }
}

#[derive(serde::Serialize)]
struct Shown<'a, P> {
    #[serde(flatten)]
    series: &'a Series,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'static str>,
    points: P,
    total: Point<'a>,
}

#[derive(serde::Serialize)]
struct Whole<L> {
    step: Step,
    series: L,
}

impl Answer {
    fn times(&self) -> Vec<String> {
        let buckets = self.buckets.clone().filter(|_| !self.lines.is_empty());
        buckets.map(|index| self.step.bucket(index).timestamp().to_string()).collect()
    }

    pub fn to_json(&self) -> Vec<u8> {
        let (times, labels) = (&self.times(), &self.labels);
        let lines = self.lines.iter().map(|line| {
            let fields = &line.fields;
            let point = move |(place, figures)| Point {
                time: times.get::<usize>(place),
                label: labels.get(place),
                fields,
                figures,
            };
            let total = Point { time: None, label: None, fields, figures: line.total() };
            Shown { series: &line.series, unit: line.unit, points: Each(line.points().enumerate().map(point)), total }
        });
        serde_json::to_vec(&Whole { step: self.step, series: Each(lines) }).expect("all keys are text")
    }

    /// A row for each point. An unknown figure, and a field of another type, is an empty cell.
    pub fn to_csv(&self) -> Vec<u8> {
        self.write_csv().expect("rows are of one length, and are written to memory")
    }

    fn write_csv(&self) -> csv::Result<Vec<u8>> {
        let fields: indexmap::IndexSet<&str> =
            self.lines.iter().flat_map(|line| &line.fields).map(String::as_str).collect();
        let has_unit = self.lines.iter().any(|line| line.unit.is_some());
        let mut out = csv::Writer::from_writer(Vec::new());
        let optional = [(!self.labels.is_empty()).then_some("label"), has_unit.then_some("unit")];
        out.write_record(
            ["name", "type", "tags", "time"]
                .into_iter()
                .chain(optional.into_iter().flatten())
                .chain(fields.iter().copied()),
        )?;
        let times = self.times();
        for line in &self.lines {
            let tags: Vec<String> = line.series.tags().map(|(key, value)| format!("{key}:{value}")).collect();
            let (name, tags) = (inert(line.series.name()), inert(&tags.join(",")));
            let columns: Vec<_> = fields.iter().map(|field| line.fields.iter().position(|own| own == field)).collect();
            for (place, figures) in line.points().enumerate() {
                let optional =
                    [self.labels.get(place).map(String::as_str), has_unit.then_some(line.unit.unwrap_or_default())];
                let mut texts = [&name, line.series.kind().name(), &tags, &times[place]]
                    .into_iter()
                    .chain(optional.into_iter().flatten());
                texts.try_for_each(|text| out.write_field(text))?;
                out.write_record(columns.iter().map(|column| {
                    column.and_then(|column| figures[column].0).map(|number| number.to_string()).unwrap_or_default()
                }))?;
            }
        }
        Ok(out.into_inner().map_err(|error| error.into_error())?)
    }
}

/// A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text.
fn inert(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}
