//! A namespace's tier and units.

use hyper::Method;

use super::{Admin, AdminError};
use crate::api::Limits;

impl Admin {
    /// What the namespace is held to.
    pub async fn limits(&self) -> Result<Limits, AdminError> {
        self.call(Method::GET, &["limits"]).send().await
    }

    /// Replaces the namespace's limits until the emulator stops. `Limits::default()` lifts them.
    pub async fn set_limits(&self, limits: Limits) -> Result<Limits, AdminError> {
        self.call(Method::PUT, &["limits"]).json(&limits).send().await
    }
}
