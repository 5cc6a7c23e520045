//! Reads a request's parts. Each failure is an [`ApiError`] that names what was wrong.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::{StatusCode, request::Parts};
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::client::MEMORY_WAIT;
use super::server::{CLIENT_TIMEOUT, SMALL_BODY};
use super::{Api, ApiError, Client, LIMIT_EXCEEDED};

/// A query string. A parameter that the path does not take is an error, so that a mistyped
/// filter cannot give an unfiltered answer.
pub(super) struct Params(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Params, ApiError> {
        Ok(Params::read([parts.uri.query().unwrap_or_default().as_bytes()]))
    }
}

/// The parameters of a form in the body, and then those of the query string.
pub(super) struct Form(pub Params);

impl FromRequest<Arc<Api>> for Form {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Arc<Api>) -> Result<Form, ApiError> {
        let (parts, body) = request.into_parts();
        let form = body_of(body, Client::of(&parts.extensions)).await?;
        Ok(Form(Params::read([&form, parts.uri.query().unwrap_or_default().as_bytes()])))
    }
}

impl Params {
    fn read<const N: usize>(forms: [&[u8]; N]) -> Params {
        Params(forms.into_iter().flat_map(|form| form_urlencoded::parse(form).into_owned()).collect())
    }

    pub fn reject_unknown(&self, known: &[&str]) -> Result<(), ApiError> {
        match self.0.iter().find(|pair| !known.contains(&pair.0.as_str())) {
            Some((key, _)) => {
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                Err(ApiError::invalid(format!("there is no parameter {key:?}; this path takes {known}")))
            }
            None => Ok(()),
        }
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |pair| pair.0 == key).map(|pair| pair.1.as_str())
    }

    /// An empty value is no value.
    pub fn one<'a>(&'a self, key: &'a str) -> Result<Option<&'a str>, ApiError> {
        let mut values = self.all(key).filter(|value| !value.is_empty());
        let first = values.next();
        if values.next().is_some() {
            Err(ApiError::invalid(format!("{key} is given twice; give it once")))
        } else {
            Ok(first)
        }
    }

    /// One of an enum's names, in any letter case.
    pub fn choice<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ApiError> {
        let read = |text: &str| T::deserialize(text.to_lowercase().into_deserializer());
        self.one(key)?
            .map(read)
            .transpose()
            .map_err(|error: serde::de::value::Error| ApiError::invalid(format!("bad {key}: {error}")))
    }

    /// False if it is left out. An empty value is an error, as a flag may be what keeps a request harmless.
    pub fn flag(&self, key: &str) -> Result<bool, ApiError> {
        let value = if self.all(key).next().is_some() { self.one(key)?.unwrap_or_default() } else { "false" };
        value.to_lowercase().parse().map_err(|_| ApiError::invalid(format!("{key} must be true or false")))
    }

    /// A whole number from 1 to `max`.
    pub fn count(&self, key: &str, max: usize) -> Result<Option<usize>, ApiError> {
        let read = |text: &str| text.parse().ok().filter(|count| (1..=max).contains(count));
        self.one(key)?
            .map(|text| {
                read(text).ok_or_else(|| ApiError::invalid(format!("{key} must be a whole number from 1 to {max}")))
            })
            .transpose()
    }
}

/// A path's variable parts.
pub(super) struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Path<T>, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0)).map_err(|_| ApiError::invalid("the path is not UTF-8 once its escapes are read"))
    }
}

/// A JSON body, whatever its `Content-Type`. No body, or `null`, reads as `{}`.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<Api>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Arc<Api>) -> Result<Body<T>, ApiError> {
        let client = Client::of(request.extensions()).clone();
        Body::read(request.into_body(), &client).await
    }
}

impl<T: DeserializeOwned + Send + 'static> Body<T> {
    pub async fn read(body: axum::body::Body, client: &Client) -> Result<Body<T>, ApiError> {
        let (bytes, workers) = (body_of(body, client).await?, &client.api.cpu_workers);
        if bytes.len() <= SMALL_BODY { parse_body(&bytes) } else { workers.run(move || parse_body(&bytes)).await? }
            .map(Body)
    }
}

async fn body_of(body: axum::body::Body, client: &Client) -> Result<Vec<u8>, ApiError> {
    let bytes = tokio::time::timeout(CLIENT_TIMEOUT, read_body(body, client)).await;
    client.connection.set_reading_body(false);
    bytes.map_err(|_| {
        let message = format!("the body did not arrive within {} seconds", CLIENT_TIMEOUT.as_secs());
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
    })?
}

async fn read_body(body: axum::body::Body, client: &Client) -> Result<Vec<u8>, ApiError> {
    let limit = &client.api.body_limit;
    let check = |length: u64| {
        let message = || format!("the body is over {} bytes (limits.body); send less at a time", limit.cap);
        let refusal = || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, LIMIT_EXCEEDED, message());
        limit.allows(length).then_some(()).ok_or_else(refusal)
    };
    let length = axum::body::HttpBody::size_hint(&body);
    check(length.lower())?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    client.connection.set_reading_body(true);
    // To wait for the end of a body of known length would take another turn of the task.
    while length.exact() != Some(bytes.len() as u64)
        && let Some(chunk) = chunks.next().await
    {
        let was_small = bytes.len() <= SMALL_BODY;
        bytes.extend_from_slice(&chunk.map_err(|_| ApiError::invalid("the body was cut short"))?);
        check(bytes.len() as u64)?;
        if was_small && bytes.len() > SMALL_BODY {
            // Once for the bytes, and once for what they are parsed into.
            let needed = (length.exact().unwrap_or(limit.cap) as usize).saturating_mul(2);
            client.connection.set_reading_body(false);
            client.wait_for_memory(needed, needed, MEMORY_WAIT).await?;
            client.connection.set_reading_body(true);
        }
    }
    Ok(bytes)
}

fn parse_body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] | b"null" => b"{}",
        json @ [b'{', ..] => json,
        _ => return Err(ApiError::invalid("the body must be a JSON object")),
    };
    serde_json::from_slice(json).map_err(|error| ApiError::invalid(format!("bad JSON body: {error}")))
}
