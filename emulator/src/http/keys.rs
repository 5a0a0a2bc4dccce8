//! Routes for keys.

use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::App;
use super::error::Answer;
use super::extract::{Body, Path, blocking};
use crate::api::{KeyInfo, NewKey};
use crate::model::keys::Key;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_keys, add_key)).routes(routes!(remove_key))
}

/// List the keys that are good in every namespace, without their secrets
#[utoipa::path(get, path = "/keys", responses((status = OK, body = Vec<KeyInfo>)))]
async fn list_keys(State(app): State<App>) -> Json<Vec<KeyInfo>> {
    Json(app.broker.list_keys())
}

/// Add a key, or replace one of the same name and end the links that rest on it
#[utoipa::path(post, path = "/keys", request_body = NewKey, responses((status = OK, body = Vec<KeyInfo>)))]
async fn add_key(State(app): State<App>, Body(key): Body<NewKey>) -> Answer<Vec<KeyInfo>> {
    let key = Key::new(key.name, key.secret).rights(key.rights);
    blocking(move || app.broker.add_key(key).map(|()| app.broker.list_keys())).await
}

/// Remove a key that was added, and end the links that rest on it
#[utoipa::path(delete, path = "/keys/{name}", params(("name" = String, Path)), responses((status = OK, body = Vec<KeyInfo>)))]
async fn remove_key(State(app): State<App>, Path(name): Path<String>) -> Answer<Vec<KeyInfo>> {
    blocking(move || app.broker.remove_key(&name).map(|()| app.broker.list_keys())).await
}
