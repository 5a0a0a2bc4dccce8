//! Routes for a namespace's tier and units.

use axum::Json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::App;
use super::error::Answer;
use super::extract::{Body, InNamespace, Scope, blocking};
use crate::api::Limits;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(show_limits, set_limits))
}

/// Show the tier and the units
#[utoipa::path(get, path = "/limits", params(InNamespace), responses((status = OK, body = Limits)))]
async fn show_limits(Scope(namespace): Scope) -> Json<Limits> {
    Json(namespace.limits.get())
}

/// Set the tier and the units; what is absent is lifted
#[utoipa::path(put, path = "/limits", params(InNamespace), request_body = Limits, responses((status = OK, body = Limits)))]
async fn set_limits(Scope(namespace): Scope, Body(limits): Body<Limits>) -> Answer<Limits> {
    blocking(move || namespace.set_limits(limits).map(|()| limits)).await
}
