//! User sessions in SQLite: a row for each id, and tallies of their expiries.

mod counts;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row};

use super::Embedded;
use super::history::pass_fence;
use crate::model::Micros;
use crate::store::Error;
use crate::store::sessions::{Event, Exported, GRACE, IDS_PER_STEP, Pruned, Recorded, Sessions, Terms, UpkeepError};
use counts::Changes;

/// Reads take microseconds and never wait for the writer, so they run on the caller's thread.
#[async_trait]
impl Sessions for Embedded {
    async fn record_events(&self, pool: &str, events: &[Event], terms: Terms, now: Micros) -> Result<Recorded, Error> {
        let (pool, events) = (pool.to_owned(), events.to_vec());
        self.state.write(move |connection| record(connection, &pool, &events, terms, now)).await
    }

    async fn session(&self, pool: &str, id: &str, now: Micros) -> Result<Option<Event>, Error> {
        self.state.read(|connection| {
            let mut select =
                connection.prepare_cached("SELECT id, rank, expires, user FROM sessions WHERE pool = ? AND id = ?")?;
            Ok(select.query_row((pool, id), |row| live_event(row, now)).optional()?.flatten())
        })
    }

    async fn count_sessions(&self, pools: &[String], now: Micros) -> Result<Vec<u64>, Error> {
        let mut counts = Vec::with_capacity(pools.len());
        for pool in pools {
            counts.push(self.state.read(|connection| counts::live(connection, pool, now))?);
            tokio::task::consume_budget().await;
        }
        Ok(counts)
    }

