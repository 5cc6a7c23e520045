//! The rules of a mapping file: which one matches a name, and the series that it makes.

use std::sync::Arc;

use regex::Regex;

use super::glob::{self, Trie};
use super::template::Template;
use super::{MetricConfig, sanitise};
use crate::model::{Kind, Series, Tags};
use crate::parse::Reason;

pub(super) enum Matcher {
    /// With the count of its stars.
    Glob(usize),
    Regex(Regex),
}

#[derive(Debug)]
pub(super) struct Rule {
    pub pattern: Arc<str>,
    /// `None` if it drops what it matches.
    pub name: Option<Template>,
    pub labels: Vec<(String, Template)>,
    pub honor_labels: bool,
    pub scale: f64,
    pub config: Arc<MetricConfig>,
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub all: Vec<Rule>,
    /// For a series that no rule matches.
    pub unmapped: Arc<MetricConfig>,
    /// Indexes in `all`, by [`MetricConfig::rule_id`].
    by_id: foldhash::HashMap<u32, usize>,
    globs: Trie,
    unordered: bool,
    regexes: Vec<(Regex, Option<Kind>, usize)>,
}

impl Rules {
    pub fn new(unmapped: MetricConfig, unordered: bool) -> Rules {
        Rules { unmapped: Arc::new(unmapped), unordered, ..Rules::default() }
    }

    pub fn push(&mut self, matcher: Matcher, only: Option<Kind>, rule: Rule) {
        match matcher {
            Matcher::Glob(_) => self.globs.insert(&rule.pattern, only, self.all.len()),
            Matcher::Regex(regex) => self.regexes.push((regex, only, self.all.len())),
        }
        self.by_id.entry(rule.config.rule_id).or_insert(self.all.len());
        self.all.push(rule);
    }

    pub fn with_id(&self, rule_id: u32) -> Option<&Rule> {
        self.by_id.get(&rule_id).map(|index| &self.all[*index])
    }

    /// The rule that applies, and what it captured. Every glob comes before any regex.
    pub fn find<'a>(&self, name: &'a str, kind: Kind) -> Option<(&Rule, Vec<&'a str>)> {
        if let Some(index) = self.globs.find(name.split('.'), kind, self.unordered) {
            return Some((&self.all[index], glob::captures(&self.all[index].pattern, name)));
        }
        let (regex, _, index) = self
            .regexes
            .iter()
            .find(|(regex, only, _)| only.is_none_or(|only| only == kind) && regex.is_match(name))?;
        let captures = regex.captures(name)?.iter().map(|group| group.map_or("", |group| group.as_str())).collect();
        Some((&self.all[*index], captures))
    }
}

impl Rule {
    /// `None` if the rule drops it. If a tag has a label's key once sanitised, the label wins,
    /// unless the rule has `honor_labels`.
    pub fn apply(&self, captures: &[&str], kind: Kind, tags: &[(&str, &str)]) -> Result<Option<Series>, Reason> {
        let Some(name) = &self.name else { return Ok(None) };
        let name = sanitise(&name.expand(captures));
        if name.is_empty() {
            return Err(Reason::EmptyMappedName);
        }
        let values: Vec<String> = self.labels.iter().map(|label| label.1.expand(captures)).collect();
        let mut all: Tags = self.labels.iter().zip(&values).map(|(label, value)| (&*label.0, &**value)).collect();
        for &(key, value) in tags {
            let on_page = sanitise(key);
            match self.labels.iter().position(|label| label.0 == on_page) {
                Some(index) if self.honor_labels => all[index].1 = value,
                Some(_) => {}
                None => all.push((key, value)),
            }
        }
        all.retain(|tag| !tag.1.is_empty());
        Ok(Some(Series::new(&name, kind, &all)))
    }
}
