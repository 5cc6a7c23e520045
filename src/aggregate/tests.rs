//! The aggregator and its exporter, on a wall clock and an uptime that the tests move separately.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::{Aggregator, Intake};
use crate::mapping::Mapping;
use crate::model::{Batch, Current, Micros, SECOND, Unit, Value};
use crate::settings::Settings;

const START: Micros = 1_800_000_000 * SECOND;
const HOUR: Micros = 3600 * SECOND;
const CLOCK_ERRORS: [Micros; 4] = [8 * HOUR, -8 * HOUR, 9000 * HOUR, -9000 * HOUR];

struct Rig {
    aggregator: Aggregator,
    intakes: [Intake; 2],
    uptime: Arc<AtomicI64>,
    clock_error: Micros,
    /// What a store would hold of the only gauge.
    stored: Current,
}

fn mapping(text: &str) -> Mapping {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Mapping::load(&Settings { mapping: Some(file.path().into()), ..Settings::default() }).unwrap()
}

impl Rig {
    fn new(rules: &str) -> Rig {
        let uptime = Arc::new(AtomicI64::new(0));
        let read = uptime.clone();
        let aggregator = Aggregator::with_uptime(Arc::default(), mapping(rules), move |_| read.load(Relaxed));
        let intakes = [aggregator.intake(), aggregator.intake()];
        Rig { aggregator, intakes, uptime, clock_error: 0, stored: Current::default() }
    }

    fn now(&self) -> Micros {
        START + self.uptime.load(Relaxed) + self.clock_error
    }

    fn send(&self, reader: usize, lines: &str) {
        self.uptime.fetch_add(1000, Relaxed);
        self.intakes[reader].burst(self.now()).feed(lines.as_bytes(), |_, result| result.unwrap());
    }

    fn flush(&mut self) -> Vec<Batch> {
        let (now, mut batches) = (self.now(), Vec::new());
        self.aggregator.flush(now, |items| batches.push(items.seal(1, 1..=1, now)));
        for entry in batches.iter().flat_map(Batch::entries) {
            if let Value::Gauge(gauge) = Value::decode(entry.value).unwrap() {
                self.stored.forget_future_stamp(now);
                gauge.resolve(&mut self.stored);
            }
        }
        batches
    }

    fn wait(&mut self, time: Micros) {
        self.flush();
        self.uptime.fetch_add(time, Relaxed);
        self.aggregator.sweep(self.now());
    }

    fn page(&self) -> Vec<String> {
        let mut scrape = self.aggregator.begin_scrape(self.now());
        let page: String = std::iter::from_fn(|| self.aggregator.next_chunk(&mut scrape)).collect();
        page.lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
    }

    fn session_times(&mut self) -> Vec<Micros> {
        self.flush().iter().flat_map(Batch::session_events).map(|event| event.time).collect()
    }
}

#[test]
fn a_gauge_follows_the_order_of_arrival_through_a_wrong_clock() {
    let endings = [("q:5|g\nq:+1|g", 6.0), ("q:+1|g", 1001.0), ("", 1000.0)];
    for (error, (ending, wanted)) in CLOCK_ERRORS.into_iter().flat_map(|error| endings.map(|end| (error, end))) {
        for choices in 0..32 {
            let [flush_before, flush_during, reader, last_reader, scrape_during] =
                [0, 1, 2, 3, 4].map(|bit| choices >> bit & 1);
            let mut rig = Rig::new("");
            rig.send(0, "q:1|g");
            (flush_before == 1).then(|| rig.flush());
            rig.clock_error = error;
            rig.send(reader, "q:1000|g");
            (scrape_during == 1).then(|| rig.page());
            (flush_during == 1).then(|| rig.flush());
            rig.clock_error = 0;
            rig.send(last_reader, ending);
            assert_eq!(rig.page(), [format!("q {wanted}")], "{error} {choices}");
            rig.flush();
            assert_eq!(rig.stored.value, wanted, "{error} {choices}");
        }
    }
}

#[test]
fn a_late_reading_still_loses_after_a_wrong_clock() {
    for error in CLOCK_ERRORS {
        let mut rig = Rig::new("");
        for clock_error in [0, error, 0] {
            rig.clock_error = clock_error;
            rig.send(0, "q:5|g");
        }
        rig.send(1, &format!("q:9|g|T{}", (START - HOUR) / SECOND));
        rig.flush();
        assert_eq!((rig.stored.value, rig.page()), (5.0, vec!["q 5".into()]));
    }
}

