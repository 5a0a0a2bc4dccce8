//! Who is in which group. This is not stored: after a restart, members join again.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::broker::clock::real_now;
use crate::model::kafka::Denial;
use crate::model::kafka::group::{self, Group};
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;

/// Ten times Azure's quota. It only keeps a runaway client from filling the memory.
pub(super) const MAX_GROUPS: usize = 10_000;

pub(super) fn too_many_groups() -> Denial {
    Refusal::OverQuota(format!("a namespace has at most {MAX_GROUPS} Kafka groups")).into()
}

#[derive(Default)]
pub struct Groups(Mutex<BTreeMap<String, (Group, watch::Sender<()>)>>);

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

    pub async fn wait_for<T>(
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

    /// Empties every group, as if its members' sessions had timed out. Returns how many members there were.
    pub fn evict_members(&self) -> usize {
        let groups = std::mem::take(&mut *self.0.lock());
        groups.values().map(|(group, _)| group.members.len()).sum()
    }

    pub fn with_members(&self) -> Vec<(String, Group)> {
        let groups = self.0.lock();
        let live = groups.iter().filter(|(_, (group, _))| !group.members.is_empty());
        live.map(|(id, (group, _))| (id.clone(), group.clone())).collect()
    }
}
