//! The recent samples of a timer or set, in slices of time that expire one at a time.

use crate::collections::allocated;
use crate::mapping::MetricConfig;
use crate::model::{EncodedTimer, Micros, Set, Timer, Unit, Value, ValueDecoder, ValueRef, codec};

#[derive(Debug)]
enum OpenSlice {
    Set(Set),
    Timer(EncodedTimer),
}

impl OpenSlice {
    fn value(&self, decoder: &mut ValueDecoder) -> Value {
        match self {
            OpenSlice::Set(set) => ValueRef::Set(set).owned(),
            OpenSlice::Timer(timer) => timer.merged(decoder),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct SlidingWindow {
    /// The newest slice, and the uptime at which it began.
    open: Option<(Micros, OpenSlice)>,
    /// The others, oldest first: for each, when it began and its encoded value.
    closed: Box<[u8]>,
    /// Slices are in milliseconds if the first sample was, so that samples are rounded only once.
    milliseconds: bool,
    /// Of all of a timer's samples, recent or not.
    pub sum: f64,
    pub count: f64,
}

impl SlidingWindow {
    /// The slice for this uptime. `empty` is taken if that is a new one.
    #[inline]
    fn open_slice(&mut self, empty: OpenSlice, config: &MetricConfig, uptime: Micros) -> &mut OpenSlice {
        let is_over = |open: &mut (Micros, _)| (uptime - open.0) * Micros::from(config.age_buckets) >= config.max_age;
        if let Some((began, last)) = self.open.take_if(is_over) {
            self.close_slice(began, &last, config, uptime);
        }
        &mut self.open.get_or_insert((uptime, empty)).1
    }

    #[inline]
    pub fn add_set(&mut self, set: &Set, config: &MetricConfig, uptime: Micros) {
        if let OpenSlice::Set(open) = self.open_slice(OpenSlice::Set(Set::default()), config, uptime) {
            open.merge(set);
        }
    }

    fn close_slice(&mut self, began: Micros, last: &OpenSlice, config: &MetricConfig, uptime: Micros) {
        let (mut closed, mut encoded) = (Vec::new(), Vec::new());
        last.value(&mut ValueDecoder::default()).encode(&mut encoded);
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
        let scaled = (milliseconds != self.milliseconds).then(|| {
            let (factor, unit) = if milliseconds { (0.001, Unit::Seconds) } else { (1000.0, Unit::Milliseconds) };
            let mut scaled = timer.scaled(factor);
            scaled.unit = unit;
            scaled
        });
        if let OpenSlice::Timer(open) = self.open_slice(OpenSlice::Timer(EncodedTimer::default()), config, uptime) {
            open.add(scaled.as_ref().unwrap_or(timer));
        }
    }

    /// The slices that began after `since`, merged.
    pub fn recent(&self, since: Micros, decoder: &mut ValueDecoder) -> Option<Value> {
        let mut merged = self.open.as_ref().filter(|slice| slice.0 > since)?.1.value(decoder);
        for (_, encoded) in self.closed_slices().filter(|slice| slice.0 > since) {
            decoder.decode(encoded).into_iter().for_each(|slice| merged.merge(slice));
        }
        Some(merged)
    }

    /// Prefetches where the next samples will be written.
    pub fn prefetch_end(&self) {
        match &self.open {
            Some((_, OpenSlice::Set(set))) => set.prefetch(),
            Some((_, OpenSlice::Timer(timer))) => timer.prefetch(),
            None => {}
        }
    }

    /// What a quantile of the recent slices is divided by.
    pub fn divisor(&self) -> f64 {
        if self.milliseconds { 1000.0 } else { 1.0 }
    }

    /// Its memory, when it is boxed.
    #[inline]
    pub fn bytes(&self) -> usize {
        let open = match &self.open {
            Some((_, OpenSlice::Set(set))) => set.heap_bytes(),
            Some((_, OpenSlice::Timer(timer))) => timer.heap_bytes(),
            None => 0,
        };
        allocated(size_of::<SlidingWindow>()) + allocated(self.closed.len()) + allocated(open)
    }
}
