//! Merges the frames of sketches that have grown, so that a bucket's size does not follow the
//! number of flushes. Frames that others append meanwhile are kept.

use super::call::{Call, Script, parse, slot_of};
use super::{Redis, stored};
use crate::store::Error;

static COMPACT: Script = Script::new(include_str!("lua/compact.lua"));
const KEYS_PER_TRIP: usize = 256;

impl Redis {
    pub(super) fn compact(&self, keys: &mut Vec<String>) -> Result<(), Error> {
        keys.sort_unstable();
        keys.dedup();
        for keys in keys.chunks(KEYS_PER_TRIP) {
            let replies = self.send_blocking(keys.iter().map(|key| Call::on("GET", key)).collect())?;
            let mut calls = Vec::new();
            for (key, reply) in keys.iter().zip(replies) {
                let frames: Vec<u8> = parse(reply)?;
                let Some(mut merged) = stored::frames(&frames) else { continue };
                let (mut encoded, mut frame) = (Vec::new(), Vec::new());
                merged.encode(&mut encoded);
                stored::put_frame(&mut frame, &encoded);
                calls.push(COMPACT.call(slot_of(key), 1).arg(key).arg(frames).arg(frame));
            }
            self.send_blocking(calls)?;
        }
        Ok(())
    }
}
