//! Metrics in SQLite. A batch and its marker are one transaction, so this store never goes back.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};

use super::Embedded;
use super::cells::{self, Seat};
use super::index::{self, Index};
use super::journal::{self, Record};
use crate::model::{Batch, Current, Entry, Kind, Micros, Retention, Series, Step, Value};
use crate::store::known::landings;
use crate::store::marker::{Marker, Pending};
use crate::store::sessions::UpkeepError;
use crate::store::{Applied, Error, History, Info, Page, Turn, Visit};

impl Embedded {
    /// Runs a job on the history, and forgets what it may have remembered if it is not committed.
    pub(super) fn write_history<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection, &mut Index, &Retention) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // Held to the end, so that no other job builds on memories that are then undone.
        let mut held = self.index.lock();
        let (mut index, retention) = (std::mem::take(&mut *held), self.retention());
        let value;
        (value, *held) =
            self.history.write_blocking(move |connection| Ok((job(connection, &mut index, &retention)?, index)))?;
        Ok(value)
    }
}

impl History for Embedded {
    fn check(&self) -> Result<Info, Error> {
        for (step, length, used) in self.retentions()? {
            self.retention.lock().note(step, length, used);
        }
        self.history.read(|connection| {
            let id: i64 = connection.prepare_cached("SELECT id FROM store")?.query_row([], |row| row.get(0))?;
            Ok(Info { id: id.cast_unsigned(), risks: Vec::new() })
        })
    }

    fn retention(&self) -> Retention {
        self.retention.lock().clone()
    }

