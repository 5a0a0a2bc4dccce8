//! A member's requests about its group.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::KafkaClient;
use crate::api::Operation;
use crate::broker::namespace::Namespace;
use crate::model::kafka::Denial;
use crate::model::kafka::group::{Applicant, Caller, Group, Joined};
use crate::model::keys::Right;
use crate::model::names::printable;
use crate::model::time::Timestamp;

impl KafkaClient {
    fn in_group<T>(
        &mut self,
        id: &str,
        work: impl FnOnce(&mut Group, Timestamp) -> Result<T, Denial>,
    ) -> Result<(Arc<Namespace>, T), Denial> {
        let subject = self.subject(None, None, Some(id));
        self.attempt(Operation::Attach, &subject, Some(Right::Listen), |namespace, _| {
            namespace.entities.require_active()?;
            Ok((namespace.clone(), namespace.kafka.groups.with(id, work)?))
        })
    }

    /// Resolves once every member has joined, or has been given up on.
    pub async fn join_group(
        &mut self,
        id: &str,
        caller: Caller<'_>,
        applicant: Applicant,
    ) -> Result<Joined, Denial> {
        // Assignors sort members by id, so a static member's starts with the name that lasts.
        let name = printable(caller.instance.unwrap_or(&self.client_id));
        let fresh_id = format!("{name}-{:032x}", rand::random::<u128>());
        let (namespace, member) =
            self.in_group(id, |group, now| group.join(caller, applicant, fresh_id, now))?;
        namespace.kafka.groups.wait_for(id, |group| group.joined(Caller { member: &member, ..caller })).await
    }

    /// Resolves to the member's assignment once the leader has made it, with the group's protocol type and protocol.
    pub async fn sync_group(
        &mut self,
        id: &str,
        caller: Caller<'_>,
        assignments: &BTreeMap<&str, &[u8]>,
    ) -> Result<(Bytes, String, String), Denial> {
        let (namespace, ()) = self.in_group(id, |group, now| group.sync(caller, assignments, now))?;
        let assigned = |group: &Group| {
            Ok(group
                .assignment(caller)?
                .map(|share| (share, group.protocol_type().into(), group.protocol.clone())))
        };
        namespace.kafka.groups.wait_for(id, assigned).await
    }

    pub fn heartbeat(&mut self, id: &str, caller: Caller<'_>) -> Result<(), Denial> {
        self.in_group(id, |group, now| group.heartbeat(caller, now)).map(drop)
    }

    pub fn leave_group(&mut self, id: &str, caller: Caller<'_>) -> Result<(), Denial> {
        self.in_group(id, |group, now| group.leave(caller, now)).map(drop)
    }

    pub fn describe_group(&mut self, id: &str) -> Result<Group, Denial> {
        self.in_group(id, |group, _| Ok(group.clone())).map(|(_, group)| group)
    }

    /// The groups that have members. Azure is reported to list no others.
    pub fn groups(&mut self) -> Result<Vec<(String, Group)>, Denial> {
        self.attempt(
            Operation::Management,
            &self.subject(None, None, None),
            Some(Right::Listen),
            |namespace, _| Ok(namespace.kafka.groups.with_members()),
        )
    }
}
