//! What of a counter or gauge outlasts a restart, and which of them have changed since they were saved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::total::RunningTotal;
use super::{Exporter, Metric, Moment, Registration};
use crate::mapping::MetricConfig;
use crate::model::{Current, Micros, SECOND, Series, second_of};

/// A restored series counts as registered before the first mapping. So it gives way in any clash.
const RESTORED_GENERATION: u16 = u16::MAX;
/// A sample that changes nothing else is saved this many times in each TTL.
const SAVES_PER_TTL: u32 = 8;

/// The field order is part of the snapshot's format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SavedTotal {
    /// Seconds since its last sample, if it has a TTL; otherwise 0.
    pub idle: u32,
    /// `None` for a counter, which starts again from 0.
    pub gauge: Option<SavedGauge>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SavedGauge {
    pub value: f64,
    /// The Unix second of its last reading.
    pub second: u32,
    pub was_set: bool,
}

/// Differs before and after a sample if that sample must be saved. `None` for a type that is not saved.
pub(super) fn fingerprint(metric: &Metric, ttl: u32) -> Option<(u32, f64, bool)> {
    let expiry = if ttl == 0 { metric.expires } else { metric.expires.div_ceil((ttl / SAVES_PER_TTL).max(1)) };
    match metric.total {
        RunningTotal::Counter(..) => Some((expiry, 0.0, false)),
        RunningTotal::Gauge { current, was_set } => Some((expiry, current.value, was_set)),
        _ => None,
    }
}

impl Exporter {
    /// The ids that have changed or gone since the last call.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = u32> + use<> {
        std::mem::take(&mut self.unsaved).into_ones().map(|id| id as u32)
    }

    pub fn id_bound(&self) -> u32 {
        self.registrations.len() as u32
    }

    /// `None` unless the series is a counter or gauge on the page.
    pub fn saved_total(&self, id: u32, uptime: Micros) -> Option<SavedTotal> {
        let Registration { metric_id, ttl, .. } = self.registration(id)?;
        let (metric, _) = self.families.get(metric_id?).filter(|found| found.0.expires > second_of(uptime))?;
        let gauge = match metric.total {
            RunningTotal::Counter(..) => None,
            RunningTotal::Gauge { current: Current { value, stamp }, was_set } => {
                Some(SavedGauge { value, second: second_of(stamp), was_set })
            }
            _ => return None,
        };
        Some(SavedTotal { idle: ttl.saturating_sub(metric.expires - second_of(uptime)), gauge })
    }

    /// Notes whether the snapshot has the series' name. Returns its rule's id, and whether it had before.
    pub fn set_named(&mut self, id: u32, is_named: bool) -> Option<(u32, bool)> {
        let registration = self.registrations.get_mut(id as usize)?.as_mut()?;
        Some((registration.rule_id, std::mem::replace(&mut registration.is_named, is_named)))
    }

    /// Puts a saved series back on the page, for what is left of its TTL.
    pub fn restore(
        &mut self,
        id: u32,
        series: Series<&str>,
        config: &Arc<MetricConfig>,
        saved: SavedTotal,
        now: Moment,
    ) {
        self.register(id, series, config, RESTORED_GENERATION);
        let Some(Registration { metric_id: Some(metric_id), ttl, .. }) = self.registration(id) else { return };
        let Some((metric, ..)) = self.families.get_mut(metric_id) else { return };
        let expires =
            if ttl == 0 { u32::MAX } else { second_of(now.uptime).saturating_add(ttl.saturating_sub(saved.idle)) };
        metric.expires = metric.expires.max(expires);
        if let (RunningTotal::Gauge { current, was_set }, Some(gauge)) = (&mut metric.total, saved.gauge) {
            // Whatever the clock said then, a reading that arrives from now on is the later one.
            let stamp = (Micros::from(gauge.second) * SECOND).min(now.wall - SECOND).max(0);
            // Several series may share the metric.
            if stamp >= current.stamp {
                (*current, *was_set) = (Current { value: gauge.value, stamp }, gauge.was_set);
            }
        }
    }
}
