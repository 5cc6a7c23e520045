//! Where families and their metrics are kept, laid out for millions of either.
//!
//! A metric without labels is stored inside its family. The others share one table, and those of a
//! family form a doubly linked list in it.

use std::num::NonZero;
use std::sync::Arc;

use super::total::{MetricType, RunningTotal};
use crate::collections::Table;
use crate::mapping::MetricConfig;

const NONE: u32 = u32::MAX;

/// A [`Location`] packed into four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MetricId(NonZero<u32>);

enum Location {
    /// By the family's id.
    Unlabelled(u32),
    Labelled(u32),
}

impl MetricId {
    fn of(location: Location) -> MetricId {
        MetricId(NonZero::<u32>::MIN.saturating_add(match location {
            Location::Unlabelled(id) => 2 * id,
            Location::Labelled(id) => 2 * id + 1,
        }))
    }

    fn location(self) -> Location {
        let number = self.0.get() - 1;
        if number.is_multiple_of(2) { Location::Unlabelled(number / 2) } else { Location::Labelled(number / 2) }
    }
}

#[derive(Debug)]
pub(super) struct Family {
    pub config: Arc<MetricConfig>,
    /// How many scrapes had begun when it took its type. Those leave it out.
    pub created_after_scrape: u32,
    pub generation: u16,
    pub metric_type: MetricType,
    unlabelled: Option<Metric>,
    /// The head of its list of labelled metrics.
    first: u32,
}

impl Family {
    pub fn new(
        config: Arc<MetricConfig>,
        metric_type: MetricType,
        generation: u16,
        created_after_scrape: u32,
    ) -> Family {
        Family { config, created_after_scrape, generation, metric_type, unlabelled: None, first: NONE }
    }
}

#[derive(Debug)]
pub(super) struct Metric {
    pub total: RunningTotal,
    /// How many statsd series are added to it.
    pub series_count: u32,
    /// How many scrapes had begun when it was created. Those leave it out.
    pub created_after_scrape: u32,
    /// The second of uptime from which it is off the page, and starts again from nothing.
    pub expires: u32,
}

#[derive(Debug)]
struct Labelled {
    metric: Metric,
    next: u32,
    previous: u32,
}

#[derive(Debug, Default)]
pub(super) struct Families {
    /// By sanitised name.
    pub by_name: Table<Family>,
    /// By the family's id, then the labels as they are printed.
    labelled: Table<Labelled, u32>,
}

impl Families {
    pub fn find(&self, family: u32, labels: &str) -> Option<MetricId> {
        let location = match labels {
            "" => self.by_name[family].unlabelled.as_ref().map(|_| Location::Unlabelled(family)),
            _ => self.labelled.find(family, labels).map(Location::Labelled),
        };
        location.map(MetricId::of)
    }

    pub fn insert(&mut self, family: u32, labels: &str, metric: Metric) -> MetricId {
        if labels.is_empty() {
            self.by_name[family].unlabelled = Some(metric);
            return MetricId::of(Location::Unlabelled(family));
        }
        let next = self.by_name[family].first;
        let entry = Labelled { metric, next, previous: NONE };
        let id = self.labelled.insert(family, labels, entry);
        self.by_name[family].first = id;
        if next != NONE {
            self.labelled[next].previous = id;
        }
        MetricId::of(Location::Labelled(id))
    }

    /// Removes the family too, if this was its last metric.
    pub fn remove(&mut self, metric_id: MetricId) -> Option<Metric> {
        let (id, metric) = match metric_id.location() {
            Location::Unlabelled(id) => (id, self.by_name[id].unlabelled.take()?),
            Location::Labelled(id) => {
                let family = self.labelled.get(id).map(|_| self.labelled.prefix(id))?;
                let Labelled { metric, next, previous } = self.labelled.remove(id)?;
                if next != NONE {
                    self.labelled[next].previous = previous;
                }
                match previous {
                    NONE => self.by_name[family].first = next,
                    _ => self.labelled[previous].next = next,
                }
                (family, metric)
            }
        };
        if self.by_name[id].unlabelled.is_none() && self.by_name[id].first == NONE {
            self.by_name.remove(id);
        }
        Some(metric)
    }

    /// The metric and its family's id, unless it has been removed.
    pub fn get(&self, metric_id: MetricId) -> Option<(&Metric, u32)> {
        match metric_id.location() {
            Location::Unlabelled(id) => Some((self.by_name.get(id)?.unlabelled.as_ref()?, id)),
            Location::Labelled(id) => self.labelled.get(id).map(|entry| (&entry.metric, self.labelled.prefix(id))),
        }
    }

    /// The metric, with its family's type and config.
    pub fn get_mut(&mut self, metric_id: MetricId) -> Option<(&mut Metric, MetricType, &MetricConfig)> {
        match metric_id.location() {
            Location::Unlabelled(id) => {
                let family = self.by_name.get_mut(id)?;
                Some((family.unlabelled.as_mut()?, family.metric_type, &family.config))
            }
            Location::Labelled(id) => {
                let family = &self.by_name[self.labelled.get(id).map(|_| self.labelled.prefix(id))?];
                Some((&mut self.labelled[id].metric, family.metric_type, &family.config))
            }
        }
    }

    pub fn labels(&self, metric_id: MetricId) -> &str {
        match metric_id.location() {
            Location::Unlabelled(_) => "",
            Location::Labelled(id) => self.labelled.text(id),
        }
    }

    pub fn prefetch(&self, metric_id: MetricId) {
        match metric_id.location() {
            Location::Unlabelled(id) => self.by_name.prefetch(id),
            Location::Labelled(id) => self.labelled.prefetch(id),
        }
    }

    pub fn prefetch_labels(&self, metric_id: MetricId) {
        if let Location::Labelled(id) = metric_id.location() {
            self.labelled.prefetch_text(id);
        }
    }

    /// Newest first, and the one without labels last. Empty if there is no such family.
    pub fn metrics(&self, family: u32) -> impl Iterator<Item = MetricId> {
        let (present, own) = (|id: u32| Some(id).filter(|id| *id != NONE), self.by_name.get(family));
        let first = own.and_then(|own| present(own.first));
        let labelled = std::iter::successors(first, move |id| present(self.labelled[*id].next));
        let unlabelled = own.and_then(|own| own.unlabelled.as_ref()).map(|_| Location::Unlabelled(family));
        labelled.map(Location::Labelled).chain(unlabelled).map(MetricId::of)
    }

    pub fn bytes(&self) -> usize {
        self.by_name.bytes() + self.labelled.bytes()
    }
}

const _: () = assert!(size_of::<Option<Family>>() <= 64 && size_of::<Option<Labelled>>() <= 56);
