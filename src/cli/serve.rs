//! `tallyd` with no subcommand: the flags that override settings, which `check` and `explain` also take.

use std::path::PathBuf;
use std::process::ExitCode;

use super::CommandResult;
use super::exporter_flags::ExporterFlags;
use crate::settings::Sources;

#[derive(Debug, clap::Args)]
pub struct SettingsFlags {
    /// The settings file [default: /etc/tallyd/config.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "TALLYD_CONFIG")]
    config: Option<PathBuf>,
    /// Receive statsd datagrams here; repeatable [default: port 8125 on 127.0.0.1 and ::1]
    #[arg(long, value_name = "ADDR")]
    udp: Vec<String>,
    /// Receive newline-framed statsd over TCP here; repeatable
    #[arg(long, value_name = "ADDR")]
    tcp: Vec<String>,
    /// Receive statsd on this Unix datagram socket; repeatable
    #[arg(long, value_name = "PATH")]
    unixgram: Vec<String>,
    /// Receive lines, or DogStatsD's length-prefixed frames, on this Unix stream socket; repeatable
    #[arg(long, value_name = "PATH")]
    unix: Vec<String>,
    /// Serve the API, /metrics and the web page here [default: 127.0.0.1:9102]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// embedded, or a redis://, rediss://, redis+unix://, redis+sentinel:// or redis+cluster:// URL [default: embedded]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Keep the embedded store and the spool here [default: systemd's state directory, else ~/.local/state/tallyd]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// How often samples are sealed into a batch and saved [default: 1s]
    #[arg(long, value_name = "DURATION")]
    flush_interval: Option<String>,
    /// A mapping file in statsd_exporter's format
    #[arg(long, value_name = "FILE")]
    mapping: Option<String>,
    /// Repeat each line to another statsd server, at udp://HOST:PORT or tcp://HOST:PORT; repeatable
    #[arg(long, value_name = "URL")]
    relay: Vec<String>,
    #[command(flatten)]
    exporter: ExporterFlags,
}

pub fn run(flags: SettingsFlags) -> CommandResult {
    crate::daemon::run(&flags.sources())?;
    Ok(ExitCode::SUCCESS)
}

impl SettingsFlags {
    pub fn sources(self) -> Sources {
        let mut sources = Sources::new(self.config);
        for (key, values) in [
            ("udp", self.udp),
            ("tcp", self.tcp),
            ("unixgram", self.unixgram),
            ("unix", self.unix),
            ("relay", self.relay),
        ] {
            sources.listener_flag(&format!("--{key}"), key, &values);
        }
        for (flag, key, value) in [
            ("--http", "http.listen", self.http),
            ("--store", "store", self.store),
            ("--data-dir", "data_dir", self.data_dir),
            ("--flush-interval", "flush_interval", self.flush_interval),
            ("--mapping", "mapping", self.mapping),
        ] {
            value.into_iter().for_each(|value| sources.flag(flag, key, value));
        }
        self.exporter.add_to(&mut sources);
        sources
    }
}
