//! The text of a mapping file in, checked rules out. The first fault stops it; doubts become warnings.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::options::Options;
use super::rule::{Matcher, Rule, Rules};
use super::template::{Groups, Template};
use super::yaml::{self, Node, Remark};
use super::{glob, go_regex};
use crate::model::Kind;

const IS_REGEX: [(&str, bool); 2] = [("glob", false), ("regex", true)];
const DROPS: [(&str, bool); 2] = [("map", false), ("drop", true)];
const KINDS: [(&str, Kind); 5] = [
    ("counter", Kind::Counter),
    ("gauge", Kind::Gauge),
    ("observer", Kind::Timer),
    ("timer", Kind::Timer),
    ("set", Kind::Set),
];

#[derive(Default)]
struct Defaults {
    options: Options,
    is_regex: bool,
    unordered: bool,
}

/// A rule as it is written.
#[derive(Default)]
struct Draft<'a> {
    pattern: Option<&'a Node>,
    is_regex: Option<bool>,
    kind: Option<Kind>,
    name: Option<&'a Node>,
    labels: BTreeMap<&'a str, &'a Node>,
    honor_labels: bool,
    drops: bool,
    scale: Option<f64>,
    help: &'a str,
    options: Options,
}

pub(super) fn read(text: &str, warnings: &mut Vec<Remark>) -> Result<Rules, Remark> {
    let (root, has_more) = yaml::parse(text.trim_start_matches('\u{feff}'))?;
    if has_more {
        warnings.push(root.remark("only the first YAML document is read; remove the --- that ends it"));
    }
    let (mut defaults, mut written) = (Defaults::default(), None);
    for entry in root.entries()? {
        match entry.key.as_str() {
            "defaults" => defaults.read(entry, warnings)?,
            "mappings" => {
                let earlier = written.replace(entry);
                warnings.extend(earlier.map(|earlier| earlier.remark("these mappings are replaced by later ones")));
            }
            _ => warnings.push(entry.unknown()),
        }
    }
    let mut rules = Rules::new(defaults.options.shape(&Options::default(), ""), defaults.unordered);
    for node in written.map_or(Ok(&[][..]), Node::items)? {
        let (matcher, kind, rule) = Draft::read(node, warnings)?.finish(node, &defaults, warnings)?;
        rules.push(matcher, kind, rule);
    }
    Ok(rules)
}

impl Defaults {
    fn read(&mut self, node: &Node, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
        for entry in node.filled()? {
            match entry.key.as_str() {
                "match_type" => self.is_regex = entry.choice(&IS_REGEX)?.unwrap_or_default(),
                "glob_disable_ordering" => self.unordered = entry.flag()?,
                _ => self.options.read(entry, warnings)?,
            }
        }
        Ok(())
    }
}

impl<'a> Draft<'a> {
    fn read(node: &'a Node, warnings: &mut Vec<Remark>) -> Result<Draft<'a>, Remark> {
        let mut draft = Draft::default();
        for entry in node.filled().map_err(|_| node.remark("a rule must be a map, with a match and a name"))? {
            match entry.key.as_str() {
                "match" => draft.pattern = Some(entry),
                "match_type" => draft.is_regex = Some(entry.choice(&IS_REGEX)?.unwrap_or_default()),
                "match_metric_type" => draft.kind = entry.choice(&KINDS)?,
                "name" => draft.name = Some(entry),
                "labels" => draft.labels.extend(entry.entries()?.iter().map(|label| (label.key.as_str(), label))),
                "honor_labels" => draft.honor_labels = entry.flag()?,
                "action" => draft.drops = entry.choice(&DROPS)?.unwrap_or_default(),
                "scale" => draft.scale = Some(entry.number("a finite number", f64::is_finite)?),
                "help" => draft.help = entry.text()?,
                _ => draft.options.read(entry, warnings)?,
            }
        }
        Ok(draft)
    }

    fn finish(
        self,
        node: &Node,
        defaults: &Defaults,
        warnings: &mut Vec<Remark>,
    ) -> Result<(Matcher, Option<Kind>, Rule), Remark> {
        let pattern = self.pattern.ok_or_else(|| node.remark("the rule has no match; give it a glob or a regex"))?;
        let text = pattern.text()?;
        let matcher = if self.is_regex.unwrap_or(defaults.is_regex) {
            Matcher::Regex(go_regex::compile(text).map_err(|cause| pattern.remark(cause))?)
        } else {
            Matcher::Glob(glob::count_stars(text).map_err(|cause| pattern.remark(cause))?)
        };
        let groups = match &matcher {
            Matcher::Regex(regex) => Groups::Regex(regex),
            Matcher::Glob(stars) => Groups::Stars(*stars),
        };
        let mut template = |node: &Node| {
            let (template, unknown) = Template::parse(node.text()?, groups);
            warnings.extend(unknown.iter().map(|reference| {
                node.remark(format!("{reference} names no part of the match, so it is empty; ${{1}}_x is $1, then _x"))
            }));
            Ok(template)
        };
        let name = match self.name {
            _ if self.drops => None,
            Some(name) => Some(checked_name(name, template(name)?)?),
            None => return Err(node.remark("the rule has no name; give it one, or action: drop")),
        };
        let labels = self.labels.values().map(|label| Ok((checked_label(label)?, template(label)?)));
        let labels = labels.collect::<Result<_, Remark>>()?;
        self.options.check_observer(&defaults.options).map_err(|cause| node.remark(cause))?;
        let shape = Arc::new(self.options.shape(&defaults.options, self.help));
        let (honor_labels, scale) = (self.honor_labels, self.scale.unwrap_or(1.0));
        Ok((matcher, self.kind, Rule { pattern: text.into(), name, labels, honor_labels, scale, shape }))
    }
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn starts_well(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
}

fn checked_name(node: &Node, template: Template) -> Result<Template, Remark> {
    if starts_well(node.text()?) && template.literals().all(is_word) {
        Ok(template)
    } else {
        Err(node.must_be("letters, digits, _ and references such as ${1}, with no digit first"))
    }
}

/// The label's key.
fn checked_label(node: &Node) -> Result<String, Remark> {
    if !starts_well(&node.key) || !is_word(&node.key) {
        Err(node.remark(format!("the label {:?} must be letters, digits and _, with no digit first", node.key)))
    } else if node.text()?.contains(char::is_control) {
        Err(node.must_be("text without line breaks or other control characters"))
    } else {
        Ok(node.key.clone())
    }
}
