//! Namespaces, hubs, consumer groups, the clock and the journal.

use std::time::Duration;

use hyper::Method;
use serde::Deserialize;

use super::{Admin, AdminError};
use crate::api::{
    ClockAdvance, EventIdentity, HubChange, HubInfo, JournalPage, Named, NamespaceInfo, NewHub,
};

impl Admin {
    /// Describes this client's namespace.
    pub async fn namespace(&self) -> Result<NamespaceInfo, AdminError> {
        self.call(Method::GET, &["namespace"]).send().await
    }

    /// Lists all namespaces.
    pub async fn namespaces(&self) -> Result<Vec<NamespaceInfo>, AdminError> {
        self.call(Method::GET, &["namespaces"]).send().await
    }

    /// Makes a namespace with no hubs. [`Self::in_namespace`] controls it.
    pub async fn create_namespace(&self, name: &str) -> Result<NamespaceInfo, AdminError> {
        self.call(Method::POST, &["namespaces"]).json(&Named { name: name.into() }).send().await
    }

    /// Deletes a namespace and all that is in it.
    pub async fn delete_namespace(&self, name: &str) -> Result<(), AdminError> {
        self.call(Method::DELETE, &["namespaces", name]).send().await
    }

    /// Moves the log's clock forward. Retention and replication lag follow it; tokens and blobs do not.
    pub async fn advance_clock(&self, by: Duration) -> Result<NamespaceInfo, AdminError> {
        self.call(Method::POST, &["clock", "advance"]).json(&ClockAdvance { by }).send().await
    }

    /// Lists the hubs.
    pub async fn hubs(&self) -> Result<Vec<HubInfo>, AdminError> {
        self.call(Method::GET, &["hubs"]).send().await
    }

    /// Describes a hub, its groups, its partitions and their readers.
    pub async fn hub(&self, name: &str) -> Result<HubInfo, AdminError> {
        self.call(Method::GET, &["hubs", name]).send().await
    }

    /// Makes a hub.
    pub async fn create_hub(&self, hub: NewHub) -> Result<HubInfo, AdminError> {
        self.call(Method::POST, &["hubs"]).json(&hub).send().await
    }

    /// Adds partitions, or changes the retention.
    pub async fn update_hub(&self, name: &str, change: HubChange) -> Result<HubInfo, AdminError> {
        self.call(Method::PATCH, &["hubs", name]).json(&change).send().await
    }

    /// Removes every event of a hub. Sequence numbers and offsets go on from where they were.
    pub async fn purge_hub(&self, name: &str) -> Result<HubInfo, AdminError> {
        self.call(Method::POST, &["hubs", name, "purge"]).send().await
    }

    /// Deletes a hub and its events.
    pub async fn delete_hub(&self, name: &str) -> Result<(), AdminError> {
        self.call(Method::DELETE, &["hubs", name]).send().await
    }

    /// Makes a consumer group.
    pub async fn create_group(&self, hub: &str, group: &str) -> Result<HubInfo, AdminError> {
        self.call(Method::POST, &["hubs", hub, "groups"]).json(&Named { name: group.into() }).send().await
    }

    /// Deletes a consumer group, and detaches its readers.
    pub async fn delete_group(&self, hub: &str, group: &str) -> Result<HubInfo, AdminError> {
        self.call(Method::DELETE, &["hubs", hub, "groups", group]).send().await
    }

    /// Some hundreds of a partition's events, from the first or from after a sequence number, with one
    /// property of each. This is no reader, so no fault strikes it and the journal does not show it.
    #[doc(hidden)]
    pub async fn identities(
        &self,
        (hub, partition): (&str, u32),
        after: Option<u64>,
        property: &str,
    ) -> Result<Vec<EventIdentity>, AdminError> {
        #[derive(Deserialize)]
        struct Page {
            events: Vec<Listed>,
        }
        #[derive(Deserialize)]
        struct Listed {
            segment: u64,
            sequence: u64,
            offset: String,
            key: Option<String>,
            properties: Vec<Valued>,
        }
        #[derive(Deserialize)]
        struct Valued {
            value: String,
        }
        let call = self.call(Method::GET, &["hubs", hub, "events"]).query("from", Some("earliest"));
        let call = call.query("partition", Some(&partition.to_string())).query("limit", Some("500"));
        let cursor = after.map(|after| format!("0.{partition}.{after}"));
        let page: Page =
            call.query("cursor", cursor.as_deref()).query("property", Some(property)).send().await?;
        let identity = |Listed { segment, sequence, offset, key, mut properties }| EventIdentity {
            segment,
            sequence,
            offset,
            key,
            property: properties.pop().map(|found| found.value),
        };
        Ok(page.events.into_iter().map(identity).collect())
    }

    /// Reads a page of the journal: from the start, from `"latest"`, or from an earlier page's `next`.
    pub async fn journal(&self, cursor: Option<&str>) -> Result<JournalPage, AdminError> {
        self.call(Method::GET, &["journal"]).query("cursor", cursor).send().await
    }
}
