//! The name of every key of history.
//!
//! A series' keys end in a bucket's digits, `:head`, `:block` or `:current`, and in format 1 also in
//! `:gauge`, `:timer` or `:set`. No other key does, so no name or tag can forge another key.
//!
//! A partition is a group of series that share a slot, and with it a marker for each writer. Cluster
//! has 1,024, each with its number as a hash tag; any other server has one.

use std::sync::LazyLock;

use crate::history::block::BlockId;
use crate::model::{Bucket, Kind, Series, Step};
pub(super) use crate::store::redis::Partition;
use crate::store::redis::partition_count;

pub(super) struct Keys {
    prefix: String,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, PartialEq)]
pub(super) enum ParsedKey {
    Plain(Series, Bucket),
    Block(Series, BlockId),
    /// A head, or a gauge's present value.
    Undated(Series),
}

impl ParsedKey {
    pub fn series(&self) -> Series<&str> {
        let (ParsedKey::Plain(series, _) | ParsedKey::Block(series, _) | ParsedKey::Undated(series)) = self;
        series.borrowed()
    }
}

/// Names the keys of one series.
#[derive(Clone)]
pub(super) struct SeriesKeys {
    stem: String,
    pub kind: Kind,
    pub partition: usize,
    pub slot: u16,
}

impl SeriesKeys {
    pub fn stem(&self) -> &str {
        &self.stem
    }

    pub fn head(&self) -> String {
        [&self.stem, Keys::head_suffix(self.kind)].concat()
    }

    pub fn current(&self) -> String {
        [&self.stem, Keys::CURRENT_SUFFIX].concat()
    }

    pub fn block(&self, id: BlockId) -> String {
        format!("{}:{}:block", self.stem, block_name(id))
    }

    /// `suffix` is from [`Keys::bucket_suffix`]. Only in format 1 did other types than counters have these.
    pub fn plain(&self, suffix: &str) -> String {
        let mut key = String::new();
        self.write_plain(suffix, &mut key);
        key
    }

    /// Writes that key over `key`.
    pub fn write_plain(&self, suffix: &str, key: &mut String) {
        key.clone_from(&self.stem);
        key.extend([suffix, Keys::kind_suffix(self.kind)]);
    }
}

pub(super) fn block_name(id: BlockId) -> String {
    format!("{}:{}:{}", id.kind.name(), id.step.name(), id.window)
}

pub(super) fn parse_block_name(name: &str) -> Option<BlockId> {
    let (rest, window) = name.rsplit_once(':')?;
    let (kind, step) = rest.split_once(':')?;
    Some(BlockId { kind: kind_named(kind)?, step: step_named(step)?, window: window.parse().ok()? })
}

fn kind_named(name: &str) -> Option<Kind> {
    Kind::ALL.into_iter().find(|kind| kind.name() == name)
}

fn step_named(name: &str) -> Option<Step> {
    Step::ALL.into_iter().find(|step| step.name() == name)
}

impl Keys {
    pub fn new(prefix: &str, cluster: bool) -> Keys {
        let partitions = if cluster {
            Partition::tagged(prefix, partition_count(true))
        } else {
            vec![Partition::new(format!("{prefix}:"))]
        };
        Keys { prefix: prefix.into(), partitions }
    }

