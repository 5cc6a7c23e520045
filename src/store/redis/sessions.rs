//! User sessions in Redis. A pool's keys share a slot, and `lua/sessions/pool.lua` says what each holds.

use async_trait::async_trait;
use redis::Value as Reply;

use super::Redis;
use super::call::{Call, Script, parse, slot_of};
use super::fence::{fenced_script, parse_fenced};
use crate::model::{Micros, SECOND};
use crate::store::Error;
use crate::store::sessions::{Event, Exported, GRACE, IDS_PER_STEP, Pruned, Recorded, Sessions, Terms, UpkeepError};

static LIST: Script = Script::new(include_str!("lua/sessions/list.lua"));
static UNLIST: Script = fenced_script!("lua/sessions/unlist.lua");
static PRUNE: Script = fenced_script!("lua/sessions/pool.lua", "lua/sessions/prune.lua");
static RECORD: Script =
    Script::new(concat!("#!lua\n", include_str!("lua/sessions/pool.lua"), include_str!("lua/sessions/record.lua")));
static READ: Script = Script::new(concat!(
    "#!lua flags=no-writes\n",
    include_str!("lua/sessions/pool.lua"),
    include_str!("lua/sessions/read.lua")
));

/// The list of pools.
const POOLS: &str = "sessions:pools";

fn pool_keys(pool: &str) -> [String; 6] {
    ["active", "seen", "ended", "users", "meta", "count"].map(|part| format!("sessions:{{{pool}}}:{part}"))
}

fn read_call(pool: &str, now: Micros) -> Call {
    let keys = pool_keys(pool);
    READ.call(slot_of(&keys[0]), keys.len()).arg(&keys).arg(now)
}

/// `None` if a key holds another type. That spoils one pool, and must not hold up the rest.
fn unless_wrong_type(reply: Result<Reply, Error>) -> Result<Option<Reply>, Error> {
    match reply {
        Err(error) if error.to_string().contains("WRONGTYPE") => Ok(None),
        reply => reply.map(Some),
    }
}

/// Adds the arguments of `record.lua` from the longest TTL on.
fn with_events(mut call: Call, events: &[Event]) -> Call {
    let longest = events.iter().filter_map(|event| event.ttl).max().unwrap_or(0);
    let has_users = events.iter().any(|event| event.user.is_some());
    let is_uniform = !has_users && events.iter().all(|event| event.ttl == Some(longest));
    let command = call.command.arg(longest).arg(is_uniform).arg(events.len());
    for event in events {
        command.arg(event.rank()).arg(&event.id);
    }
    for event in events {
        match event.expires() {
            Some(expires) => command.arg(expires),
            None => command.arg(""),
        };
    }
    for event in events.iter().filter(|_| has_users) {
        command.arg(event.user.as_ref().map_or(Vec::new(), |user| [&[255], user.as_bytes()].concat()));
    }
    call
}

impl Redis {
    async fn read_sessions(&self, call: Call) -> Result<Exported, Error> {
        self.verify().await?;
        let Some(reply) = unless_wrong_type(self.quick.one(call).await)? else { return Ok(Exported::default()) };
        let (cursor, rows): (String, Vec<Reply>) = parse(reply)?;
        let event = |row| parse(row).map(|(id, rank, expires, user)| Event::stored(id, rank, expires, user));
        let events = rows.into_iter().map(event).collect::<Result<_, _>>()?;
        Ok(Exported { events, next: Some(cursor).filter(|cursor| cursor != "0") })
    }
}

#[async_trait]
impl Sessions for Redis {
    async fn record_events(&self, pool: &str, events: &[Event], terms: Terms, now: Micros) -> Result<Recorded, Error> {
        self.verify().await?;
        let link = if events.len() == 1 { &self.quick } else { &self.bulk };
        let matter_until = events.iter().map(|event| event.matters_until(&terms)).fold(now, Micros::max);
        let list = LIST.call(slot_of(POOLS), 1).arg(POOLS).arg(pool).arg(now + GRACE);
        match unless_wrong_type(link.one(list.arg(terms.most_pools).arg((matter_until - now) / SECOND)).await)? {
            None => return Ok(Recorded::WrongType),
            Some(Reply::Int(0)) => return Ok(Recorded::TooManyPools),
            Some(_) => {}
        }
        let keys = pool_keys(pool);
        let slot = slot_of(&keys[0]);
        let receipts = self.receipts_key(slot);
        let floor = self.receipts.floor(&receipts);
        let call = RECORD.call(slot, keys.len() + 1).arg(&keys).arg(&receipts).arg(now).arg(terms.ttl).arg(GRACE);
        let call = call.arg(terms.most_live).arg(terms.most_remembered()).arg(matter_until);
        let reply = link.one(with_events(call.arg(self.receipts.ttl_seconds()), events)).await;
        let Some(reply) = unless_wrong_type(reply)? else { return Ok(Recorded::WrongType) };
        let (receipt, refused, expires): (u64, u64, Option<f64>) = parse(reply)?;
        self.receipts.note(receipts, floor, receipt);
        Ok(Recorded::Taken { refused, expires: expires.map(|score| score as Micros) })
    }

    async fn session(&self, pool: &str, id: &str, now: Micros) -> Result<Option<Event>, Error> {
        Ok(self.read_sessions(read_call(pool, now).arg("one").arg(id)).await?.events.pop())
    }

    async fn count_sessions(&self, pools: &[String], now: Micros) -> Result<Vec<u64>, Error> {
        self.verify().await?;
        let count = |pool: &String| Call::on("ZCOUNT", &pool_keys(pool)[0]).arg(format!("({now}")).arg("+inf");
        let replies = self.quick.send(pools.iter().map(count).collect()).await;
        replies.into_iter().map(|reply| unless_wrong_type(reply)?.map_or(Ok(0), parse)).collect()
    }

    async fn pools(&self) -> Result<Vec<String>, Error> {
        self.verify().await?;
        let mut pools: Vec<String> = parse(self.quick.one(Call::on("ZRANGE", POOLS).arg(0).arg(-1)).await?)?;
        pools.sort_unstable();
        Ok(pools)
    }

    async fn export_sessions(&self, pool: &str, from: Option<&str>, now: Micros) -> Result<Exported, Error> {
        self.read_sessions(read_call(pool, now).arg("page").arg(from.unwrap_or("0")).arg(IDS_PER_STEP)).await
    }

    async fn prune(&self, pool: &str, terms: Terms, fence: i64, now: Micros) -> Result<Pruned, UpkeepError> {
        self.verify().await?;
        let keys = pool_keys(pool);
        let call = self.fenced(&PRUNE, slot_of(&keys[0]), &keys, fence);
        let reply = self.bulk.one(call.arg(now).arg(terms.ttl + GRACE).arg(IDS_PER_STEP)).await;
        let Some(reply) = unless_wrong_type(reply)? else { return Ok(Pruned { empty: true, ..Pruned::default() }) };
        let (active, drift, more, empty) = parse_fenced(reply)?;
        Ok(Pruned { active, drift, more, empty })
    }

    async fn unlist_pool(&self, pool: &str, fence: i64, now: Micros) -> Result<(), UpkeepError> {
        self.verify().await?;
        let call = self.fenced(&UNLIST, slot_of(POOLS), &[POOLS.into()], fence);
        parse_fenced::<u64>(self.bulk.one(call.arg(pool).arg(now)).await?).map(drop)
    }
}
