//! A strict reader of Prometheus' text format. It panics on anything that is repeated or out of place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::harness::Daemon;

static SAMPLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^([a-zA-Z_][a-zA-Z0-9_]*)(?:\{(.*)\})? (\S+)$").unwrap());
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^([a-zA-Z_][a-zA-Z0-9_]*)="((?:[^"\\]|\\["\\n])+)"(?:,|$)"#).unwrap());

#[derive(Debug, Default)]
pub struct Page {
    /// By `name{key=value,…}`, with the labels sorted and unquoted.
    pub samples: BTreeMap<String, f64>,
    pub types: BTreeMap<String, String>,
    pub helps: BTreeMap<String, String>,
}

impl Page {
    pub fn of(daemon: &Daemon, path: &str) -> Page {
        let reply = daemon.get(path);
        assert_eq!((reply.status, reply.header("content-type")), (200, "text/plain; version=0.0.4; charset=utf-8"));
        Page::parse(&reply.text)
    }

    pub fn parse(text: &str) -> Page {
        let (mut page, mut names, mut claimed) = (Page::default(), Vec::new(), BTreeSet::new());
        for line in text.lines().filter(|line| !line.is_empty()) {
            if let Some((name, help)) = line.strip_prefix("# HELP ").and_then(|rest| rest.split_once(' ')) {
                assert!(page.helps.insert(name.into(), help.into()).is_none(), "repeated: {line}");
            } else if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
                let suffixes: &[&str] = match kind {
                    "counter" | "gauge" => &[""],
                    "summary" => &["", "_sum", "_count"],
                    "histogram" => &["", "_sum", "_count", "_bucket"],
                    _ => panic!("{line}"),
                };
                names = suffixes.iter().map(|suffix| format!("{name}{suffix}")).collect();
                assert!(names.iter().all(|name| claimed.insert(name.clone())), "a name is taken: {line}");
                page.types.insert(name.into(), kind.into());
            } else {
                let parts = SAMPLE.captures(line).unwrap_or_else(|| panic!("malformed: {line}"));
                assert!(names.iter().any(|name| *name == parts[1]), "outside its family: {line}");
                let key = format!("{}{{{}}}", &parts[1], labels(parts.get(2).map_or("", |labels| labels.as_str())));
                let key = key.trim_end_matches("{}").to_owned();
                assert!(page.samples.insert(key, parts[3].parse().unwrap()).is_none(), "repeated: {line}");
            }
        }
        page
    }

    /// Without tallyd's own metrics.
    pub fn users(mut self) -> Page {
        self.samples.retain(|key, _| !key.starts_with("tallyd_"));
        self.types.retain(|key, _| !key.starts_with("tallyd_"));
        self.helps.retain(|key, _| !key.starts_with("tallyd_"));
        self
    }

    /// Each sample as `name{key=value,…} value`, in order.
    pub fn lines(&self) -> Vec<String> {
        self.samples.iter().map(|(key, value)| format!("{key} {value}")).collect()
    }
}

fn labels(all: &str) -> String {
    let (mut labels, mut rest) = (BTreeMap::new(), all);
    while !rest.is_empty() {
        let label = LABEL.captures(rest).unwrap_or_else(|| panic!("malformed labels: {all}"));
        assert!(!label[1].starts_with("__"), "a reserved label: {all}");
        assert!(labels.insert(label[1].to_owned(), label[2].to_owned()).is_none(), "a repeated label: {all}");
        rest = &rest[label[0].len()..];
    }
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}
