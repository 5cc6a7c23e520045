//! This daemon's running totals. Aggregated values go in; the text of `/metrics` comes out.
//!
//! As in Prometheus, a **family** is a name and a type, and a **metric** is one set of labels in it.
//! A statsd series is added to one metric, which it shares if another series is the same once sanitised.
//!
//! Every clash of names is settled when a series is registered, so the page is valid whatever was
//! sent. The aggregator's limits bound its size: it registers and unregisters each series.

mod clash;
mod families;
mod page;
mod saved;
#[cfg(test)]
mod tests;
pub mod text;
mod total;
mod window;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub use page::Scrape;
pub use saved::SavedTotal;
pub use total::Histogram;

use crate::mapping::{MetricConfig, Observer, sanitise};
use crate::model::{Micros, SECOND, Series, ValueRef, second_of};
use crate::prefetch::prefetch;
use clash::{Clash, Clashes};
use families::{Families, Family, Metric, MetricId};
use total::{MetricType, RunningTotal};

/// The `created_after_scrape` of a metric whose family was replaced after a reload. Its labels may not
/// suit the new type, so it is off the page and takes no samples until it is registered again.
const HIDDEN: u32 = u32::MAX;

/// One moment, on two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// What the stamps of gauge readings are compared with.
    pub wall: Micros,
    /// What TTLs and windows are measured by. It does not jump with the wall clock.
    pub uptime: Micros,
}

#[derive(Clone, Copy, Debug)]
struct Registration {
    /// `None` if the series lost a clash.
    metric_id: Option<MetricId>,
    /// In seconds; 0 for none.
    ttl: u32,
    /// See [`MetricConfig::rule_id`].
    rule_id: u32,
    generation: u16,
    /// The snapshot has its name.
    is_named: bool,
}

#[derive(Debug, Default)]
pub struct Exporter {
    /// By the series' id.
    registrations: Vec<Option<Registration>>,
    families: Families,
    /// Its memory outside `families`' tables.
    heap_bytes: usize,
    /// How many scrapes have begun.
    scrapes: u32,
    clashes: Clashes,
    /// The ids of the series that have changed or gone since the last snapshot.
    unsaved: FixedBitSet,
}

impl Exporter {
    /// Puts a series on the page. The caller chooses its id, which indexes a vector.
    /// If it shows as a histogram, returns an empty one for its samples to be counted into.
    ///
    /// `generation` counts reloads of the mapping. A series that is registered again with a later one
    /// takes the new config, and keeps its total if that config allows. Any other repeat changes nothing.
    pub fn register(
        &mut self,
        id: u32,
        series: Series<&str>,
        config: &Arc<MetricConfig>,
        generation: u16,
    ) -> Option<Histogram> {
        let old = self.registration(id);
        if old.is_none_or(|old| generation.wrapping_sub(old.generation).cast_signed() > 0) {
            self.clashes.was_shown = old.map(|old| old.metric_id.is_some());
            let metric_id = self.acquire(series, config, generation);
            // Only now, so that a total which both registrations use is not freed in between.
            self.unregister(id);
            let ttl = config.ttl.map_or(0, |ttl| u32::try_from((ttl + SECOND - 1) / SECOND).unwrap_or(0));
            self.registrations.resize(self.registrations.len().max(id as usize + 1), None);
            self.registrations[id as usize] =
                Some(Registration { metric_id, ttl, rule_id: config.rule_id, generation, is_named: false });
            self.heap_bytes += size_of::<Option<Registration>>();
        }
        let family = &self.families.by_name[self.families.get(self.registration(id)?.metric_id?)?.1];
        match &family.config.observer {
            Observer::Histogram(bounds) if family.metric_type == MetricType::Histogram => {
                Some(Histogram::new(bounds.clone()))
            }
            _ => None,
        }
    }

    /// Frees the id, and the series' total unless another series shares it.
    pub fn unregister(&mut self, id: u32) {
        let Some(registration) = self.registrations.get_mut(id as usize).and_then(Option::take) else { return };
        self.heap_bytes -= size_of::<Option<Registration>>();
        if registration.is_named {
            self.unsaved.grow_and_insert(id as usize);
        }
        if let Some(metric_id) = registration.metric_id {
            self.release(metric_id);
        }
    }

    fn registration(&self, id: u32) -> Option<Registration> {
        *self.registrations.get(id as usize)?
    }

    /// Finds or makes the metric that a series is added to. `None` if the series loses a clash.
    fn acquire(&mut self, series: Series<&str>, config: &Arc<MetricConfig>, generation: u16) -> Option<MetricId> {
        let (name, metric_type) = (sanitise(series.name()), MetricType::of(series.kind(), config));
        let has_tags = series.has_tags();
        let is_reserved = !has_tags && clash::PROMETHEUS_OWN_NAMES.contains(&name.as_str());
        let family =
            if is_reserved { Err(Clash::Reserved) } else { self.family(&name, metric_type, config, generation) };
        let family = family.inspect_err(|clash| self.clashes.report(*clash, series)).ok()?;
        let (labels, clashed) =
            if has_tags { text::labels(series.tags(), metric_type.reserved_labels()) } else { Default::default() };
        if clashed {
            self.clashes.report(Clash::Label, series);
        }
        let Some(metric_id) = self.families.find(family, &labels) else {
            let total = RunningTotal::new(metric_type, &self.families.by_name[family].config);
            self.heap_bytes += total.heap_bytes();
            let metric = Metric { total, series_count: 1, created_after_scrape: self.scrapes, expires: 0 };
            return Some(self.families.insert(family, &labels, metric));
        };
        let (metric, _, config) = self.families.get_mut(metric_id)?;
        metric.series_count += 1;
        if metric.created_after_scrape == HIDDEN {
            metric.created_after_scrape = self.scrapes;
            let old = std::mem::replace(&mut metric.total, RunningTotal::new(metric_type, config));
            self.heap_bytes = self.heap_bytes + metric.total.heap_bytes() - old.heap_bytes();
        } else {
            self.clashes.report(Clash::Merged, series);
        }
        Some(metric_id)
    }

