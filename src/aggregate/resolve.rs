//! From a parsed line to the cell that its samples go to, through the shard's cache.
//!
//! A line is cached under its **canonical key**: its name, type and tags, without the timestamp, rate
//! or container id. It is also cached under its own key, exactly as it was sent, so that the next such
//! line needs no parsing. Lines may have keys that never repeat, as with tags in a random order. So once
//! the cache is **crowded**, with many more keys than there are cells, it takes only a random few of the
//! new ones, and a line that it lacks is looked up again with its tags in a fixed order.

use std::sync::Arc;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::catalog::Admitted;
use super::cell::ShardCell;
use super::line_cache::{Key, split_key};
use super::line_set::LineSet;
use super::shard::Shard;
use super::target::{DROPPED, PackedTarget, SampleFormat, SampleOp, SampleTarget};
use crate::mapping::MetricConfig;
use crate::model::{Series, Unit};
use crate::parse::{self, GROUP, MetricLine, Reason, Sample, ScannedLine, Scanner, Type};

/// Beyond two keys for each cell, the cache may take `limits.memory` divided by this.
const CACHE_MEMORY_DIVISOR: usize = 8;

/// A crowded cache takes one new key in this many. A key that is in use soon gets in.
const CROWDED_ODDS: u32 = 32;

/// What to put before the canonical key of a line that must be parsed every time.
///
/// The fast path looks raw lines up in the same cache, and a raw line holds no newline. So it never
/// finds a key that starts with one, while the parsed line still does, and is mapped only once.
fn slow_path_prefix(line: &MetricLine, is_session: bool) -> &'static str {
    let ends_in_padding = line.tags.last().is_some_and(|tags| tags.ends_with(parse::PADDING));
    if line.is_service_check {
        // A service check's name holds no tags, so `a,k=v` must not share a key with that gauge.
        "\n\n"
    } else if is_session || ends_in_padding {
        // The fast path would make no session event. And a raw line that equals a key with padding at
        // its end is another series, as the parser trims the line.
        "\n"
    } else {
        ""
    }
}

fn write_canonical_key(key: &mut Vec<u8>, prefix: &str, line: &MetricLine, kind: Type) {
    key.clear();
    for part in [prefix, line.head, ":|", kind.code()] {
        key.extend_from_slice(part.as_bytes());
    }
    for (field, text) in line.tags.iter().map(|tags| ("|#", tags)).chain(line.host.iter().map(|host| ("|h:", host))) {
        key.extend_from_slice(field.as_bytes());
        key.extend_from_slice(text.as_bytes());
    }
}

enum Destination {
    Cell(u32),
    /// It may have no cell yet.
    Series(Series, Unit, Arc<MetricConfig>),
}

/// Where a sample goes, and the keys to cache that under.
pub(super) struct Route<'a> {
    destination: Destination,
    format: SampleFormat,
    as_sent: Option<Key<'a>>,
    /// With the format of a line that has only this key. `None` if it is cached, or is the key as sent.
    canonical: Option<Box<(Vec<u8>, SampleFormat)>>,
}

impl Shard {
    #[inline]
    fn is_cache_crowded(&self) -> bool {
        self.cache.len() >= 4 * self.cells.len() + 4096
    }

