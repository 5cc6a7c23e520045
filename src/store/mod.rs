//! Where everything lasts: SQLite in the data directory, or a Redis that daemons share.
//!
//! Each method of a store is one whole operation. What can be decided above the store is, so that
//! it is written once. One contract suite runs on both.

pub mod atomic;
mod embedded;
mod history;
mod known;
mod marker;
mod redis;
pub mod sessions;

use std::sync::Arc;

pub use self::redis::keys_of as redis_keys;
pub use history::{Applied, History, Info, Page, Risk, Turn, Visit};

use crate::settings::{Settings, StoreUrl};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Trying again later may work. A write may or may not have been applied.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Nothing will work until someone changes the store or the settings.
    #[error("{0}")]
    Unusable(String),
    #[error("the store has lost writes that it had acknowledged")]
    WentBack,
}

impl From<crate::model::Damaged> for Error {
    fn from(damaged: crate::model::Damaged) -> Error {
        Error::Unavailable(damaged.to_string())
    }
}

pub trait Store: History + sessions::Sessions + atomic::Atomics + Send + Sync {}

impl<T: History + sessions::Sessions + atomic::Atomics + Send + Sync> Store for T {}

/// Redis is not contacted until it is first needed, and then on `runtime`.
pub fn open(url: &StoreUrl, settings: &Settings, runtime: &tokio::runtime::Handle) -> Result<Arc<dyn Store>, Error> {
    Ok(match url {
        StoreUrl::Embedded(dir) => {
            let dir = dir
                .clone()
                .map_or_else(|| settings.data_dir(), Ok)
                .map_err(|error| Error::Unusable(error.to_string()))?;
            Arc::new(embedded::Embedded::open(&dir, settings)?)
        }
        StoreUrl::Redis(url) => Arc::new(redis::Redis::new(url, settings, runtime.clone())?),
    })
}

fn too_new(place: &str, found: u32, known: u32) -> Error {
    Error::Unusable(format!("{place} holds format {found}, but this tallyd reads up to format {known}; upgrade tallyd"))
}
