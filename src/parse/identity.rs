//! A line's name and tags, from any of the five dialects. This runs once for each spelling.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Line, Reason};
use crate::settings::Limits;

pub type Tags<'a> = SmallVec<[(&'a str, &'a str); 16]>;

#[derive(Debug, PartialEq)]
pub struct Identity<'a> {
    pub name: Cow<'a, str>,
    /// Sorted by key, each key once.
    pub tags: Tags<'a>,
}

pub fn identity<'a>(line: &Line<'a>, limits: &Limits) -> Result<Identity<'a>, Reason> {
    if line.tags.iter().chain([&line.head]).any(|text| text.contains(char::is_control)) {
        return Err(Reason::ControlCharacter);
    }
    let mut tags = Tags::new();
    let name = if line.check { line.head.into() } else { split_head(line.head, &mut tags) };
    for field in &line.tags {
        read_tags(field, ',', ':', &mut tags);
    }
    tags.reverse();
    tags.sort_by_key(|tag| tag.0);
    tags.dedup_by_key(|tag| tag.0);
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

/// A separator starts tags only where a `=` follows it: `queue[3]` and `C#` are plain names.
fn split_head<'a>(head: &'a str, tags: &mut Tags<'a>) -> Cow<'a, str> {
    let Some(last_equals) = head.rfind('=') else { return head.into() };
    for (place, separator) in head[..last_equals].match_indices([',', '#', ';', '[']) {
        let (name, rest) = (&head[..place], &head[place + 1..]);
        if separator != "[" {
            read_tags(rest, if separator == ";" { ';' } else { ',' }, '=', tags);
            return name.into();
        }
        // SignalFx's brackets may stand anywhere in the name.
        match rest.split_once(']') {
            Some((inside, after)) if inside.contains('=') => {
                read_tags(inside, ',', '=', tags);
                return if after.is_empty() { name.into() } else { [name, after].concat().into() };
            }
            _ => {}
        }
    }
    head.into()
}

fn read_tags<'a>(text: &'a str, between: char, within: char, tags: &mut Tags<'a>) {
    let pairs = text.split(between).map(|tag| tag.split_once(within).unwrap_or((tag, "true")));
    tags.extend(pairs.filter(|(key, value)| !key.is_empty() && !value.is_empty()));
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
