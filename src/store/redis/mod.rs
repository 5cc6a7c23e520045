//! The shared store: Redis 7.0+ or Valkey, standalone, behind Sentinel, or as a Cluster.
//!
//! [`link`] carries commands to the right server, [`keys`] names every key, and each script in
//! `lua/` is one atomic step.

mod apply;
mod atomic;
mod call;
mod check;
mod compact;
mod connect;
mod fence;
mod history;
mod keys;
mod ledger;
mod link;
mod part;
mod read;
mod receipts;
mod sessions;
mod stored;

use std::sync::Arc;

use parking_lot::Mutex;
use redis::Value as Reply;
use tokio::runtime::Handle;

use super::Error;
use super::known::Known;
use crate::model::Retention;
use crate::settings::{RedisUrl, Settings, Topology};
use call::Call;
use connect::Connector;
use keys::Keys;
pub use keys::keys_of;
use link::Link;

pub(super) struct Redis {
    /// For flushes and queries, which may be large.
    bulk: Link,
    /// For requests that a client waits on.
    quick: Link,
    connector: Arc<Connector>,
    keys: Keys,
    atomic: atomic::State,
    receipts: receipts::Receipts,
    runtime: Handle,
    retention: Mutex<Retention>,
    checked: Mutex<check::Checked>,
    /// Held while a batch is applied.
    writing: Mutex<Writing>,
}

#[derive(Default)]
struct Writing {
    known: Known,
    ledger: ledger::Ledger,
}

impl Redis {
    pub fn new(url: &RedisUrl, settings: &Settings, runtime: Handle) -> Result<Redis, Error> {
        let connector = Arc::new(Connector::new(url, &settings.redis)?);
        let keys = Keys::new(&settings.redis.prefix.0, url.topology == Topology::Cluster);
        Ok(Redis {
            bulk: Link::new(connector.clone()),
            quick: Link::new(connector.clone()),
            connector,
            atomic: atomic::State::new(&keys),
            receipts: receipts::Receipts::new(settings),
            keys,
            runtime,
            retention: Mutex::new(settings.retention.retention()),
            checked: Mutex::default(),
            writing: Mutex::default(),
        })
    }

    /// Sends calls on the bulk link from a blocking thread. Any failure fails them all.
    fn send_blocking(&self, calls: Vec<Call>) -> Result<Vec<Reply>, Error> {
        self.runtime.block_on(async {
            self.verify().await?;
            self.bulk.send(calls).await.into_iter().collect()
        })
    }
}
