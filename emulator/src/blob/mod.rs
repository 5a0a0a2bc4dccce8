//! The Blob front: the part of Azure Blob Storage's REST API that checkpoint stores and their hosts use.

mod auth;
mod error;
mod operations;
mod request;
mod response;
mod xml;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Request, header};
use axum::response::Response;

use crate::api::DEFAULT_ACCOUNT;
use crate::broker::{Broker, Hangup, Mishap};
use crate::codec::header_case;
use crate::model::refusal::Refusal;
use error::BlobError;
use request::Call;

/// A silenced request is given up after this, even if its client waits on.
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);
/// What a request that names no version is told.
const VERSION: &str = "2025-05-05";

/// Whether a request that came to some other port is for this front. Every Storage SDK sends a version.
pub fn claims<B>(request: &Request<B>) -> bool {
    // An HTTP send may carry a version too. Every POST to Storage names its operation in `comp`.
    let has_comp =
        || request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("comp=")));
    (request.headers().contains_key("x-ms-version") && (request.method() != Method::POST || has_comp()))
        || request.uri().path().split('/').nth(1) == Some(DEFAULT_ACCOUNT)
}

/// An error means that the connection must end without an answer. An `objection` refuses the request.
pub async fn serve(
    broker: Arc<Broker>,
    request: Request<Body>,
    objection: Option<String>,
) -> io::Result<Response> {
    let (id, mut common) = (guid(), HeaderMap::new());
    common.insert("x-ms-version", HeaderValue::from_static(VERSION));
    for echoed in ["x-ms-version", "x-ms-client-request-id"] {
        request.headers().get(echoed).map(|value| common.insert(echoed, value.clone()));
    }
    HeaderValue::from_str(&id).ok().map(|id| common.insert("x-ms-request-id", id));
    // A blob is served from the same origin as the console, so one that holds a page must not run as one.
    common.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'"));
    common.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

    let is_head = request.method() == Method::HEAD;
    let answer = match objection {
        Some(why) => Err(BlobError::from(Refusal::NotAllowed(why))),
        None => answer(&broker, request).await,
    };
    let mut response = match answer {
        Ok(response) => response.ok_or(io::ErrorKind::ConnectionReset)?,
        Err(error) => error.into_response(&id, is_head),
    };
    response.headers_mut().extend(common);
    header_case::apply(&mut response).await;
    Ok(response)
}

async fn answer(broker: &Arc<Broker>, request: Request<Body>) -> Result<Option<Response>, BlobError> {
    let (broker, call) = (broker.clone(), Call::read(request, broker).await?);
    let (account, mishap, call) = blocking(move || {
        let (account, metadata) = (broker.blob_account(&call.account)?, call.metadata()?);
        let name = call.blob.as_deref().or(call.query("prefix")).unwrap_or_default();
        let on_checkpoint = || account.strike_checkpoint(call.written_blob()?, &metadata, false);
        let mishap = account.strike(name, &metadata).or_else(on_checkpoint);
        Ok((account, mishap, call))
    })
    .await?;
    if !goes_on_after(mishap).await? {
        return Ok(None);
    }
    let (response, mishap) = blocking(move || {
        let (response, metadata) = (operations::perform(&account, &call)?, call.metadata()?);
        Ok((response, call.written_blob().and_then(|name| account.strike_checkpoint(name, &metadata, true))))
    })
    .await?;
    Ok(goes_on_after(mishap).await?.then_some(response))
}

/// False if the request is to have no answer.
async fn goes_on_after(mishap: Option<Mishap>) -> Result<bool, BlobError> {
    match mishap {
        None => {}
        Some(Mishap::Refuse(refusal)) => return Err(refusal.into()),
        Some(Mishap::Delay(by)) => tokio::time::sleep(by).await,
        Some(Mishap::Unanswered(line)) => {
            let silence = async {
                while line.hangup() == Some(Hangup::Silence) {
                    line.woken().await;
                }
            };
            let _ = tokio::time::timeout(LONGEST_SILENCE, silence).await;
            return Ok(false);
        }
    }
    Ok(true)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BlobError> + Send + 'static,
) -> Result<T, BlobError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Refusal::Internal(error.to_string()))?
}

fn guid() -> String {
    request::hyphenated(&format!("{:032x}", rand::random::<u128>()))
}
