//! `tallyd series`, `query` and `hourly`: the API's answers as tables and charts.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::Outcome;
use super::chart::{chart, sparkline};
use super::client::{Client, Remote};
use super::output::{Table, cell, items, note, print_json, say, written};

/// More series than this get a line each, in place of a chart.
const MOST_CHARTS: usize = 3;
const NO_MATCH: &str =
    "No series matches. `tallyd series` lists those that are known, and `tallyd tap` shows what arrives.";

type Query<'a> = Vec<(&'a str, &'a str)>;

#[derive(Debug, clap::Args)]
struct Filter {
    /// Only series with this tag, whose value may hold *; repeatable
    #[arg(long, value_name = "KEY:VALUE")]
    tag: Vec<String>,
    /// Only series of this type
    #[arg(long = "type", value_name = "TYPE", value_parser = ["counter", "gauge", "set", "timer"], ignore_case = true)]
    kind: Option<String>,
    /// Print JSON, in the API's shape
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

/// List the series that the store knows
#[derive(Debug, clap::Args)]
pub struct SeriesArgs {
    /// A name, in which * stands for any run of characters
    #[arg(default_value = "*")]
    name: String,
    /// Stop after this many
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Debug, clap::Args)]
struct Reading {
    /// A name, in which * stands for any run of characters
    name: String,
    /// Merge the series that share these tags; --by '' merges all of a name
    #[arg(long, value_name = "KEY,KEY")]
    by: Option<String>,
    /// More percentiles for timers, such as 0.95,0.999
    #[arg(long, value_name = "LIST")]
    quantiles: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    filter: Filter,
}

/// Chart a metric over a range of time
#[derive(Debug, clap::Args)]
pub struct QueryArgs {
    /// RFC 3339, a date, Unix seconds, or an offset such as -90m [default: -1h]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// As --from [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// The length of a point [default: the finest that reaches back to --from]
    #[arg(long, value_parser = ["minute", "hour", "day"], ignore_case = true)]
    step: Option<String>,
    /// The field to chart, such as count, max or p99 [default: value, last, unique or p50]
    #[arg(long)]
    field: Option<String>,
    /// List the points, in place of a chart
    #[arg(long)]
    table: bool,
    #[command(flatten)]
    reading: Reading,
}

/// Show every hour of one date
#[derive(Debug, clap::Args)]
pub struct HourlyArgs {
    /// Such as 2027-01-31 [default: today]
    #[arg(long)]
    date: Option<String>,
    /// A time zone, such as America/Sao_Paulo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    #[command(flatten)]
    reading: Reading,
}

impl Filter {
    fn query<'a>(&'a self, name: &'a str, more: &[(&'a str, &'a Option<String>)]) -> Query<'a> {
        let given = more.iter().copied().chain([("type", &self.kind)]);
        let given = given.filter_map(|(key, value)| Some((key, value.as_deref()?)));
        given.chain(self.tag.iter().map(|tag| ("tag", tag.as_str()))).chain([("name", name)]).collect()
    }
}

impl Reading {
    /// Asks, and prints the answer as JSON, as CSV, or as `show` puts its series.
    fn print(
        &self,
        path: &str,
        more: &[(&str, &Option<String>)],
        show: impl FnOnce(&Value) -> Result<String, String>,
    ) -> Outcome {
        let client = self.filter.remote.client()?;
        let more = [more, &[("by", &self.by), ("quantiles", &self.quantiles)]].concat();
        let mut query = self.filter.query(&self.name, &more);
        if self.csv {
            query.push(("format", "csv"));
            written(io::copy(&mut client.stream(path, &query)?, &mut io::stdout()).and_then(|_| io::stdout().flush()))?;
            return Ok(ExitCode::SUCCESS);
        }
        let answer = client.get(path, &query)?;
        print_answer(&answer, self.filter.json, show)
    }
}

