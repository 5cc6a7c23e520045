//! From a parsed line to the cell that its samples go to, through the shard's cache.
//!
//! A line is cached under its **canonical key**: its name, type and tags, without the timestamp, rate
//! or container id. It is also cached under its own key, exactly as it was sent, so that the next such
//! line needs no parsing. Lines may have keys that never repeat, as with tags in a random order. So once
//! the cache has many more keys than there are cells, it takes only a random few of the new ones.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::catalog::Admitted;
use super::cell::ShardCell;
use super::line_cache::split_key;
use super::shard::Shard;
use super::target::{DROPPED, SampleFormat, SampleOp, SampleTarget};
use crate::mapping::MetricConfig;
use crate::model::{Series, Unit};
use crate::parse::{self, MetricLine, Reason, Sample, Type};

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

impl Shard {
    /// `as_sent` is the line's own key, or `None` if lines with that key may mean different things.
    /// `uptime` is in seconds.
    pub fn target(
        &mut self,
        line: &MetricLine,
        sample: &Sample,
        as_sent: Option<(&[u8], &[u8])>,
        is_session: bool,
        uptime: u32,
    ) -> Result<SampleTarget, Reason> {
        let (prefix, mut key) = (slow_path_prefix(line, is_session), std::mem::take(&mut self.scratch));
        write_canonical_key(&mut key, prefix, line, sample.kind);
        let (head, tail) = split_key(&key);
        let found = match self.cache.find(head, tail) {
            Some(target) => Ok((self.formats.unpack(target), true)),
            None => self.resolve(line, sample.kind, uptime).inspect(|(target, is_cacheable)| {
                if *is_cacheable {
                    self.add_to_cache(head, tail, *target);
                }
            }),
        };
        let as_sent = as_sent.filter(|sent| prefix.is_empty() && *sent != (head, tail));
        self.scratch = key;
        let (target, is_cacheable) = found?;
        let SampleFormat { op, scale, .. } = target.format;
        let op = if line.is_from_datadog && op == SampleOp::Gauge { SampleOp::DatadogGauge } else { op };
        let target = SampleTarget { format: SampleFormat { op, weight: sample.weight, scale }, ..target };
        if let Some((head, tail)) = as_sent
            && is_cacheable
            && self.cache.find(head, tail).is_none()
        {
            self.add_to_cache(head, tail, target);
        }
        Ok(target)
    }

    /// A full cache is emptied, and fills again with the keys that are in use.
    fn add_to_cache(&mut self, head: &[u8], tail: &[u8], target: SampleTarget) {
        let (keys, cells) = (self.cache.len(), self.cells.len());
        let is_large = self.cache.bytes() > self.shared.settings.limits.memory.bytes() / CACHE_MEMORY_DIVISOR;
        if is_large && keys > 2 * cells + 1 {
            self.cache = Default::default();
        } else if keys >= 4 * cells + 4096 && fastrand::u32(..CROWDED_ODDS) > 0 {
            return;
        }
        self.formats.pack(target).into_iter().for_each(|packed| self.cache.insert(head, tail, packed));
    }

    /// Maps and admits a line. Returns its target, and whether that may be cached. An overflow series'
    /// may not: the line's own series may find room later, and a flood of them must not fill the cache.
    fn resolve(&mut self, line: &MetricLine, kind: Type, uptime: u32) -> Result<(SampleTarget, bool), Reason> {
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
        let target = SampleTarget { cell: DROPPED, format: SampleFormat { op, weight: 1.0, scale: resolved.scale } };
        let Some(series) = resolved.series else { return Ok((target, true)) };

        let (cell, is_overflow) = self.find_or_add_cell(series.borrowed(), unit, &resolved.config)?;
        self.cells[cell].last_used = uptime;
        Ok((SampleTarget { cell, ..target }, !is_overflow))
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
