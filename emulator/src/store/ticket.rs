//! Waiting for work that another thread does on the disk.

use std::sync::Arc;

use async_lock::OnceCell;

use super::StoreError;

/// The work goes on whether or not anyone waits.
#[derive(Clone, Default)]
#[must_use]
pub struct Ticket(Arc<OnceCell<Result<(), StoreError>>>);

impl Ticket {
    pub fn resolved(outcome: Result<(), StoreError>) -> Self {
        Self(Arc::new(outcome.into()))
    }

    pub(super) fn resolve(&self, outcome: Result<(), StoreError>) {
        let _ = self.0.set_blocking(outcome);
    }

    pub async fn wait(self) -> Result<(), StoreError> {
        self.0.wait().await.clone()
    }

    /// Never on an async worker, or under a lock that a send needs.
    pub fn wait_blocking(self) -> Result<(), StoreError> {
        self.0.wait_blocking().clone()
    }
}
