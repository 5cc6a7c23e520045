//! tallyd's own metrics, and logging that a flood cannot turn into a flood of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;

static RECORDER: OnceLock<PrometheusHandle> = OnceLock::new();

/// Starts recording. Metrics that are touched before this go nowhere.
pub fn install() {
    RECORDER.get_or_init(|| {
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        metrics::set_global_recorder(recorder).expect("nothing else installs a recorder");
        handle
    });
    describe_gauge!("tallyd_limit_cap", "What each limit allows.");
    describe_gauge!(
        "tallyd_limit_use",
        "How much of each limit is in use; for a limit on one request or line, the most so far."
    );
    describe_counter!("tallyd_limit_refusals_total", "What each limit has refused, folded or dropped.");
    describe_gauge!("tallyd_build_info", "The running version.");
    gauge!("tallyd_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    described_gauge("tallyd_start_time_seconds", "When the daemon started, in Unix time.")
        .set(crate::clock::now() as f64 / 1e6);
}

/// The `tallyd_*` metrics in Prometheus' text format.
pub fn render() -> String {
    RECORDER.get().map(PrometheusHandle::render).unwrap_or_default()
}

/// A counter that shows from the start, at zero.
pub fn described_counter(name: &'static str, help: &'static str) -> metrics::Counter {
    describe_counter!(name, help);
    counter!(name)
}

pub fn described_gauge(name: &'static str, help: &'static str) -> metrics::Gauge {
    describe_gauge!(name, help);
    gauge!(name)
}

/// The cap, use and refusals of one setting under `[limits]`.
#[derive(Debug)]
pub struct Limit {
    pub cap: u64,
    used: metrics::Gauge,
    peak: AtomicU64,
    refusals: metrics::Counter,
}

impl Limit {
    pub fn new(name: &'static str, cap: u64) -> Limit {
        gauge!("tallyd_limit_cap", "limit" => name).set(cap as f64);
        let used = gauge!("tallyd_limit_use", "limit" => name);
        Limit { cap, used, peak: 0.into(), refusals: counter!("tallyd_limit_refusals_total", "limit" => name) }
    }

    pub fn set_use(&self, used: u64) {
        self.used.set(used as f64);
    }

    pub fn refuse(&self, count: u64) {
        self.refusals.increment(count);
    }

    /// For a limit on one request or line: whether `wanted` is allowed. Either answer is recorded.
    /// Readers share the peak, so it is written only when it grows.
    pub fn allows(&self, wanted: u64) -> bool {
        if wanted > self.cap {
            self.refuse(1);
        } else if wanted > self.peak.load(Relaxed) && wanted > self.peak.fetch_max(wanted, Relaxed) {
            self.set_use(wanted);
        }
        wanted <= self.cap
    }
}

/// Lets a recurring message through once in ten seconds.
#[derive(Debug, Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Throttle {
        Throttle(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(10));
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

/// Logs a warning, at most once in ten seconds from each place.
#[macro_export]
macro_rules! warn_sometimes {
    ($($message:tt)*) => {{
        static THROTTLE: $crate::telemetry::Throttle = $crate::telemetry::Throttle::new();
        if THROTTLE.allows() {
            tracing::warn!($($message)*);
        }
    }};
}
