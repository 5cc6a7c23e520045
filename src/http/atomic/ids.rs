//! `/v1/ids`.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::Idempotency;
use crate::atomic::{Ids, input::IdBlock};
use crate::http::extract::{Body, Path};
use crate::http::{ApiError, Routes, Shared};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(issue_ids))
}

/// Issues the next id of a sequence, or a block of them.
#[utoipa::path(post, path = "/v1/ids/{entity}", tag = "ids",
    params(("entity" = String, Path), Idempotency), request_body = IdBlock,
    responses(
        (status = 200, description = "Ids that are never issued again.", body = Ids),
        (status = 422, description = "The key was used for a different request.", body = ApiError),
    ))]
async fn issue_ids(
    State(api): Shared,
    Path(entity): Path<String>,
    Idempotency { key }: Idempotency,
    Body(block): Body<IdBlock>,
) -> Result<Json<Ids>, ApiError> {
    Ok(Json(api.app.atomics.ids(entity, block, key).await?))
}