    /// If the cache is crowded, writes the lines that have no target to `text` with their tags in order, and looks
    /// those up. Gives the ones that still have none, with their positions. A few groups are left alone, so that
    /// a client with only some orders gets those cached.
    #[inline]
    pub fn look_up_reordered<'a>(
        &self,
        lines: &[ScannedLine],
        targets: &mut [Option<PackedTarget>; GROUP],
        text: &'a mut Vec<u8>,
    ) -> Vec<(usize, ScannedLine<'a>)> {
        if !self.is_cache_crowded() || fastrand::u32(..CROWDED_ODDS) == 0 {
            return Vec::new();
        }
        text.clear();
        let mut written = LineSet::default();
        for (position, line) in lines.iter().enumerate().filter(|line| targets[line.0].is_none()) {
            written.insert_if(position, parse::push_with_ordered_tags(line, text));
        }
        let (mut scanner, mut found) = (Scanner::new(text), [None; GROUP]);
        let reordered = scanner.next_group().unwrap_or_default();
        self.look_up(reordered, &mut found);
        written.zip(found).for_each(|(position, target)| targets[position] = target);
        written.zip(reordered).filter(|line| targets[line.0].is_none()).map(|(at, line)| (at, *line)).collect()
    }

    /// `as_sent` is the line's own key, or `None` if lines with that key may mean different things.
    #[inline]
    pub fn route<'a>(
        &mut self,
        line: &MetricLine,
        sample: &Sample,
        as_sent: Option<Key<'a>>,
        is_session: bool,
    ) -> Result<Route<'a>, Reason> {
        let prefix = slow_path_prefix(line, is_session);
        write_canonical_key(&mut self.scratch, prefix, line, sample.kind);
        let (as_sent, key) = (as_sent.filter(|_| prefix.is_empty()), &self.scratch);
        // The key as sent has been looked up already.
        let is_as_sent = as_sent.is_some_and(|sent| key.split_at_checked(sent.0.len()) == Some(sent));
        let cached = if is_as_sent { None } else { self.cache.find(split_key(key)) };
        let (destination, format) = match cached.map(|target| self.formats.unpack(target)) {
            Some(SampleTarget { cell, format }) => (Destination::Cell(cell), format),
            None => self.map(line, sample.kind)?,
        };
        let canonical = (!is_as_sent && cached.is_none()).then(|| Box::new((key.clone(), format)));
        let op = if line.is_from_datadog && format.op == SampleOp::Gauge { SampleOp::DatadogGauge } else { format.op };
        Ok(Route { destination, format: SampleFormat { op, weight: sample.weight, ..format }, as_sent, canonical })
    }

    /// Prefetches what admitting these routes will touch, a step at a time.
    pub fn prefetch_routes<'a, 'line: 'a>(&self, routes: impl Iterator<Item = &'a Route<'line>>) {
        let series = routes.filter_map(|route| match &route.destination {
            Destination::Series(series, ..) => Some(series),
            Destination::Cell(_) => None,
        });
        let series: SmallVec<[&Series; GROUP]> = series.collect();
        if series.is_empty() {
            return;
        }
        let ids = self.shared.catalog.lock().series.prefetch_keys(series.iter().map(|series| ((), series.text())));
        ids.iter().flatten().for_each(|id| self.prefetch_cell_of(*id));
        if ids.contains(&None) {
            let new = series.iter().zip(&ids).filter(|pair| pair.1.is_none());
            self.shared.exporter.lock().prefetch_names(new.map(|pair| pair.0.borrowed()));
        }
    }

    /// Gives a route its cell, and caches its keys. `uptime` is in seconds.
    #[inline]
    pub fn admit(&mut self, route: &Route, uptime: u32) -> Result<SampleTarget, Reason> {
        let (cell, is_overflow) = match &route.destination {
            Destination::Cell(cell) => (*cell, false),
            Destination::Series(series, unit, config) => {
                let found = self.find_or_add_cell(series.borrowed(), *unit, config)?;
                self.cells[found.0].last_used = uptime;
                found
            }
        };
        let target = SampleTarget { cell, format: route.format };
        // The line's own series may find room later, and a flood of them must not fill the cache.
        if !is_overflow {
            if let Some((key, format)) = route.canonical.as_deref() {
                self.add_to_cache(split_key(key), SampleTarget { cell, format: *format });
            }
            route.as_sent.into_iter().for_each(|key| self.add_to_cache(key, target));
        }
        Ok(target)
    }

    /// A full cache is emptied, and fills again with the keys that are in use.
    fn add_to_cache(&mut self, key: Key, target: SampleTarget) {
        let (keys, cells) = (self.cache.len(), self.cells.len());
        let is_large = self.cache.bytes() > self.shared.settings.limits.memory.bytes() / CACHE_MEMORY_DIVISOR;
        if is_large && keys > 2 * cells + 1 {
            self.cache = Default::default();
        } else if self.is_cache_crowded() && fastrand::u32(..CROWDED_ODDS) > 0 {
            return;
        }
        self.formats.pack(target).into_iter().for_each(|packed| self.cache.insert(key, packed));
    }

    fn map(&self, line: &MetricLine, kind: Type) -> Result<(Destination, SampleFormat), Reason> {
        let (settings, metrics) = (&self.shared.settings, &self.shared.metrics);
        let sent = parse::identity(line, &settings.limits).inspect_err(|reason| match reason {
            Reason::NameTooLong => metrics.name.refuse(1),
            Reason::TooManyTags => metrics.tags.refuse(1),
            _ => {}
        })?;
        metrics.name.allows(sent.name.len() as u64);
        metrics.tags.allows(sent.tags.len() as u64);
        let resolved = self.versioned.mapping.resolve(&sent, kind.kind())?;
        let (op, unit) = match kind {
            Type::Counter => (SampleOp::Count, Unit::Unknown),
            Type::Set => (SampleOp::Member, Unit::Unknown),
            Type::Gauge if settings.ingest.absolute_gauges.iter().any(|names| names.matches(&sent.name)) => {
                (SampleOp::AbsoluteGauge, Unit::Unknown)
            }
            Type::Gauge => (SampleOp::Gauge, Unit::Unknown),
            Type::Histogram => (SampleOp::Time, Unit::Unknown),
            Type::Milliseconds if resolved.rule.is_none() => (SampleOp::Time, Unit::Milliseconds),
            Type::Milliseconds => {
                (SampleOp::TimeInSeconds, if resolved.scale == 1.0 { Unit::Seconds } else { Unit::Unknown })
            }
        };
        let to_series = |series| Destination::Series(series, unit, resolved.config);
        let format = SampleFormat { op, weight: 1.0, scale: resolved.scale };
        Ok((resolved.series.map_or(Destination::Cell(DROPPED), to_series), format))
    }

    /// The cell for a series, and whether a limit has made that the cell of its overflow series.
    fn find_or_add_cell(
        &mut self,
        series: Series<&str>,
        unit: Unit,
        config: &Arc<MetricConfig>,
    ) -> Result<(u32, bool), Reason> {
        let shared = self.shared.clone();
        let mut catalog = shared.catalog.lock();
        self.report_bytes(&mut catalog);
        while catalog.needs_eviction(series) {
            MutexGuard::unlocked(&mut catalog, || self.shared.evict(1, |_, _| false));
        }
        let Admitted { id, is_overflow } = catalog.admit(series)?;
        if let Some(cell) = self.cell_of(id, unit) {
            return Ok((cell, is_overflow));
        }
        catalog.add_cell(id);
        drop(catalog);

        let overflow = is_overflow.then(|| series.overflow());
        let series = overflow.as_ref().map_or(series, |overflow| overflow.borrowed());
        let generation = self.versioned.generation;
        let histogram = self.shared.with_exporter(|exporter| exporter.register(id, series, config, generation));
        Ok((self.insert_cell(ShardCell::new(id, series.kind(), unit, histogram)), is_overflow))
    }
}
