//! An embedded store of many pages, and the most that the loss of each page may cost.

use std::path::Path;
use std::sync::LazyLock;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::harness::{Clock, Daemon, Setup, await_eq, eventually};
use crate::mistakes::{DAY, now, with_quick_upkeep};

pub const FILES: [&str; 2] = ["history.db", "state.db"];
pub const PAGE_SIZE: usize = 4096;
pub const RETENTION: &str = "2200d";

const SERIES: usize = 256;
/// How many counters share a row.
const GROUP: usize = 32;
/// At most. Each series is in two rows, and is lost only with both.
const SERIES_PER_ROW: usize = 120;
/// Every series has a sample on each of these days. Those of the last few are still in the head or the journal.
const DAYS: usize = 40;
const COMPACTED_DAYS: usize = 34;
const COUNTERS: usize = 200;
const SESSIONS: usize = 60;

pub static ORIGINAL: LazyLock<Original> = LazyLock::new(|| eventually(Original::make));

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    pub buckets: usize,
    pub counters: usize,
    pub sessions: usize,
}

/// A row of SQLite's `dbstat`.
#[derive(Debug)]
pub struct Page {
    pub file: &'static str,
    pub table: String,
    /// `leaf`, `internal` or `overflow`.
    pub kind: String,
    pub offset: usize,
    rows: usize,
}

impl Page {
    /// What the page holds. The inner pages of a table with row ids hold only keys.
    fn content(&self) -> Loss {
        let rows = match (&*self.kind, &*self.table) {
            ("overflow", _) => 1,
            ("internal", "blocks" | "head" | "journal" | "series") => 0,
            _ => self.rows,
        };

        let of = |table, each| if self.table == table { rows * each } else { 0 };
        let buckets = of("blocks", GROUP * COMPACTED_DAYS)
            + of("head", GROUP * 3)
            + of("journal", SERIES)
            + of("series", SERIES_PER_ROW / 2 * DAYS);
        Loss { buckets, counters: of("atomics", 1), sessions: of("sessions", 1) + of("session_log", SESSIONS) }
    }
}

impl Loss {
    pub fn of<'a>(pages: impl IntoIterator<Item = &'a Page>) -> Loss {
        pages.into_iter().map(Page::content).fold(Loss::default(), |sum, page| Loss {
            buckets: sum.buckets + page.buckets,
            counters: sum.counters + page.counters,
            sessions: sum.sessions + page.sessions,
        })
    }

    pub fn is_within(self, most: Loss) -> bool {
        self.buckets <= most.buckets && self.counters <= most.counters && self.sessions <= most.sessions
    }
}

pub struct Original {
    /// Every file of the data directory but the spool's batches, by its path from there.
    files: Vec<(&'static str, Vec<u8>)>,
    pub pages: Vec<Page>,
    first_day: i64,
}

/// Long, so that a table of them fills several pages.
fn name(number: usize) -> String {
    format!("damage.{number:060}")
}

fn amount(series: usize, day: usize) -> usize {
    1 + series * DAYS + day
}

/// Adds `by(number)` to each counter, and gives the results.
fn increment(daemon: &Daemon, by: impl Fn(usize) -> usize) -> Vec<Value> {
    let increments: Vec<Value> = (0..COUNTERS).map(|number| json!({"name": name(number), "by": by(number)})).collect();
    let body = json!({"increments": increments}).to_string();
    eventually(|| {
        let reply = daemon.request("POST", "/v1/counters", &body);
        let results = reply.json()["results"].as_array().cloned();
        results.filter(|results| results.iter().all(|result| result["value"].is_number())).ok_or(reply.text)
    })
}

fn count_rows(database: &Path, table: &str) -> i64 {
    Connection::open(database)
        .unwrap()
        .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
        .unwrap()
}

fn pages_of(dir: &Path, file: &'static str) -> Vec<Page> {
    let database = Connection::open(dir.join(file)).unwrap();
    let mut select = database.prepare("SELECT name, pagetype, pgoffset, ncell FROM dbstat ORDER BY 1, 2, 3").unwrap();
    let rows = select.query_map([], |row| <(String, String, u32, u32)>::try_from(row)).unwrap().map(Result::unwrap);
    rows.map(|(table, kind, offset, rows)| Page { file, table, kind, offset: offset as usize, rows: rows as usize })
        .collect()
}

impl Original {
    /// It fails if a flush or a compaction came between its steps, as each table must hold known days.
    fn make() -> Result<Original, String> {
        let (clock, first_day) = (Clock::new(), (now() / DAY - 2000) * DAY);
        // Each of the two minutes has only begun, and both are in the past.
        let minute_start = -120 - now() % 60;
        clock.shift(minute_start);
        let setup =
            with_quick_upkeep(Setup::new()).clock(&clock).set("retention.day", RETENTION).set("sessions.ttl", "6h");
        let (mut daemon, dir) = (setup.start(), setup.data_dir());
        let store_day = |day: usize| {
            let time = first_day + day as i64 * DAY;
            daemon.send_lines((0..SERIES).map(|series| format!("{}:{}|c|T{time}", name(series), amount(series, day))));
        };
        increment(&daemon, |number| number + 1);
        daemon.send_lines((0..SESSIONS).map(|number| format!("sessions.web:{}|s", name(number))));
        (0..COMPACTED_DAYS).for_each(store_day);
        daemon.settle();
        let await_rows = |table: &str, wanted: std::ops::Range<usize>| {
            await_eq(|| wanted.contains(&(count_rows(&dir.join(FILES[0]), table) as usize)), true)
        };
        await_rows("blocks", SERIES / GROUP..usize::MAX);
        await_rows("head", 0..SERIES / GROUP);

        for day in COMPACTED_DAYS..DAYS {
            if day == COMPACTED_DAYS + 3 {
                // The head's memory is written when the minute changes.
                clock.shift(minute_start + 60);
                await_rows("head", SERIES / GROUP..usize::MAX);
            }
            store_day(day);
            daemon.settle();
        }

        daemon.process.kill();
        assert!(count_rows(&dir.join(FILES[0]), "journal") > 0);
        let [oldest, newest] = [0, 2].map(|days| (first_day + (COMPACTED_DAYS as i64 + days) * DAY) / 60);
        let rows = count_rows(&dir.join(FILES[0]), &format!("head WHERE oldest = {oldest} AND newest = {newest}"));
        if rows as usize != SERIES / GROUP {
            return Err(format!("{rows} rows of the head have the three days that were meant for it"));
        }
        // Closing the last connection moves the write-ahead log into the file.
        let pages = FILES.into_iter().flat_map(|file| pages_of(&dir, file)).collect();
        let others = ["history.db.header", "state.db.header", "spool/destination", "spool/retention"];
        let files =
            FILES.into_iter().chain(others).map(|file| (file, std::fs::read(dir.join(file)).unwrap())).collect();
        Ok(Original { files, pages, first_day })
    }

