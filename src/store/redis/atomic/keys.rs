//! The name of every key of atomic counters: `<prefix>:{<lane>}:<name>:<kind>`.
//!
//! The hash tag comes before any user text, and the last word is a kind or `answer`, which no key of
//! metrics or sessions ends in. So no name can choose a slot or forge another key. A name has the
//! lane that its hash picks, and each lane has one fence.

use crate::store::atomic::{Kind, Memo, Request};
use crate::store::redis::call::slot_of;

pub(super) struct Lane {
    start: String,
    pub slot: u16,
}

pub(super) struct Keys {
    prefix: String,
    pub lanes: Vec<Lane>,
}

impl Keys {
    pub fn new(prefix: &str, lanes: usize) -> Keys {
        let starts = (0..lanes).map(|lane| format!("{prefix}:{{{lane}}}:"));
        Keys { prefix: prefix.into(), lanes: starts.map(|start| Lane { slot: slot_of(&start), start }).collect() }
    }

    pub fn lane_of(&self, request: &Request) -> usize {
        let number = match request.kind {
            Kind::Fence => request.name.parse().unwrap_or_default(),
            _ => xxhash_rust::xxh3::xxh3_64(request.name.as_bytes()) as usize,
        };
        number % self.lanes.len()
    }

    /// The counter or sequence that has this key, if any.
    pub fn named_by(&self, key: &[u8]) -> Option<(Kind, String)> {
        let (_, rest) = str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?.strip_prefix(":{")?.split_once("}:")?;
        let (name, ending) = rest.rsplit_once(':')?;
        let kind = [Kind::Counter, Kind::Sequence].into_iter().find(|kind| kind.name() == ending)?;
        Some((kind, name.into()))
    }
}

impl Lane {
    pub fn state(&self, request: &Request) -> String {
        match request.kind {
            Kind::Fence => self.fence(),
            kind => [&self.start, &*request.state_name(), ":", kind.name()].concat(),
        }
    }

    pub fn fence(&self) -> String {
        format!("{}fence", self.start)
    }

    pub fn memo(&self, request: &Request, memo: &Memo) -> String {
        format!("{}{}:{}:{:032x}:answer", self.start, request.name, request.kind.name(), memo.key)
    }
}
