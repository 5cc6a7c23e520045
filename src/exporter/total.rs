//! What one metric of the page has gathered since it appeared.

use std::sync::Arc;

use super::Moment;
use super::window::SlidingWindow;
use crate::collections::allocated;
use crate::mapping::{MetricConfig, Observer};
use crate::model::{Current, Kind, ValueRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MetricType {
    Counter,
    Gauge,
    Set,
    Summary,
    Histogram,
}

impl MetricType {
    pub fn of(kind: Kind, config: &MetricConfig) -> MetricType {
        match (kind, &config.observer) {
            (Kind::Counter, _) => MetricType::Counter,
            (Kind::Gauge, _) => MetricType::Gauge,
            (Kind::Set, _) => MetricType::Set,
            (Kind::Timer, Observer::Summary(_)) => MetricType::Summary,
            (Kind::Timer, Observer::Histogram(_)) => MetricType::Histogram,
        }
    }

    pub fn type_name(self) -> &'static str {
        ["counter", "gauge", "gauge", "summary", "histogram"][self as usize]
    }

    /// What it adds to the family's name, in the names of its lines.
    pub fn suffixes(self) -> &'static [&'static str] {
        match self {
            MetricType::Summary => &["_sum", "_count"],
            MetricType::Histogram => &["_sum", "_count", "_bucket"],
            _ => &[],
        }
    }

    pub fn reserved_labels(self) -> &'static [&'static str] {
        match self {
            MetricType::Summary => &["quantile"],
            MetricType::Histogram => &["le"],
            _ => &[],
        }
    }
}

/// Exact weights between bounds. Samples are counted as they arrive, before any rounding.
#[derive(Clone, Debug)]
pub struct Histogram {
    bounds: Arc<[f64]>,
    /// One more than there are bounds, and not cumulative.
    pub(super) weights: Box<[f64]>,
    pub(super) sum: f64,
}

impl Histogram {
    pub(super) fn new(bounds: Arc<[f64]>) -> Histogram {
        Histogram { weights: vec![0.0; bounds.len() + 1].into(), bounds, sum: 0.0 }
    }

    pub fn observe(&mut self, value: f64, weight: f64) {
        self.weights[self.bounds.partition_point(|bound| *bound < value)] += weight;
        self.sum += value * weight;
    }

    /// Its memory, when it is boxed.
    pub fn bytes(&self) -> usize {
        allocated(size_of::<Histogram>()) + allocated(size_of_val(&*self.weights))
    }

    pub fn clear(&mut self) {
        self.weights.fill(0.0);
        self.sum = 0.0;
    }
}

#[derive(Debug)]
pub(super) enum RunningTotal {
    /// The exact whole part, and the rest: fractions, and whatever did not fit in 64 bits.
    Counter(u64, f64),
    Gauge {
        current: Current,
        /// It has had an absolute value, and not only changes.
        was_set: bool,
    },
    Set(Box<SlidingWindow>),
    Summary(Box<SlidingWindow>),
    Histogram(Box<Histogram>),
}

impl RunningTotal {
    pub fn new(metric_type: MetricType, config: &MetricConfig) -> RunningTotal {
        match (metric_type, &config.observer) {
            (MetricType::Counter, _) => RunningTotal::Counter(0, 0.0),
            (MetricType::Gauge, _) => RunningTotal::Gauge { current: Current::default(), was_set: false },
            (MetricType::Set, _) => RunningTotal::Set(Box::default()),
            (_, Observer::Summary(_)) => RunningTotal::Summary(Box::default()),
            (_, Observer::Histogram(bounds)) => RunningTotal::Histogram(Box::new(Histogram::new(bounds.clone()))),
        }
    }

    /// False if the value is of another type or has other buckets, as it can be across a reload.
    #[inline]
    pub fn add(
        &mut self,
        value: ValueRef,
        histogram_part: Option<&Histogram>,
        config: &MetricConfig,
        now: Moment,
    ) -> bool {
        match (self, value, histogram_part) {
            (RunningTotal::Counter(whole, rest), ValueRef::Counter(more), _) => {
                match u64::try_from(more.whole).ok().and_then(|more| whole.checked_add(more)) {
                    Some(sum) => (*whole, *rest) = (sum, *rest + more.fraction),
                    None => *rest += more.as_f64(),
                }
            }
            (RunningTotal::Gauge { current, was_set }, ValueRef::Gauge(gauge), _) => {
                *was_set |= gauge.absolute.is_some();
                current.forget_future_stamp(now.wall);
                gauge.resolve(current);
            }
            (RunningTotal::Set(window), ValueRef::Set(set), _) => window.add_set(set, config, now.uptime),
            (RunningTotal::Summary(window), ValueRef::Timer(timer), _) => window.add_timer(timer, config, now.uptime),
            (RunningTotal::Histogram(total), _, Some(more)) if total.bounds == more.bounds => {
                total.weights.iter_mut().zip(&more.weights).for_each(|(weight, more)| *weight += more);
                total.sum += more.sum;
            }
            _ => return false,
        }
        true
    }

    pub fn window(&self) -> Option<&SlidingWindow> {
        if let RunningTotal::Set(window) | RunningTotal::Summary(window) = self { Some(window) } else { None }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            RunningTotal::Counter(..) | RunningTotal::Gauge { .. } => 0,
            RunningTotal::Histogram(histogram) => histogram.bytes(),
            RunningTotal::Set(window) | RunningTotal::Summary(window) => window.bytes(),
        }
    }
}
