//! Routes for faults.

use axum::Json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::App;
use super::error::Answer;
use super::extract::{Body, InNamespace, Path, Scope, blocking};
use crate::api::{Fault, FaultStatus};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_faults, add_fault, clear_faults))
        .routes(routes!(remove_fault))
        .routes(routes!(evict_kafka_members))
}

/// List the faults, with how often each has struck
#[utoipa::path(get, path = "/faults", params(InNamespace), responses((status = OK, body = Vec<FaultStatus>)))]
async fn list_faults(Scope(namespace): Scope) -> Json<Vec<FaultStatus>> {
    Json(namespace.faults.list())
}

/// Add a fault
#[utoipa::path(post, path = "/faults", params(InNamespace), request_body = Fault, responses((status = OK, body = FaultStatus)))]
async fn add_fault(Scope(namespace): Scope, Body(fault): Body<Fault>) -> Answer<FaultStatus> {
    blocking(move || namespace.add_fault(fault)).await
}

/// Remove every fault, and return them as they ended
#[utoipa::path(delete, path = "/faults", params(InNamespace), responses((status = OK, body = Vec<FaultStatus>)))]
async fn clear_faults(Scope(namespace): Scope) -> Answer<Vec<FaultStatus>> {
    Ok(Json(namespace.faults.remove(None)?))
}

/// Remove a fault, and return it as it ended
#[utoipa::path(delete, path = "/faults/{name}", params(("name" = String, Path), InNamespace), responses((status = OK, body = FaultStatus)))]
async fn remove_fault(Scope(namespace): Scope, Path(name): Path<String>) -> Answer<FaultStatus> {
    Ok(Json(namespace.faults.remove(Some(&name))?.remove(0)))
}

/// Empty every Kafka group, as if its members' sessions had timed out, and count them
#[utoipa::path(delete, path = "/kafka/members", params(InNamespace), responses((status = OK, body = usize)))]
async fn evict_kafka_members(Scope(namespace): Scope) -> Json<usize> {
    Json(namespace.kafka.groups.evict_members())
}
