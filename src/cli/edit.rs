//! `tallyd delete` and `tallyd rename`. Each makes a dry run, shows it, and asks.

use std::error::Error;
use std::process::ExitCode;

use indicatif::HumanCount;
use ureq::http::Method;

use super::CommandResult;
use super::client::with_query;
use super::history::Filter;
use super::long_task::{Consent, with_progress};
use super::output::{TextTable, print_json_text, print_stdout, print_warning, tag_list};
use super::remote::DaemonFlags;
use crate::http::edits::{Deleted, Rename, Renamed};
use crate::model::Kind;
use crate::query::answer::SeriesId;

/// Delete series, or a range of their time, from the store and from every daemon
#[derive(Debug, clap::Args)]
pub struct DeleteArgs {
    /// One or more names, in which * stands for any run of characters
    #[arg(required = true)]
    name: Vec<String>,
    /// Only from this time on, written as for `tallyd query` [default: the beginning]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Only before this time [default: no end]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// A time zone for dates and local times [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Allow a name such as * without a tag, which is every metric
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    filter: Filter,
}

/// Move a metric's history to another name, or drop some of its tags, and merge it with what is there
#[derive(Debug, clap::Args)]
pub struct RenameArgs {
    /// The exact name
    from: String,
    /// The new name [default: the same, with --drop-tags]
    #[arg(required_unless_present = "drop_tags")]
    to: Option<String>,
    /// Tag keys to take away, which may hold *; series that differ only in these become one
    #[arg(long, alias = "drop-tag", value_name = "KEYS", value_delimiter = ',')]
    drop_tags: Vec<String>,
    /// Give gauges that become one the readings of them all, and not the sum of their levels
    #[arg(long)]
    merge_gauges: bool,
    #[command(flatten)]
    consent: Consent,
    /// Print JSON, in the API's shape
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: DaemonFlags,
}

/// Shows what a dry run has found and what will be done to it, and asks. With no match there is nothing to ask, but
/// `--yes` still goes on, for the samples that may wait in a spool.
fn confirm(
    (count, examples): (u64, Option<Vec<SeriesId>>),
    plan: &str,
    question: &str,
    consent: &Consent,
) -> Result<bool, Box<dyn Error>> {
    if count == 0 {
        return print_stdout("No stored series matches.").map(|()| consent.yes && !consent.dry_run);
    }
    let examples = examples.unwrap_or_default();
    let more = match count - examples.len() as u64 {
        0 => String::new(),
        more => format!("\nand {} more", HumanCount(more)),
    };
    let row = |series: &SeriesId| [series.name.to_string(), series.r#type.name().into(), tag_list(&series.tags)];
    let table = TextTable::with_rows(["name", "type", "tags"], examples.iter().map(row));
    print_stdout(format_args!("{table}{more}\n\n{plan}"))?;
    consent.ask(question)
}

pub fn delete(args: DeleteArgs) -> CommandResult {
    let DeleteArgs { name, from, to, tz, all, consent, filter } = &args;
    let (client, mut query) = (filter.remote.client()?, filter.query(name, &[("from", from), ("to", to), ("tz", tz)]));
    query.extend(all.then_some(("all", "true")));
    let request = |is_dry_run: bool| {
        let path = with_query("/v1/series", &[&query[..], &[("dry_run", &is_dry_run.to_string())]].concat());
        with_progress(&client, |client| client.call(Method::DELETE, &path, None))
    };
    if filter.json && (consent.yes || consent.dry_run) {
        return print_json_text(&request(consent.dry_run)?.text).map(|()| ExitCode::SUCCESS);
    }
    let Deleted { deleted, examples } = request(true)?.parse()?;
    let edge = |word, time: &Option<String>| time.as_ref().map(|time| format!(" {word} {time}")).unwrap_or_default();
    let range = format!("{}{}", edge("from", from), edge("up to", to));
    let what = if range.is_empty() { "all history".into() } else { format!("the samples{range}") };
    let plan = format!("This deletes {what} of {} series.", HumanCount(deleted));
    if confirm((deleted, examples), &plan, "It cannot be undone. Delete?", consent)?
        && let deleted @ 1.. = request(false)?.parse::<Deleted>()?.deleted
    {
        print_stdout(format_args!("Deleted {what} of {} series.", HumanCount(deleted)))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn rename(args: RenameArgs) -> CommandResult {
    let RenameArgs { from, to, drop_tags, merge_gauges, consent, json, remote } = args;
    let (client, to) = (remote.client()?, to.unwrap_or_else(|| from.clone()));
    let drop_tags: Vec<_> = drop_tags.iter().map(|key| key.trim().to_owned()).collect();
    let request = |dry_run| {
        let body = serde_json::json!(Rename {
            from: from.clone(),
            to: to.clone(),
            drop_tags: drop_tags.clone(),
            merge_gauges,
            dry_run
        });
        with_progress(&client, |client| client.call(Method::POST, "/v1/series/rename", Some(&body)))
    };
    if json && (consent.yes || consent.dry_run) {
        return print_json_text(&request(consent.dry_run)?.text).map(|()| ExitCode::SUCCESS);
    }
    let Renamed { renamed, examples, warnings } = request(true)?.parse()?;
    warnings.iter().for_each(|warning| print_warning(warning));
    let without =
        if drop_tags.is_empty() { String::new() } else { format!(" without the tags {}", drop_tags.join(", ")) };
    let mut plan =
        format!("This moves {} series to {to}{without}, and merges them with what is there.", HumanCount(renamed));
    if !(drop_tags.is_empty() || merge_gauges) && examples.iter().flatten().any(|series| series.r#type == Kind::Gauge) {
        plan += "\nGauges are added up. If they all measure one thing, as with a request id, use --merge-gauges.";
    }
    if confirm((renamed, examples), &plan, "What is merged cannot be taken apart. Rename?", &consent)?
        && let count @ HumanCount(1..) = HumanCount(request(false)?.parse::<Renamed>()?.renamed)
    {
        print_stdout(format_args!(
            "Moved {count} series. New samples follow only if their senders or a [[tags]] rule say so."
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