#[test]
fn ages_ignore_the_wall_clock() {
    for error in CLOCK_ERRORS {
        let mut rig = Rig::new("defaults: {ttl: 2h}");
        rig.send(0, "before:1|c\nusers:a|s");
        rig.wait(SECOND);
        rig.clock_error = error;
        rig.send(0, "during:1|c\nusers:b|s");
        rig.wait(SECOND);
        assert_eq!(rig.page(), ["before 1", "users 2", "during 1"]);
        rig.clock_error = 0;
        rig.wait(SECOND);
        assert_eq!(rig.page(), ["before 1", "users 2", "during 1"]);
        assert_eq!(rig.aggregator.cardinality(9).widest.len(), 3);
        rig.wait(HOUR);
        assert_eq!(rig.page(), ["before 1", "users 0", "during 1"]);
        assert!(rig.aggregator.cardinality(9).widest.is_empty());
        rig.wait(HOUR);
        assert!(rig.page().is_empty());
    }
}

#[test]
fn session_events_are_dated_in_store_time() {
    for error in CLOCK_ERRORS {
        let mut rig = Rig::new("");
        let (uptime, calls) = (rig.uptime.clone(), Arc::new(AtomicI64::new(0)));
        let counted = calls.clone();
        rig.aggregator.set_session_clock(move |_| {
            counted.fetch_add(1, Relaxed);
            START + uptime.load(Relaxed)
        });
        rig.clock_error = error;
        rig.send(0, "hits:1|c");
        rig.send(0, &format!("sessions.web:a|s\nsessions.web:b|s|T{}", rig.now() / SECOND - 30));
        rig.clock_error = 0;
        rig.send(0, "sessions.web:c|s");
        let times = rig.session_times();
        assert_eq!([times[0], times[1] / SECOND, times[2]], [START + 2000, START / SECOND - 30, START + 3000]);
        assert_eq!(calls.load(Relaxed), 2);
    }
}

#[test]
fn jitter_in_the_store_clock_does_not_reorder_dated_events() {
    let (mut rig, jitter) = (Rig::new(""), AtomicI64::new(0));
    rig.aggregator.set_session_clock(move |wall| wall + HOUR - jitter.fetch_add(50, Relaxed));
    rig.send(0, &format!("sessions.web:a|s|T{}", START / SECOND));
    rig.send(1, &format!("sessions.web.end:a|s|T{}", START / SECOND));
    let times = rig.session_times();
    assert!(times[0] <= times[1] && times[0] / SECOND == (START + HOUR) / SECOND, "{times:?}");
}

#[test]
fn scrapes_are_fresh_and_add_nothing_to_a_flush() {
    let flushed = [false, true].map(|is_scraped| {
        let mut rig = Rig::new("");
        for round in 1..=5 {
            let late = format!("late:1|c|T{}", START / SECOND - 600);
            rig.send(
                0,
                &format!("hits:3|c\nhits:-1|c\nlevel:+2|g\nwait:4|ms\nwait:1|h\nsessions.web:{}|s\n{late}", round % 2),
            );
            if is_scraped && round < 5 {
                let page = rig.page();
                let wanted = [("hits", 3), ("level", 2), ("wait_count", 2), ("late", 1)];
                assert!(
                    wanted.iter().all(|(name, each)| page.contains(&format!("{name} {}", each * round))),
                    "{page:?}"
                );
            }
        }
        let mut items: Vec<_> =
            rig.flush().iter().flat_map(|batch| batch.items.iter()).map(|item| format!("{item:?}")).collect();
        items.sort();
        assert!(rig.flush().is_empty());
        items
    });
    assert_eq!(flushed[0], flushed[1]);
    assert_eq!(flushed[0].len(), 6 + 2, "an entry for each cell, and an event for each session");
}

#[test]
fn a_scraped_value_outlives_its_series() {
    let mut rig = Rig::new("defaults: {ttl: 1s}");
    rig.send(0, "gone:1|c");
    rig.page();
    rig.uptime.fetch_add(HOUR, Relaxed);
    rig.aggregator.sweep(rig.now());
    rig.send(0, "new:1|c");
    let names: Vec<_> = rig.flush().iter().flat_map(Batch::entries).map(|entry| entry.series.to_string()).collect();
    assert_eq!(names, ["new", "gone"]);
}

#[test]
fn the_page_and_the_catalog_do_not_wait_for_each_other() {
    let rig = Rig::new("");
    rig.send(0, "hits:1|c|#a:1,b:2");
    let (mut scrape, shared) = (rig.aggregator.begin_scrape(rig.now()), &rig.aggregator.shared);
    let catalog = shared.catalog.lock();
    assert!(rig.aggregator.next_chunk(&mut scrape).unwrap().ends_with("} 1\n"));
    drop(catalog);
    let _exporter = shared.exporter.lock();
    rig.send(0, "hits:1|c|#b:2,a:1");
    assert_eq!(rig.aggregator.cardinality(1).widest[0].series, 1);
}