    async fn pools(&self) -> Result<Vec<String>, Error> {
        self.state.read(|connection| {
            let mut select = connection.prepare_cached("SELECT name FROM session_pools ORDER BY name")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    async fn export_sessions(&self, pool: &str, from: Option<&str>, now: Micros) -> Result<Exported, Error> {
        self.state.read(|connection| {
            let mut select = connection.prepare_cached(
                "SELECT id, rank, expires, user FROM sessions WHERE pool = ? AND id >= ? ORDER BY id",
            )?;
            let (mut rows, mut page) = (select.query((pool, from.unwrap_or_default()))?, Exported::default());
            for _ in 0..IDS_PER_STEP {
                let Some(row) = rows.next()? else { return Ok(page) };
                page.events.extend(live_event(row, now)?);
            }
            page.next = rows.next()?.map(|row| row.get(0)).transpose()?;
            Ok(page)
        })
    }

    async fn prune(&self, pool: &str, _: Terms, fence: i64, now: Micros) -> Result<Pruned, UpkeepError> {
        let pool = pool.to_owned();
        self.write_fenced(fence, move |connection| prune(connection, &pool, now)).await
    }

    async fn unlist_pool(&self, pool: &str, fence: i64, now: Micros) -> Result<(), UpkeepError> {
        let (pool, sql) =
            (pool.to_owned(), "DELETE FROM session_pools WHERE name = ? AND remembered = 0 AND held <= ?");
        self.write_fenced(fence, move |connection| Ok(connection.execute(sql, (pool, now)).map(drop)?)).await
    }
}

impl Embedded {
    async fn write_fenced<T: Send + 'static>(
        &self,
        fence: i64,
        job: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, UpkeepError> {
        let job = move |connection: &Connection| pass_fence(connection, fence)?.then(|| job(connection)).transpose();
        self.state.write(job).await?.ok_or(UpkeepError::Fenced)
    }
}

fn live_event(row: &Row, now: Micros) -> rusqlite::Result<Option<Event>> {
    let (id, rank, expires, user): (_, _, Option<Micros>, _) = row.try_into()?;
    Ok(expires.filter(|expires| *expires > now).map(|expires| Event::stored(id, rank, expires, user)))
}

/// `None` for a pool that is not listed.
fn remembered(connection: &Connection, pool: &str) -> Result<Option<u64>, Error> {
    let mut select = connection.prepare_cached("SELECT remembered FROM session_pools WHERE name = ?")?;
    Ok(select.query_row([pool], |row| row.get(0)).optional()?.map(i64::cast_unsigned))
}

fn has_room_for_pool(connection: &Connection, terms: Terms) -> Result<bool, Error> {
    let mut select = connection.prepare_cached("SELECT count(*) FROM session_pools")?;
    Ok(select.query_row([], |row| row.get::<_, i64>(0))?.cast_unsigned() < terms.most_pools)
}

fn record(connection: &Connection, pool: &str, events: &[Event], terms: Terms, now: Micros) -> Result<Recorded, Error> {
    let mut remembered = match remembered(connection, pool)? {
        Some(remembered) => remembered,
        None if has_room_for_pool(connection, terms)? => 0,
        None => return Ok(Recorded::TooManyPools),
    };
    let mut select = connection.prepare_cached("SELECT rank, expires FROM sessions WHERE pool = ? AND id = ?")?;
    let mut latest = |id: &str| select.query_row((pool, id), |row| <(i64, Option<Micros>)>::try_from(row)).optional();
    let mut upsert = connection.prepare_cached(
        "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
         SET rank = excluded.rank, expires = excluded.expires, forget = max(forget, excluded.forget),
             user = iif(excluded.expires IS NULL, NULL, coalesce(excluded.user, user))",
    )?;
    let is_live = |expires: Option<Micros>| u64::from(expires > Some(now));
    let (mut live, mut changes, mut refused) = (counts::live(connection, pool, now)?, Changes::default(), 0);
    for event in events {
        let (known, offered) = (latest(&event.id)?, (event.rank(), event.expires()));
        let (before, (rank, expires)) = (known.and_then(|known| known.1), known.unwrap_or(offered).max(offered));
        let starts = is_live(expires) > is_live(before);
        if starts && live >= terms.most_live || known.is_none() && remembered >= terms.most_remembered() {
            refused += 1;
            continue;
        }
        upsert.execute((pool, &event.id, rank, expires, event.matters_until(&terms), &event.user))?;
        changes.add(before, -1);
        changes.add(expires, 1);
        live = (live + is_live(expires)).saturating_sub(is_live(before));
        remembered += u64::from(known.is_none());
    }
    changes.write(connection, pool)?;
    let mut list = connection.prepare_cached("REPLACE INTO session_pools VALUES (?, ?, ?)")?;
    list.execute((pool, remembered.cast_signed(), now + GRACE))?;
    let first = events.first().map(|event| latest(&event.id)).transpose()?.flatten();
    Ok(Recorded::Taken { refused, expires: first.and_then(|first| first.1) })
}

fn prune(connection: &Connection, pool: &str, now: Micros) -> Result<Pruned, Error> {
    let drift = counts::audit(connection, pool, now)?;
    let mut select =
        connection.prepare_cached("SELECT id FROM sessions WHERE pool = ? AND forget <= ? ORDER BY forget")?;
    let due = select.query_map((pool, now), |row| row.get(0))?.take(IDS_PER_STEP);
    let due: Vec<String> = due.collect::<Result<_, _>>()?;
    if !due.is_empty() {
        let mut delete =
            connection.prepare_cached("DELETE FROM sessions WHERE pool = ? AND id = ? RETURNING expires")?;
        let mut changes = Changes::default();
        for id in &due {
            changes.add(delete.query_row((pool, id), |row| row.get(0))?, -1);
        }
        changes.write(connection, pool)?;
        let mut update =
            connection.prepare_cached("UPDATE session_pools SET remembered = remembered - ? WHERE name = ?")?;
        update.execute((due.len() as i64, pool))?;
    }
    let empty = remembered(connection, pool)?.unwrap_or(0) == 0;
    Ok(Pruned { active: counts::live(connection, pool, now)?, drift, more: due.len() == IDS_PER_STEP, empty })
}
