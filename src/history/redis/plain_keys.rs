//! Finds which of a counter's plain keys a read must ask for.
//!
//! Its head names those that tallyd has written, but an application may have written any in the window. One
//! `EXISTS` rules those out, which costs less than reading keys that are not there.

use std::ops::Range;

use redis::Value as Reply;

use super::RedisHistory;
use super::head::{Head, Runs};
use super::keys::{Keys, SeriesKeys};
use super::read::WEIGHT_PER_PIPELINE;
use crate::model::{Micros, Step};
use crate::store::Error;
use crate::store::redis::call::Call;

/// Up to this many buckets are read without a look at the head.
const FEW_BUCKETS: usize = 8;

/// Names the plain keys of one step, without an allocation for each.
pub(super) struct PlainKeyNames {
    step: Step,
    suffixes: foldhash::HashMap<u32, String>,
    key: String,
}

impl PlainKeyNames {
    pub fn new(step: Step) -> PlainKeyNames {
        PlainKeyNames { step, suffixes: Default::default(), key: String::new() }
    }

    /// Adds the key of each bucket to a call.
    pub fn add(&mut self, call: &mut Call, keys: &SeriesKeys, buckets: impl Iterator<Item = u32>) {
        for index in buckets {
            let suffix = self.suffixes.entry(index).or_insert_with(|| Keys::bucket_suffix(self.step.bucket(index)));
            keys.write_plain(suffix, &mut self.key);
            call.command.arg(&self.key);
        }
    }
}

impl RedisHistory {
    /// For each counter, adds those of the `recent` buckets that may have a plain key. A key that tallyd
    /// writes afterwards is named by the head, which the read takes again.
    pub(super) fn find_plain_keys(
        &self,
        counters: &mut [(&SeriesKeys, &mut Runs)],
        (step, recent): (Step, Range<u32>),
        now: Micros,
    ) -> Result<(), Error> {
        if recent.len() <= FEW_BUCKETS {
            counters.iter_mut().for_each(|(_, plain)| plain.insert(recent.clone()));
            return Ok(());
        }
        let mut names = PlainKeyNames::new(step);
        for counters in counters.chunks_mut(WEIGHT_PER_PIPELINE.div_ceil(recent.len())) {
            let (mut calls, mut asked) = (Vec::new(), Vec::new());
            let heads = self.get_heads(counters.iter().map(|counter| counter.0).collect::<Vec<_>>().into_iter())?;
            for ((keys, plain), head) in counters.iter_mut().zip(heads) {
                **plain = std::mem::take(&mut Head::decode(&head, now).unwrap_or_default().plain[step as usize]);
                let mut call = Call::new("EXISTS", keys.slot);
                names.add(
                    &mut call,
                    keys,
                    recent.clone().filter(|index| plain.within(*index..index + 1).next().is_none()),
                );
                if call.command.args_iter().len() > 1 {
                    calls.push(call);
                    asked.push(plain);
                }
            }
            let counts = self.redis.send_blocking(calls)?.into_iter().zip(asked);
            counts.filter(|(count, _)| *count != Reply::Int(0)).for_each(|(_, plain)| plain.insert(recent.clone()));
        }
        Ok(())
    }
}
