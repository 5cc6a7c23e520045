//! How an id is written: text with one `{}` or `{:08}`, in which `{{` and `}}` stand for braces.

use super::Error;

const LONGEST: usize = 128;
const WIDEST: usize = 32;

pub(super) struct Format {
    before: String,
    width: usize,
    after: String,
}

impl Format {
    pub fn parse(text: &str) -> Result<Format, Error> {
        Format::read(text).filter(|_| text.len() <= LONGEST).ok_or_else(|| {
            Error::Invalid(format!(
                "format must be at most {LONGEST} bytes with one {{}}, or one such as {{:08}} for up to {WIDEST} digits; write other braces twice"
            ))
        })
    }

    fn read(text: &str) -> Option<Format> {
        let (before, rest) = literal(text);
        let (place, rest) = rest.strip_prefix('{')?.split_once('}')?;
        let width = match place.strip_suffix('d').filter(|_| place.starts_with(':')).unwrap_or(place) {
            "" | ":" => 0,
            padded => padded.strip_prefix(":0")?.parse().ok().filter(|width| *width <= WIDEST)?,
        };
        let (after, rest) = literal(rest);
        rest.is_empty().then_some(Format { before, width, after })
    }

    pub fn apply(&self, id: i64) -> String {
        format!("{}{id:0width$}{}", self.before, self.after, width = self.width)
    }
}

/// The text up to the first lone brace, and the rest.
fn literal(mut rest: &str) -> (String, &str) {
    let mut text = String::new();
    while let Some(next) = rest.chars().next() {
        let length = match next {
            '{' | '}' if rest[1..].starts_with(next) => 2,
            '{' | '}' => break,
            _ => next.len_utf8(),
        };
        text.push(next);
        rest = &rest[length..];
    }
    (text, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pads_and_never_cuts() {
        for (text, id) in [("ORDER-{:08}", "ORDER-00000123"), ("{:02d}é", "123é"), ("{{{}}}", "{123}")] {
            assert_eq!(Format::parse(text).unwrap().apply(123), id);
        }
        for text in ["", "none", "{}{}", "{", "}{}", "{:8}", "{:x}", "{:033}", "{{}}", "{d}"] {
            assert!(Format::parse(text).is_err(), "{text}");
        }
    }
}
