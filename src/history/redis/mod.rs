//! History in Redis. [`keys`] names every key, and each script in `lua/` is one atomic step.
//!
//! A counter's recent buckets are plain keys. All other entries are appended to their series' [`head`].
//! About once an hour [`compact`] moves both into blocks.

mod ahead;
mod apply;
mod audit;
mod backfill;
mod compact;
mod edit;
mod evictions;
mod expiries;
mod head;
mod index;
mod keys;
mod ledger;
mod part;
mod plain_keys;
mod read;
mod ttl;
mod upgrade;
mod upkeep;
mod values;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

pub use keys::{keys_of, stand_in_for};

use super::series_cache::SeriesCache;
use super::{Applied, History, HistoryWriter, StoredCoverage, StoredRetention};
use crate::clock::Now;
use crate::model::{Batch, Micros};
use crate::settings::Settings;
use crate::store::redis::write_counter::WriteCounter;
use crate::store::redis::{Epoch, Redis};
use crate::store::{Error, Risk, StoreClock, StoreInfo};
use keys::Keys;
use ledger::Ledger;
use ttl::PlainWindow;

const DEFAULT_MAX_BYTES: u64 = 512 << 20;

struct RedisHistory {
    redis: Arc<Redis>,
    keys: Keys,
    window: PlainWindow,
    retention: Arc<StoredRetention>,
    coverage: Arc<StoredCoverage>,
    /// Held while a batch is applied.
    state: Mutex<WriterState>,
    index_writes: WriteCounter,
    edits: Mutex<edit::EditContext>,
    /// The epoch of the last audit that found nothing lost.
    audited: Mutex<Option<Epoch>>,
    evictions: Mutex<evictions::Evictions>,
    /// If so, each query looks for evictions.
    may_evict: AtomicBool,
    is_upgraded: AtomicBool,
    /// Held while the format is checked and upgraded.
    upgrading: Mutex<()>,
}

#[derive(Default)]
struct WriterState {
    cache: SeriesCache,
    ledger: Ledger,
    /// Set while a batch is applied [`ahead`]: the partitions that are left out. One that fails joins them.
    waiting: Option<HashSet<usize>>,
}

pub(crate) fn open(redis: Arc<Redis>, settings: &Settings) -> History {
    let retention = StoredRetention::new(redis.clone(), redis.clock.clone(), DEFAULT_MAX_BYTES);
    History::of(redis.clone(), retention, |retention, coverage| RedisHistory {
        keys: Keys::new(&redis.prefix, redis.connector.is_cluster()),
        redis,
        window: PlainWindow::new(&settings.redis.plain_keys),
        retention,
        coverage,
        state: Mutex::default(),
        index_writes: WriteCounter::new(settings),
        edits: Mutex::default(),
        audited: Mutex::default(),
        evictions: Mutex::default(),
        may_evict: AtomicBool::new(false),
        is_upgraded: AtomicBool::new(false),
        upgrading: Mutex::default(),
    })
}

impl RedisHistory {
    fn now(&self) -> Now {
        self.redis.clock.read(Micros::MAX)
    }
}

impl HistoryWriter for RedisHistory {
    fn check(&self) -> Result<StoreInfo, Error> {
        let redis = &self.redis;
        let mut info = redis.runtime.block_on(async {
            redis.refresh_routes().await;
            redis.inspect().await
        })?;
        self.check_permissions()?;
        self.upgrade()?;
        self.may_evict.store(info.risks.contains(&Risk::Eviction), Relaxed);
        info.risks.extend(self.note_evictions()?.then_some(Risk::Evicted));
        if redis.connector.is_cluster() {
            // Queries go on with this copy if its shard goes.
            self.coverage.read()?;
        }
        Ok(info)
    }

    fn apply(&self, batch: &Arc<Batch>, now: Now) -> Result<Applied, Error> {
        self.apply_batch(batch, now)
    }

    fn is_partly_up(&self) -> bool {
        self.has_working_shard()
    }

    fn apply_ahead(&self, batch: &Batch, now: Now, waiting: &mut HashSet<usize>) -> Applied {
        self.apply_to_working(batch, now, waiting)
    }

    fn audit(&self) -> Result<(), Error> {
        let (state, epoch) = (&mut self.state.lock(), self.redis.epoch());
        self.audit_markers(state)?;
        self.audit_index(state)?;
        *self.audited.lock() = Some(epoch);
        Ok(())
    }

    fn needs_audit(&self) -> bool {
        self.audited.lock().is_some_and(|epoch| epoch != self.redis.epoch())
    }

    fn take_lost_entries(&self) -> u64 {
        self.state.lock().ledger.take_lost_entries()
    }
}
