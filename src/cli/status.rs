//! `tallyd status`: `/v1/status` for people, ending with what is wrong and its remedy.

use std::process::ExitCode;

use serde_json::Value;

use super::Outcome;
use super::client::Remote;
use super::output::{Table, cell, items, print_json, say};
use crate::settings::Size;

/// Show the store, spool, drops and limits, with a remedy for whatever is wrong
///
/// The exit status is 1 if the daemon does not answer, or if samples are not reaching the store.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON, in the API's shape
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args) -> Outcome {
    let client = args.remote.client()?;
    let status = client.get("/v1/status", &[])?;
    if args.json {
        print_json(&status)?;
    } else {
        say(format_args!("{}\n\n{}\n", summary(&status, client.url()), limits(&status["limits"])))?;
        if !items(&status["rejections"]).is_empty() {
            say(format_args!(
                "Rejected lines\n{}\n",
                Table::of(&status["rejections"], &["reason", "count", "sender", "line"])
            ))?;
        }
        say(problems(items(&status["problems"])))?;
    }
    Ok(if status["healthy"] == true { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn size(bytes: &Value) -> String {
    Size(bytes.as_u64().unwrap_or_default()).to_string()
}

fn summary(status: &Value, url: &str) -> Table {
    let at = |path: &str| status.pointer(path).unwrap_or(&Value::Null);
    let mut table = Table::default();
    let mut row = |name: &str, text: String| table.row([name, &text]);
    let counts = |parts: &[(&str, &str)]| {
        parts.iter().map(|(path, what)| format!("{} {what}", cell(at(path)))).collect::<Vec<_>>().join(", ")
    };
    row("tallyd", format!("{} at {url}, since {}", cell(at("/version")), cell(at("/started"))));
    row(
        "listeners",
        format!("{} (receive buffer {})", cell(at("/listeners")), size(at("/drops/receive_buffer_bytes"))),
    );
    let state = if at("/store/up") == true { "up" } else { "DOWN" };
    row(
        "store",
        format!(
            "{} is {state}; last write {}",
            cell(at("/store/url")),
            at("/store/last_write").as_str().unwrap_or("never")
        ),
    );
    row("spool", format!("{} batches waiting ({})", cell(at("/spool/batches")), size(at("/spool/bytes"))));
    let lines = [
        ("/lines/received", "received"),
        ("/lines/rejected", "rejected"),
        ("/lines/dropped_by_mapping", "dropped by the mapping"),
    ];
    row("lines", counts(&lines));
    let drops = [
        ("/drops/udp", "datagrams in the kernel"),
        ("/drops/spool_batches", "batches in the spool"),
        ("/drops/store_entries", "entries in the store"),
    ];
    row("drops", counts(&drops));
    row("series", counts(&[("/series", "live")]));
    table
}

fn limits(limits: &Value) -> Table {
    let mut table = Table::new(["limit", "use", "cap", "refusals"]);
    for limit in items(limits) {
        let amount = if limit["unit"] == "bytes" { size } else { cell };
        table.row([cell(&limit["name"]), amount(&limit["use"]), amount(&limit["cap"]), cell(&limit["refusals"])]);
    }
    table
}

fn problems(problems: &[Value]) -> String {
    let told = |problem: &Value| {
        let [severity, message, remedy] = ["severity", "message", "remedy"].map(|field| cell(&problem[field]));
        format!("{severity}: {message}\n  remedy: {remedy}")
    };
    if problems.is_empty() { "No problems.".into() } else { problems.iter().map(told).collect::<Vec<_>>().join("\n") }
}
