//! What one shard has gathered for one series in one minute.

use super::clocks::{Arrival, GaugeOrigin};
use super::target::Update;
use crate::collections::allocated;
use crate::exporter::Histogram;
use crate::model::{Gauge, Kind, Micros, Minute, Number, Set, Timer, Unit, ValueRef};
use crate::prefetch::prefetch;

/// The minute of a cell that has nothing to flush.
pub(super) const CLEAN: Minute = Minute::MAX;
/// A set or timer keeps its allocation between flushes, if that is no larger than this.
const KEPT_SKETCH_BYTES: usize = 4096;
/// What the first sample of a set or timer allocates, at most.
const FIRST_SKETCH_BYTES: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct CounterCell {
    rises: Number,
    /// Negative samples are kept apart, because a Prometheus counter never falls.
    falls: Number,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GaugeCell {
    pub gauge: Gauge,
    pub origin: GaugeOrigin,
    /// The catalog is known to have this flag set for its series, which saves locking it.
    pub has_had_plus: bool,
    /// For `/metrics`: its dated readings, none stamped later than it arrived. So one from a client whose
    /// clock is ahead gives way to the next.
    exported: Option<Box<Gauge>>,
}

impl GaugeCell {
    /// What `/metrics` takes.
    pub fn exported(&self) -> &Gauge {
        self.exported.as_deref().unwrap_or(&self.gauge)
    }

    pub fn export_reading(&mut self, value: f64, stamp: Micros) {
        self.exported.get_or_insert_default().set(value, stamp);
    }
}

#[derive(Clone, Debug)]
pub(super) struct SketchCell<T> {
    sketch: T,
    /// For a timer that `/metrics` shows as a histogram.
    histogram: Option<Box<Histogram>>,
    /// The size of the sketch's allocation after the last flush.
    kept_bytes: usize,
}

impl<T> SketchCell<T> {
    fn bytes(&self) -> usize {
        let histogram = self.histogram.as_deref().map_or(0, Histogram::bytes);
        allocated(size_of::<Self>()) + allocated(self.kept_bytes.max(FIRST_SKETCH_BYTES)) + histogram
    }
}

#[derive(Clone, Debug)]
pub(super) enum CellValue {
    /// A counter whose samples have all been whole and positive. It needs no other memory.
    Count(u64),
    Counter(Box<CounterCell>),
    Gauge(Box<GaugeCell>),
    Set(Box<SketchCell<Set>>),
    Timer(Box<SketchCell<Timer>>),
}

/// Two fit in one processor cache line.
#[derive(Clone, Debug)]
#[repr(align(32))]
pub(super) struct ShardCell {
    pub value: CellValue,
    /// Its id in the catalog.
    pub series: u32,
    pub minute: Minute,
    pub samples: u32,
    /// The second of uptime in which it was last flushed, or looked up without the cache.
    pub last_used: u32,
}

const _: () = assert!(size_of::<Option<ShardCell>>() == 32);

impl ShardCell {
    pub fn new(series: u32, kind: Kind, unit: Unit, histogram: Option<Histogram>) -> ShardCell {
        let (histogram, kept_bytes) = (histogram.map(Box::new), 0);
        let value = match kind {
            Kind::Counter => CellValue::Count(0),
            Kind::Gauge => CellValue::Gauge(Box::default()),
            Kind::Set => CellValue::Set(Box::new(SketchCell { sketch: Set::default(), histogram, kept_bytes })),
            Kind::Timer => CellValue::Timer(Box::new(SketchCell { sketch: Timer::new(unit), histogram, kept_bytes })),
        };
        ShardCell { value, series, minute: CLEAN, samples: 0, last_used: 0 }
    }

    /// An empty cell for the same series.
    pub fn empty_copy(&self) -> ShardCell {
        let mut cell = ShardCell::new(self.series, self.kind(), self.unit(), self.histogram().cloned());
        cell.clear();
        if let (CellValue::Gauge(copy), Some(own)) = (&mut cell.value, self.gauge()) {
            copy.has_had_plus = own.has_had_plus;
        }
        cell
    }

    /// Gives what it has gathered as a cell of its own, and leaves it empty.
    pub fn take(&mut self) -> ShardCell {
        let taken = self.clone();
        self.clear_samples();
        taken
    }

    pub fn kind(&self) -> Kind {
        match self.value {
            CellValue::Count(_) | CellValue::Counter(_) => Kind::Counter,
            CellValue::Gauge(_) => Kind::Gauge,
            CellValue::Set(_) => Kind::Set,
            CellValue::Timer(_) => Kind::Timer,
        }
    }

    pub fn unit(&self) -> Unit {
        if let CellValue::Timer(cell) = &self.value { cell.sketch.unit } else { Unit::Unknown }
    }

    #[inline]
    pub fn gauge(&self) -> Option<&GaugeCell> {
        if let CellValue::Gauge(cell) = &self.value { Some(cell) } else { None }
    }

    #[inline]
    pub fn gauge_mut(&mut self) -> Option<&mut GaugeCell> {
        if let CellValue::Gauge(cell) = &mut self.value { Some(cell) } else { None }
    }

    #[inline]
    pub fn histogram(&self) -> Option<&Histogram> {
        if let CellValue::Timer(cell) = &self.value { cell.histogram.as_deref() } else { None }
    }

    /// Puts a sketch in order, so that reading it is cheap.
    #[inline]
    pub fn settle(&mut self) {
        match &mut self.value {
            CellValue::Set(cell) => cell.sketch.settle(),
            CellValue::Timer(cell) => cell.sketch.settle(),
            _ => {}
        }
    }

    /// What the store takes.
    #[inline]
    pub fn stored(&self) -> ValueRef<'_> {
        match &self.value {
            CellValue::Count(count) => ValueRef::Counter(Number { whole: (*count).into(), fraction: 0.0 }),
            CellValue::Counter(cell) => {
                let mut total = cell.rises;
                total += cell.falls;
                ValueRef::Counter(total)
            }
            CellValue::Gauge(cell) => ValueRef::Gauge(&cell.gauge),
            CellValue::Set(cell) => ValueRef::Set(&cell.sketch),
            CellValue::Timer(cell) => ValueRef::Timer(&cell.sketch),
        }
    }

    /// What `/metrics` takes.
    #[inline]
    pub fn exported(&self) -> ValueRef<'_> {
        match &self.value {
            CellValue::Counter(cell) => ValueRef::Counter(cell.rises),
            CellValue::Gauge(cell) => ValueRef::Gauge(cell.exported()),
            _ => self.stored(),
        }
    }

    /// What it counts against `limits.memory`. Only [`ShardCell::clear`] changes it.
    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<ShardCell>()
            + match &self.value {
                CellValue::Count(_) | CellValue::Counter(_) => 0,
                CellValue::Gauge(_) => allocated(size_of::<GaugeCell>()),
                CellValue::Set(cell) => cell.bytes(),
                CellValue::Timer(cell) => cell.bytes(),
            }
    }

    /// Prefetches what it points to.
    #[inline(always)]
    pub fn prefetch(&self) {
        let address: *const u8 = match &self.value {
            CellValue::Count(_) => std::ptr::from_ref(self).cast(),
            CellValue::Counter(cell) => std::ptr::from_ref(&**cell).cast(),
            CellValue::Gauge(cell) => std::ptr::from_ref(&**cell).cast(),
            CellValue::Set(cell) => std::ptr::from_ref(&**cell).cast(),
            CellValue::Timer(cell) => std::ptr::from_ref(&**cell).cast(),
        };
        [0, 64, 128].into_iter().for_each(|offset| prefetch(address.wrapping_add(offset)));
    }

    /// Prefetches where a sketch's next sample will be written.
    #[inline(always)]
    pub fn prefetch_samples(&self) {
        match &self.value {
            CellValue::Set(cell) => cell.sketch.prefetch(),
            CellValue::Timer(cell) => cell.sketch.prefetch(),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn add(&mut self, update: Update, Arrival { epoch, stamp }: Arrival) {
        self.samples = self.samples.wrapping_add(1);
        match (update, &mut self.value) {
            (Update::Count(whole @ 0..), CellValue::Count(count))
                if let Some(sum) = count.checked_add(whole.unsigned_abs()) =>
            {
                *count = sum
            }
            (Update::Count(whole), _) => self.add_amount(whole.into(), whole < 0),
            (Update::Fraction(real), _) => self.add_amount(real.into(), real < 0.0),
            (Update::Set(value), CellValue::Gauge(cell)) => {
                cell.origin.epoch = epoch;
                cell.gauge.set(value, stamp);
            }
            (Update::Shift(delta, _), CellValue::Gauge(cell)) => {
                cell.origin.epoch = epoch;
                cell.gauge.shift(delta, stamp);
            }
            (Update::Member(member), CellValue::Set(cell)) => cell.sketch.add(member),
            (Update::Observe { value, weight }, CellValue::Timer(cell)) => {
                cell.sketch.add(value, weight);
                if let Some(histogram) = &mut cell.histogram {
                    let is_milliseconds = cell.sketch.unit == Unit::Milliseconds;
                    histogram.observe(if is_milliseconds { value / 1000.0 } else { value }, weight);
                }
            }
            _ => debug_assert!(false, "a target's cell is of the target's type"),
        }
    }

    /// For an amount that [`CellValue::Count`] cannot take.
    #[inline(never)]
    fn add_amount(&mut self, amount: Number, is_negative: bool) {
        if let (CellValue::Count(_), ValueRef::Counter(rises)) = (&self.value, self.stored()) {
            self.value = CellValue::Counter(Box::new(CounterCell { rises, falls: Number::default() }));
        }
        if let CellValue::Counter(cell) = &mut self.value {
            *(if is_negative { &mut cell.falls } else { &mut cell.rises }) += amount;
        }
    }

    /// Empties it after a flush, and frees a large sketch.
    #[inline]
    pub fn clear(&mut self) {
        match &mut self.value {
            CellValue::Set(cell) if cell.sketch.heap_bytes() > KEPT_SKETCH_BYTES => cell.sketch = Set::default(),
            CellValue::Timer(cell) if cell.sketch.heap_bytes() > KEPT_SKETCH_BYTES => {
                cell.sketch = Timer::new(cell.sketch.unit);
            }
            _ => {}
        }
        self.clear_samples();
        match &mut self.value {
            CellValue::Set(cell) => cell.kept_bytes = cell.sketch.heap_bytes(),
            CellValue::Timer(cell) => cell.kept_bytes = cell.sketch.heap_bytes(),
            _ => {}
        }
    }

    #[inline]
    fn clear_samples(&mut self) {
        (self.minute, self.samples) = (CLEAN, 0);
        match &mut self.value {
            CellValue::Count(count) => *count = 0,
            CellValue::Counter(_) => self.value = CellValue::Count(0),
            CellValue::Gauge(cell) => cell.gauge = Gauge::default(),
            CellValue::Set(cell) => cell.sketch.clear(),
            CellValue::Timer(cell) => {
                cell.sketch.clear();
                cell.histogram.iter_mut().for_each(|histogram| histogram.clear());
            }
        }
    }
}
