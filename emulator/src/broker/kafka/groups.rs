//! Who is in which group. This is not stored: after a restart, members join again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::KafkaClient;
use crate::api::Operation;
use crate::broker::clock::real_now;
use crate::broker::namespace::Namespace;
use crate::model::kafka::Denial;
use crate::model::kafka::group::{self, Applicant, Caller, Group, Joined};
use crate::model::keys::Right;
use crate::model::names::printable;
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

/// Ten times Azure's quota. It only keeps a runaway client from filling the memory.
pub(super) const MAX_GROUPS: usize = 10_000;

pub(super) fn too_many_groups() -> Denial {
    Refusal::OverQuota(format!("a namespace has at most {MAX_GROUPS} Kafka groups")).into()
}

#[derive(Default)]
pub(super) struct Groups(Mutex<BTreeMap<String, (Group, watch::Sender<()>)>>);

fn step<T>(
    (group, changes): &mut (Group, watch::Sender<()>),
    work: impl FnOnce(&mut Group, Timestamp) -> T,
) -> T {
    let (now, before) = (real_now(), (changes.receiver_count() > 0).then(|| group.progress()));
    group.advance(now);
    let outcome = work(group, now);
    if before.is_some_and(|before| before != group.progress()) {
        changes.send_replace(());
    }
    outcome
}

impl Groups {
    /// Does `work` on a group that is up to date, and wakes the members that it concerns.
    pub fn with<T>(
        &self,
        id: &str,
        work: impl FnOnce(&mut Group, Timestamp) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        group::check_id(id)?;
        let mut groups = self.0.lock();
        if groups.len() >= MAX_GROUPS && !groups.contains_key(id) {
            return Err(too_many_groups());
        }
        let entry = groups.entry(id.into()).or_default();
        let outcome = step(entry, work);
        if entry.0.is_unused() {
            groups.remove(id);
        }
        outcome
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, entry| step(entry, |group, _| !group.is_unused()));
    }

    async fn wait_for<T>(
        &self,
        id: &str,
        answer: impl Fn(&Group) -> Result<Option<T>, Denial>,
    ) -> Result<T, Denial> {
        loop {
            let mut changes = self.0.lock().get(id).ok_or(Denial::UnknownMember)?.1.subscribe();
            let (answer, patience) = self.with(id, |group, now| {
                Ok((answer(group)?, group.deadline().map_or(Duration::MAX, |deadline| deadline.since(now))))
            })?;
            match answer {
                Some(answer) => return Ok(answer),
                None => drop(tokio::time::timeout(patience, changes.changed()).await),
            }
        }
    }
}

impl Namespace {
    /// Empties every group, as if its members' sessions had timed out. Returns how many members there were.
    pub fn evict_kafka_members(&self) -> usize {
        let groups = std::mem::take(&mut *self.kafka.groups.0.lock());
        groups.values().map(|(group, _)| group.members.len()).sum()
    }
}

impl KafkaClient {
    fn in_group<T>(
        &mut self,
        id: &str,
        work: impl FnOnce(&mut Group, Timestamp) -> Result<T, Denial>,
    ) -> Result<(Arc<Namespace>, T), Denial> {
        let subject = self.subject(None, None, Some(id));
        self.attempt(Operation::Attach, &subject, Some(Right::Listen), |namespace, _| {
            namespace.state.read().require_active()?;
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
            |namespace, _| {
                let groups = namespace.kafka.groups.0.lock();
                let live = groups.iter().filter(|(_, (group, _))| !group.members.is_empty());
                Ok(live.map(|(id, (group, _))| (id.clone(), group.clone())).collect())
            },
        )
    }
}
