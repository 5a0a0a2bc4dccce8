//! Tiered storage. Accounts and limits belong to the emulator, whatever this client's namespace is.

use hyper::Method;

use super::{Admin, AdminError};
use crate::api::{AccountChange, NewAccount, RemoteChunkInfo, TierLimits, TierStatus};

impl Admin {
    /// Describes the storage accounts, the limits and what is waiting.
    pub async fn tier_status(&self) -> Result<TierStatus, AdminError> {
        self.call(Method::GET, &["tier"]).send().await
    }

    /// Changes the limits that `limits` names.
    pub async fn set_tier_limits(&self, limits: TierLimits) -> Result<TierStatus, AdminError> {
        self.call(Method::PATCH, &["tier"]).json(&limits).send().await
    }

    /// Adds a storage account. The first one turns tiering on.
    pub async fn add_account(&self, account: NewAccount) -> Result<TierStatus, AdminError> {
        self.call(Method::POST, &["tier", "accounts"]).json(&account).send().await
    }

    /// Drains a storage account, or makes it fail or slow.
    pub async fn change_account(&self, name: &str, change: AccountChange) -> Result<TierStatus, AdminError> {
        self.call(Method::PATCH, &["tier", "accounts", name]).json(&change).send().await
    }

    /// Removes a storage account that holds nothing. Removing the last one turns tiering off.
    pub async fn remove_account(&self, name: &str) -> Result<TierStatus, AdminError> {
        self.call(Method::DELETE, &["tier", "accounts", name]).send().await
    }

    /// Lists a hub's remote chunks, each with its account and object.
    pub async fn remote_chunks(&self, hub: &str) -> Result<Vec<RemoteChunkInfo>, AdminError> {
        self.call(Method::GET, &["hubs", hub, "remote-chunks"]).send().await
    }
}
