//! The three kinds of time that the aggregator derives from the wall time that it is told.
//!
//! - Arrival stamps order gauge readings. They follow the wall clock.
//! - Uptime measures ages: TTLs, summary windows and idleness. A jump of the wall clock does not move it.
//! - Store time dates session events.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::clock::Timestamps;
use crate::exporter::Moment;
use crate::model::{Gauge, MAX_AHEAD, Micros, SECOND, is_in_future};

/// Converts a wall time to another clock's time.
pub(super) type Conversion = Box<dyn Fn(Micros) -> Micros + Send + Sync>;

/// Dated session events keep their order of arrival if they arrive within this span, which starts
/// `MAX_AHEAD` before their date.
const ORDERED_SPAN: Micros = 4000 * SECOND;

/// When a burst arrived. Bursts are in order by `epoch`, and then by `stamp`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Arrival {
    /// How often the wall clock has jumped back so far that the stamps had to follow it.
    pub epoch: u16,
    pub stamp: Micros,
}

/// Where the stamps of a gauge's readings came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct GaugeOrigin {
    /// The [`Arrival::epoch`] of the last reading.
    pub epoch: u16,
    /// The client gave the stamps.
    pub is_dated: bool,
}

/// Mends the stamps of gauge readings that arrived while the clock was far behind. As they are, they
/// would be taken for late readings, and lose to those that arrived before them.
///
/// It holds the last stamp before the clock jumped back, once the clock has passed that stamp again.
#[derive(Clone, Copy)]
pub(super) struct StampCorrection(Option<Arrival>);

impl StampCorrection {
    pub fn apply(self, gauge: &mut Gauge, origin: GaugeOrigin) {
        let Some(Arrival { epoch, stamp }) = self.0 else { return };
        if origin.epoch == epoch && !origin.is_dated {
            let runs = gauge.relative.iter_mut().chain(&mut gauge.absolute);
            runs.filter(|run| is_in_future(stamp, run.stamp)).for_each(|run| run.stamp = stamp);
        }
    }
}

#[derive(Default)]
struct Arrivals {
    stamps: Timestamps,
    last: Arrival,
    /// The last stamp of the previous epoch.
    before_jump: Micros,
}

pub(super) struct Clocks {
    uptime: Conversion,
    arrivals: Mutex<Arrivals>,
    pub to_store_time: OnceLock<Conversion>,
    session_stamps: Timestamps,
    store_offset: AtomicI64,
}

impl Clocks {
    pub fn new(uptime: Conversion) -> Clocks {
        Clocks {
            uptime,
            arrivals: Mutex::default(),
            to_store_time: OnceLock::new(),
            session_stamps: Timestamps::default(),
            store_offset: AtomicI64::new(0),
        }
    }

    pub fn at(&self, wall: Micros) -> Moment {
        Moment { wall, uptime: (self.uptime)(wall) }
    }

    #[inline]
    pub fn next_arrival(&self, wall: Micros) -> Arrival {
        let arrivals = &mut *self.arrivals.lock();
        let stamp = arrivals.stamps.next(wall);
        if stamp < arrivals.last.stamp {
            arrivals.before_jump = arrivals.last.stamp;
            arrivals.last.epoch = arrivals.last.epoch.saturating_add(1);
        }
        arrivals.last.stamp = stamp;
        arrivals.last
    }

    pub fn correction(&self, wall: Micros) -> StampCorrection {
        let Arrivals { last, before_jump, .. } = *self.arrivals.lock();
        StampCorrection((before_jump <= wall).then_some(Arrival { epoch: last.epoch, stamp: before_jump }))
    }

    pub fn next_session_time(&self, wall: Micros) -> SessionTime {
        let now = self.to_store_time.get().map_or(wall, |convert| convert(wall));
        // Two clocks are never read at the same instant. That jitter must not reorder dated events,
        // so the offset stays as it is until it is wrong by a second.
        let settle = |known: Micros| if (now - wall - known).abs() < SECOND { known } else { now - wall };
        let offset = settle(self.store_offset.update(Relaxed, Relaxed, settle));
        SessionTime { stamp: self.session_stamps.next(now), offset }
    }
}

/// Dates the session events of one burst, in store time.
#[derive(Clone, Copy)]
pub(super) struct SessionTime {
    stamp: Micros,
    /// Store time less wall time.
    offset: Micros,
}

impl SessionTime {
    /// The time of an event that the client dated `date`, or did not date.
    ///
    /// A date is in whole seconds, so a heartbeat and the end that follows it often have the same
    /// one. To keep their order, the delay of each is scaled down to under a second and added.
    pub fn of_event(self, date: Option<Micros>) -> Micros {
        let Some(date) = date.map(|date| date + self.offset) else { return self.stamp };
        let delay = self.stamp - (date - MAX_AHEAD);
        date + (delay / (ORDERED_SPAN / SECOND)).clamp(0, SECOND - 1)
    }
}
