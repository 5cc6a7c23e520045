//! `tallyd sessions`: how many user sessions are live.

use std::process::ExitCode;

use serde_json::json;

use super::Outcome;
use super::client::{Remote, segment};
use super::output::{Table, items, note, print_json, say};

/// Count the live user sessions of each pool
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this pool
    pool: Option<String>,
    /// Print JSON, in the API's shape
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> Outcome {
    let path = args.pool.as_ref().map_or("/v1/sessions".into(), |pool| format!("/v1/sessions/{}", segment(pool)));
    let answer = args.remote.client()?.get(&path, &[])?;
    let pools = args.pool.map_or(answer["pools"].clone(), |pool| json!([{"name": pool, "active": answer["active"]}]));
    if args.json {
        print_json(&answer)?;
    } else if items(&pools).is_empty() {
        note("No pool has sessions. This starts one: tallyd send 'sessions.web:some-id|s'");
    } else {
        say(Table::of(&pools, &["name", "active"]))?;
    }
    Ok(ExitCode::SUCCESS)
}
