//! What one flush sealed: an immutable run of encoded items, which the spool and the stores share.

use super::codec::{self, Damaged};
use super::{Micros, Minute, Series, Steps, Value};

const ENTRY: u8 = 0;
const SESSION_EVENT: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Header {
    /// Random for each start of a daemon.
    pub writer: u64,
    /// A writer numbers its batches from 1. A merged batch stands for all from `first` to `last`.
    pub first: u64,
    pub last: u64,
    pub sealed: Micros,
    /// How many items it holds.
    pub count: u64,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub header: Header,
    pub bytes: Vec<u8>,
}

/// What one series gathered in one minute.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub series: Series<&'a str>,
    pub minute: Minute,
    pub steps: Steps,
    /// An encoded [`Value`].
    pub value: &'a [u8],
}

/// A heartbeat, or the end, of a user session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionEvent<'a> {
    pub pool: &'a str,
    pub id: &'a str,
    pub time: Micros,
    /// How long the session lives from `time`. `None` ends it.
    pub ttl: Option<Micros>,
}

impl SessionEvent<'_> {
    /// Braces would break Cluster's hash tags, and `.end` is how statsd ends a session.
    pub fn is_pool_name(name: &str) -> bool {
        !name.is_empty() && !name.ends_with(".end") && !name.contains(|c: char| c == '{' || c == '}' || c.is_control())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Entry(Entry<'a>),
    Session(SessionEvent<'a>),
}

impl Batch {
    pub fn items(&self) -> impl Iterator<Item = Result<Item<'_>, Damaged>> {
        codec::records(&self.bytes, |bytes| match codec::take(bytes)? {
            ENTRY => {
                let (series, minute, steps, value) = codec::take(bytes)?;
                Ok(Item::Entry(Entry {
                    series: Series::from_text(series),
                    minute,
                    steps: Steps::from_bits(steps),
                    value,
                }))
            }
            SESSION_EVENT => {
                let (pool, id, time, ttl) = codec::take(bytes)?;
                Ok(Item::Session(SessionEvent { pool, id, time, ttl }))
            }
            _ => Err(Damaged),
        })
    }

    /// Batches are built in memory or pass the spool's checksum, so their items can be trusted.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.items().filter_map(|item| if let Ok(Item::Entry(entry)) = item { Some(entry) } else { None })
    }

    pub fn session_events(&self) -> impl Iterator<Item = SessionEvent<'_>> {
        self.items().filter_map(|item| if let Ok(Item::Session(event)) = item { Some(event) } else { None })
    }
}

/// The items of a batch that is not sealed yet.
#[derive(Debug, Default)]
pub struct Items {
    bytes: Vec<u8>,
    count: u64,
    scratch: Vec<u8>,
}

impl Items {
    pub fn push(&mut self, item: Item) {
        self.count += 1;
        match item {
            Item::Entry(entry) => {
                codec::put(&mut self.bytes, &(ENTRY, entry.series.text(), entry.minute, entry.steps.bits()));
                codec::put_bytes(&mut self.bytes, entry.value);
            }
            Item::Session(event) => {
                codec::put(&mut self.bytes, &(SESSION_EVENT, event.pool, event.id, event.time, event.ttl));
            }
        }
    }

    pub fn push_value(&mut self, series: Series<&str>, minute: Minute, steps: Steps, value: &mut Value) {
        let mut encoded = std::mem::take(&mut self.scratch);
        encoded.clear();
        value.encode(&mut encoded);
        self.push(Item::Entry(Entry { series, minute, steps, value: &encoded }));
        self.scratch = encoded;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn seal(self, writer: u64, numbers: std::ops::RangeInclusive<u64>, sealed: Micros) -> Batch {
        let header = Header { writer, first: *numbers.start(), last: *numbers.end(), sealed, count: self.count };
        Batch { header, bytes: self.bytes }
    }
}
