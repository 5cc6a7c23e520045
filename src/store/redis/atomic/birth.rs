//! The replication ids of the servers that the store was made on.
//!
//! A sequence with no key is new if its server is one of these. On any other server its key may
//! have been lost, so it jumps. The ids are in the format record. A daemon also remembers them, and
//! so tells a server that came back empty from a new store.

use std::sync::Arc;

use super::Redis;
use crate::store::Error;
use crate::store::redis::call::{Call, parse};

#[derive(Clone)]
pub(super) struct Birth {
    servers: Arc<str>,
    /// The connector's generation and the store's id when it was last seen to be on record.
    recorded: (u64, u64),
}

impl Redis {
    pub(super) async fn birth(&self) -> Result<Arc<str>, Error> {
        self.verify().await?;
        let present = (self.connector.generation(), self.checked.lock().id);
        let known = self.atomic.birth.lock().clone();
        let servers = match known {
            Some(known) if known.recorded == present => return Ok(known.servers),
            Some(known) => self.record_birth(&known.servers).await.map(|_| known.servers)?,
            None => self.record_birth(&self.replication_ids().await?).await?.into(),
        };
        *self.atomic.birth.lock() = Some(Birth { servers: servers.clone(), recorded: present });
        Ok(servers)
    }

    /// Gives what is on record, which is `servers` unless another daemon came first.
    async fn record_birth(&self, servers: &str) -> Result<String, Error> {
        let key = self.keys.format();
        let read = || async { parse::<Option<String>>(self.quick.one(Call::on("HGET", &key).arg("birth")).await?) };
        // Reading first lets a full server, which refuses HSETNX, still be read and emptied.
        if let Some(recorded) = read().await? {
            return Ok(recorded);
        }
        self.quick.one(Call::on("HSETNX", &key).arg("birth").arg(servers)).await?;
        Ok(read().await?.unwrap_or_default())
    }

    async fn replication_ids(&self) -> Result<String, Error> {
        let calls = self.quick.primaries().await?.into_iter().map(|slot| Call::new("INFO", slot).arg("replication"));
        let mut ids = Vec::new();
        for reply in self.quick.send(calls.collect()).await {
            let info: String = parse(reply?)?;
            ids.extend(info.lines().find_map(|line| line.strip_prefix("master_replid:")).map(String::from));
        }
        Ok(ids.join(" "))
    }
}