    /// Finds or makes a family. A conflicting family is hidden if it is from before a reload, and wins if not.
    fn family(
        &mut self,
        name: &str,
        metric_type: MetricType,
        config: &Arc<MetricConfig>,
        generation: u16,
    ) -> Result<u32, Clash> {
        let all = &self.families.by_name;
        let find = |name: &str| all.find((), name).map(|id| (id, all[id].metric_type));
        let found = find(name);
        if let Some((id, other)) = found.filter(|(id, _)| all[*id].generation == generation) {
            return if other == metric_type { Ok(id) } else { Err(Clash::Type) };
        }
        let conflicts = clash::conflicts(name, metric_type, find)?;
        if conflicts.iter().any(|conflict| all[*conflict].generation == generation) {
            return Err(Clash::Suffix);
        }
        conflicts.into_iter().for_each(|conflict| self.hide(conflict));
        let Some((id, _)) = found else {
            let family = Family::new(config.clone(), metric_type, generation, self.scrapes);
            return Ok(self.families.by_name.insert((), name, family));
        };
        let family = &mut self.families.by_name[id];
        let is_compatible = family.metric_type == metric_type
            && (metric_type != MetricType::Histogram || family.config.observer == config.observer);
        (family.config, family.metric_type, family.generation) = (config.clone(), metric_type, generation);
        if !is_compatible {
            family.created_after_scrape = self.scrapes;
            self.hide(id);
        }
        Ok(id)
    }

    fn hide(&mut self, family: u32) {
        for metric_id in self.families.metrics(family).collect::<Vec<_>>() {
            if let Some((metric, ..)) = self.families.get_mut(metric_id) {
                (metric.expires, metric.created_after_scrape) = (0, HIDDEN);
            }
        }
    }

    fn release(&mut self, metric_id: MetricId) {
        let Some((metric, ..)) = self.families.get_mut(metric_id) else { return };
        metric.series_count -= 1;
        if metric.series_count == 0 {
            self.heap_bytes -= self.families.remove(metric_id).map_or(0, |metric| metric.total.heap_bytes());
        }
    }

    /// Prefetches where these series will be registered. One with tags has most likely a family already.
    pub fn prefetch_names<'a>(&self, series: impl Iterator<Item = Series<&'a str>>) {
        for series in series.filter(|series| !series.has_tags()) {
            self.families.by_name.prefetch_index((), &sanitise(series.name()));
        }
    }

    /// Prefetches the totals of these series, a step at a time, so that the waits for memory overlap.
    pub fn prefetch(&self, ids: impl Iterator<Item = u32>) {
        let metrics: Vec<MetricId> = ids.filter_map(|id| self.registration(id)?.metric_id).collect();
        metrics.iter().for_each(|metric_id| self.families.prefetch(*metric_id));
        let window_of = |metric_id: &MetricId| self.families.get(*metric_id)?.0.total.window();
        let windows: Vec<_> = metrics.iter().filter_map(window_of).inspect(|window| prefetch(*window)).collect();
        windows.iter().for_each(|window| window.prefetch_end());
    }

    /// Adds what one cell has gathered to the total of a series.
    #[inline]
    pub fn add(&mut self, id: u32, value: ValueRef, histogram: Option<&Histogram>, now: Moment) {
        let Some(Registration { metric_id: Some(metric_id), ttl, is_named, .. }) = self.registration(id) else {
            return;
        };
        let Some((metric, metric_type, config)) =
            self.families.get_mut(metric_id).filter(|found| found.0.created_after_scrape != HIDDEN)
        else {
            return;
        };
        let (before, as_saved) = (metric.total.heap_bytes(), saved::fingerprint(metric, ttl));
        if metric.expires != 0 && metric.expires <= second_of(now.uptime) {
            metric.total = RunningTotal::new(metric_type, config);
        }
        if metric.total.add(value, histogram, config, now) {
            metric.expires = if ttl == 0 { u32::MAX } else { second_of(now.uptime + SECOND - 1).saturating_add(ttl) };
        }
        self.heap_bytes = self.heap_bytes + metric.total.heap_bytes() - before;
        if as_saved.is_some() && (!is_named || as_saved != saved::fingerprint(metric, ttl)) {
            self.unsaved.grow_and_insert(id as usize);
        }
    }

    /// Takes a series' total off the page. Its next sample starts it from nothing.
    pub fn clear_total(&mut self, id: u32) {
        let metric_id = self.registration(id).and_then(|registration| registration.metric_id);
        if let Some((metric, metric_type, config)) = metric_id.and_then(|metric_id| self.families.get_mut(metric_id)) {
            let old = std::mem::replace(&mut metric.total, RunningTotal::new(metric_type, config));
            (metric.expires, self.heap_bytes) = (0, self.heap_bytes + metric.total.heap_bytes() - old.heap_bytes());
        }
    }

    /// Whether the series is on the page.
    pub fn shows(&self, id: u32, uptime: Micros) -> bool {
        let found = self.registration(id).and_then(|registration| self.families.get(registration.metric_id?));
        found.is_some_and(|(metric, _)| metric.expires > second_of(uptime))
    }

    pub fn bytes(&self) -> usize {
        self.families.bytes() + self.heap_bytes
    }
}
