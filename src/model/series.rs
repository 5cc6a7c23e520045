//! A series' identity: a name, a type and sorted tags, held as one string.
//!
//! The string is `name 01 type (01 key 02 value)*`. Names and tags hold no control characters, so
//! nothing needs escaping, and byte order is order by name, then type, then tags.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

const PART: char = '\x01';
const VALUE: char = '\x02';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Counter,
    Gauge,
    Set,
    Timer,
}

impl Kind {
    pub const ALL: [Kind; 4] = [Kind::Counter, Kind::Gauge, Kind::Set, Kind::Timer];

    pub fn name(self) -> &'static str {
        ["counter", "gauge", "set", "timer"][self as usize]
    }

    pub(super) fn letter(self) -> u8 {
        self.name().as_bytes()[0]
    }

    #[inline]
    pub(super) fn from_letter(letter: u8) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.letter() == letter)
    }

    /// Timers and sets are sketches, which grow with their samples.
    pub fn is_sketch(self) -> bool {
        matches!(self, Kind::Set | Kind::Timer)
    }
}

pub type Tags<'a> = smallvec::SmallVec<[(&'a str, &'a str); 8]>;

/// Keys differ early, so a loop beats a call to `memcmp`.
#[inline]
fn compare_keys(one: &str, other: &str) -> Ordering {
    one.bytes()
        .zip(other.bytes())
        .find(|pair| pair.0 != pair.1)
        .map_or(one.len().cmp(&other.len()), |pair| pair.0.cmp(&pair.1))
}

#[inline]
fn are_sorted<K: AsRef<str>, V>(tags: &[(K, V)]) -> bool {
    tags.is_sorted_by(|one, next| compare_keys(one.0.as_ref(), next.0.as_ref()).is_lt())
}

/// By key. Of tags with the same key, the last is kept.
pub fn sort_tags(tags: &mut Tags) {
    if !are_sorted(tags) {
        tags.reverse();
        tags.sort_by(|one, other| compare_keys(one.0, other.0));
        tags.dedup_by(|next, one| compare_keys(one.0, next.0).is_eq());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Series<S = Box<str>>(S);

impl Series {
    /// Of tags with the same key, the last wins.
    pub fn new<K: AsRef<str>, V: AsRef<str>>(name: &str, kind: Kind, tags: &[(K, V)]) -> Series {
        let pairs = tags.iter().map(|(key, value)| (key.as_ref(), value.as_ref()));
        if !are_sorted(tags) {
            let mut sorted: Tags = pairs.collect();
            sort_tags(&mut sorted);
            return Series::new(name, kind, &sorted);
        }
        let length = pairs.clone().map(|(key, value)| key.len() + value.len() + 2).sum::<usize>();
        let mut text = String::with_capacity(name.len() + 2 + length);
        text.push_str(name);
        text.extend([PART, kind.letter().into()]);
        for (key, value) in pairs {
            text.push(PART);
            text.push_str(key);
            text.push(VALUE);
            text.push_str(value);
        }
        Series(text.into())
    }

    pub fn untagged(name: &str, kind: Kind) -> Series {
        Series::new::<&str, &str>(name, kind, &[])
    }

    /// What the text of every series with exactly this name starts with.
    pub fn prefix_of(name: &str) -> String {
        format!("{name}{PART}")
    }

    /// The name, if this is what [`Series::prefix_of`] gave.
    pub fn name_of_prefix(prefix: &str) -> Option<&str> {
        prefix.strip_suffix(PART)
    }

    /// What the text of every series contains that has this tag, with a value that starts with `value`.
    pub fn tag_text(key: &str, value: &str) -> String {
        format!("{PART}{key}{VALUE}{value}")
    }

    /// What the text of every series contains that has a tag whose value starts with this.
    pub fn value_text(value: &str) -> String {
        format!("{VALUE}{value}")
    }

    /// For a `text` that has the key of a [`Series::tag_text`] with another value: a later text, such that
    /// none between the two contains it either.
    pub fn skip_towards(text: &str, tag_text: &str) -> Option<String> {
        let key = &tag_text[..=tag_text.find(VALUE).filter(|_| tag_text.starts_with(PART))?];
        let (before, own) = text.split_at(text.find(key)?);
        Some(if own < tag_text { [before, tag_text].concat() } else { format!("{before}{key}{}", char::MAX) })
            .filter(|next| &**next > text)
    }
}

impl<S: AsRef<str>> Series<S> {
    /// Takes back what [`Series::text`] gave.
    pub fn from_text(text: S) -> Series<S> {
        Series(text)
    }

    pub fn text(&self) -> &str {
        self.0.as_ref()
    }

    pub fn borrowed(&self) -> Series<&str> {
        Series(self.text())
    }

    pub fn owned(&self) -> Series {
        Series(self.text().into())
    }

    fn split(&self) -> (&str, &str) {
        let text = self.text();
        memchr::memchr(PART as u8, text.as_bytes()).map_or((text, ""), |at| (&text[..at], &text[at + 1..]))
    }

    pub fn name(&self) -> &str {
        self.split().0
    }

    pub fn kind(&self) -> Kind {
        self.split().1.bytes().next().and_then(Kind::from_letter).unwrap_or(Kind::Counter)
    }

    /// The start of its text, which all series of its name and type share.
    pub fn name_and_kind(&self) -> &[u8] {
        &self.text().as_bytes()[..self.text().len().min(self.name().len() + 2)]
    }

    pub fn has_tags(&self) -> bool {
        self.split().1.len() > 1
    }

    /// Sorted by key.
    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.split().1.split(PART).filter_map(|tag| tag.split_once(VALUE))
    }

    /// The series that takes this one's samples when a limit leaves no room for it.
    pub fn overflow(&self) -> Series {
        Series::new(self.name(), self.kind(), &[("overflow", "true")])
    }
}

/// `name{key=value,…}`, for messages.
impl<S: AsRef<str>> fmt::Display for Series<S> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())?;
        let tags: Vec<String> = self.tags().map(|(key, value)| format!("{key}={value}")).collect();
        if tags.is_empty() { Ok(()) } else { write!(out, "{{{}}}", tags.join(",")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_sorted_and_the_last_repeat_wins() {
        let series = Series::new("a", Kind::Timer, &[("z", "1"), ("b", "2"), ("z", "3")]);
        assert_eq!((series.name(), series.kind()), ("a", Kind::Timer));
        assert_eq!(series.tags().collect::<Vec<_>>(), [("b", "2"), ("z", "3")]);
    }
}
