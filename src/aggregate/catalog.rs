//! Every series that this daemon knows, and the limits on them.
//!
//! A series is live while a shard has a cell for it. After that it is retired: it keeps its id and
//! its total on `/metrics`, until its TTL ends or its room is needed.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;

use crate::collections::Table;
use crate::model::{Kind, Series};
use crate::parse::Reason;
use crate::settings::Limits;
use crate::telemetry::{Limit, LimitName, own};

/// What a series costs beyond the tables here: its part of a batch, and of the store's cache.
const DOWNSTREAM_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct CatalogEntry {
    /// Its samples since it was admitted, up to the last flush or scrape.
    pub samples: u64,
    /// How many cells it has, over all shards. It is live while this is above 0.
    pub cells: u16,
    /// A gauge that has had a `+` change. Its `-` is then a change too, even from a Datadog client.
    pub has_had_plus: bool,
    /// Its id is in the queue of retired series.
    is_queued: bool,
}

pub(super) struct Admitted {
    pub id: u32,
    /// A limit is reached, so the id is that of the name's `overflow:true` series.
    pub is_overflow: bool,
}

pub(super) struct Catalog {
    pub series: Table<CatalogEntry>,
    /// The exporter's memory, which counts against `limits.memory`. Whoever changes the exporter updates it.
    pub exporter_bytes: usize,
    /// The number of live series with tags, by a hash of their name.
    tagged: HashMap<u64, u32>,
    /// Oldest first. It may also hold series that have become live again, which are skipped.
    retired: VecDeque<u32>,
    live: usize,
    shard_bytes: usize,
    live_limit: Limit,
    name_limit: Limit,
    memory_limit: Limit,
    live_gauge: metrics::Gauge,
}

impl Catalog {
    pub fn new(limits: &Limits) -> Catalog {
        Catalog {
            series: Table::default(),
            exporter_bytes: 0,
            tagged: HashMap::default(),
            retired: VecDeque::new(),
            live: 0,
            shard_bytes: 0,
            live_limit: Limit::new(LimitName::LiveSeries, limits.live_series as u64),
            name_limit: Limit::new(LimitName::SeriesPerName, limits.series_per_name as u64),
            memory_limit: Limit::new(LimitName::Memory, limits.memory.0),
            live_gauge: own::SERIES.handle(),
        }
    }

    pub fn bytes(&self) -> u64 {
        let downstream = self.live * DOWNSTREAM_BYTES;
        (self.series.bytes() + self.exporter_bytes + self.tagged.len() * 32 + self.shard_bytes + downstream) as u64
    }

    /// The last eighth of `limits.memory` is kept for overflow series.
    fn is_out_of_memory(&self) -> bool {
        self.bytes() >= self.memory_limit.cap / 8 * 7
    }

    pub fn resize_shard(&mut self, from: usize, to: usize) {
        self.shard_bytes = self.shard_bytes + to - from;
    }

    pub fn publish_metrics(&self) {
        self.live_gauge.set(self.live as f64);
        self.live_limit.set_use(self.live as u64);
        self.memory_limit.set_use(self.bytes());
    }

    fn find(&self, series: Series<&str>) -> Option<u32> {
        self.series.find((), series.text())
    }

    fn is_live(&self, id: Option<u32>) -> bool {
        id.is_some_and(|id| self.series[id].cells > 0)
    }

    /// The number of live series with this one's name.
    fn live_siblings(&self, series: Series<&str>) -> u64 {
        let tagged = self.tagged.get(&self.tagged.hasher().hash_one(series.name())).copied().unwrap_or(0);
        let untagged =
            series.has_tags() && self.is_live(self.find(Series::untagged(series.name(), series.kind()).borrowed()));
        u64::from(tagged) + u64::from(untagged)
    }

    /// Whether a retired series should be evicted before this one is admitted.
    pub fn needs_eviction(&self, series: Series<&str>) -> bool {
        let is_full = self.series.len() as u64 >= self.live_limit.cap;
        if self.retired.is_empty() || !is_full && !self.is_out_of_memory() {
            return false;
        }
        let found = self.find(series);
        found.is_none() || !self.is_live(found) && self.is_out_of_memory()
    }

