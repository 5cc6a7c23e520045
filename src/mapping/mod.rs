//! From a name and tags as sent to the series that is stored, and how it shows on `/metrics`.
//! The aggregator caches the result, so this does not run for each line.

mod file;
mod glob;
mod metric_config;
mod node;
mod options;
mod rule;
mod sanitise;
mod stored;
mod template;
mod yaml;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use metric_config::{MetricConfig, Observer};
pub use node::Diagnostic;
pub use sanitise::{is_sanitised, sanitise};

use crate::model::{Kind, Series};
use crate::parse::{Identity, Reason};
use crate::settings::{Settings, TagRule};
use rule::Rules;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the mapping file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("bad mapping file {}, {diagnostic}", path.display())]
    Invalid { path: PathBuf, diagnostic: Diagnostic },
    #[error("a [[tags]] rule renames {from:?} to {to:?}; give a key that is not empty and has no control character")]
    Rename { from: String, to: String },
    #[error(
        "a [[tags]] rule has the name {0:?}; give one that is not empty, and has no control character and no more stars than match"
    )]
    Name(String),
}

#[derive(Debug, Default)]
pub struct Mapping {
    tag_rules: Vec<TagRule>,
    rules: Rules,
    warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Resolved {
    /// `None` if a rule drops it.
    pub series: Option<Series>,
    /// The `match` of the rule that applied.
    pub rule: Option<Arc<str>>,
    /// Multiplies each value, after a mapped `ms` has become seconds.
    pub scale: f64,
    pub config: Arc<MetricConfig>,
}

impl Mapping {
    /// Takes the tag rules, and reads the mapping file if there is one.
    pub fn load(settings: &Settings) -> Result<Mapping, Error> {
        let mut renames = settings.tags.iter().flat_map(|rule| &rule.rename);
        if let Some((from, to)) = renames.find(|(_, to)| to.is_empty() || to.contains(char::is_control)) {
            return Err(Error::Rename { from: from.clone(), to: to.clone() });
        }
        for (names, name) in settings.tags.iter().filter_map(|rule| Some((&rule.names, rule.name.as_ref()?))) {
            let text = String::from(name.clone());
            if text.is_empty() || text.contains(char::is_control) || name.parts().len() > names.parts().len() {
                return Err(Error::Name(text));
            }
        }
        let (rules, warnings) = settings.mapping.as_deref().map(read).transpose()?.unwrap_or_default();
        Ok(Mapping { tag_rules: settings.tags.clone(), rules, warnings })
    }

    /// The rules of the mapping file.
    pub fn rule_count(&self) -> usize {
        self.rules.all.len()
    }

    /// What loaded but is probably a mistake, each with its file and line.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn resolve(&self, sent: &Identity, kind: Kind) -> Result<Resolved, Reason> {
        let (tags, new_name) = (self.edit_tags(sent), self.new_name(&sent.name));
        let name = new_name.as_deref().unwrap_or(&sent.name);
        let Some((rule, captures)) = self.rules.find(name, kind) else {
            let series = Some(Series::new(name, kind, &tags));
            return Ok(Resolved { series, rule: None, scale: 1.0, config: self.rules.unmapped.clone() });
        };
        let series = rule.apply(&captures, kind, &tags)?;
        Ok(Resolved { series, rule: Some(rule.pattern.clone()), scale: rule.scale, config: rule.config.clone() })
    }

    /// What becomes of a series that an earlier mapping made. One that no rule had matched is as it was
    /// sent, and is mapped anew. Any other needs its rule unchanged. `None` if it would not be made now.
    pub fn resolve_saved(&self, series: &Series, rule_id: u32) -> Option<Resolved> {
        let rule = if rule_id == 0 { None } else { Some(self.rules.with_id(rule_id)?) };
        let is_label = |key: &str| rule.is_some_and(|rule| rule.labels.iter().any(|label| label.0 == key));
        let saved =
            Identity { name: series.name().into(), tags: series.tags().filter(|tag| !is_label(tag.0)).collect() };
        if *self.edit_tags(&saved) != *saved.tags || self.new_name(&saved.name).is_some_and(|name| name != saved.name) {
            return None;
        }
        let Some(rule) = rule else { return self.resolve(&saved, series.kind()).ok() };
        let (series, config) = (Some(series.clone()), rule.config.clone());
        Some(Resolved { series, rule: Some(rule.pattern.clone()), scale: 1.0, config })
    }

    /// That of the last rule that gives one.
    fn new_name(&self, sent: &str) -> Option<String> {
        self.tag_rules
            .iter()
            .rev()
            .find_map(|rule| rule.names.rewrite(sent, rule.name.as_ref()?))
            .filter(|name| !name.is_empty())
    }

    /// A renamed tag goes last, so that it wins over one that was sent under its new key.
    fn edit_tags<'a>(&'a self, sent: &'a Identity) -> Cow<'a, [(&'a str, &'a str)]> {
        let mut edited = Cow::from(&sent.tags[..]);
        for rule in self.tag_rules.iter().filter(|rule| rule.names.matches(&sent.name)) {
            let tags = edited.to_mut();
            tags.retain(|tag| !rule.drop.iter().any(|keys| keys.matches(tag.0)));
            tags.sort_by_key(|tag| rule.rename.contains_key(tag.0));
            for tag in tags {
                tag.0 = rule.rename.get(tag.0).map_or(tag.0, String::as_str);
            }
        }
        edited
    }
}

fn read(path: &Path) -> Result<(Rules, Vec<String>), Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
    let text = str::from_utf8(&bytes).map_err(|error| Diagnostic {
        line: memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1,
        cause: "the text is not UTF-8; save it as that".into(),
    });
    let mut warnings = Vec::new();
    let rules = text.and_then(|text| file::read(text, &mut warnings));
    let rules = rules.map_err(|diagnostic| Error::Invalid { path: path.into(), diagnostic })?;
    // A warning inside a YAML anchor is repeated for each alias of it.
    warnings.sort();
    warnings.dedup();
    Ok((rules, warnings.iter().map(|warning| format!("mapping file {}, {warning}", path.display())).collect()))
}
