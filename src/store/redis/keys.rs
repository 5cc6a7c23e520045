//! The name of every key of metrics.
//!
//! A series' keys end in a bucket's digits, `:gauge`, `:timer`, `:set` or `:current`, and no other
//! key does, so no name or tag can forge another key.
//!
//! A lane is a group of series that share a slot, and with it an index and a marker for each
//! writer. Cluster has 1,024, each with its number as a hash tag; any other server has one.

use super::call::slot_of;
use crate::model::{Bucket, Kind, Series};

const CLUSTER_LANES: usize = 1024;

pub(super) struct Lane {
    /// The prefix, the hash tag if any, and a colon.
    start: String,
    pub slot: u16,
}

pub(super) struct Keys {
    pub prefix: String,
    pub lanes: Vec<Lane>,
}

impl Keys {
    pub fn new(prefix: &str, cluster: bool) -> Keys {
        let starts = if cluster {
            (0..CLUSTER_LANES).map(|lane| format!("{prefix}:{{{lane}}}:")).collect()
        } else {
            vec![format!("{prefix}:")]
        };
        Keys {
            prefix: prefix.into(),
            lanes: starts.into_iter().map(|start| Lane { slot: slot_of(&start), start }).collect(),
        }
    }

    /// The format version, the store's id and the retentions on record.
    pub fn format(&self) -> String {
        format!("{}:format", self.prefix)
    }

    pub fn lane_of(&self, series: Series<&str>) -> usize {
        if self.lanes.len() == 1 {
            0
        } else {
            xxhash_rust::xxh3::xxh3_64(series.text().as_bytes()) as usize % CLUSTER_LANES
        }
    }

    /// What a bucket's key has after [`Lane::stem`].
    pub fn bucket_ending(bucket: Bucket) -> String {
        format!(":{}:{}", bucket.step.name(), bucket.label())
    }

    /// What a bucket's key has after [`Keys::bucket_ending`].
    pub fn kind_ending(kind: Kind) -> &'static str {
        ["", ":gauge", ":set", ":timer"][kind as usize]
    }

    /// What the key of a gauge's present value has after [`Lane::stem`].
    pub const CURRENT_ENDING: &str = ":current";
}

impl Lane {
    /// Every series, in order by text.
    pub fn index(&self) -> String {
        format!("{}index", self.start)
    }

    /// Every series, scored by the minute in which its last bucket expires.
    pub fn expiries(&self) -> String {
        format!("{}expiries", self.start)
    }

    pub fn marker(&self, writer: u64) -> String {
        format!("{}{writer:016x}:marker", self.start)
    }

    /// Writes the start of a series' keys over `key`: its name, then `;key=value` for each tag.
    pub fn stem(&self, series: Series<&str>, key: &mut String) {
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

/// A backslash goes before each backslash, semicolon and `also`.
fn push_escaped(key: &mut String, text: &str, also: u8) {
    let mut from = 0;
    for place in memchr::memchr3_iter(b'\\', b';', also, text.as_bytes()) {
        key.extend([&text[from..place], "\\"]);
        from = place;
    }
    key.push_str(&text[from..]);
}

/// The keys that a series is written to at `now`.
pub fn keys_of(series: Series<&str>, prefix: &str, cluster: bool, now: crate::model::Micros) -> Vec<String> {
    let (keys, mut stem) = (Keys::new(prefix, cluster), String::new());
    keys.lanes[keys.lane_of(series)].stem(series, &mut stem);
    let endings =
        crate::model::Step::ALL.map(|step| Keys::bucket_ending(step.bucket_at(now)) + Keys::kind_ending(series.kind()));
    let current = (series.kind() == Kind::Gauge).then(|| Keys::CURRENT_ENDING.to_owned());
    endings.into_iter().chain(current).map(|ending| format!("{stem}{ending}")).collect()
}
