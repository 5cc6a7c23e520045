//! Samples, deletions, renames, compaction, replays and kill -9, in a seeded order, against a list of samples.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::samples::{GAUGE, KINDS, Sample, add_up, by_series, levels};
use super::{DAY, compact, fleet, now, on_each_server, restart_servers, store, strand};
use crate::harness::{Backend, Daemon, eventually};

const NAMES: [&str; 3] = ["m.a", "m.b", "m.c"];

#[derive(Clone, Copy, PartialEq)]
enum Edits {
    Any,
    /// A fold leaves late gauges as they are, and a stranded batch may or may not be late.
    NoSums,
    OnlySums,
}

/// By name, type and tags: the figures of a series' total.
type Totals = BTreeMap<String, Vec<f64>>;

fn rounded(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

struct World {
    backend: Backend,
    daemons: Vec<Daemon>,
    random: fastrand::Rng,
    /// Samples are dated in the three days from here.
    start: i64,
    samples: Vec<Sample>,
    steps: Vec<String>,
}

impl World {
    fn new_lines(&mut self) -> Vec<String> {
        let random = &mut self.random;
        let new: Vec<_> = (0..60)
            .map(|_| Sample {
                name: random.choice(NAMES).unwrap(),
                kind: random.usize(..4),
                id: Some(random.u8(..4)).filter(|id| *id > 0),
                time: self.start + random.i64(0..3 * DAY),
                value: random.u32(1..200),
                is_sum: false,
            })
            .collect();
        self.samples.extend_from_slice(&new);
        new.iter().map(Sample::line).collect()
    }

    /// Applies an edit to the list, and gives its request.
    fn new_edit(&mut self, edits: Edits) -> (&'static str, String, String) {
        let (name, id) = (self.random.choice(NAMES).unwrap(), self.random.u8(1..4));
        let edges = [0; 2].map(|_| self.start + 60 * self.random.i64(0..3 * 1440));
        let (from, to) = (edges[0].min(edges[1]), edges[0].max(edges[1]) + 60);
        let query = match if edits == Edits::OnlySums { 3 } else { self.random.u8(..5) } {
            0 => {
                self.samples.retain(|sample| sample.id != Some(id));
                format!("name=m.*&tag=id:{id}")
            }
            1 | 2 => {
                self.samples.retain(|sample| sample.name != name || !(from..to).contains(&sample.time));
                format!("name={name}&from={from}&to={to}")
            }
            _ => {
                let new = self.random.choice(NAMES).unwrap();
                let drops = edits == Edits::OnlySums || new == name || self.random.bool();
                let sums = edits == Edits::OnlySums || edits == Edits::Any && drops && self.random.bool();
                if sums {
                    // So that servers that go back repeat the fold with all its samples.
                    on_each_server(&self.backend, &["SAVE"]);
                    add_up(&mut self.samples, name, new, now() + 60);
                }
                // Of two sums in one minute, the one that is moved arrives later.
                self.samples.sort_by_key(|sample| sample.name == name);
                for sample in self.samples.iter_mut().filter(|sample| sample.name == name) {
                    (sample.name, sample.id) = (new, sample.id.filter(|_| !drops));
                }
                let body =
                    json!({"from": name, "to": new, "drop_tags": &["id"][..drops.into()], "merge_gauges": !sums});
                return ("POST", "/v1/series/rename".into(), body.to_string());
            }
        };
        ("DELETE", format!("/v1/series?{query}"), String::new())
    }

    fn edit(&mut self, through: usize, edits: Edits) {
        let (method, path, body) = self.new_edit(edits);
        self.steps.push(format!("{path} {body}"));
        super::ok(&self.daemons[through], method, &path, &body);
    }

    /// The daemon that was asked is killed as soon as the store has the edit.
    fn edit_and_kill(&mut self, one: usize, edits: Edits) {
        let ((method, path, body), daemon) = (self.new_edit(edits), &self.daemons[one]);
        self.steps.push(format!("{path} {body}, interrupted"));
        std::thread::scope(|scope| {
            let request = scope.spawn(|| daemon.try_request(method, &path, &[], &body));
            eventually(|| {
                (request.is_finished() || daemon.get("/v1/tasks").text.contains("series"))
                    .then_some(())
                    .ok_or("no task".into())
            });
            daemon.process.signal(rustix::process::Signal::KILL);
        });
        self.restart(one);
    }

    fn restart(&mut self, one: usize) {
        self.daemons[one].process.kill();
        self.daemons[one] = self.daemons[one].setup.start();
    }

    fn step(&mut self, kind: u8) {
        let (one, is_fleet, lines) =
            (self.random.usize(..self.daemons.len()), self.daemons.len() > 1, self.new_lines());
        self.steps.push(format!("step {kind} on daemon {one}"));
        if kind == 0 && is_fleet {
            strand(&self.backend, &mut self.daemons[one], &lines);
            self.edit((one + 1) % self.daemons.len(), Edits::NoSums);
            return self.restart(one);
        }
        store(&self.daemons[one], lines);
        match kind {
            0 | 1 => self.edit(one, Edits::Any),
            2 => self.edit_and_kill(one, Edits::Any),
            3 => {
                self.daemons[one].process.kill();
                compact(&self.backend, &self.daemons[one].setup);
                self.restart(one);
            }
            4 => on_each_server(&self.backend, &["SAVE"]),
            5 => restart_servers(&mut self.backend),
            6 => self.edit(one, Edits::OnlySums),
            _ => self.edit_and_kill(one, Edits::OnlySums),
        }
    }

    fn wanted(&self) -> Totals {
        let end = self.start + 3 * DAY;
        let samples: Vec<_> = self.samples.iter().filter(|sample| sample.time < end).cloned().collect();
        let total = |((name, kind, id), samples): ((&str, usize, Option<u8>), Vec<Sample>)| {
            let values: std::collections::BTreeSet<u32> = samples.iter().map(|sample| sample.value).collect();
            let (sum, min, max) =
                (samples.iter().map(|sample| sample.value).sum(), *values.first().unwrap(), *values.last().unwrap());
            let last = samples.iter().max_by_key(|sample| sample.time).unwrap().value;
            let figures =
                [vec![sum], vec![min, max, last], vec![values.len() as u32], vec![samples.len() as u32, sum, min, max]];
            let mut figures: Vec<f64> = figures[kind].iter().map(|figure| f64::from(*figure)).collect();
            if kind == GAUGE {
                let levels = levels(&samples, end);
                figures.push(rounded(levels.values().map(|level| level.1).sum::<f64>() / levels.len() as f64));
            }
            let tags = id.map_or(json!({}), |id| json!({"id": id.to_string()}));
            (format!("{name:?} {:?} {tags}", KINDS[kind].1), figures)
        };
        by_series(&samples).into_iter().map(total).collect()
    }

    /// A series that a range has emptied may still be listed, with no sample.
    fn found(&self, daemon: &Daemon, step: &str) -> Option<Totals> {
        let path = format!("/v1/query?name=m.*&step={step}&from={}&to={}", self.start, self.start + 3 * DAY);
        let total = |series: &Value| {
            let fields: &[&str] = match series["type"].as_str()? {
                "counter" => &["value"],
                "gauge" => &["min", "max", "last", "mean"],
                "set" => &["unique"],
                _ => &["count", "sum", "min", "max"],
            };
            let figures =
                fields.iter().map(|field| series["total"][field].as_f64().filter(|figure| *figure > 0.0).map(rounded));
            Some((format!("{} {} {}", series["name"], series["type"], series["tags"]), figures.collect::<Option<_>>()?))
        };
        Some(daemon.get(&path).json()["series"].as_array()?.iter().filter_map(total).collect())
    }

    fn check(&self) {
        self.daemons.iter().for_each(Daemon::settle);
        for (step, daemon) in ["minute", "hour", "day"].into_iter().zip(self.daemons.iter().cycle()) {
            eventually(|| {
                let (found, wanted) = (self.found(daemon, step).ok_or("no answer")?, self.wanted());
                let differing: Vec<_> = found
                    .keys()
                    .chain(wanted.keys())
                    .map(|key| (key, found.get(key), wanted.get(key)))
                    .filter(|one| one.1 != one.2)
                    .collect();
                let is_idle = daemon.get("/v1/tasks").json() == json!({"tasks": []});
                (differing.is_empty() && is_idle)
                    .then_some(())
                    .ok_or(format!("by {step}, {differing:?} after {:#?}", self.steps))
            });
        }
    }
}

/// `EDITS_SEED` and `EDITS_ROUNDS` give other and longer runs.
fn run(backend: Backend) {
    let variable = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (daemons, random) = (fleet(&backend, 3), fastrand::Rng::with_seed(variable("EDITS_SEED", 1)));
    let mut world =
        World { backend, daemons, random, start: now() / DAY * DAY - 3 * DAY, samples: Vec::new(), steps: Vec::new() };
    world.step(4);
    for _ in 0..variable("EDITS_ROUNDS", 1) {
        let mut kinds = [0, 1, 2, 3, 4, 7];
        world.random.shuffle(&mut kinds);
        for kind in kinds.into_iter().chain([6, 1, 5]) {
            world.step(kind);
            world.check();
        }
    }
}

#[test]
fn embedded() {
    run(Backend::embedded());
}

#[test]
fn redis() {
    run(Backend::redis());
}

#[test]
fn cluster() {
    run(Backend::cluster());
}
