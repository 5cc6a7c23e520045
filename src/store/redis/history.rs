//! Metrics in Redis.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use redis::Value as Reply;

use super::call::{Call, Script, parse};
use super::fence::{FENCE_LIFETIME, fenced_script, parse_fenced};
use super::keys::{Keys, Lane};
use super::part::Builder;
use super::{Redis, stored};
use crate::model::{Batch, Current, Entry, Micros, Retention, Series, Step, minute_of};
use crate::store::known::Known;
use crate::store::sessions::UpkeepError;
use crate::store::{Applied, Error, History, Info, Page, Turn, Visit};

static SWEEP: Script = fenced_script!("lua/sweep.lua");
const GAUGES_PER_PART: usize = 50;
const SERIES_PER_SWEEP: u64 = 500;
const SERIES_PER_LOOKUP: usize = 5000;

impl Redis {
    /// The fields of the format record that start with `start`, without it, and their values.
    fn on_record(&self, start: &str) -> Result<Vec<(String, String)>, Error> {
        let reply = self.send_blocking(vec![Call::on("HGETALL", &self.keys.format())])?.remove(0);
        let fields = parse::<BTreeMap<String, String>>(reply)?.into_iter();
        Ok(fields.filter_map(|(field, value)| Some((field.strip_prefix(start)?.to_owned(), value))).collect())
    }
}

impl History for Redis {
    fn check(&self) -> Result<Info, Error> {
        self.runtime.block_on(async {
            tokio::join!(self.bulk.look_again(), self.quick.look_again());
            self.inspect(None).await
        })
    }

    fn retention(&self) -> Retention {
        self.retention.lock().clone()
    }

    fn retentions(&self) -> Result<Vec<(Step, Micros, Micros)>, Error> {
        let read = |(field, used): (String, String)| {
            let (name, length) = field.split_once(':')?;
            Some((Step::ALL.into_iter().find(|step| step.name() == name)?, length.parse().ok()?, used.parse().ok()?))
        };
        Ok(self.on_record("retention:")?.into_iter().filter_map(read).collect())
    }

    fn put_retention(&self, step: Step, length: Micros, used: Micros) -> Result<(), Error> {
        let call = Call::on("HSET", &self.keys.format()).arg(format!("retention:{}:{length}", step.name())).arg(used);
        self.send_blocking(vec![call]).map(drop)
    }

    fn origins(&self) -> Result<Vec<(u64, String)>, Error> {
        Ok(self.on_record("origin:")?.into_iter().filter_map(|(id, note)| Some((id.parse().ok()?, note))).collect())
    }

    fn put_origin(&self, id: u64, note: &str, replace: bool) -> Result<(), Error> {
        let call = Call::on(if replace { "HSET" } else { "HSETNX" }, &self.keys.format());
        self.send_blocking(vec![call.arg(format!("origin:{id}")).arg(note)]).map(drop)
    }

    fn apply(&self, batch: &Arc<Batch>, now: Micros) -> Result<Applied, Error> {
        self.apply_batch(batch, now)
    }

    fn audit(&self, now: Micros) -> Result<(), Error> {
        // Both are brought up to date, so that one replay serves both.
        let has_lost_events = self.has_lost_events()?;
        let markers = self.audit_markers(&mut self.writing.lock(), now);
        if has_lost_events { Err(Error::WentBack) } else { markers }
    }

    fn take_shortfall(&self) -> u64 {
        self.writing.lock().ledger.take_shortfall()
    }

    fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page, Error> {
        self.list_series(prefix, after, limit)
    }

    fn contains(&self, series: &[Series<&str>]) -> Result<Vec<bool>, Error> {
        let (writing, now) = (self.writing.lock(), crate::clock::now());
        let mut listed: Vec<bool> = series.iter().map(|series| writing.known.is_listed(*series, now)).collect();
        let unknown: Vec<usize> = (0..series.len()).filter(|place| !listed[*place]).collect();
        for places in unknown.chunks(SERIES_PER_LOOKUP) {
            let mut lanes = BTreeMap::<usize, Vec<usize>>::new();
            places.iter().for_each(|place| lanes.entry(self.keys.lane_of(series[*place])).or_default().push(*place));
            let ask = |(lane, places): (&usize, &Vec<usize>)| {
                places.iter().fold(Call::on("ZMSCORE", &self.keys.lanes[*lane].index()), |call, place| {
                    call.arg(series[*place].text())
                })
            };
            for (places, reply) in lanes.values().zip(self.send_blocking(lanes.iter().map(ask).collect())?) {
                places
                    .iter()
                    .zip(parse::<Vec<Reply>>(reply)?)
                    .for_each(|(place, score)| listed[*place] = score != Reply::Nil);
            }
        }
        Ok(listed)
    }

