//! Metrics in Redis.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use redis::Value as Reply;

use super::call::{Call, Script, parse};
use super::keys::Keys;
use super::{Redis, stored};
use crate::model::{Batch, Current, Micros, Retention, Series, Step, minute_of};
use crate::store::{Applied, Error, History, Info, Page, Visit};

static SWEEP: Script = Script::new(include_str!("lua/sweep.lua"));
const SERIES_PER_SWEEP: u64 = 500;
const SERIES_PER_LOOKUP: usize = 5000;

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

    fn apply(&self, batch: &Arc<Batch>, now: Micros) -> Result<Applied, Error> {
        self.apply_batch(batch, now)
    }

    fn audit(&self, now: Micros) -> Result<(), Error> {
        self.audit_markers(&mut self.writing.lock(), now)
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

    fn sweep(&self, now: Micros) -> Result<bool, Error> {
        let mut more = false;
        for lanes in self.keys.lanes.chunks(128) {
            let sweep = |lane: &super::keys::Lane| {
                SWEEP
                    .call(lane.slot, 2)
                    .arg(lane.index())
                    .arg(lane.expiries())
                    .arg(minute_of(now))
                    .arg(SERIES_PER_SWEEP)
            };
            more |=
                self.send_blocking(lanes.iter().map(sweep).collect())?.contains(&Reply::Int(SERIES_PER_SWEEP as i64));
        }
        Ok(more)
    }
}
