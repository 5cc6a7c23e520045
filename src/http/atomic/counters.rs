//! `/v1/counters`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::{Method, request::Parts};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Idempotency, timestamp};
use crate::atomic::StoredCounter;
use crate::atomic::input::{Increment, Increments, JsonAmount, SetRequest};
use crate::atomic::store::Content;
use crate::http::extract::{Body, Params, Path};
use crate::http::{ApiError, Client, Routes, Shared};
use crate::query::parse_patterns;

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(increment_counter)).routes(routes!(list_counters, increment_counters)).routes(routes!(
        get_counter,
        set_counter,
        delete_counter
    ))
}

/// A counter has either a value or fields.
#[derive(Default, Serialize, ToSchema)]
struct Counter {
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<JsonAmount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<BTreeMap<String, JsonAmount>>,
    /// Only from `GET`, and only if it has a TTL.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires: Option<Timestamp>,
}

impl From<Option<StoredCounter>> for Counter {
    fn from(stored: Option<StoredCounter>) -> Counter {
        let Some((content, expires)) = stored else { return Counter::default() };
        let (value, fields) = match content {
            Content::Value(value) => (Some(JsonAmount(value)), None),
            Content::Fields(fields) => {
                (None, Some(fields.into_iter().map(|(name, value)| (name, JsonAmount(value))).collect()))
            }
        };
        Counter { value, fields, expires: expires.map(timestamp) }
    }
}

#[derive(Serialize, ToSchema)]
struct NamedCounter {
    name: String,
    #[serde(flatten)]
    counter: Counter,
}

#[derive(Serialize, ToSchema)]
struct CounterPage {
    /// In order by name. One that does not hold a number has only its name.
    counters: Vec<NamedCounter>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct CounterValue {
    value: JsonAmount,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum IncrementResult {
    Done(CounterValue),
    Failed(ApiError),
}

#[derive(Serialize, ToSchema)]
struct IncrementResults {
    results: Vec<IncrementResult>,
}

/// An empty field is refused, not ignored: a typo must not delete the whole counter.
fn field_of(params: &Params) -> Result<Option<String>, ApiError> {
    params.reject_unknown(&["field"])?;
    Ok(params.one("field")?.or(params.all("field").next()).map(String::from))
}

/// Adds to a counter, or to one of its fields.
#[utoipa::path(post, path = "/v1/counters/{name}/incr", tag = "counters",
    params(("name" = String, Path), Idempotency), request_body = Increment,
    responses(
        (status = 200, description = "The new value.", body = CounterValue),
        (status = 404, description = "With `min`, the counter or field does not exist.", body = ApiError),
        (status = 409, description = "The result would be outside `min` or `max`.", body = ApiError),
        (status = 422, description = "An overflow, the wrong shape, too many fields, or a reused key.", body = ApiError),
    ))]
async fn increment_counter(
    State(api): Shared,
    Path(name): Path<String>,
    Idempotency { key }: Idempotency,
    Body(increment): Body<Increment>,
) -> Result<Json<CounterValue>, ApiError> {
    Ok(Json(CounterValue { value: JsonAmount(api.app.atomics.increment(name, increment, key).await?) }))
}

/// The counter that a request increments, unless its name has escapes.
pub fn incremented_counter(request: &Parts) -> Option<String> {
    let name = request.uri.path().strip_prefix("/v1/counters/")?.strip_suffix("/incr")?;
    (request.method == Method::POST && !name.is_empty() && !name.contains(['/', '%'])).then(|| name.into())
}

/// Calls [`increment_counter`] without the router, which would take more time than the increment does.
pub async fn increment_directly(
    name: String,
    request: Parts,
    body: axum::body::Body,
    client: &Client,
) -> Result<impl IntoResponse + use<>, ApiError> {
    let idempotency = Idempotency::of(&request)?;
    // The headers share hyper's buffer, which it would otherwise have to replace.
    drop(request);
    increment_counter(State(client.api.clone()), Path(name), idempotency, Body::read(body, client).await?).await
}

