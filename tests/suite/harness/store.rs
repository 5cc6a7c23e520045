//! A store opened in the test's own process, where it can be told the time.

use std::sync::Arc;

use tallyd::settings::Settings;
use tallyd::store::{self, Store};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::Backend;

pub struct Opened {
    pub store: Arc<dyn Store>,
    pub settings: Arc<Settings>,
    pub runtime: Runtime,
    pub dir: TempDir,
}

impl Backend {
    pub fn open(&self, change: impl FnOnce(&mut Settings)) -> Opened {
        let (dir, runtime) = (TempDir::new().unwrap(), tallyd::daemon::runtime().unwrap());
        let mut settings =
            Settings { store: self.url().parse().unwrap(), data_dir: Some(dir.path().into()), ..Settings::default() };
        settings.redis.timeout = "30s".parse().unwrap();
        change(&mut settings);
        let store = store::open(&settings.store, &settings, runtime.handle()).unwrap();
        store.check().unwrap();
        Opened { store, settings: Arc::new(settings), runtime, dir }
    }
}
