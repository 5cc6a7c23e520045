//! Makes sure that the servers are new enough and the data is not too new, before anything else is sent.

use std::collections::{BTreeSet, HashMap};

use super::Redis;
use super::call::{Call, Script, parse, slot_of};
use crate::model::{Micros, Retention, Step};
use crate::store::{Error, Info, Risk, too_new};

const FORMAT: u32 = 1;
static CHECK: Script = Script::new(include_str!("lua/check.lua"));

#[derive(Default)]
pub(super) struct Checked {
    /// The connector's generation that was last found good.
    generation: u64,
    /// The store's id at that check.
    pub id: u64,
    retention_recorded: Option<Micros>,
}

/// The fields of a reply to `INFO`.
pub(super) fn facts(text: &str) -> HashMap<&str, &str> {
    text.lines().filter_map(|line| line.split_once(':')).collect()
}

impl Redis {
    /// Checks again if the server may have changed. Every operation starts with this.
    pub(super) async fn verify(&self) -> Result<(), Error> {
        if self.checked.lock().generation != self.connector.generation() {
            Box::pin(self.inspect(None)).await?;
        }
        Ok(())
    }

    /// Puts this daemon's retention on record, as it must be while it writes.
    pub(super) async fn record_retention(&self, now: Micros) -> Result<(), Error> {
        let recorded = self.checked.lock().retention_recorded;
        if recorded.is_none_or(|then| (now - then).abs() >= Retention::RECORD_EVERY) {
            self.inspect(Some(now)).await?;
        }
        Ok(())
    }

    pub(super) async fn inspect(&self, writing_at: Option<Micros>) -> Result<Info, Error> {
        let generation = self.connector.generation();
        let is_new = self.checked.lock().generation != generation;
        let risks = self.inspect_servers().await?;
        let id = self.read_format(writing_at).await?;
        let mut checked = self.checked.lock();
        let retention_recorded = writing_at.or(checked.retention_recorded.filter(|_| !is_new && checked.id == id));
        *checked = Checked { generation, id, retention_recorded };
        Ok(Info { id, risks })
    }

    /// Settings change while a server runs. A broken connection shows here too, even while nothing is written.
    async fn inspect_servers(&self) -> Result<Vec<Risk>, Error> {
        let calls = self.bulk.primaries().await?.into_iter().map(|slot| Call::new("INFO", slot)).collect();
        let (mut risks, url) = (BTreeSet::new(), &self.connector.url);
        for reply in self.bulk.send(calls).await {
            let text: String = parse(reply?)?;
            let facts = facts(&text);
            let fact = |name| facts.get(name).copied().unwrap_or_default();
            let version = fact("redis_version");
            if version.split('.').next().and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major < 7) {
                return Err(Error::Unusable(format!(
                    "{url} is Redis {version}, but tallyd needs 7.0 or later; upgrade it, or use the embedded store"
                )));
            }
            if fact("cluster_enabled") == "1" && !self.connector.is_cluster() {
                return Err(Error::Unusable(format!("{url} is a node of a Cluster; use redis+cluster:// for it")));
            }
            if !matches!(fact("maxmemory_policy"), "noeviction" | "") && fact("maxmemory") != "0" {
                risks.insert(Risk::Eviction);
            }
            if fact("aof_enabled") == "0" {
                risks.insert(Risk::NoPersistence);
            }
        }
        Ok(risks.into_iter().collect())
    }

    /// Gives the store's id.
    async fn read_format(&self, writing_at: Option<Micros>) -> Result<u64, Error> {
        let (key, retention, url) = (self.keys.format(), self.retention.lock().clone(), &self.connector.url);
        let fields = Step::ALL.map(|step| format!("retention:{}:{}", step.name(), retention.length(step)));
        let time = writing_at.map(|time| time.to_string()).unwrap_or_default();
        let call = CHECK.call(slot_of(&key), 1).arg(&key).arg(FORMAT).arg(fastrand::u64(..)).arg(time).arg(&fields);
        let (denied, record): (String, HashMap<String, String>) = parse(self.bulk.one(call).await?)?;
        if !denied.is_empty() {
            return Err(Error::Unusable(format!(
                "the user of {url} may not run {denied}; docs/storage.md has the ACL rule that tallyd needs"
            )));
        }
        let version = record.get("version").and_then(|version| version.parse().ok()).unwrap_or(u32::MAX);
        if version > FORMAT {
            return Err(too_new(&url.to_string(), version, FORMAT));
        }
        let used = record.iter().filter_map(|(field, used)| {
            let (step, length) = field.strip_prefix("retention:")?.split_once(':')?;
            Some((Step::ALL.into_iter().find(|known| known.name() == step)?, length.parse().ok()?, used.parse().ok()?))
        });
        used.for_each(|(step, length, used)| self.retention.lock().note(step, length, used));
        Ok(record.get("id").and_then(|id| id.parse().ok()).unwrap_or_default())
    }
}