    /// A data directory with the store, in which one file is changed. It has no retention settings.
    pub fn copy(&self, file: &str, change: impl FnOnce(&mut Vec<u8>)) -> Setup {
        let (setup, mut files) = (with_quick_upkeep(Setup::new()), self.files.clone());
        change(&mut files.iter_mut().find(|(name, _)| *name == file).unwrap().1);
        std::fs::create_dir_all(setup.data_dir().join("spool")).unwrap();
        files.into_iter().for_each(|(name, bytes)| std::fs::write(setup.data_dir().join(name), bytes).unwrap());

        setup
    }

    /// Gives every series a new sample, and counts what is gone. What is not gone must be right.
    pub fn measure_loss(&self, daemon: &Daemon) -> Loss {
        let today = || {
            daemon.get("/v1/query?name=damage.*&step=day").json()["series"].as_array().map_or(0, |all| {
                all.iter().filter_map(|series| series["total"]["value"].as_u64()).sum::<u64>() as usize
            })
        };
        let before = today();
        daemon.send_lines((0..SERIES).map(|series| format!("{}:1|c", name(series))));
        eventually(|| (today() >= before + SERIES).then_some(()).ok_or("new samples cannot be read".into()));

        let counters =
            increment(daemon, |_| 0).into_iter().zip(1..).filter(|(result, wanted)| result["value"] != *wanted);
        let counters = counters.inspect(|(result, _)| assert_eq!(result["value"], 0, "a wrong counter")).count();
        let is_live = |number: &usize| {
            eventually(|| match daemon.get(&format!("/v1/sessions/web/{}", name(*number))) {
                reply if matches!(reply.status, 200 | 404) => Ok(reply.status == 200),
                reply => Err(reply.text),
            })
        };
        let live = (0..SESSIONS).filter(is_live).count();
        await_eq(|| daemon.get("/v1/sessions/web").json()["active"].clone(), live);
        Loss { buckets: self.count_lost_buckets(daemon), counters, sessions: SESSIONS - live }
    }

    fn count_lost_buckets(&self, daemon: &Daemon) -> usize {
        let (from, to) = (self.first_day, self.first_day + DAYS as i64 * DAY - 1);
        let answer = eventually(|| {
            let reply = daemon.get(&format!("/v1/query?name=damage.*&step=day&from={from}&to={to}"));
            if reply.status == 200 { Ok(reply.json()) } else { Err(reply.text) }
        });
        let mut kept = 0;
        for line in answer["series"].as_array().unwrap() {
            let series: usize = line["name"].as_str().unwrap().strip_prefix("damage.").unwrap().parse().unwrap();
            let points = line["points"].as_array().unwrap().iter().enumerate();
            for (day, point) in points.filter(|(_, point)| !point["value"].is_null()) {
                assert_eq!(point["value"], amount(series, day), "day {day} of series {series}");
                kept += 1;
            }
        }
        SERIES * DAYS - kept
    }
}
