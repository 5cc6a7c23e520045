//! PromQL and Prometheus' API.

mod api;
mod differential;
mod grafana;
mod habits;
mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tallyd::history::Cutoff;
use tallyd::model::{Micros, SECOND};
use tallyd::promql::{Grid, Promql, QueryRequest, Request};
use tallyd::query::{Engine, Job, Progress};

use crate::harness::{Opened, agent};
use crate::history::{Pipeline, at};

/// By labels, written as `a=1,b=2`: each sample's time in seconds, and its value.
type Results = BTreeMap<String, Vec<(f64, f64)>>;

#[track_caller]
fn results(answer: &Value) -> Results {
    assert_eq!(answer["status"], "success", "{answer}");
    let sample = |pair: &Value| (pair[0].as_f64().unwrap(), pair[1].as_str().unwrap().parse().unwrap());
    if answer["data"]["resultType"] == "scalar" {
        return [(String::new(), vec![sample(&answer["data"]["result"])])].into();
    }
    let series = |series: &Value| {
        let labels: BTreeMap<String, String> = serde_json::from_value(series["metric"].clone()).unwrap();
        let labels: Vec<String> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let samples = series["values"]
            .as_array()
            .map_or_else(|| vec![sample(&series["value"])], |all| all.iter().map(sample).collect());
        (labels.join(",").replace("__name__=", ""), samples)
    };
    answer["data"]["result"].as_array().unwrap().iter().map(series).collect()
}

/// Posts a form, as Grafana does. Gives the status and the body.
#[track_caller]
fn post(url: &str, path: &str, form: &[(&str, &str)]) -> (u16, Value) {
    let mut reply = agent().post(format!("{url}/api/v1/{path}")).send_form(form.iter().copied()).unwrap();
    (reply.status().as_u16(), reply.body_mut().with_config().limit(u64::MAX).read_json().unwrap())
}

/// A store that is filled and asked at one moment, which is half a second after a flush.
struct History<'a> {
    opened: &'a Opened,
    pipeline: Pipeline<'a>,
    now: Micros,
}

impl History<'_> {
    fn new<'a>(opened: &'a Opened, last_flush: &str) -> History<'a> {
        History { opened, pipeline: Pipeline::new(opened), now: at(last_flush) + SECOND / 2 }
    }

    fn send(&mut self, lines: impl IntoIterator<Item = (impl AsRef<str>, Micros)>) {
        let dated = lines.into_iter().map(|(line, time)| format!("{}|T{}\n", line.as_ref(), time / SECOND));
        self.pipeline.store(&dated.collect::<String>(), self.now);
    }

    fn compact(&self) {
        let (history, later) = (&self.opened.store.history, self.now + 60 * SECOND);
        while history.upkeep.compact(Cutoff::new(&history.reader.retention(), |_| later), later.into()).unwrap() {}
    }

    #[track_caller]
    fn answer(&self, query: &str, [start, end, step]: [Micros; 3]) -> Value {
        let (settings, last_flush) = (&self.opened.settings, self.now - SECOND / 2);
        let engine = Engine::new(self.opened.store.history.reader.clone(), settings);
        let engine = Arc::new(engine.with_metadata(self.opened.store.metadata.clone()));
        let grid = Grid { start: start / 1000, step: step / 1000, len: ((end - start) / step.max(1) + 1) as usize };
        let request = Request::Query(QueryRequest { text: query.into(), grid, limit: usize::MAX });
        let (memory, mut json) = (Arc::new(engine.memory.reservation()), Vec::new());
        let promql = Arc::new(Promql::new(engine.clone(), settings, move || last_flush));
        let mut job = promql.job(request, memory.clone(), Duration::MAX, self.now);
        while job.step(&engine, &memory, &mut json).unwrap() == Progress::More {}
        serde_json::from_slice(&json).unwrap()
    }

    /// An instant query's result, as `labels value; labels value`.
    #[track_caller]
    fn text(&self, query: &str, time: Micros) -> String {
        let all = results(&self.answer(query, [time, time, 0]));
        let lines = all.iter().map(|(labels, samples)| format!("{labels} {}", samples[0].1).trim().to_owned());
        lines.collect::<Vec<_>>().join("; ")
    }

    /// The values of a range query's only series, which must have one at each step.
    #[track_caller]
    fn line(&self, query: &str, grid: [Micros; 3]) -> Vec<f64> {
        let all = Vec::from_iter(results(&self.answer(query, grid)).into_values());
        let lengths: Vec<_> = all.iter().map(|samples| samples.len() as i64).collect();
        assert_eq!(lengths, [(grid[1] - grid[0]) / grid[2] + 1], "{query}");
        all[0].iter().map(|sample| sample.1).collect()
    }
}
