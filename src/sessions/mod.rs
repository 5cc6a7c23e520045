//! Live user sessions, and the reconciler.

use std::sync::Arc;

use crate::settings::Settings;
use crate::store::Store;

pub struct Sessions {}

impl Sessions {
    pub fn new(_settings: &Arc<Settings>, _store: Arc<dyn Store>) -> Sessions {
        Sessions {}
    }

    /// Gives the store a batch's heartbeats and ends.
    pub async fn deliver(&self, _batch: &crate::model::Batch) -> Result<(), crate::store::Error> {
        Ok(())
    }

    /// Runs the reconciler until `stop` comes.
    pub async fn reconcile(self: Arc<Self>, stop: impl Future<Output = ()> + Send) {
        stop.await;
    }
}
