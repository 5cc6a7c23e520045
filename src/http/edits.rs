//! `DELETE /v1/series` and `POST /v1/series/rename`. Each adds an edit to the store's log, and waits until
//! upkeep has done it. The edit goes on if the client leaves, or this daemon stops.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::extract::{Body, Params};
use super::history::{required_selector, split_key};
use super::{Api, ApiError, App, Routes, Shared};
use crate::clock;
use crate::history::{Change, CoarseNames, Edit, EditLog, EditPreview, EditState, HashedSelector};
use crate::model::{Kind, Minute, Pattern, Retention, SECOND, Series, Step, minute_of};
use crate::query::answer::SeriesId;
use crate::query::plan::rounds_up;
use crate::query::{TimeParser, parse_zone};
use crate::settings::StoreUrl;
use crate::store;

/// Every daemon keeps an edit's patterns for weeks, and tries them in turn.
const MAX_PATTERNS: usize = 32;
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_WAITING_EDITS: usize = 64;
const POLL_EVERY: Duration = Duration::from_millis(50);
/// A request ends if upkeep gets no further with any edit for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The buckets that a cut one is made from must not expire before that is done.
const EXPIRY_MARGIN: i64 = 300 * SECOND;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(delete_series)).routes(routes!(rename_series))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    /// How many series lost samples, or in a dry run would.
    pub deleted: u64,
    /// In a dry run, the first few.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub examples: Option<Vec<SeriesId<'static>>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Renamed {
    /// How many series were moved, or in a dry run would be.
    pub renamed: u64,
    /// In a dry run, the first few, as they are now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub examples: Option<Vec<SeriesId<'static>>>,
    /// Sentences for a person: one for each of `drop_tags` that no series has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    /// An exact name.
    pub from: String,
    /// It may be the same, with `drop_tags`.
    pub to: String,
    /// Tag keys, in which `*` stands for any text. Series that differ only in these become one.
    #[serde(default)]
    pub drop_tags: Vec<String>,
    /// Gives gauges that become one the readings of them all, and not the sum of their levels.
    #[serde(default)]
    pub merge_gauges: bool,
    #[serde(default)]
    pub dry_run: bool,
}

/// Deletes series, or a range of their time, for every daemon of the store.
#[utoipa::path(delete, path = "/v1/series", tag = "history",
    params(
        ("name" = String, Query, min_length = 1, description = "A name, in which `*` stands for any text. It may be repeated"),
        ("tag" = Option<Vec<String>>, Query, description = "`key:value`, as for `/v1/series`"),
        ("type" = Option<Kind>, Query, description = "Only series of this type"),
        ("from" = Option<String>, Query, description = "Written as for `/v1/query`. The beginning if left out"),
        ("to" = Option<String>, Query, description = "It is not part of the range. No end if left out"),
        ("tz" = Option<String>, Query, description = "An IANA time zone for dates and local times. UTC if left out"),
        ("all" = Option<bool>, Query, description = "Needed for a name such as `*` without a tag"),
        ("dry_run" = Option<bool>, Query, description = "Only counts"),
    ),
    responses((status = 200, description = "It is done", body = Deleted)))]
async fn delete_series(State(api): Shared, params: Params) -> Result<Json<Deleted>, ApiError> {
    const FILTERS: [&str; 4] = ["name", "tag", "from", "to"];
    params.reject_unknown(&[&FILTERS[..], &["type", "tz", "all", "dry_run"]].concat())?;
    if let Some(key) = FILTERS.into_iter().find(|key| params.all(key).any(str::is_empty)) {
        return Err(ApiError::invalid(format!(
            "{key} is empty, which would widen the deletion; give a value, or leave it out"
        )));
    }
    let (is_dry_run, worker_api) = (params.flag("dry_run")?, api.clone());
    let edit = store::blocking(move || deletion(&worker_api.app, &params)).await?;
    let (preview, is_needed) = preview(&api, &edit).await?;
    let (examples, edit) = (is_dry_run.then(|| examples(&preview)), Edit { total: preview.count, ..edit });
    let deleted = if is_dry_run || !is_needed { preview.count } else { run(&api, vec![edit]).await? };
    Ok(Json(Deleted { deleted, examples }))
}

/// Moves a name's history to another name, and merges it with what is there.
#[utoipa::path(post, path = "/v1/series/rename", tag = "history", request_body = Rename,
    params(("dry_run" = Option<bool>, Query, description = "Only counts, as in the body")),
    responses((status = 200, description = "It is done", body = Renamed)))]
