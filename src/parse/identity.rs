//! A line's name and tags, from any of the five dialects. This runs only for lines that are not cached.

use std::borrow::Cow;

use super::separators::for_each_tag;
use super::{MetricLine, Reason};
use crate::model::{Tags, sort_tags};
use crate::settings::Limits;

#[derive(Debug, PartialEq)]
pub struct Identity<'a> {
    pub name: Cow<'a, str>,
    /// Sorted by key, each key once.
    pub tags: Tags<'a>,
}

#[inline]
pub fn identity<'a>(line: &MetricLine<'a>, limits: &Limits) -> Result<Identity<'a>, Reason> {
    if line.tags.iter().chain([&line.head]).chain(&line.host).any(|text| has_control(text)) {
        return Err(Reason::ControlCharacter);
    }
    let mut tags = Tags::new();
    tags.extend(line.host.map(|host| ("host", host)));
    let name = if line.is_service_check { line.head.into() } else { split_head(line.head, &mut tags) };
    for field in &line.tags {
        split_tags(field, *b",:", |key, value| {
            let key = key.strip_prefix('#').unwrap_or(key);
            // Datadog's clients add these for its agent, which removes them. One of them is a pod's id.
            if !key.is_empty() && !key.starts_with("dd.internal.") {
                tags.push((key, value));
            }
        });
    }
    sort_tags(&mut tags);
    if name.is_empty() {
        Err(Reason::NoName)
    } else if name.len() > limits.name.bytes() {
        Err(Reason::NameTooLong)
    } else if tags.len() > limits.tags {
        Err(Reason::TooManyTags)
    } else {
        Ok(Identity { name, tags })
    }
}

/// A name with tags in it, in its three parts.
struct TaggedName<'a> {
    before: &'a str,
    /// The character that starts the tags.
    opener: u8,
    tags: &'a str,
    /// Only SignalFx's brackets can have more of the name after them.
    after: &'a str,
}

/// A separator starts tags only where a `=` follows it: `queue[3]` and `C#` are plain names.
fn find_tags(head: &str) -> Option<TaggedName<'_>> {
    for (index, opener) in head[..memchr::memrchr(b'=', head.as_bytes())?].match_indices([',', '#', ';', '[']) {
        let (before, rest, opener) = (&head[..index], &head[index + 1..], opener.as_bytes()[0]);
        if opener != b'[' {
            // SignalFx's tags without their opening bracket stay in the name, as do those without the closing one.
            let lacks_bracket = before.contains('=') && rest.contains(']') && !head.contains('[');
            return (!lacks_bracket).then_some(TaggedName { before, opener, tags: rest, after: "" });
        }
        let (tags, after) = rest.split_once(']')?;
        if tags.contains('=') {
            return Some(TaggedName { before, opener, tags, after });
        }
    }
    None
}

/// Whether the name has tags that no bracket closes, so that whatever follows may be part of them.
pub(super) fn ends_in_tags(head: &str) -> bool {
    find_tags(head).is_some_and(|found| found.opener != b'[')
}

fn split_head<'a>(head: &'a str, tags: &mut Tags<'a>) -> Cow<'a, str> {
    let Some(found) = find_tags(head) else { return head.into() };
    split_tags(found.tags, if found.opener == b';' { *b";=" } else { *b",=" }, |key, value| tags.push((key, value)));
    if found.after.is_empty() { found.before.into() } else { [found.before, found.after].concat().into() }
}

fn split_tags<'a>(text: &'a str, separators: [u8; 2], mut take: impl FnMut(&'a str, &'a str)) {
    for_each_tag(text.as_bytes(), separators, |tag, key_end| {
        let (key, value) = (&text[tag.start..key_end], text.get(key_end + 1..tag.end).unwrap_or("true"));
        if !key.is_empty() && !value.is_empty() {
            take(key, value);
        }
    });
}

/// Checks for printable ASCII first. That loop has no early exit, so the compiler vectorises it.
fn has_control(text: &str) -> bool {
    !text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~')) && text.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Series};
    use crate::parse::{Parsed, parse};

    #[test]
    fn reads_each_dialect() {
        for (line, expected) in [
            ("a,k=v,x=y:1|c|#x:z", "a{k=v,x=z}"),
            ("a#k=v,flag:1|c", "a{flag=true,k=v}"),
            ("a;k=v,w;x=y:1|c", "a{k=v,w,x=y}"),
            ("a.[k=v]b:1|c", "a.b{k=v}"),
            ("queue[3],k=v:1|c", "queue[3]{k=v}"),
            ("C#, F#:1|c", "C#, F#"),
            ("a=b:1|c|#k:v|#j:w", "a=b{j=w,k=v}"),
            ("_sc|a,k=v|0", "a,k=v"),
        ] {
            let Ok(Parsed::Metric(parsed)) = parse(line.as_bytes()) else { panic!("{line}") };
            let found = identity(&parsed, &Limits::default()).unwrap();
            assert_eq!(Series::new(&found.name, Kind::Counter, &found.tags).to_string(), expected);
        }
    }
}
