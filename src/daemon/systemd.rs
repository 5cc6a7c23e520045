//! The service manager's protocols.

use std::sync::Arc;

use crate::flush::Progress;
use crate::listen::{Bound, Meter};
use crate::settings::Settings;

pub(super) fn inherited_sockets() -> std::io::Result<Vec<Bound>> {
    Ok(Vec::new())
}

pub(super) struct Supervisor {
    meter: Meter,
}

impl Supervisor {
    pub fn new(_settings: &Arc<Settings>, _listening: Vec<String>, meter: Meter, _progress: Progress) -> Supervisor {
        Supervisor { meter }
    }

    /// Never returns.
    pub async fn run(&self) {
        self.ready();
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            self.meter.count_drops();
        }
    }

    pub fn ready(&self) {}

    pub fn reloading(&self) {}

    pub fn stopping(&self) {}
}
