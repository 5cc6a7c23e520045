//! `/v1/tasks`: how far the long tasks have got. Progress bars are drawn from it.

use axum::Json;
use axum::extract::State;
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::extract::Params;
use super::{ApiError, Routes, Shared};
use crate::history::Edit;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(tasks))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tasks {
    /// Deletions and renames are the whole store's, in their order. A backup or a restore is this daemon's.
    pub tasks: Vec<Task>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Task {
    #[schema(examples("deleting series"))]
    pub doing: String,
    pub done: u64,
    pub total: u64,
}

/// The deletions, renames, backups and restores that are under way.
#[utoipa::path(get, path = "/v1/tasks", tag = "history", responses((status = 200, description = "Each with its progress", body = Tasks)))]
async fn tasks(State(api): Shared, params: Params) -> Result<Json<Tasks>, ApiError> {
    params.reject_unknown(&[])?;
    let of_edit =
        |edit: &Edit| Task { doing: edit.change.doing().into(), done: edit.edited.min(edit.total), total: edit.total };
    let of_bar =
        |bar: &ProgressBar| Task { doing: bar.prefix(), done: bar.position(), total: bar.length().unwrap_or(0) };
    let transfer = api.app.transfers.progress().as_ref().map(of_bar);
    Ok(Json(Tasks { tasks: transfer.into_iter().chain(api.app.edits.followed().unfinished().map(of_edit)).collect() }))
}