#[test]
fn on_the_page_a_reading_that_is_dated_ahead_gives_way_to_the_next() {
    for ahead in [5, 590] {
        let dated = format!("q:9|g|T{}", START / SECOND + ahead);
        let cases =
            [(["q:1|g", &dated, "q:5|g"], 5), (["q:1|g", &dated, "q:+1|g"], 10), (["q:1|g", "q:2|g", &dated], 9)];
        for (lines, wanted) in cases {
            let [together, apart, mut flushed] = [""; 3].map(Rig::new);
            together.send(0, &lines.join("\n"));
            for (turn, line) in lines.into_iter().enumerate() {
                apart.send(turn % 2, line);
                flushed.send(0, line);
                flushed.flush();
            }
            for rig in [together, apart, flushed] {
                assert_eq!(rig.page(), [format!("q {wanted}")], "{lines:?}");
            }
        }
    }
}

#[test]
fn a_minus_from_a_datadog_client_is_absolute_until_the_gauge_has_had_a_plus() {
    for field in ["c:f0", "e:it-true", "card:low"] {
        let mut rig = Rig::new("");
        rig.send(0, &format!("q:4|g|{field}\nq:-2|g|{field}\nq:-2|g|{field}"));
        assert_eq!(rig.page(), ["q -2"]);
        rig.send(0, "q: -1|g");
        assert_eq!(rig.page(), ["q -3"]);
        rig.send(1, "q:+10|g");
        rig.wait(HOUR);
        rig.send(0, &format!("q:-2|g|{field}"));
        rig.flush();
        assert_eq!((rig.stored.value, rig.page()), (5.0, vec!["q 5".into()]));
    }
}

#[test]
fn a_timer_keeps_its_unit_on_each_side_of_a_new_rule() {
    let mut rig = Rig::new("");
    rig.send(0, "db:100|ms");
    rig.aggregator.reload(mapping("mappings: [{match: db, name: db}]"), rig.now());
    rig.send(0, "db:100|ms");
    let page = rig.page();
    let number = |line: &String| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    assert!(page[..3].iter().all(|quantile| (number(quantile) - 0.1).abs() < 0.002), "{page:?}");
    assert_eq!(page[3..], ["db_sum 0.2", "db_count 2"]);
    let batches = rig.flush();
    let timers = batches.iter().flat_map(Batch::entries).map(|entry| match Value::decode(entry.value).unwrap() {
        Value::Timer(timer) => (timer.unit, timer.sum),
        other => panic!("{other:?}"),
    });
    assert_eq!(timers.collect::<Vec<_>>(), [(Unit::Milliseconds, 100.0), (Unit::Seconds, 0.1)]);
}

#[test]
fn reloads_leave_the_account_of_memory_as_it_was() {
    let mut rig = Rig::new("");
    let lines: String = (0..100).map(|id| format!("hits:1|c|#id:{id}\nlevel:1|g|#id:{id}\n")).collect();
    let after_reload = |_| {
        rig.send(0, &lines);
        rig.aggregator.reload(mapping(""), rig.now());
        rig.flush();
        rig.aggregator.shared.catalog.lock().bytes()
    };
    let [first, second, third] = [(); 3].map(after_reload);
    assert_eq!([second, third], [first; 2]);
}

#[test]
fn tags_in_a_random_order_reach_their_series_and_stop_filling_the_cache() {
    let (rig, mut random) = (Rig::new(""), fastrand::Rng::with_seed(3));
    let mut tags = ["a:1", "b:2", "c:3", "d:4", "e:5", "f:6", "g:7", "h:8"];
    let mut send = |turns: std::ops::Range<u32>| {
        for turn in turns {
            let mut shuffled = || {
                random.shuffle(&mut tags);
                tags.join(",")
            };
            let lines =
                (0..30).map(|step| format!("n:1|c|#{}\nlevel:{}|g|#{}\n", shuffled(), 30 * turn + step, shuffled()));
            rig.send(0, &lines.collect::<String>());
            let labels = r#"{a="1",b="2",c="3",d="4",e="5",f="6",g="7",h="8"}"#;
            let sent = 30 * (turn + 1);
            assert_eq!(rig.page(), [format!("n{labels} {sent}"), format!("level{labels} {}", sent - 1)]);
        }
        rig.intakes[0].0.lock().cache.len()
    };
    let (crowded, later) = (send(0..100), send(100..400));
    assert!(crowded > 4096 && later < crowded + 100, "{crowded} keys, and then {later}");
}
