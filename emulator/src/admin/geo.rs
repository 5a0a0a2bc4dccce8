//! Geo-replication, aliases and backlog.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Method;

use super::{Admin, AdminError};
use crate::api::{
    AliasInfo, Backlog, Failover, FailoverRequest, GeoSetup, GeoStatus, NewRegion, Pairing, Policy,
    Promotion, ReplicationChange,
};

impl Admin {
    /// Shows each region's role and lag, and each partition's segments.
    pub async fn geo_status(&self) -> Result<GeoStatus, AdminError> {
        self.call(Method::GET, &["geo"]).send().await
    }

    /// Turns geo-replication on.
    pub async fn enable_geo(&self, setup: GeoSetup) -> Result<GeoStatus, AdminError> {
        self.call(Method::POST, &["geo", "enable"]).json(&setup).send().await
    }

    /// Changes the mode, or how one secondary or all of them copy.
    pub async fn change_replication(&self, change: ReplicationChange) -> Result<GeoStatus, AdminError> {
        self.call(Method::PATCH, &["geo"]).json(&change).send().await
    }

    /// Stops the copy to every secondary.
    pub async fn pause_replication(&self) -> Result<GeoStatus, AdminError> {
        self.change_replication(ReplicationChange { paused: Some(true), ..ReplicationChange::default() })
            .await
    }

    /// Resumes the copy to every secondary.
    pub async fn resume_replication(&self) -> Result<GeoStatus, AdminError> {
        self.change_replication(ReplicationChange { paused: Some(false), ..ReplicationChange::default() })
            .await
    }

    /// Keeps every secondary this far behind.
    pub async fn delay_replication(&self, delay: Duration) -> Result<GeoStatus, AdminError> {
        self.change_replication(ReplicationChange { delay: Some(delay), ..ReplicationChange::default() })
            .await
    }

    /// Adds a secondary.
    pub async fn add_region(&self, region: NewRegion) -> Result<GeoStatus, AdminError> {
        self.call(Method::POST, &["geo", "regions"]).json(&region).send().await
    }

    /// Removes a secondary. Removing the last turns geo-replication off.
    pub async fn remove_region(&self, name: &str) -> Result<GeoStatus, AdminError> {
        self.call(Method::DELETE, &["geo", "regions", name]).send().await
    }

    /// Lists the policies and their values.
    pub async fn policies(&self) -> Result<Vec<Policy>, AdminError> {
        self.call(Method::GET, &["geo", "policies"]).send().await
    }

    /// Sets policies by name: all of them, or none if one is refused.
    pub async fn set_policies<'a>(
        &self,
        values: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<Policy>, AdminError> {
        let values: BTreeMap<&str, &str> = values.into_iter().collect();
        self.call(Method::PATCH, &["geo", "policies"]).json(&values).send().await
    }

    /// Promotes a secondary, and returns when that is complete. A planned one waits for as long as replication
    /// is paused, and goes on even if this future is dropped.
    pub async fn failover(&self, to: &str, promotion: Promotion) -> Result<Failover, AdminError> {
        let request =
            FailoverRequest { to: to.into(), forced: promotion == Promotion::Forced, dry_run: false };
        self.call(Method::POST, &["geo", "failover"]).json(&request).without_timeout().send().await
    }

    /// Says what [`Self::failover`] would lose now, and changes nothing.
    pub async fn preview_failover(&self, to: &str, promotion: Promotion) -> Result<Failover, AdminError> {
        let request =
            FailoverRequest { to: to.into(), forced: promotion == Promotion::Forced, dry_run: true };
        self.call(Method::POST, &["geo", "failover"]).json(&request).send().await
    }

    /// Counts what is left to read after a position: `SEGMENT:SEQUENCE`, a global offset, a sequence number,
    /// `offset=N` or `earliest`.
    pub async fn backlog(&self, hub: &str, partition: u32, after: &str) -> Result<Backlog, AdminError> {
        self.backlog_by(hub, partition, "after", after).await
    }

    /// Counts what a consumer group has left to read: after its checkpoint in the Blob endpoint, or else after its
    /// slowest reader.
    pub async fn group_backlog(&self, hub: &str, partition: u32, group: &str) -> Result<Backlog, AdminError> {
        self.backlog_by(hub, partition, "group", group).await
    }

    /// As [`Self::group_backlog`], for a Kafka group and its committed offset.
    pub async fn kafka_group_backlog(
        &self,
        hub: &str,
        partition: u32,
        group: &str,
    ) -> Result<Backlog, AdminError> {
        self.backlog_by(hub, partition, "kafka_group", group).await
    }

    async fn backlog_by(
        &self,
        hub: &str,
        partition: u32,
        parameter: &'static str,
        value: &str,
    ) -> Result<Backlog, AdminError> {
        let partition = partition.to_string();
        self.call(Method::GET, &["hubs", hub, "partitions", &partition, "backlog"])
            .query(parameter, Some(value))
            .send()
            .await
    }

    /// Lists the aliases.
    pub async fn aliases(&self) -> Result<Vec<AliasInfo>, AdminError> {
        self.call(Method::GET, &["aliases"]).send().await
    }

    /// Pairs this namespace with an empty secondary, which is made if need be, under an alias.
    pub async fn pair_alias(&self, alias: &str, secondary: &str) -> Result<AliasInfo, AdminError> {
        self.call(Method::POST, &["aliases"])
            .json(&Pairing { alias: alias.into(), secondary: secondary.into() })
            .send()
            .await
    }

    /// Points an alias at its secondary, which has the hubs and none of the events.
    pub async fn fail_over_alias(&self, alias: &str) -> Result<AliasInfo, AdminError> {
        self.call(Method::POST, &["aliases", alias, "failover"]).send().await
    }

    /// Ends a pairing, and leaves the alias where it points.
    pub async fn break_alias(&self, alias: &str) -> Result<AliasInfo, AdminError> {
        self.call(Method::POST, &["aliases", alias, "break"]).send().await
    }

    /// Deletes an alias, and keeps its namespaces.
    pub async fn delete_alias(&self, alias: &str) -> Result<(), AdminError> {
        self.call(Method::DELETE, &["aliases", alias]).send().await
    }
}
