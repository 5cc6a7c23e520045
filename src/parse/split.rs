//! Where a name, a set's member and a list of tags end. Clients escape nothing, so each of them may
//! hold the colons and bars that also separate the parts of a line.

use super::identity::ends_in_tags;

/// The longest word that starts a field, as `card` does in `|card:low`.
const FIELD_WORD_BYTES: usize = 8;

/// Where the values start in `text`, which is a line up to the bar before its type, and has a colon.
/// They are the run of numbers at its end. A number gone wrong belongs to the run, and so rejects the line.
pub(super) fn values_start(text: &str) -> usize {
    let mut colons = memchr::memrchr_iter(b':', text.as_bytes());
    let last = colons.next().unwrap_or_default();
    let mut first = last;
    for colon in colons {
        if !is_meant_as_number(&text[colon + 1..first]) {
            break;
        }
        first = colon;
    }
    // A tag's value may end in a number, such as a port.
    if first != last && ends_in_tags(&text[..last]) { last + 1 } else { first + 1 }
}

/// Also true for `NaN`, `1,5` and nothing at all.
fn is_meant_as_number(text: &str) -> bool {
    let text = text.trim_ascii();
    let is_float = |text: &str| text.parse::<f64>().is_ok();
    text.is_empty() || is_float(text) || text.contains(',') && is_float(&text.replace(',', ""))
}

/// The length of the set member that starts `text` and holds a bar, if a later `|s` makes it one.
pub(super) fn member_with_bars(text: &str) -> Option<usize> {
    let mut pieces = text.split('|');
    let (first, second) = (pieces.next()?, pieces.next()?);
    // Two lines without a newline between them, such as `a:1|cb:x|s`, must not pass for one.
    let is_glued = second.contains(':') && (second.starts_with('s') || is_meant_as_number(first));
    if is_glued || second == "s" {
        return None;
    }
    let mut end = first.len();
    for piece in [second].into_iter().chain(pieces).take_while(|piece| !piece.starts_with(['#', '@'])) {
        if piece == "s" || piece.starts_with("s:") {
            return Some(end);
        }
        end += 1 + piece.len();
    }
    None
}

/// Splits the text after `|#` where its tags end: at the first bar that starts a field.
pub(super) fn tags(text: &str) -> (&str, &str) {
    let is_end = |bar: &usize| is_field(&text.as_bytes()[bar + 1..]);
    let (tags, rest) = text.split_at(memchr::memchr_iter(b'|', text.as_bytes()).find(is_end).unwrap_or(text.len()));
    // Bars at the end are empty fields, unless the tags hold others, as in `inbound|80||`.
    let trimmed = tags.trim_end_matches('|');
    (if trimmed.len() < tags.len() && trimmed.contains('|') { tags } else { trimmed }, rest)
}

/// Whether `text` starts with something that is shaped like a field.
pub(super) fn is_field(text: &[u8]) -> bool {
    let word = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    match text {
        [b'@' | b'#', ..] => true,
        bytes if (1..=FIELD_WORD_BYTES).contains(&word) && bytes.get(word) == Some(&b':') => true,
        // A timestamp with a fraction is a field too. As a tag it would make a series of each line.
        [b'T', time @ ..] => {
            time.iter().take_while(|byte| **byte != b'|').all(|byte| byte.is_ascii_digit() || b"+-.".contains(byte))
        }
        _ => false,
    }
}
