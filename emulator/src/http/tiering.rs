//! Routes for tiered storage.

use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::App;
use super::error::Answer;
use super::extract::{Body, InNamespace, Path, Scope, blocking};
use crate::api::{AccountChange, NewAccount, RemoteChunkInfo, TierLimits, TierStatus};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(tier_status, set_tier_limits))
        .routes(routes!(add_account))
        .routes(routes!(change_account, remove_account))
        .routes(routes!(remote_chunks))
}

/// Describe the storage accounts, the limits and what is waiting
#[utoipa::path(get, path = "/tier", responses((status = OK, body = TierStatus)))]
async fn tier_status(State(app): State<App>) -> Answer<TierStatus> {
    blocking(move || app.broker.tier_status()).await
}

/// Change the limits of tiering
#[utoipa::path(patch, path = "/tier", request_body = TierLimits, responses((status = OK, body = TierStatus)))]
async fn set_tier_limits(State(app): State<App>, Body(limits): Body<TierLimits>) -> Answer<TierStatus> {
    blocking(move || app.broker.set_tier_limits(&limits).and_then(|()| app.broker.tier_status())).await
}

/// Add a storage account; the first one turns tiering on
#[utoipa::path(post, path = "/tier/accounts", request_body = NewAccount, responses((status = OK, body = TierStatus)))]
async fn add_account(State(app): State<App>, Body(account): Body<NewAccount>) -> Answer<TierStatus> {
    blocking(move || app.broker.add_account(&account).and_then(|()| app.broker.tier_status())).await
}

/// Drain a storage account, or make it fail or slow
#[utoipa::path(patch, path = "/tier/accounts/{name}", params(("name" = String, Path)), request_body = AccountChange, responses((status = OK, body = TierStatus)))]
async fn change_account(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(change): Body<AccountChange>,
) -> Answer<TierStatus> {
    blocking(move || app.broker.change_account(&name, &change).and_then(|()| app.broker.tier_status())).await
}

/// Remove a storage account that holds nothing
#[utoipa::path(delete, path = "/tier/accounts/{name}", params(("name" = String, Path)), responses((status = OK, body = TierStatus)))]
async fn remove_account(State(app): State<App>, Path(name): Path<String>) -> Answer<TierStatus> {
    blocking(move || app.broker.remove_account(&name).and_then(|()| app.broker.tier_status())).await
}

/// List a hub's remote chunks, each with its account and object
#[utoipa::path(get, path = "/hubs/{hub}/remote-chunks", params(("hub" = String, Path), InNamespace), responses((status = OK, body = Vec<RemoteChunkInfo>)))]
async fn remote_chunks(Scope(namespace): Scope, Path(hub): Path<String>) -> Answer<Vec<RemoteChunkInfo>> {
    blocking(move || namespace.remote_chunks(&hub)).await
}
