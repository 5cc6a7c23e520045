//! Counters, rate limits, id sequences and locks for applications.

mod lease;
mod queue;

use std::sync::Arc;

pub use lease::{Lease, Renewal, Taken, watch};

use crate::settings::Settings;
use crate::store::{Error, Store};

pub struct Atomics {}

impl Atomics {
    pub fn new(
        _settings: &Arc<Settings>,
        _store: Arc<dyn Store>,
        _runtime: &tokio::runtime::Handle,
    ) -> Result<Atomics, Error> {
        Ok(Atomics {})
    }
}
