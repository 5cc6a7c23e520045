//! Counters, rate limits, id sequences and locks for applications.

use std::sync::Arc;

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
