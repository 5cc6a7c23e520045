//! Writes the page a chunk at a time, so that a scrape holds no lock for long and no page in memory.

use std::sync::Arc;

use super::text::{label, number_text, push_header, push_sample};
use super::total::RunningTotal;

use super::{Exporter, Family, MetricId};
use crate::mapping::{MetricConfig, Observer};
use crate::model::{Micros, Number, Value, ValueDecoder, second_of};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_METRICS: usize = 4096;
/// Labels are stored in order of creation, not of the page, so they are prefetched this many metrics early.
const PREFETCH_DISTANCE: usize = 8;

/// How far a scrape has got. It leaves out metrics that were created after it began: one of the same
/// name may have been written already, and removed since.
pub struct Scrape {
    number: u32,
    uptime: Micros,
    next_family: u32,
    /// Metrics of the family before `next_family` that are still to be shown.
    metrics: Vec<MetricId>,
    has_header: bool,
    /// The `quantile` or `le` labels of the last config, which most families share.
    bound_labels: (Option<Arc<MetricConfig>>, Vec<String>),
    decoder: ValueDecoder,
}

impl Exporter {
    pub fn begin_scrape(&mut self, uptime: Micros) -> Scrape {
        self.scrapes += 1;
        Scrape {
            number: self.scrapes,
            uptime,
            next_family: 0,
            metrics: Vec::new(),
            has_header: false,
            bound_labels: (None, Vec::new()),
            decoder: ValueDecoder::default(),
        }
    }

    /// The next chunk, which may be empty, or `None` after the last.
    pub fn next_chunk(&self, scrape: &mut Scrape) -> Option<String> {
        let mut out = String::with_capacity(CHUNK_BYTES + 4096);
        for _ in 0..CHUNK_METRICS {
            if let Some(metric) = scrape.metrics.pop() {
                if let Some(later) = scrape.metrics.iter().nth_back(PREFETCH_DISTANCE) {
                    self.families.prefetch_labels(*later);
                }
                self.push_metric(&mut out, scrape, metric);
            } else if scrape.next_family >= self.families.by_name.id_bound() {
                return (!out.is_empty()).then_some(out);
            } else {
                scrape.metrics.extend(self.families.metrics(scrape.next_family));
                (scrape.next_family, scrape.has_header) = (scrape.next_family + 1, false);
            }
            if out.len() >= CHUNK_BYTES {
                break;
            }
        }
        Some(out)
    }

    fn push_metric(&self, out: &mut String, scrape: &mut Scrape, metric_id: MetricId) {
        let Some((metric, family)) = self.families.get(metric_id) else { return };
        let Family { config, created_after_scrape, metric_type, .. } = &self.families.by_name[family];
        if metric.created_after_scrape.max(*created_after_scrape) >= scrape.number
            || metric.expires <= second_of(scrape.uptime)
        {
            return;
        }
        let (name, labels) = (self.families.by_name.text(family), self.families.labels(metric_id));
        if !std::mem::replace(&mut scrape.has_header, true) {
            push_header(out, name, metric_type.type_name(), &config.help);
        }
        scrape.push_total(out, name, labels, &metric.total, config);
    }
}

impl Scrape {
    fn push_total(
        &mut self,
        out: &mut String,
        name: &str,
        labels: &str,
        total: &RunningTotal,
        config: &Arc<MetricConfig>,
    ) {
        let since = self.uptime - config.max_age;
        let (sum, count) = match total {
            &RunningTotal::Counter(whole, fraction) => {
                return push_sample(out, [name, ""], [labels, ""], Number { whole: whole.into(), fraction });
            }
            RunningTotal::Gauge { current, .. } => return push_sample(out, [name, ""], [labels, ""], current.value),
            RunningTotal::Set(window) => {
                let unique = if let Some(Value::Set(mut set)) = window.recent(since, &mut self.decoder) {
                    set.unique()
                } else {
                    0
                };
                return push_sample(out, [name, ""], [labels, ""], unique as f64);
            }
            RunningTotal::Summary(window) => {
                let mut recent = window.recent(since, &mut self.decoder);
                for (quantile, label) in self.bound_labels(config) {
                    let value =
                        if let Some(Value::Timer(timer)) = &mut recent { timer.quantile(*quantile) } else { None };
                    push_sample(out, [name, ""], [labels, label], value.unwrap_or(f64::NAN) / window.divisor());
                }
                (window.sum, window.count)
            }
            RunningTotal::Histogram(histogram) => {
                let mut count = 0.0;
                let bound_labels = self.bound_labels(config).map(|label| label.1.as_str()).chain(["le=\"+Inf\""]);
                for (weight, label) in histogram.weights.iter().zip(bound_labels) {
                    count += weight;
                    push_sample(out, [name, "_bucket"], [labels, label], count);
                }
                (histogram.sum, count)
            }
        };
        push_sample(out, [name, "_sum"], [labels, ""], sum);
        push_sample(out, [name, "_count"], [labels, ""], count);
    }

    fn bound_labels<'a>(&'a mut self, config: &'a Arc<MetricConfig>) -> impl Iterator<Item = (&'a f64, &'a String)> {
        let (key, values) = match &config.observer {
            Observer::Summary(quantiles) => ("quantile", quantiles),
            Observer::Histogram(bounds) => ("le", bounds),
        };
        if !self.bound_labels.0.as_ref().is_some_and(|last| Arc::ptr_eq(last, config)) {
            self.bound_labels =
                (Some(config.clone()), values.iter().map(|value| label(key, &number_text(*value))).collect());
        }
        values.iter().zip(&self.bound_labels.1)
    }
}