    /// What a key holds, if its name is that of a series' key. A key's name may also fit by chance.
    pub fn parse(&self, key: &str) -> Option<ParsedKey> {
        let mut rest = key.strip_prefix(&self.prefix)?.strip_prefix(':')?;
        if self.partitions.len() > 1 {
            rest = rest.strip_prefix('{')?.split_once("}:")?.1;
        }
        if let Some(stem) = rest.strip_suffix(Keys::CURRENT_SUFFIX) {
            return Some(ParsedKey::Undated(parse_stem(stem, Kind::Gauge)));
        } else if let Some((stem, kind)) = rest.strip_suffix(":head").and_then(|rest| rest.rsplit_once(':')) {
            return Some(ParsedKey::Undated(parse_stem(stem, kind_named(kind)?)));
        } else if let Some(rest) = rest.strip_suffix(":block") {
            let stem = rest.rsplitn(4, ':').nth(3)?;
            let id = parse_block_name(&rest[stem.len() + 1..])?;
            return Some(ParsedKey::Block(parse_stem(stem, id.kind), id));
        }

        // A counter's suffix is empty, so it is tried last.
        let typed = |kind| Some((kind, rest.strip_suffix(Keys::kind_suffix(kind))?));
        let (kind, rest) = Kind::ALL.into_iter().rev().find_map(typed)?;
        let (rest, label) = rest.rsplit_once(':')?;
        let (stem, step) = rest.rsplit_once(':')?;
        Some(ParsedKey::Plain(parse_stem(stem, kind), step_named(step)?.bucket_labelled(label)?))
    }

    pub fn of(&self, series: Series<&str>) -> SeriesKeys {
        let (partition, mut stem) = (self.partition_of(series), String::new());
        self.partitions[partition].stem(series, &mut stem);
        SeriesKeys { stem, kind: series.kind(), partition, slot: self.partitions[partition].slot }
    }

    /// A hash of the bytes in blocks, by [`block_name`].
    pub fn block_sizes(&self) -> String {
        format!("{}:block_sizes", self.prefix)
    }

    /// The index is in the slots of the first few partitions, so that a listing asks few keys.
    pub fn index_partitions(&self) -> &[Partition] {
        &self.partitions[..self.partitions.len().min(16)]
    }

    /// All series of one name are listed together.
    pub fn index_partition_of(&self, name: &str) -> usize {
        xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as usize % self.index_partitions().len()
    }

    pub fn partition_of(&self, series: Series<&str>) -> usize {
        if self.partitions.len() == 1 { 0 } else { cluster_partition(series.text()) }
    }

    /// What a bucket's key has after [`Partition::stem`].
    pub fn bucket_suffix(bucket: Bucket) -> String {
        format!(":{}:{}", bucket.step.name(), bucket.label())
    }

    /// What a bucket's key has after [`Keys::bucket_suffix`].
    fn kind_suffix(kind: Kind) -> &'static str {
        ["", ":gauge", ":set", ":timer"][kind as usize]
    }

    /// What the key of a head has after [`Partition::stem`].
    pub fn head_suffix(kind: Kind) -> &'static str {
        [":counter:head", ":gauge:head", ":set:head", ":timer:head"][kind as usize]
    }

    /// What the key of a gauge's present value has after [`Partition::stem`].
    pub const CURRENT_SUFFIX: &str = ":current";
}

impl Partition {
    /// The two orders of the index, which `lua/index.lua` explains.
    pub(super) fn index(&self) -> [String; 2] {
        ["series_by_text", "series_by_time"].map(|name| format!("{}{name}", self.start))
    }

    /// The key of each head, scored by the second in which it is due for compaction.
    pub(super) fn heads(&self) -> String {
        format!("{}heads", self.start)
    }

    /// Every series in order by text, and every series by its expiry.
    pub(super) fn format_1_index(&self) -> [String; 2] {
        ["index", "expiries"].map(|name| format!("{}{name}", self.start))
    }

    /// How far this partition has got with the store's edits.
    pub(super) fn mark(&self) -> String {
        format!("{}edit_mark", self.start)
    }

    /// A hash of what a rename has taken from this partition, and not yet delivered.
    pub(super) fn parcels(&self) -> String {
        format!("{}parcels", self.start)
    }

    pub(super) fn marker(&self, writer: u64) -> String {
        format!("{}{writer:016x}:marker", self.start)
    }

