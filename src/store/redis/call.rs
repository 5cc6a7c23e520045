//! A command with the slot that it is for, and the reading of replies.

use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue, Value as Reply};

use crate::store::Error;

pub(crate) const SLOTS: u16 = 16_384;

/// A Lua script. It is called by its hash, and loaded wherever that is unknown.
pub(crate) struct Script {
    pub source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Script {
        Script { source, hash: OnceLock::new() }
    }

    /// A call that is to be given `key_count` keys, and then its arguments.
    pub fn call(&'static self, slot: u16, key_count: usize) -> Call {
        let grows = self.source.starts_with("#!lua\n");
        let mut call = Call { script: Some(self), grows, ..Call::new("EVALSHA", slot) };
        call.command.arg(self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().into())).arg(key_count);
        call
    }
}

#[derive(Clone)]
pub(crate) struct Call {
    pub command: Cmd,
    /// Ignored outside Cluster.
    pub slot: u16,
    pub script: Option<&'static Script>,
    /// It may take memory, so it is kept from a server that would evict for it. A script does unless it has flags.
    pub grows: bool,
    /// It is given the last arguments of `atomic/redis/lua/start.lua`, and is sent even to a server without room.
    pub needs_server_info: bool,
    /// It succeeds only once the server's replicas have it.
    pub waits_for_replicas: bool,
}

impl Call {
    pub fn new(name: &str, slot: u16) -> Call {
        // Room for most commands, which then need not grow.
        let mut command = Cmd::with_capacity(4, 96);
        command.arg(name);
        Call { command, slot, script: None, grows: false, needs_server_info: false, waits_for_replicas: false }
    }

    /// A command whose first argument is its key.
    pub fn on(name: &str, key: &str) -> Call {
        Call::new(name, slot_of(key)).arg(key)
    }

    pub fn arg(mut self, argument: impl redis::ToRedisArgs) -> Call {
        self.command.arg(argument);
        self
    }

    /// A generous guess at the memory that it takes, were all its keys new.
    pub(super) fn growth(&self) -> u64 {
        let bytes = |argument| if let redis::Arg::Simple(bytes) = argument { <[u8]>::len(bytes) } else { 0 };
        if self.grows { self.command.args_iter().map(|argument| 100 + 2 * bytes(argument) as u64).sum() } else { 0 }
    }
}

/// By the Cluster specification: of the text in the first braces, if there is any.
pub(crate) fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|parts| parts.0);
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key).as_bytes()) % SLOTS
}

/// The message leaves the reply out, as it may hold a session id.
pub(crate) fn parse<T: FromRedisValue>(reply: Reply) -> Result<T, Error> {
    T::from_redis_value(reply).map_err(|_| Error::Unavailable("Redis gave a reply of an unexpected shape".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_the_specification() {
        assert_eq!(slot_of("123456789"), 0x31c3);
        assert_eq!(slot_of("a{123456789}{b}"), 0x31c3);
        assert_ne!(slot_of("a{}{123456789}"), 0x31c3);
    }
}