    /// Gives a series its id or, past a limit, the id of its name's overflow series. Unless the
    /// caller has a cell for that id already, it must call [`Catalog::add_cell`] before it unlocks.
    pub fn admit(&mut self, series: Series<&str>) -> Result<Admitted, Reason> {
        let found = self.find(series);
        if self.is_live(found) {
            return Ok(Admitted { id: self.or_insert(found, series), is_overflow: false });
        }
        let siblings = self.live_siblings(series);
        let (limit, setting, reason) = if self.live as u64 >= self.live_limit.cap {
            (&self.live_limit, LimitName::LiveSeries, Reason::SeriesLimit)
        } else if self.is_out_of_memory() {
            (&self.memory_limit, LimitName::Memory, Reason::MemoryLimit)
        } else if siblings >= self.name_limit.cap {
            (&self.name_limit, LimitName::SeriesPerName, Reason::NameLimit)
        } else {
            self.name_limit.allows(siblings + 1);
            return Ok(Admitted { id: self.or_insert(found, series), is_overflow: false });
        };
        limit.refuse(1);
        // A new name gets no overflow series, or names could grow without end. Gauges cannot be added up.
        if siblings == 0 || series.kind() == Kind::Gauge {
            return Err(reason);
        }
        let overflow = series.overflow();
        let found = self.find(overflow.borrowed());
        if !self.is_live(found) {
            if self.bytes() >= self.memory_limit.cap {
                return Err(Reason::MemoryLimit);
            }
            crate::warn_sometimes!(
                "{setting} is reached: new tag sets of {:?} are added to its overflow:true series",
                series.name()
            );
        }
        Ok(Admitted { id: self.or_insert(found, overflow.borrowed()), is_overflow: true })
    }

    /// Gives an id to a series that has no cell, if the limits leave room.
    pub fn admit_retired(&mut self, series: Series<&str>) -> Option<u32> {
        if self.series.len() as u64 >= self.live_limit.cap || self.is_out_of_memory() {
            return None;
        }
        let id = self.or_insert(self.find(series), series);
        self.queue_retired(id);
        Some(id)
    }

    fn queue_retired(&mut self, id: u32) {
        if !std::mem::replace(&mut self.series[id].is_queued, true) {
            self.retired.push_back(id);
        }
    }

    fn or_insert(&mut self, found: Option<u32>, series: Series<&str>) -> u32 {
        found.unwrap_or_else(|| self.series.insert((), series.text(), CatalogEntry::default()))
    }

    /// Counts a new cell of the series. The first makes it live.
    pub fn add_cell(&mut self, id: u32) {
        self.series[id].cells += 1;
        if self.series[id].cells == 1 {
            self.count_live(id, 1);
        }
    }

    /// Counts a cell of the series as gone. The last retires it.
    pub fn remove_cell(&mut self, id: u32) {
        let entry = &mut self.series[id];
        entry.cells -= 1;
        if entry.cells == 0 {
            self.queue_retired(id);
            self.count_live(id, -1);
        }
    }

    fn count_live(&mut self, id: u32, change: i32) {
        self.live = self.live.wrapping_add_signed(change as isize);
        let series = Series::from_text(self.series.text(id));
        if series.has_tags() {
            let name = self.tagged.hasher().hash_one(series.name());
            let count = self.tagged.entry(name).or_default();
            *count = count.wrapping_add_signed(change);
            if *count == 0 {
                self.tagged.remove(&name);
            }
        }
    }

    pub fn retired_count(&self) -> usize {
        self.retired.len()
    }

    /// Takes the front of the queue of retired series. If `keep` wants it, it goes to the back.
    /// Otherwise it is removed, unless it is live again, and its id is returned.
    pub fn evict_oldest(&mut self, keep: impl FnOnce(u32) -> bool) -> Option<u32> {
        let id = self.retired.pop_front()?;
        if self.series[id].cells > 0 {
            self.series[id].is_queued = false;
            None
        } else if keep(id) {
            self.retired.push_back(id);
            None
        } else {
            self.series.remove(id);
            Some(id)
        }
    }
}