async fn rename_series(
    State(api): Shared,
    params: Params,
    Body(rename): Body<Rename>,
) -> Result<Json<Renamed>, ApiError> {
    params.reject_unknown(&["dry_run"])?;
    let (is_dry_run, edit) = (params.flag("dry_run")? || rename.dry_run, renaming(&api.app, &rename)?);
    let (preview, is_needed) = preview(&api, &edit).await?;
    let (examples, edit) = (is_dry_run.then(|| examples(&preview)), Edit { total: preview.count, ..edit });
    let edits = if rename.merge_gauges { vec![edit] } else { edit.with_sums(preview.gauges) };
    let renamed = if is_dry_run || !is_needed { preview.count } else { run(&api, edits).await? };
    let warning =
        |keys| format!("no series of {} has the tag {:?}; check its spelling", rename.from, String::from(keys));
    let warnings = preview.unused_keys.into_iter().flatten().map(warning).collect();
    Ok(Json(Renamed { renamed, examples, warnings }))
}

fn check_patterns<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Result<(), ApiError> {
    if texts.clone().count() > MAX_PATTERNS || texts.map(str::len).sum::<usize>() > MAX_PATTERN_BYTES {
        return Err(ApiError::invalid(format!(
            "give at most {MAX_PATTERNS} names and tags, of {MAX_PATTERN_BYTES} bytes together"
        )));
    }
    Ok(())
}

fn deletion(app: &App, params: &Params) -> Result<Edit, ApiError> {
    let (names, tags): (Vec<_>, Vec<_>) = (params.all("name").collect(), params.all("tag").collect());
    check_patterns(names.iter().chain(&tags).copied())?;
    let is_any_name = |name: &&str| name.contains('*') && !name.contains(char::is_alphanumeric);
    if names.is_empty() {
        return Err(ApiError::invalid("name is missing; give one such as name=api.hits or name=api.*"));
    } else if names.iter().any(is_any_name) && tags.is_empty() && !params.flag("all")? {
        return Err(ApiError::invalid("this would delete from every metric; add all=true (--all) if that is meant"));
    }
    let names: Vec<_> = names.into_iter().map(Pattern::new).collect();
    let tags: Vec<_> = tags.into_iter().map(|tag| split_key(tag, ':')).collect();
    let tags: Vec<_> = tags.iter().map(|(key, value)| (key.as_str(), Pattern::new(value.unwrap_or("true")))).collect();
    let selector = HashedSelector::new(&names, &tags, params.choice::<Kind>("type")?);
    let prefixes = required_selector(params)?.prefixes();
    Ok(Edit::new(selector, prefixes, Change::Delete { minutes: deleted_minutes(app, params)? }, app.clock.store_time()))
}

/// Rounded as a query's range is.
fn deleted_minutes(app: &App, params: &Params) -> Result<Option<Range<Minute>>, ApiError> {
    let (from, to, now) = (params.one("from")?, params.one("to")?, clock::now());
    if from.is_none() && to.is_none() {
        return Ok(None);
    }
    let zone = parse_zone(params.one("tz")?)?;
    let range = TimeParser { zone: &zone, now }.range(from.or(Some("0")), to, None)?;
    let start = minute_of(range.start);
    let end = to.map_or(Minute::MAX, |_| (minute_of(range.end) + u32::from(rounds_up(range.end, now))).max(start + 1));
    // A name that was imported by the hour or the day lacks the finer buckets too.
    let (mut retention, selector) = (app.history.retention(), required_selector(params)?);
    let complete_from = CoarseNames::read(&*app.metadata)?.complete_from(|prefix| selector.may_match_prefix(prefix));
    for (step, minute) in Step::ALL.into_iter().zip(complete_from) {
        retention.mark_incomplete_before(step.bucket(minute.div_ceil(step.minutes())));
    }
    [("from", start), ("to", end)].into_iter().try_for_each(|(name, edge)| check_edge(app, &retention, name, edge))?;
    Ok(Some(start..end))
}

/// An hour or a day can be cut only while the finer buckets are there to make it anew.
fn check_edge(app: &App, retention: &Retention, name: &str, edge: Minute) -> Result<(), ApiError> {
    let later = clock::now() + EXPIRY_MARGIN;
    let first_sample = app.history.coverage()?.ranges().first().map_or(Minute::MAX, |range| range.start);
    for (finer, cut) in [(Step::Hour, Step::Day.bucket_of(edge)), (Step::Minute, Step::Hour.bucket_of(edge))] {
        let (first, next) = (finer.bucket_of(cut.first_minute()), cut.step.bucket(cut.index + 1));
        let has_samples = next.first_minute() > first_sample && retention.retains(Step::Day.bucket_of(edge), later);
        if cut.first_minute() != edge
            && has_samples
            && !(retention.retains(first, later) && retention.is_complete(first))
        {
            return Err(ApiError::invalid(format!(
                "{name} lies within one {}, whose {}s the store lacks; move it to {} or {}",
                cut.step.name(),
                finer.name(),
                cut.timestamp(),
                next.timestamp()
            )));
        }
    }
    Ok(())
}

