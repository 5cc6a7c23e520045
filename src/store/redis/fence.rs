//! Keeps a leader that has been replaced from writing. Each slot has a key with the highest fence
//! that was written under, and each of the reconciler's scripts starts with `lua/fence.lua`.

use std::sync::LazyLock;

use redis::{FromRedisValue, Value as Reply};

use super::Redis;
use super::call::{Call, SLOTS, Script, parse, slot_of};
use crate::model::{Micros, SECOND};
use crate::store::sessions::UpkeepError;

/// Each write renews it, so a fence is forgotten only where no leader has written for this long.
pub(super) const FENCE_LIFETIME: Micros = 86_400 * SECOND;

/// A script of these files, after the fence's check. Pruning frees memory, so a full server runs it.
macro_rules! fenced_script {
    ($($file:literal),*) => {
        Script::new(concat!("#!lua flags=allow-oom\n", include_str!("lua/fence.lua"), $(include_str!($file)),*))
    };
}
pub(super) use fenced_script;

/// For each slot, the lowest number that leads to it as a hash tag.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    const ENOUGH: u32 = 110_000;
    let mut tags = vec![0; SLOTS.into()];
    (0..ENOUGH).rev().for_each(|tag| tags[usize::from(slot_of(itoa::Buffer::new().format(tag)))] = tag);
    tags
});

impl Redis {
    /// A key in this slot. Outside Cluster all slots share one.
    pub(super) fn slot_key(&self, slot: u16, name: &str) -> String {
        if self.connector.is_cluster() {
            format!("{}:{{{}}}:{name}", self.keys.prefix, TAGS[usize::from(slot)])
        } else {
            format!("{}:{name}", self.keys.prefix)
        }
    }

    /// A call that is to be given the script's own arguments.
    pub(super) fn fenced(&self, script: &'static Script, slot: u16, keys: &[String], fence: i64) -> Call {
        let call = script.call(slot, keys.len() + 1).arg(keys).arg(self.slot_key(slot, "reconciler:fence"));
        call.arg(fence).arg(FENCE_LIFETIME / SECOND)
    }
}

pub(super) fn parse_fenced<T: FromRedisValue>(reply: Reply) -> Result<T, UpkeepError> {
    if reply == Reply::Nil { Err(UpkeepError::Fenced) } else { Ok(parse(reply)?) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).eq(TAGS.iter().map(|tag| slot_of(&tag.to_string()))));
    }
}