fn print_answer(answer: &Value, json: bool, show: impl FnOnce(&Value) -> Result<String, String>) -> Outcome {
    if json {
        print_json(answer)?;
    } else if items(&answer["series"]).is_empty() {
        note(NO_MATCH);
    } else {
        say(show(answer)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn series(args: SeriesArgs) -> Outcome {
    let most = args.limit.map_or(usize::MAX, |limit| limit as usize);
    let answer = gather(&args.filter.remote.client()?, &args.filter.query(&args.name, &[]), most)?;
    print_answer(&answer, args.filter.json, |answer| {
        Ok(Table::of(&answer["series"], &["name", "type", "tags"]).to_string())
    })
}

/// Joins pages into one.
fn gather(client: &Client, query: &Query, most: usize) -> Result<Value, super::client::Error> {
    let (mut series, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next.as_deref().filter(|_| series.len() < most) {
        let limit = (most - series.len()).min(10_000).to_string();
        let page = client.get("/v1/series", &[&query[..], &[("limit", &limit), ("next", after)]].concat())?;
        series.extend_from_slice(items(&page["series"]));
        next = page["next"].as_str().map(String::from);
    }
    Ok(json!({"series": series, "next": next}))
}

pub fn query(args: QueryArgs) -> Outcome {
    args.reading.print("/v1/query", &[("from", &args.from), ("to", &args.to), ("step", &args.step)], |answer| {
        let (all, field) = (items(&answer["series"]), args.field.as_deref());
        if let Some(field) = field.filter(|field| all.iter().all(|series| series["total"].get(field).is_none())) {
            return Err(format!("there is no field {field}; choose one of {}", fields(&all[0]).join(", ")));
        }
        Ok(match all.len() {
            _ if args.table => each(all, |series| points(series, "time")),
            ..=MOST_CHARTS => each(all, |series| charted(series, field, &cell(&answer["step"]))),
            _ => overview(all, field),
        })
    })
}

pub fn hourly(args: HourlyArgs) -> Outcome {
    args.reading.print("/v1/hourly", &[("date", &args.date), ("tz", &args.tz)], |answer| {
        Ok(each(items(&answer["series"]), |series| points(series, "label")))
    })
}

/// Each series under its title.
fn each(all: &[Value], show: impl Fn(&Value) -> String) -> String {
    let titled = |series: &Value| {
        let unit = series["unit"].as_str().map(|unit| format!(", in {unit}")).unwrap_or_default();
        let name = format!("{} {}", cell(&series["name"]), cell(&series["tags"]));
        format!("{} ({}{unit})\n{}", name.trim_end(), cell(&series["type"]), show(series))
    };
    all.iter().map(titled).collect::<Vec<_>>().join("\n\n")
}

fn fields(series: &Value) -> Vec<&str> {
    series["total"].as_object().into_iter().flat_map(|total| total.keys()).map(String::as_str).collect()
}

/// The field that is asked for if this series has it, else the usual one of its type; and its figures.
fn column<'a>(series: &'a Value, asked: Option<&'a str>) -> (&'a str, Vec<Option<f64>>) {
    let mut wanted = asked.into_iter().chain(["value", "last", "unique", "p50"]);
    let field = wanted.find(|field| series["total"].get(field).is_some()).unwrap_or_default();
    (field, items(&series["points"]).iter().map(|point| point[field].as_f64()).collect())
}

fn points(series: &Value, heading: &str) -> String {
    let fields = fields(series);
    let mut table = Table::new([if heading == "label" { "hour" } else { heading }].iter().chain(&fields));
    let named = items(&series["points"]).iter().map(|point| (cell(&point[heading]), point));
    for (name, point) in named.chain([("total".into(), &series["total"])]) {
        table.row([name].into_iter().chain(fields.iter().map(|field| cell(&point[field]))));
    }
    table.to_string()
}

fn charted(series: &Value, asked: Option<&str>, step: &str) -> String {
    let (field, figures) = column(series, asked);
    let time = |point: Option<&Value>| point.map(|point| cell(&point["time"]).replace(":00Z", "Z")).unwrap_or_default();
    let points = items(&series["points"]);
    let total = fields(series).into_iter().map(|field| format!("{field} {}", cell(&series["total"][field])));
    let drawn = chart(&figures, &time(points.first()), &time(points.last().filter(|_| points.len() > 1)));
    format!("{field} by {step}\n{drawn}\nWhole range: {}", total.collect::<Vec<_>>().join(", "))
}

fn overview(all: &[Value], asked: Option<&str>) -> String {
    let mut table = Table::new(["name", "tags", "field", "whole range", "chart"]);
    for series in all {
        let (field, figures) = column(series, asked);
        let total = cell(&series["total"][field]);
        table.row([cell(&series["name"]), cell(&series["tags"]), field.into(), total, sparkline(&figures)]);
    }
    table.to_string()
}
