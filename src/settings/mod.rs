//! Every setting, with its default. `config/tallyd.toml` explains each, and a test holds the two equal.
//! [`Sources`] layers them: defaults, then the file, then `TALLYD_*`, then flags.

mod address;
mod relay_url;
mod retention;
mod sources;
mod store_url;
mod values;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;

use serde::Deserialize;

pub use address::Address;
pub use relay_url::RelayUrl;
pub use retention::Retentions;
pub use sources::{Error, Sources};
pub use store_url::{RedisUrl, StoreUrl, Topology};
pub use values::{LabelName, List, Mode, Period, Prefix, Secret, Size};

use crate::model::{Micros, Pattern};

/// Declares a section: its fields, each with its default.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = $default:expr),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> $name {
                $name { $($field: $default,)* }
            }
        }
    };
}

section!(Settings {
    udp: List<Address> = List(Address::DEFAULT_UDP.into()),
    tcp: List<Address> = List::default(),
    unixgram: List<PathBuf> = List::default(),
    unix: List<PathBuf> = List::default(),
    relay: List<RelayUrl> = List::default(),
    store: StoreUrl = StoreUrl::Embedded(None),
    data_dir: Option<PathBuf> = None,
    flush_interval: Period = Period::seconds(1),
    mapping: Option<PathBuf> = None,
    log: Level = Level::Info,
    log_format: LogFormat = LogFormat::Text,
    tags: Vec<TagRule> = Vec::new(),
    http: Http = Http::default(),
    ingest: Ingest = Ingest::default(),
    retention: Retentions = Retentions::default(),
    redis: Redis = Redis::default(),
    sessions: Sessions = Sessions::default(),
    gauges: Gauges = Gauges::default(),
    rollups: Rollups = Rollups::default(),
    prometheus: Prometheus = Prometheus::default(),
    atomic: Atomic = Atomic::default(),
    locks: Locks = Locks::default(),
    limits: Limits = Limits::default(),
});

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TagRule {
    #[serde(rename = "match")]
    pub names: Pattern,
    pub name: Option<Pattern>,
    #[serde(default)]
    pub drop: Vec<Pattern>,
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
}

section!(Http {
    listen: Address = Address::DEFAULT_HTTP,
    token: Option<Secret> = None,
    token_file: Option<PathBuf> = None,
    read_token: Option<Secret> = None,
    read_token_file: Option<PathBuf> = None,
    open_metrics: bool = false,
    hosts: List<String> = List::default(),
});

section!(Ingest {
    threads: NonZero<usize> = NonZero::<usize>::MIN,
    receive_buffer: Size = Size::mib(32),
    socket_mode: Mode = Mode(0o660),
    idle_connection: Period = Period::seconds(3600),
    idle_series: Period = Period::seconds(600),
    absolute_gauges: List<Pattern> = List::default(),
    relay_datagram: Size = Size(1400),
});

section!(Redis {
    prefix: Prefix = Prefix("metrics".into()),
    password: Option<Secret> = None,
    password_file: Option<PathBuf> = None,
    sentinel_user: Option<String> = None,
    sentinel_password: Option<Secret> = None,
    ca_file: Option<PathBuf> = None,
    cert_file: Option<PathBuf> = None,
    key_file: Option<PathBuf> = None,
    tls_names: List<String> = List::default(),
    timeout: Period = Period::seconds(2),
    wait_for_replicas: bool = true,
    merge_batches: bool = true,
    maxmemory: Option<Size> = None,
    replay_window: Period = Period::seconds(3600),
    plain_keys: PlainKeys = PlainKeys::default(),
});

section!(PlainKeys {
    minute: Period = Period::seconds(2 * 3600),
    hour: Period = Period::seconds(2 * 86_400),
    day: Period = Period::seconds(60 * 86_400),
});

section!(Sessions {
    prefix: String = "sessions.".into(),
    ttl: Period = Period::seconds(1800),
    pools: BTreeMap<String, Period> = BTreeMap::new(),
    reconcile_interval: Period = Period::seconds(10),
});

section!(Gauges { hold: Period = Period::seconds(86_400) });

section!(Rollups {
    names: List<Pattern> = List(vec![Pattern::new("*")]),
});

section!(Prometheus {
    labels: BTreeMap<LabelName, String> = BTreeMap::new(),
});

section!(Atomic { idempotency_ttl: Period = Period::seconds(86_400) });

section!(Locks {
    redlock: List<RedisUrl> = List::default(),
});

section!(Limits {
    line: Size = Size(64 << 10),
    name: Size = Size(512),
    tags: usize = 64,
    live_series: usize = 1_000_000,
    series_per_name: usize = 100_000,
    stored_series: u64 = 5_000_000,
    memory: Size = Size::mib(1024),
    spool: Size = Size::mib(1024),
    history: Option<Size> = None,
    points: u64 = 1_000_000,
    buckets: u64 = 100_000_000,
    rollup_series: usize = 10_000,
    body: Size = Size::mib(1),
    connections: usize = 1024,
    http_connections: usize = 1024,
    query_time: Period = Period::seconds(30),
    query_memory: Size = Size::mib(256),
    pools: u64 = 1000,
    sessions_per_pool: u64 = 10_000_000,
});

impl Settings {
    /// The setting, else systemd's state directory, else the user's.
    pub fn data_dir(&self) -> Result<PathBuf, Error> {
        let of_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        let of_user = || Some(dirs::state_dir().or_else(dirs::data_dir)?.join("tallyd"));
        self.data_dir.clone().or_else(of_systemd).or_else(of_user).ok_or(Error::NoDataDir)
    }
}

impl Sessions {
    /// The name of the gauge that holds a pool's history.
    pub fn gauge_of(&self, pool: &str) -> String {
        format!("{}{pool}.active", self.prefix)
    }

    pub fn pool_of_gauge<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.prefix)?.strip_suffix(".active")
    }

    pub fn ttl_of(&self, pool: &str) -> Micros {
        self.pools.get(pool).unwrap_or(&self.ttl).micros()
    }
}

#[cfg(test)]
mod tests {
    use figment::providers::{Format, Toml};

    use super::*;

    const REFERENCE: &str = include_str!("../../config/tallyd.toml");

    #[test]
    fn the_reference_file_holds_the_defaults() {
        assert_eq!(Toml::from_str::<Settings>(REFERENCE).unwrap(), Settings::default());
    }

    #[test]
    fn the_reference_file_names_every_setting() {
        let described = format!("{:#?}", Settings::default());
        let fields = described.lines().filter_map(|line| line.trim().split_once(": "));
        for (field, _) in fields {
            let forms = [format!("\n{field} = "), format!("\n# {field} = "), format!("{field}]")];
            assert!(forms.iter().any(|form| REFERENCE.contains(form)), "{field} is not explained");
        }
    }
}
