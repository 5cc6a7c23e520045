//! The web page and `/openapi.json`.

pub(super) fn routes(_document: utoipa::openapi::OpenApi) -> axum::Router<std::sync::Arc<super::Api>> {
    axum::Router::new()
}
