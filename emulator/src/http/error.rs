//! Refusals and bad requests, as a status and a [`Problem`].

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::api::Problem;
use crate::model::refusal::Refusal;

pub struct ApiError(StatusCode, Problem);

pub type Answer<T> = Result<Json<T>, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        Self(status, Problem { code: code.into(), message: message.into() })
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self::new(status(&refusal), refusal.code(), refusal.to_string())
    }
}

pub fn status(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::UnknownEntity { .. } | Refusal::Unknown { .. } | Refusal::UnknownPartition { .. } => {
            StatusCode::NOT_FOUND
        }
        Refusal::Invalid(_) | Refusal::OutOfRange(_) | Refusal::Malformed(_) => StatusCode::BAD_REQUEST,
        Refusal::Exists { .. }
        | Refusal::Conflict(_)
        | Refusal::PastTheEnd { .. }
        | Refusal::LegacyOffset(_)
        | Refusal::LostPosition { .. }
        | Refusal::Outranked(_)
        | Refusal::ProducerOutranked { .. }
        | Refusal::OutOfOrder { .. } => StatusCode::CONFLICT,
        Refusal::Unauthorized(_) => StatusCode::UNAUTHORIZED,
        Refusal::NotAllowed(_)
        | Refusal::TooManyReaders { .. }
        | Refusal::OverQuota(_)
        | Refusal::Disabled(_) => StatusCode::FORBIDDEN,
        Refusal::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        Refusal::Busy { .. } | Refusal::Detached(_) | Refusal::Disconnected(_) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Refusal::TimedOut(_) => StatusCode::REQUEST_TIMEOUT,
        Refusal::DiskFull(_) => StatusCode::INSUFFICIENT_STORAGE,
        Refusal::Damaged(_) | Refusal::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
