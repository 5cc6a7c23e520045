//! From a name and tags as sent to the series that is stored, and its shape on `/metrics`.
//! It runs once for each spelling of a series, never for each line.

mod sanitise;
mod shape;

use std::path::PathBuf;
use std::sync::Arc;

pub use sanitise::sanitise;
pub use shape::{Observer, Shape};

use crate::model::{Kind, Series};
use crate::parse::{Identity, Reason, Tags};
use crate::settings::{Settings, TagRule};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the mapping file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
}

#[derive(Debug, Default)]
pub struct Mapping {
    tag_rules: Vec<TagRule>,
    unmapped: Arc<Shape>,
}

#[derive(Debug)]
pub struct Resolved {
    /// `None` if a rule drops it.
    pub series: Option<Series>,
    /// The `match` of the rule that applied.
    pub rule: Option<Arc<str>>,
    /// Multiplies each value, after a mapped `ms` has become seconds.
    pub scale: f64,
    pub shape: Arc<Shape>,
}

impl Mapping {
    /// Takes the tag rules, and reads the mapping file if there is one.
    pub fn load(settings: &Settings) -> Result<Mapping, Error> {
        Ok(Mapping { tag_rules: settings.tags.clone(), ..Mapping::default() })
    }

    pub fn resolve(&self, sent: &Identity, kind: Kind) -> Result<Resolved, Reason> {
        let tags = self.edit_tags(sent);
        let series = Some(Series::new(&sent.name, kind, &tags));
        Ok(Resolved { series, rule: None, scale: 1.0, shape: self.unmapped.clone() })
    }

    /// A renamed tag goes last, so that it wins over one that was sent under its new key.
    fn edit_tags<'a>(&'a self, sent: &'a Identity) -> Tags<'a> {
        let mut tags = Tags::from_iter(sent.tags.iter().map(|tag| (tag.0, tag.1)));
        for rule in self.tag_rules.iter().filter(|rule| rule.names.matches(&sent.name)) {
            tags.retain(|tag| !rule.drop.iter().any(|keys| keys.matches(tag.0)));
            tags.sort_by_key(|tag| rule.rename.contains_key(tag.0));
            for tag in &mut tags {
                tag.0 = rule.rename.get(tag.0).map_or(tag.0, String::as_str);
            }
        }
        tags
    }
}
