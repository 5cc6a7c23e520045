//! The recent samples of a timer or set, in slices of time that expire one at a time.

use crate::collections::allocated;
use crate::mapping::MetricConfig;
use crate::model::{Micros, Timer, Unit, Value, ValueDecoder, ValueRef, codec};

#[derive(Debug, Default)]
pub(super) struct SlidingWindow {
    /// The newest slice, and the uptime at which it began.
    open: Option<(Micros, Value)>,
    /// The others, oldest first: for each, when it began and its encoded value, which is several times smaller.
    closed: Box<[u8]>,
    /// Slices are in milliseconds if the first sample was, so that samples are rounded only once.
    milliseconds: bool,
    /// Of all of a timer's samples, recent or not.
    pub sum: f64,
    pub count: f64,
}

impl SlidingWindow {
    #[inline]
    pub fn add(&mut self, value: ValueRef, config: &MetricConfig, uptime: Micros) {
        match &mut self.open {
            Some((began, open)) if (uptime - *began) * Micros::from(config.age_buckets) < config.max_age => {
                open.merge_ref(value)
            }
            _ => self.begin_slice(value, config, uptime),
        }
    }

    fn begin_slice(&mut self, value: ValueRef, config: &MetricConfig, uptime: Micros) {
        let Some((began, mut last)) = self.open.replace((uptime, value.owned())) else { return };
        let (mut closed, mut encoded) = (Vec::new(), Vec::new());
        last.encode(&mut encoded);
        for slice in self.closed_slices().chain([(began, &encoded[..])]) {
            if slice.0 + config.max_age > uptime {
                codec::put(&mut closed, &slice.0);
                codec::put_bytes(&mut closed, slice.1);
            }
        }
        self.closed = closed[..].into();
    }

    fn closed_slices(&self) -> impl Iterator<Item = (Micros, &[u8])> {
        codec::records(&self.closed, codec::take).flatten()
    }

    #[inline]
    pub fn add_timer(&mut self, timer: &Timer, config: &MetricConfig, uptime: Micros) {
        let milliseconds = timer.unit == Unit::Milliseconds;
        if self.count == 0.0 {
            self.milliseconds = milliseconds;
        }
        self.count += timer.count;
        self.sum += if milliseconds { timer.sum / 1000.0 } else { timer.sum };
        if milliseconds == self.milliseconds {
            self.add(ValueRef::Timer(timer), config, uptime);
        } else {
            let (factor, unit) = if milliseconds { (0.001, Unit::Seconds) } else { (1000.0, Unit::Milliseconds) };
            let mut scaled = timer.scaled(factor);
            scaled.unit = unit;
            self.add(ValueRef::Timer(&scaled), config, uptime);
        }
    }

    /// Adds the slices that are still recent to `merged`.
    pub fn merge_recent(&self, merged: &mut Value, decoder: &mut ValueDecoder, since: Micros) {
        for (_, encoded) in self.closed_slices().filter(|slice| slice.0 > since) {
            decoder.decode(encoded).into_iter().for_each(|slice| merged.merge(slice));
        }
        self.open.iter().filter(|slice| slice.0 > since).for_each(|slice| merged.merge(&slice.1));
    }

    /// What a quantile of the recent slices is divided by.
    pub fn divisor(&self) -> f64 {
        if self.milliseconds { 1000.0 } else { 1.0 }
    }

    /// Its memory, when it is boxed.
    #[inline]
    pub fn bytes(&self) -> usize {
        let open = self.open.as_ref().map_or(0, |open| allocated(size_of::<Timer>()) + allocated(open.1.heap_bytes()));
        allocated(size_of::<SlidingWindow>()) + allocated(self.closed.len()) + open
    }
}