    fn count(&self) -> Result<u64, Error> {
        let calls = self.keys.lanes.iter().map(|lane| Call::on("ZCARD", &lane.index())).collect();
        self.send_blocking(calls)?.into_iter().map(parse::<u64>).sum()
    }

    fn read(&self, series: &[Series<&str>], step: Step, buckets: Range<u32>, visit: Visit) -> Result<(), Error> {
        self.read_buckets(series, step, buckets, visit)
    }

    fn currents(&self, gauges: &[Series<&str>]) -> Result<Vec<Option<Current>>, Error> {
        let mut currents = vec![None; gauges.len()];
        self.get(gauges, &[Keys::CURRENT_ENDING.into()], false, &mut |place, _, bytes| {
            currents[place] = bytes.and_then(stored::current)
        })?;
        Ok(currents)
    }

    fn sweep(&self, fence: i64, now: Micros) -> Result<bool, UpkeepError> {
        let sweep = |lane: &Lane| {
            let call = self.fenced(&SWEEP, lane.slot, &[lane.index(), lane.expiries()], fence);
            call.arg(minute_of(now)).arg(SERIES_PER_SWEEP)
        };
        let mut more = false;
        for lanes in self.keys.lanes.chunks(128) {
            for reply in self.send_blocking(lanes.iter().map(sweep).collect())? {
                more |= parse_fenced::<u64>(reply)? == SERIES_PER_SWEEP;
            }
        }
        Ok(more)
    }

    /// Each lane has a marker with the last turn. A part is applied only if that has not changed
    /// since it was read, so of two leaders at most one adds a period.
    fn apply_once(&self, batch: &Arc<Batch>, turn: Turn, now: Micros) -> Result<(), UpkeepError> {
        let mut lanes = BTreeMap::<usize, Vec<Entry>>::new();
        batch.entries().for_each(|entry| lanes.entry(self.keys.lane_of(entry.series)).or_default().push(entry));
        let key = |lane: usize| self.slot_key(self.keys.lanes[lane].slot, "reconciler:turn");
        let markers = self.send_blocking(lanes.keys().map(|lane| Call::on("GET", &key(*lane))).collect())?;
        self.runtime.block_on(self.record_retention(now))?;
        let retention = self.retention();
        let (mut builder, mut known, mut calls) = (Builder::new(&retention, now), Known::default(), Vec::new());
        for ((lane, entries), marker) in lanes.into_iter().zip(markers) {
            let mut before = parse::<Option<String>>(marker)?.unwrap_or_default();
            if !turn.is_due(turn_in(&before).unwrap_or_default())? {
                continue;
            }
            for (part, entries) in entries.chunks(GAUGES_PER_PART).enumerate() {
                let after = format!("{} {} {part}", turn.fence, turn.period);
                let marker = (&*key(lane), &*before, &*after, FENCE_LIFETIME);
                calls.push(builder.call(&self.keys.lanes[lane], marker, entries.iter().copied(), &mut known));
                before = after;
            }
        }
        for reply in self.send_blocking(calls)? {
            let (marker, spoiled, _): (String, Vec<String>, Reply) = parse(reply)?;
            turn.is_due(turn_in(&marker).unwrap_or_default())?;
            if let Some(first) = spoiled.first() {
                crate::warn_sometimes!("a pool's count is not recorded: {first:?}");
            }
        }
        Ok(())
    }
}

fn turn_in(marker: &str) -> Option<Turn> {
    let mut words = marker.split(' ');
    Some(Turn { fence: words.next()?.parse().ok()?, period: words.next()?.parse().ok()? })
}
