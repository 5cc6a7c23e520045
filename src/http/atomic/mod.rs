//! Counters, rate limits, id sequences and locks: what their handlers share.

mod counters;
mod ids;
mod limits;
mod locks;

use axum::extract::FromRequestParts;
use axum::http::{StatusCode, request::Parts};
use jiff::Timestamp;
use utoipa::IntoParams;

pub(super) use counters::{increment_directly, incremented_counter};

use super::{ApiError, LIMIT_EXCEEDED, Routes};
use crate::atomic::store::{Millis, Refusal};
use crate::atomic::{Error, IdempotencyKey};

/// The error code for a lock that another holds.
pub const LOCK_BUSY: &str = "lock_busy";
const MAX_KEY_BYTES: usize = 255;

pub(super) fn routes() -> Routes {
    counters::routes().merge(limits::routes()).merge(ids::routes()).merge(locks::routes())
}

fn timestamp(millis: Millis) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct Idempotency {
    /// A repeat with the same key gives the first answer, and changes nothing.
    #[param(rename = "Idempotency-Key", value_type = Option<String>, nullable = false, min_length = 1, max_length = 255)]
    key: Option<IdempotencyKey>,
}

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Idempotency, ApiError> {
        Idempotency::of(parts)
    }
}

impl Idempotency {
    fn of(parts: &Parts) -> Result<Idempotency, ApiError> {
        match parts.headers.get("idempotency-key") {
            Some(text) if !(1..=MAX_KEY_BYTES).contains(&text.len()) => {
                Err(ApiError::invalid(format!("Idempotency-Key must be 1 to {MAX_KEY_BYTES} bytes, such as a UUID")))
            }
            text => Ok(Idempotency { key: text.map(|text| IdempotencyKey::new(text.as_bytes())) }),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> ApiError {
        let refusal = match error {
            Error::Invalid(message) => return ApiError::invalid(message),
            Error::Store(error) => return error.into(),
            Error::Refused(refusal) => refusal,
        };
        let (status, code) = match refusal {
            Refusal::Missing | Refusal::NotLocked => (StatusCode::NOT_FOUND, "not_found"),
            Refusal::BelowMin(_) => (StatusCode::CONFLICT, "below_min"),
            Refusal::AboveMax(_) => (StatusCode::CONFLICT, "above_max"),
            Refusal::Busy(_) => (StatusCode::CONFLICT, LOCK_BUSY),
            Refusal::NotHeld => (StatusCode::CONFLICT, "lock_not_held"),
            Refusal::Overflow | Refusal::Exhausted => (StatusCode::UNPROCESSABLE_ENTITY, "overflow"),
            Refusal::NotANumber => (StatusCode::UNPROCESSABLE_ENTITY, "not_a_number"),
            Refusal::HasFields | Refusal::HasNoFields => (StatusCode::UNPROCESSABLE_ENTITY, "wrong_shape"),
            Refusal::TooManyFields => (StatusCode::UNPROCESSABLE_ENTITY, LIMIT_EXCEEDED),
            Refusal::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused"),
        };
        ApiError::new(status, code, refusal)
    }
}