/// Does a list of increments in order. Each is atomic alone.
#[utoipa::path(post, path = "/v1/counters", tag = "counters", params(Idempotency), request_body = Increments,
    responses(
        (status = 200, description = "A value or an error for each.", body = IncrementResults),
        (status = 422, description = "The key was used for a different list.", body = ApiError),
    ))]
async fn increment_counters(
    State(api): Shared,
    Idempotency { key }: Idempotency,
    Body(list): Body<Increments>,
) -> Result<Json<IncrementResults>, ApiError> {
    let results = api.app.atomics.increment_all(list.increments, key).await?.into_iter().map(|result| match result {
        Ok(value) => IncrementResult::Done(CounterValue { value: JsonAmount(value) }),
        Err(error) => IncrementResult::Failed(error.into()),
    });
    Ok(Json(IncrementResults { results: results.collect() }))
}

/// Lists counters.
#[utoipa::path(get, path = "/v1/counters", tag = "counters",
    params(
        ("name" = Option<String>, Query, description = "A name, in which `*` stands for any text"),
        ("limit" = Option<usize>, Query, minimum = 1, maximum = 10_000, description = "1,000 if left out"),
        ("next" = Option<String>, Query, description = "The `next` of the page before"),
    ),
    responses((status = 200, description = "A page of counters.", body = CounterPage)))]
async fn list_counters(State(api): Shared, params: Params) -> Result<Json<CounterPage>, ApiError> {
    params.reject_unknown(&["name", "limit", "next"])?;
    let pattern = parse_patterns([params.one("name")?.unwrap_or("*")])?.remove(0);
    let (cursor, limit) = (params.one("next")?, params.count("limit", MAX_PAGE)?);
    let (page, next) = api.app.atomics.list_counters(pattern, cursor, limit.unwrap_or(DEFAULT_PAGE)).await?;
    let counters = page.into_iter().map(|(name, stored)| NamedCounter { name, counter: stored.into() }).collect();
    Ok(Json(CounterPage { counters, next }))
}

/// Reads a counter, or one of its fields.
#[utoipa::path(get, path = "/v1/counters/{name}", tag = "counters",
    params(("name" = String, Path), ("field" = Option<String>, Query)),
    responses(
        (status = 200, description = "What it holds.", body = Counter),
        (status = 404, description = "It does not exist.", body = ApiError),
        (status = 422, description = "It has no fields, or does not hold a number.", body = ApiError),
    ))]
async fn get_counter(State(api): Shared, Path(name): Path<String>, params: Params) -> Result<Json<Counter>, ApiError> {
    Ok(Json(api.app.atomics.get(name, field_of(&params)?).await?.into()))
}

/// Sets a counter, or one of its fields.
#[utoipa::path(put, path = "/v1/counters/{name}", tag = "counters",
    params(("name" = String, Path), Idempotency), request_body = SetRequest,
    responses(
        (status = 200, description = "The new value.", body = CounterValue),
        (status = 422, description = "The wrong shape, too many fields, or a reused key.", body = ApiError),
    ))]
async fn set_counter(
    State(api): Shared,
    Path(name): Path<String>,
    Idempotency { key }: Idempotency,
    Body(body): Body<SetRequest>,
) -> Result<Json<CounterValue>, ApiError> {
    Ok(Json(CounterValue { value: JsonAmount(api.app.atomics.set(name, body, key).await?) }))
}

/// Deletes a counter, or one of its fields.
#[utoipa::path(delete, path = "/v1/counters/{name}", tag = "counters",
    params(("name" = String, Path), ("field" = Option<String>, Query), Idempotency),
    responses(
        (status = 200, description = "What it held.", body = Counter),
        (status = 404, description = "It does not exist.", body = ApiError),
        (status = 422, description = "It has no fields, or the key was reused.", body = ApiError),
    ))]
async fn delete_counter(
    State(api): Shared,
    Path(name): Path<String>,
    Idempotency { key }: Idempotency,
    params: Params,
) -> Result<Json<Counter>, ApiError> {
    Ok(Json(api.app.atomics.delete(name, field_of(&params)?, key).await?.into()))
}