    /// Writes the start of a series' keys over `key`: its name, then `;key=value` for each tag.
    pub(super) fn stem(&self, series: Series<&str>, key: &mut String) {
        key.clone_from(&self.start);
        push_escaped(key, series.name(), b';');
        for (tag, value) in series.tags() {
            key.push(';');
            push_escaped(key, tag, b'=');
            key.push('=');
            push_escaped(key, value, b'=');
        }
    }
}

fn cluster_partition(text: &str) -> usize {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as usize % partition_count(true)
}

/// A series that no client can send, in the same partition as this one.
pub fn stand_in_for(series: Series<&str>) -> Series<&'static str> {
    static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (mut texts, mut candidates) =
            (vec![String::new(); partition_count(true)], (0..).map(|number| format!("\x03{number}")));
        for partition in 0..texts.len() {
            while texts[partition].is_empty()
                && let Some(text) = candidates.next()
            {
                let own = cluster_partition(&text);
                texts[own] = text;
            }
        }
        texts
    });
    Series::from_text(&TEXTS[cluster_partition(series.text())])
}

/// A backslash goes before each backslash, semicolon and `also`.
fn push_escaped(key: &mut String, text: &str, also: u8) {
    let mut from = 0;
    for position in memchr::memchr3_iter(b'\\', b';', also, text.as_bytes()) {
        key.extend([&text[from..position], "\\"]);
        from = position;
    }
    key.push_str(&text[from..]);
}

/// The inverse of [`Partition::stem`], without the partition's start.
fn parse_stem(stem: &str, kind: Kind) -> Series {
    let (mut words, mut word, mut chars) = (Vec::new(), String::new(), stem.chars());
    while let Some(next) = chars.next() {
        match next {
            '\\' => word.extend(chars.next()),
            ';' => words.push(std::mem::take(&mut word)),
            '=' if !words.is_empty() => words.push(std::mem::take(&mut word)),
            _ => word.push(next),
        }
    }
    words.push(word);
    let tags: Vec<_> = words[1..].chunks_exact(2).map(|tag| (&tag[0], &tag[1])).collect();
    Series::new(&words[0], kind, &tags)
}

/// The keys that a series is written to at `now`.
pub fn keys_of(series: Series<&str>, prefix: &str, cluster: bool, now: crate::model::Micros) -> Vec<String> {
    let keys = Keys::new(prefix, cluster).of(series);
    match keys.kind {
        Kind::Counter => Step::ALL.map(|step| keys.plain(&Keys::bucket_suffix(step.bucket_at(now)))).into(),
        Kind::Gauge => vec![keys.head(), keys.current()],
        Kind::Set | Kind::Timer => vec![keys.head()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_parses_back_to_its_series() {
        let (mut random, now) = (fastrand::Rng::with_seed(1), 1_800_000_000 * crate::model::SECOND);
        let pieces = ["a", ";", "=", "\\", ":", "{1}:", ":gauge", ":day:20270101", ":head", ":block", "é"];
        for round in 0..400 {
            let mut text = || (0..random.usize(1..4)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
            let tags: Vec<_> = (0..round % 3).map(|_| (text(), text())).collect();
            let (series, cluster) = (Series::new(&text(), Kind::ALL[round % 4], &tags), round % 25 == 0);
            let (all, bucket) = (Keys::new("p:q", cluster), Step::ALL[round % 3].bucket_at(now));
            let (keys, id) = (all.of(series.borrowed()), BlockId::of(series.kind(), bucket));
            assert_eq!(
                all.parse(&keys.plain(&Keys::bucket_suffix(bucket))),
                Some(ParsedKey::Plain(series.clone(), bucket))
            );
            assert_eq!(all.parse(&keys.block(id)), Some(ParsedKey::Block(series.clone(), id)));
            assert_eq!(all.parse(&keys.head()), Some(ParsedKey::Undated(series)));
        }

        assert_eq!(Keys::new("p", false).parse("p:{0}:a:day:20270101:counter"), None);
    }
}
