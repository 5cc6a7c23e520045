//! `tallyd top`: where a daemon's samples and series come from.

use std::process::ExitCode;

use super::Outcome;
use super::client::Remote;
use super::output::{Table, print_json, say};

/// Show the busiest names, and the names and tags with the most series
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The length of each list
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 10)]
    limit: usize,
    /// Print JSON, in the API's shape
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> Outcome {
    let top = args.remote.client()?.get("/v1/top", &[("limit", &args.limit.to_string())])?;
    if args.json {
        print_json(&top)?;
    } else {
        say(format_args!(
            "Busiest names\n{}\n\nNames with the most series\n{}\n\nTags with the most values\n{}",
            Table::of(&top["busiest"], &["name", "samples", "series"]),
            Table::of(&top["widest"], &["name", "series", "samples"]),
            Table::of(&top["tags"], &["name", "tag", "values"]),
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