    fn retentions(&self) -> Result<Vec<(Step, Micros, Micros)>, Error> {
        self.history.read(|connection| {
            let mut select = connection.prepare_cached("SELECT step, length, used FROM retentions")?;
            let step = |number: u8| Step::ALL[usize::from(number) % 3];
            let rows = select.query_map([], |row| Ok((step(row.get(0)?), row.get(1)?, row.get(2)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    fn put_retention(&self, step: Step, length: Micros, used: Micros) -> Result<(), Error> {
        self.history.write_blocking(move |connection| {
            connection.execute("REPLACE INTO retentions VALUES (?, ?, ?)", (step as u8, length, used))?;
            Ok(())
        })
    }

    fn origins(&self) -> Result<Vec<(u64, String)>, Error> {
        self.history.read(|connection| {
            let mut select = connection.prepare("SELECT id, note FROM origins")?;
            let rows = select.query_map([], |row| Ok((i64::cast_unsigned(row.get(0)?), row.get(1)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    fn put_origin(&self, id: u64, note: &str, replace: bool) -> Result<(), Error> {
        let row = (id.cast_signed(), note.to_owned(), replace);
        self.history.write_blocking(move |connection| {
            connection
                .execute("INSERT INTO origins VALUES (?1, ?2) ON CONFLICT DO UPDATE SET note = ?2 WHERE ?3", row)?;
            Ok(())
        })
    }

    fn apply(&self, batch: &Arc<Batch>, now: Micros) -> Result<Applied, Error> {
        let batch = batch.clone();
        self.write_history(move |connection, index, retention| {
            let header = &batch.header;
            let writer = header.writer.cast_signed();
            let mut select = connection.prepare_cached("SELECT marker FROM markers WHERE writer = ?")?;
            let marker = Marker::parse(
                &select.query_row([writer], |row| row.get::<_, String>(0)).optional()?.unwrap_or_default(),
            );
            match marker.pending(header) {
                Pending::From(0) => {}
                Pending::Overlap => return Ok(Applied { overlapped: header.count, ..Applied::default() }),
                _ => return Ok(Applied::default()),
            }
            let written = write_entries(connection, index, retention, batch.entries(), now)?;
            let marker =
                Marker { first: header.first, last: header.last, place: u64::MAX, total: marker.total + written };
            let mut replace = connection.prepare_cached("REPLACE INTO markers VALUES (?, ?, ?)")?;
            replace.execute((writer, marker.to_string(), now + Marker::lifetime(retention)))?;
            Ok(Applied { written, ..Applied::default() })
        })
    }

    fn audit(&self, _now: Micros) -> Result<(), Error> {
        Ok(())
    }

    fn take_shortfall(&self) -> u64 {
        0
    }

    fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page, Error> {
        self.history.read(|connection| index::list(connection, prefix, after, limit))
    }

    fn contains(&self, series: &[Series<&str>]) -> Result<Vec<bool>, Error> {
        let index = self.index.lock();
        let is_listed = |connection: &Connection, series| {
            Ok(index.known.is_listed(series, 0) || index::id_of(connection, series)?.is_some())
        };
        self.history.read(|connection| series.iter().map(|series| is_listed(connection, *series)).collect())
    }

    fn count(&self) -> Result<u64, Error> {
        let count = |connection: &Connection| {
            connection.prepare_cached("SELECT series FROM store")?.query_row([], |row| row.get(0))
        };
        self.history.read(|connection| Ok(i64::cast_unsigned(count(connection)?)))
    }

    fn read(&self, series: &[Series<&str>], step: Step, buckets: Range<u32>, visit: Visit) -> Result<(), Error> {
        self.history.read(|connection| {
            let (mut places, mut seats) = (HashMap::default(), Vec::new());
            for (place, series) in series.iter().enumerate() {
                if let Some(id) = index::id_of(connection, *series)? {
                    places.insert(id, place);
                    seats.push((Seat::of(id, series.kind().is_sketch()), place));
                }
            }
            seats.sort_unstable();
            // Series that came together have neighbouring ids, and one scan reads all their rows of a bucket.
            for run in seats.chunk_by(|one, next| next.0.block - one.0.block <= 1) {
                let blocks = run[0].0.block..=run[run.len() - 1].0.block;
                for bucket in buckets.clone() {
                    let mut wanted = run.iter().peekable();
                    cells::read(connection, step.bucket(bucket), blocks.clone(), |found, value| {
                        while let Some((seat, place)) = wanted.next_if(|next| next.0 <= found) {
                            if *seat == found {
                                visit(*place, bucket, Value::decode(value).ok());
                            }
                        }
                    })?;
                }
            }
            journal::read(connection, |record| {
                if let Some(place) = places.get(&record.id) {
                    let bucket = step.bucket_of(record.minute).index;
                    if record.steps.contains(step) && buckets.contains(&bucket) {
                        visit(*place, bucket, Value::decode(record.value).ok());
                    }
                }
            })
        })
    }

    fn prepare_reads(&self) -> Result<(), Error> {
        self.write_history(|connection, _, _| journal::fold(connection, 0, 0))
    }

    fn currents(&self, gauges: &[Series<&str>]) -> Result<Vec<Option<Current>>, Error> {
        let current = |connection: &Connection, gauge| {
            index::id_of(connection, gauge)?.map_or(Ok(None), |id| current_of(connection, id))
        };
        self.history.read(|connection| gauges.iter().map(|gauge| current(connection, *gauge)).collect())
    }

    fn sweep(&self, fence: i64, now: Micros) -> Result<bool, UpkeepError> {
        self.write_history(move |connection, index, retention| {
            if !pass_fence(connection, fence)? {
                return Ok(Err(UpkeepError::Fenced));
            }
            journal::fold_if_due(connection, now)?;
            connection.prepare_cached("DELETE FROM markers WHERE expires < ?")?.execute([now])?;
            let mut more = index.sweep(connection, now)?;
            for step in Step::ALL {
                more |= cells::expire_before(connection, retention.oldest(step, now))?;
            }
            Ok(Ok(more))
        })?
    }

    fn apply_once(&self, batch: &Arc<Batch>, turn: Turn, now: Micros) -> Result<(), UpkeepError> {
        let batch = batch.clone();
        self.write_history(move |connection, index, retention| {
            let mut select = connection.prepare_cached("SELECT fence, period FROM reconciler")?;
            let (fence, period) = select.query_row([], |row| row.try_into())?;
            let due = turn.is_due(Turn { fence, period });
            if due == Ok(true) {
                write_entries(connection, index, retention, batch.entries(), now)?;
                let mut update = connection.prepare_cached("UPDATE reconciler SET fence = ?, period = ?")?;
                update.execute((turn.fence, turn.period))?;
            }
            Ok(due.map(drop))
        })?
    }
}

/// False if this file has seen a higher fence. Each of the two files has a table `reconciler`.
pub(super) fn pass_fence(connection: &Connection, fence: i64) -> Result<bool, Error> {
    let seen: i64 = connection.prepare_cached("SELECT fence FROM reconciler")?.query_row([], |row| row.get(0))?;
    if seen < fence {
        connection.prepare_cached("UPDATE reconciler SET fence = ?")?.execute([fence])?;
    }
    Ok(seen <= fence)
}

fn current_of(connection: &Connection, id: u32) -> Result<Option<Current>, Error> {
    let mut select = connection.prepare_cached("SELECT value, stamp FROM gauges WHERE id = ?")?;
    Ok(select.query_row([id], |row| Ok(Current { value: row.get(0)?, stamp: row.get(1)? })).optional()?)
}

/// Adds entries to the buckets that still retain them, and says how many it added.
pub(super) fn write_entries<'a>(
    connection: &Connection,
    index: &mut Index,
    retention: &Retention,
    entries: impl Iterator<Item = Entry<'a>>,
    now: Micros,
) -> Result<u64, Error> {
    let mut landing_of = landings(retention, now);
    let landed = entries.filter_map(|entry| {
        let landing = landing_of(&entry)?;
        Some((
            (entry.series, landing.until),
            Record { id: 0, minute: entry.minute, steps: landing.steps, value: entry.value },
        ))
    });
    let (wanted, records): (Vec<_>, Vec<_>) = landed.unzip();
    let ids = index.enter(connection, &wanted, now)?;
    let (mut row, mut resolved) = (Vec::new(), Vec::new());
    let mut replace = connection.prepare_cached("REPLACE INTO gauges VALUES (?, ?, ?)")?;
    for (record, id) in records.into_iter().zip(ids) {
        let mut record = Record { id, ..record };
        if Value::kind_of(record.value)? == Kind::Gauge
            && let Value::Gauge(mut gauge) = Value::decode(record.value)?
        {
            let mut current = current_of(connection, id)?.unwrap_or_default();
            *gauge = gauge.resolve(&mut current);
            replace.execute((id, current.value, current.stamp))?;
            resolved.clear();
            Value::Gauge(gauge).encode(&mut resolved);
            record.value = &resolved;
        }
        record.put(&mut row);
    }
    journal::append(connection, &row, wanted.len() as u64, now)?;
    let mut record = connection.prepare_cached(
        "INSERT INTO retentions VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET used = max(used, excluded.used)",
    )?;
    for step in Step::ALL {
        record.execute((step as u8, retention.length(step), now))?;
    }
    let written = wanted.len() as u64;
    drop((wanted, row));
    journal::fold_if_due(connection, now)?;
    Ok(written)
}
