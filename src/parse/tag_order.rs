//! Writes a line again with its tags in a fixed order, so that lines which differ only in that have one key.

use std::hash::{BuildHasher, Hasher};

use super::ScannedLine;
use super::separators::for_each_tag;
use super::split::is_field;

const MAX_TAGS: usize = 32;

/// Appends the line and a newline, with its first field of tags in order of their keys' hashes. False, with
/// nothing appended, if it has no such field, or if another order might change its meaning.
pub fn push_with_ordered_tags(scanned: &ScannedLine, out: &mut Vec<u8>) -> bool {
    let Some((before, tags, after)) = split_around_tags(scanned) else { return false };
    let (mut found, mut hashes, mut count, mut is_plain) = ([&[][..]; MAX_TAGS], [i32::MAX; MAX_TAGS], 0, true);
    for_each_tag(tags, *b",:", |tag, key_end| {
        let key = &tags[tag.start..key_end];
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        hasher.write(key.strip_prefix(b"#").unwrap_or(key));
        (found[count % MAX_TAGS], hashes[count % MAX_TAGS]) = (&tags[tag.clone()], hasher.finish() as i32);
        // Padding would be trimmed from the tag that ends the line.
        is_plain &= tags[tag].last().is_some_and(u8::is_ascii_graphic);
        count += 1;
    });
    if !is_plain || !(2..=MAX_TAGS).contains(&count) {
        return false;
    }
    // Counting the lower hashes has no branch to mispredict, unlike a sort.
    let (mut order, mut ranks) = ([0u8; MAX_TAGS], 0u32);
    for (position, hash) in (0..).zip(&hashes[..count]) {
        let rank = hashes.iter().map(|other| u32::from(other < hash)).sum::<u32>();
        (order[rank as usize % MAX_TAGS], ranks) = (position, ranks | 1 << rank);
    }
    // Of two tags with the same key, the later wins.
    if ranks.count_ones() as usize != count {
        return false;
    }
    out.extend_from_slice(before);
    for position in &order[..count] {
        out.extend_from_slice(found[usize::from(*position)]);
        out.push(b',');
    }
    out.pop();
    out.extend_from_slice(after);
    out.push(b'\n');
    true
}

/// `None` for tags that hold a bar.
fn split_around_tags<'a>(scanned: &ScannedLine<'a>) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
    let value_end = scanned.key()?.0.len() + scanned.value().len();
    let start = value_end + scanned.line[value_end..].windows(2).position(|pair| pair == b"|#")? + 2;
    let (before, rest) = scanned.line.split_at(start);
    let (tags, after) = rest.split_at(memchr::memchr(b'|', rest).unwrap_or(rest.len()));
    after.get(1..).is_none_or(is_field).then_some((before, tags, after))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::{MetricLine, Parsed, Scanner, identity, parse};

    fn ordered(line: &str) -> Option<String> {
        let mut out = Vec::new();
        let has_written = push_with_ordered_tags(&Scanner::new(line.as_bytes()).next_group()?[0], &mut out);
        assert_eq!(has_written, out.pop() == Some(b'\n'));
        has_written.then(|| String::from_utf8(out).unwrap())
    }

    fn meaning(line: &str) -> String {
        match parse(line.as_bytes()) {
            Ok(Parsed::Metric(line)) => {
                let found = identity(&line, &Default::default());
                format!("{found:?} {:?}", MetricLine { tags: Default::default(), ..line.clone() })
            }
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn every_order_gives_the_same_line() {
        let (mut random, mut tags) = (fastrand::Rng::with_seed(1), Vec::from_iter((0..32).map(|n| format!("k{n}:v"))));
        let line = |tags: &[String]| ordered(&format!("a:1|c|@0.5|#{}|c:abc", tags.join(","))).unwrap();
        let first = line(&tags);
        for _ in 0..20 {
            random.shuffle(&mut tags);
            assert_eq!(line(&tags), first);
        }
    }

    #[test]
    fn no_line_changes_its_meaning() {
        let starts =
            ["a:1|c|#", "a,k=v:1:2|ms|@0.1|#", "a:x|y|s|#", "a:b|#", "_sc|a|0|h:x|#", "_sc|a:1|#", "a:1|g:2|#"];
        let pieces =
            ["a", "b", "k", "z:1", ",", ",", ",a:", ",#", ":", " ", "é", "\u{feff}", "|", "|#", "|c:", "|T1", "|s"];
        let (mut random, mut changed) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..100_000 {
            let mut line = String::from(*random.choice(&starts).unwrap());
            (0..random.usize(..9)).for_each(|_| line.push_str(random.choice(&pieces).unwrap()));
            if let Some(other) = ordered(&line).filter(|other| *other != line) {
                assert_eq!(meaning(&other), meaning(&line), "{line:?} and {other:?}");
                changed += 1;
            }
        }
        assert!(changed > 1000, "{changed}");
    }
}
