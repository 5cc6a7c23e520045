//! The command line.

pub mod client;
mod lock;
mod migrate;
mod serve;

use std::process::ExitCode;

use clap::Parser;

/// The statsd server that remembers. With no subcommand, it serves.
#[derive(Debug, Parser)]
#[command(name = "tallyd", version)]
pub struct Cli {
    #[command(flatten)]
    serve: serve::Flags,
}

pub fn run() -> Result<ExitCode, Box<dyn std::error::Error>> {
    crate::daemon::run(&Cli::parse().serve.sources())?;
    Ok(ExitCode::SUCCESS)
}
