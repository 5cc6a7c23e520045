//! Grafana's usual steps, windows and ranges. Steady traffic must give flat lines, with no spike, gap or dip.

use tallyd::history::announce_hold;
use tallyd::model::{Micros, SECOND};

use super::History;
use crate::harness::Backend;
use crate::history::{DAY, HOUR, MINUTE};

crate::on_backends!([embedded, redis][steady_traffic_is_flat, rates_stay_flat_while_a_daemon_holds_its_batches]);

/// Each with its value, and with `W` for the window.
const QUERIES: [(&str, f64); 11] = [
    ("rate(hits[W])", 2.0),
    ("sum(irate(hits[W]))", 2.0),
    ("rate(wait_sum[W]) / rate(wait_count[W])", 0.02),
    ("histogram_quantile(0.9, sum by (le) (rate(wait_bucket[W])))", 0.02),
    ("wait{quantile='0.99'}", 0.02),
    ("depth", 5.0),
    ("avg_over_time(depth[W])", 5.0),
    ("quantile_over_time(0.5, depth[W])", 5.0),
    ("deriv(depth[W]) + 1", 1.0),
    ("count_over_time(users[W])", 1.0),
    ("users", 1.0),
];

fn steady_traffic_is_flat(backend: &Backend) {
    let opened = backend.open(|settings| {
        (settings.retention.minute, settings.retention.hour) = ("1d".parse().ok(), "15d".parse().ok());
    });
    let mut history = History::new(&opened, "2027-01-02T11:30:20Z");
    let (flush, open) = (history.now - SECOND / 2, history.now / MINUTE * MINUTE);
    let (first, minutes_from) = (open / HOUR * HOUR - 33 * DAY, open / HOUR * HOUR - DAY - HOUR);
    history.pipeline.cover(first..history.now);
    let hours = (first..minutes_from).step_by(HOUR as usize).map(|time| (time + 59 * MINUTE, 3600));
    let minutes = (minutes_from..open).step_by(MINUTE as usize).map(|time| (time, 60));
    let lines = |(time, seconds): (Micros, i64)| {
        [&format!("hits:{}|c", 2 * seconds), "wait:20|ms", "depth:5|g", "users:a|s"].map(|line| (line.to_owned(), time))
    };
    history.send(hours.chain(minutes).chain([(open, 20)]).flat_map(lines).collect::<Vec<_>>());
    history.compact();
    for (range, step, window) in [
        (5 * MINUTE, 15 * SECOND, "15s"),
        (5 * MINUTE, SECOND, "1m"),
        (HOUR, 15 * SECOND, "10m15s"),
        (30 * DAY, 10 * MINUTE, "10m15s"),
        (30 * DAY, 2 * HOUR, "2h15s"),
        (31 * DAY - DAY / 2, DAY, "100d"),
    ] {
        for (query, expected) in QUERIES {
            let (query, end) = (query.replace('W', window), flush / step * step);
            let line = history.line(&query, [(flush - range) / step * step + step, end, step]);
            let off = line.iter().position(|value| (value / expected - 1.0).abs() > 1e-9 || value.is_nan());
            assert_eq!(off.map(|at| (at, line[at])), None, "{query} by {} s, of {} steps", step / SECOND, line.len());
        }
    }
    assert_eq!(history.text("increase(hits[15s])", history.now), "30");
    let increases = history.line("increase(hits[10m])", [first + 10 * MINUTE, open + 10 * MINUTE, 10 * MINUTE]);
    assert_eq!(increases.iter().sum::<f64>().round(), (2 * (flush - first) / SECOND) as f64);
}

/// One daemon has sent all of its samples. The other has held those of the last seconds back.
fn rates_stay_flat_while_a_daemon_holds_its_batches(backend: &Backend) {
    for (last_flush, held_seconds) in [("2027-01-02T11:30:29Z", 9), ("2027-01-02T11:30:00Z", 10)] {
        let opened = backend.open(|settings| settings.redis.prefix.0 = format!("held{held_seconds}"));
        let mut history = History::new(&opened, last_flush);
        let flush = history.now - SECOND / 2;
        history.pipeline.cover(flush - HOUR..history.now);
        for (name, end) in [("sent", flush), ("held", flush - held_seconds * SECOND)] {
            history.send((flush - HOUR..end).step_by(SECOND as usize).map(|time| (format!("{name}:2|c"), time)));
        }
        announce_hold(&*opened.store.metadata, flush + (10 - held_seconds) * SECOND).unwrap();
        for query in
            ["rate(sent[1m])", "rate(held[1m])", "rate(held[15s])", "irate(held[5m])", "increase(held[5m]) / 300"]
        {
            let line = history.line(query, [flush - 5 * MINUTE, flush + 5 * SECOND, SECOND]);
            assert!(line.iter().all(|rate| (rate - 2.0).abs() < 1e-9), "{query} at {last_flush}: {line:?}");
        }
        assert_eq!(history.line("sent", [flush - 2 * SECOND, flush, SECOND]), [7196.0, 7198.0, 7200.0]);
    }
}
