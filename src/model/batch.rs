//! What one flush sealed: an immutable run of items, which the spool and the stores share.

use std::ops::{Range, RangeInclusive};

use super::codec;
use super::{Micros, Minute, Series, Steps, Value, ValueRef};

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
    pub items: Items,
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
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.items.entries().map(|(_, entry)| entry)
    }

    pub fn session_events(&self) -> impl Iterator<Item = SessionEvent<'_>> {
        let events = self.items.iter().take(if self.items.has_events { usize::MAX } else { 0 });
        events.filter_map(|item| if let Item::Session(event) = item { Some(event) } else { None })
    }
}

/// Where an item ends in each buffer of its [`Items`].
#[derive(Clone, Copy, Debug, PartialEq)]
struct Record {
    text_end: u32,
    value_end: u32,
    minute: Minute,
    /// `None` for a session event.
    steps: Option<Steps>,
}

/// Items in three buffers, so that reading them again parses nothing. They hold less than 4 GiB.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Items {
    records: Vec<Record>,
    /// Each entry's series, and each event's pool and id.
    text: String,
    /// Each entry's value, and the rest of each event.
    values: Vec<u8>,
    has_events: bool,
}

impl Items {
    pub fn push(&mut self, item: Item) {
        match item {
            Item::Entry(entry) => {
                self.values.extend_from_slice(entry.value);
                self.end_item(entry.series.text(), entry.minute, Some(entry.steps));
            }
            Item::Session(SessionEvent { pool, id, time, ttl }) => {
                codec::put(&mut self.values, &(pool.len(), time, ttl));
                self.text.push_str(pool);
                self.end_item(id, 0, None);
                self.has_events = true;
            }
        }
    }

    #[inline]
    pub fn push_ref(&mut self, series: Series<&str>, minute: Minute, value: ValueRef) {
        value.encode(&mut self.values);
        self.end_item(series.text(), minute, Some(Steps::ALL));
    }

    pub fn push_value(&mut self, series: Series<&str>, minute: Minute, steps: Steps, value: &mut Value) {
        value.encode(&mut self.values);
        self.end_item(series.text(), minute, Some(steps));
    }

    #[inline]
    fn end_item(&mut self, text: &str, minute: Minute, steps: Option<Steps>) {
        self.text.push_str(text);
        let (text_end, value_end) = (self.text.len() as u32, self.values.len() as u32);
        self.records.push(Record { text_end, value_end, minute, steps });
    }

    /// An item's own record, and the ranges of its text and its value.
    #[inline(always)]
    fn locate(&self, position: usize) -> (Record, [Range<usize>; 2]) {
        let (record, before) = (self.records[position], position.checked_sub(1).map(|before| self.records[before]));
        let (text_start, value_start) = before.map_or((0, 0), |before| (before.text_end, before.value_end));
        (record, [text_start as usize..record.text_end as usize, value_start as usize..record.value_end as usize])
    }

    /// An entry without its series, for a caller that reads them out of order and so should touch little memory.
    #[inline]
    pub fn value_at(&self, position: usize) -> Option<(Minute, Steps, &[u8])> {
        let (record, [_, value]) = self.locate(position);
        Some((record.minute, record.steps?, &self.values[value]))
    }

    #[inline(always)]
    fn get(&self, position: usize) -> Item<'_> {
        let (Record { minute, steps, .. }, [text, value]) = self.locate(position);
        let (text, mut value) = (&self.text[text], &self.values[value]);
        match steps {
            Some(steps) => Item::Entry(Entry { series: Series::from_text(text), minute, steps, value }),
            None => {
                let (pool_bytes, time, ttl) = codec::take(&mut value).expect("`push` has encoded it");
                let (pool, id) = text.split_at(pool_bytes);
                Item::Session(SessionEvent { pool, id, time, ttl })
            }
        }
    }

    /// Each entry with its position.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = (usize, Entry<'_>)> {
        (0..self.records.len()).filter_map(|position| match self.get(position) {
            Item::Entry(entry) => Some((position, entry)),
            Item::Session(_) => None,
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        (0..self.records.len()).map(|position| self.get(position))
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Its memory.
    pub fn size(&self) -> usize {
        size_of_val(&self.records[..]) + self.text.len() + self.values.len()
    }

    pub fn seal(self, writer: u64, numbers: RangeInclusive<u64>, sealed: Micros) -> Batch {
        let count = self.records.len() as u64;
        Batch { header: Header { writer, first: *numbers.start(), last: *numbers.end(), sealed, count }, items: self }
    }
}
