//! Reads buckets and the index, many keys to a round trip.

use std::ops::Range;

use redis::Value as Reply;

use super::call::{Call, parse};
use super::keys::Keys;
use super::{Redis, stored};
use crate::model::{Series, Step};
use crate::store::{Error, Page, Visit};

const KEYS_PER_CALL: usize = 1000;
const KEYS_PER_TRIP: usize = 16_000;
/// A sketch counts as this many keys, for its size.
const SKETCH_WEIGHT: usize = 8;

/// Is given a series' place, an ending's place, and the bytes at that key, or `None` for another type.
type Found<'a> = &'a mut dyn FnMut(usize, usize, Option<&[u8]>);

impl Redis {
    pub(super) fn read_buckets(
        &self,
        series: &[Series<&str>],
        step: Step,
        buckets: Range<u32>,
        visit: Visit,
    ) -> Result<(), Error> {
        let endings: Vec<String> = buckets.clone().map(|index| Keys::bucket_ending(step.bucket(index))).collect();
        let kinds: Vec<_> = series.iter().map(Series::kind).collect();
        self.get(series, &endings, true, &mut |place, ending, bytes| {
            visit(place, buckets.start + ending as u32, bytes.and_then(|bytes| stored::bucket(kinds[place], bytes)));
        })
    }

    /// Gets the key of each series with each ending, and after that its type's if `typed`.
    pub(super) fn get(
        &self,
        series: &[Series<&str>],
        endings: &[String],
        typed: bool,
        found: Found,
    ) -> Result<(), Error> {
        let mut order: Vec<(usize, usize)> =
            series.iter().enumerate().map(|(place, series)| (self.keys.lane_of(*series), place)).collect();
        order.sort_unstable();
        let (mut calls, mut wanted): (Vec<Call>, Vec<(usize, usize)>) = Default::default();
        let (mut key, mut in_call, mut in_trip) = (String::new(), 0, 0);
        for (lane, place) in order {
            let (lane, kind) = (&self.keys.lanes[lane], series[place].kind());
            let weight = if kind.is_sketch() { SKETCH_WEIGHT } else { 1 };
            lane.stem(series[place], &mut key);
            let stem = key.len();
            for (number, ending) in endings.iter().enumerate() {
                key.truncate(stem);
                key.extend([ending.as_str(), if typed { Keys::kind_ending(kind) } else { "" }]);
                match calls.last_mut().filter(|call| call.slot == lane.slot && in_call < KEYS_PER_CALL) {
                    Some(call) => drop(call.command.arg(&key)),
                    None => {
                        calls.push(Call::new("MGET", lane.slot).arg(&key));
                        in_call = 0;
                    }
                }
                wanted.push((place, number));
                (in_call, in_trip) = (in_call + weight, in_trip + weight);
                if in_trip >= KEYS_PER_TRIP {
                    self.fetch(std::mem::take(&mut calls), wanted.drain(..), found)?;
                    in_trip = 0;
                }
            }
        }
        self.fetch(calls, wanted.into_iter(), found)
    }

    /// `MGET` gives nil for a key of another type too. So a call's keys are counted, and only if more
    /// exist than it returned is each asked for its type.
    fn fetch(
        &self,
        calls: Vec<Call>,
        mut wanted: impl Iterator<Item = (usize, usize)>,
        found: Found,
    ) -> Result<(), Error> {
        let replies = self.send_blocking(calls.clone())?;
        let (mut counts, mut absent) = (Vec::new(), Vec::new());
        for (call, reply) in calls.iter().zip(replies) {
            let mut missing = Vec::new();
            for ((value, key), place) in
                parse::<Vec<Reply>>(reply)?.into_iter().zip(call.command.args_iter().skip(1)).zip(&mut wanted)
            {
                match (value, key) {
                    (Reply::BulkString(bytes), _) => found(place.0, place.1, Some(&bytes)),
                    (_, redis::Arg::Simple(key)) => missing.push((key, place)),
                    _ => {}
                }
            }
            if !missing.is_empty() {
                counts.push(missing.iter().fold(Call::new("EXISTS", call.slot), |call, key| call.arg(key.0)));
                absent.push((call.slot, missing));
            }
        }
        for ((slot, missing), count) in absent.into_iter().zip(self.send_blocking(counts)?) {
            if count != Reply::Int(0) {
                let types =
                    self.send_blocking(missing.iter().map(|key| Call::new("TYPE", slot).arg(key.0)).collect())?;
                for ((_, place), kind) in missing.into_iter().zip(types) {
                    if !matches!(&*parse::<String>(kind)?, "none" | "string") {
                        found(place.0, place.1, None);
                    }
                }
            }
        }
        Ok(())
    }

    /// Each lane gives its first few. All is known up to the earliest place where one was cut short.
    pub(super) fn list_series(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page, Error> {
        let share = if self.keys.lanes.len() == 1 { limit + 1 } else { 2 * limit / self.keys.lanes.len() + 8 };
        let from = after.filter(|after| *after >= prefix).map_or(format!("[{prefix}"), |after| format!("({after}"));
        // No UTF-8 holds the byte 255.
        let to = [b"(", prefix.as_bytes(), &[255]].concat();
        let range = |lane: &super::keys::Lane| {
            Call::on("ZRANGEBYLEX", &lane.index()).arg(&from).arg(&to).arg("LIMIT").arg(0).arg(share)
        };
        let (mut all, mut cut) = (Vec::new(), None::<String>);
        for reply in self.send_blocking(self.keys.lanes.iter().map(range).collect())? {
            let texts: Vec<String> = parse(reply)?;
            if texts.len() == share {
                cut = cut.into_iter().chain(texts.last().cloned()).min();
            }
            all.extend(texts);
        }
        all.retain(|text| cut.as_ref().is_none_or(|cut| text <= cut));
        all.sort_unstable();
        let more = cut.is_some() || all.len() > limit;
        Ok(Page { series: all.into_iter().take(limit).map(|text| Series::from_text(text.into())).collect(), more })
    }
}