fn renaming(app: &App, Rename { from, to, drop_tags, .. }: &Rename) -> Result<Edit, ApiError> {
    check_patterns(drop_tags.iter().chain([from]).map(String::as_str))?;
    let max = app.settings.limits.name.bytes();
    if [from, to].iter().any(|name| name.is_empty() || name.contains(char::is_control)) || to.len() > max {
        return Err(ApiError::invalid(format!("a name has 1 to {max} bytes (limits.name), and no control character")));
    } else if to.contains('*') && !from.contains('*') || from.ends_with('*') && to.ends_with('*') {
        return Err(ApiError::invalid("from and to are exact names, not patterns; rename one name at a time"));
    } else if from == to && drop_tags.is_empty() {
        return Err(ApiError::invalid("from and to are the same; give another name, or drop_tags"));
    }
    let selector = HashedSelector::new(&[Pattern::new(Pattern::escape(from))], &[], None);
    let drop_tags = drop_tags.iter().map(Pattern::new).collect();
    let change = Change::Rename { to: to.clone(), drop_tags, staging: None };
    Ok(Edit::new(selector, vec![Series::prefix_of(from)], change, app.clock.store_time()))
}

fn examples(preview: &EditPreview) -> Vec<SeriesId<'static>> {
    let owned = |series: &Series| SeriesId {
        name: series.name().to_owned().into(),
        r#type: series.kind(),
        tags: series.tags().map(|(key, value)| (key.to_owned().into(), value.to_owned().into())).collect(),
    };
    preview.examples.iter().map(owned).collect()
}

/// Also says whether the edit may have anything to do. Series that the store lacks may be on `/metrics`, or wait in
/// this daemon's spool or in another's, or an earlier rename may be about to make them.
async fn preview(api: &Arc<Api>, edit: &Edit) -> Result<(EditPreview, bool), ApiError> {
    let (worker_api, edit) = (api.clone(), edit.clone());
    let count = move || {
        let app = &worker_api.app;
        let has_all = app.progress.settle(&app.aggregator) && matches!(app.settings.store, StoreUrl::Embedded(_));
        let is_still = app.edits.reload()?.unfinished().next().is_none();
        let preview = EditPreview::of(&edit, &*app.history)?;
        let is_needed = preview.count > 0
            || !(has_all && is_still)
            || app.aggregator.has_series(&|series| edit.action(series).is_some());
        Ok::<_, store::Error>((preview, is_needed))
    };
    Ok(api.edit_workers.run(count).await??)
}

/// Takes one edit, or the three of [`Edit::with_sums`]. Gives the number of series, once they are done.
async fn run(api: &Arc<Api>, edits: Vec<Edit>) -> Result<u64, ApiError> {
    let (stored, time) = (api.app.edits.clone(), api.app.clock.store_time());
    let add_all =
        move |log: &mut EditLog| Vec::from_iter(edits.iter().map(|edit| log.add(Edit { time, ..edit.clone() })));
    let add = move || stored.update(|log| (log.unfinished().count() < MAX_WAITING_EDITS).then(|| add_all(log)));
    let numbers = store::blocking(add).await?.ok_or_else(|| {
        ApiError::overloaded(format!(
            "{MAX_WAITING_EDITS} deletions and renames are waiting already; see `tallyd status`"
        ))
    })?;
    let mut last_change = (api.app.edits.followed(), Instant::now());
    while last_change.1.elapsed() < STALL_TIMEOUT {
        api.app.progress.follow_edits();
        tokio::time::sleep(POLL_EVERY).await;
        let log = api.app.edits.followed();
        let done = |number: &u64| log.get(*number).filter(|edit| edit.state == EditState::Done);
        if let Some([done] | [_, done, _]) = numbers.iter().map(done).collect::<Option<Vec<_>>>().as_deref() {
            return Ok(done.total.max(done.edited));
        } else if log != last_change.0 {
            last_change = (log, Instant::now());
        }
    }
    let message =
        "this is recorded, but upkeep is not getting on with it; it goes on once `tallyd status` names no problem";
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", message))
}
