//! Faults.

use hyper::Method;

use super::{Admin, AdminError};
use crate::api::{Fault, FaultStatus};

impl Admin {
    /// Adds a fault. It strikes from now on.
    pub async fn add_fault(&self, fault: Fault) -> Result<FaultStatus, AdminError> {
        self.call(Method::POST, &["faults"]).json(&fault).send().await
    }

    /// Lists the faults, with how often each has struck.
    pub async fn faults(&self) -> Result<Vec<FaultStatus>, AdminError> {
        self.call(Method::GET, &["faults"]).send().await
    }

    /// Removes a fault, and returns it as it ended.
    pub async fn remove_fault(&self, name: &str) -> Result<FaultStatus, AdminError> {
        self.call(Method::DELETE, &["faults", name]).send().await
    }

    /// Empties every Kafka group, as if its members' sessions had timed out. Returns how many members there were.
    pub async fn evict_kafka_members(&self) -> Result<usize, AdminError> {
        self.call(Method::DELETE, &["kafka", "members"]).send().await
    }

    /// Removes every fault, and returns them as they ended.
    pub async fn clear_faults(&self) -> Result<Vec<FaultStatus>, AdminError> {
        self.call(Method::DELETE, &["faults"]).send().await
    }
}
