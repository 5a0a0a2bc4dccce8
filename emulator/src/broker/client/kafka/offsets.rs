//! Committing offsets, and reading them back as the log's cuts have left them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{KafkaClient, TopicPartition};
use crate::api::{Operation, Subject};
use crate::broker::coordinator::Entry;
use crate::broker::faults::FaultEffect;
use crate::broker::namespace::Namespace;
use crate::model::kafka::Denial;
use crate::model::kafka::group::{self, Caller, Group};
use crate::model::kafka::offsets::{Committed, MAX_METADATA_BYTES, Place};
use crate::model::keys::Right;
use crate::model::names::printable;
use crate::store::Ticket;

pub struct OffsetToCommit<'a> {
    pub of: TopicPartition<'a>,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: &'a str,
}

/// What a fault on checkpoints is aimed at, for a request that stores `entries`.
pub(super) fn checkpoint_subject(namespace: &Namespace, entries: &[Entry]) -> Option<Subject> {
    entries.first().map(|(group, (hub, index), _)| Subject {
        hub: namespace.entities.by_incarnation(*hub).map(|hub| hub.record.name.clone()),
        partition: Some(*index),
        group: Some(printable(group)),
        ..Subject::default()
    })
}

fn remove_offsets(
    namespace: &Namespace,
    group: &str,
    in_use: impl FnOnce(&Group) -> bool,
    which: impl Fn(&Place) -> bool,
) -> Result<(Ticket, ()), Denial> {
    namespace.entities.require_active()?;
    namespace
        .kafka
        .groups
        .with(group, |group, _| if in_use(group) { Err(Denial::GroupInUse) } else { Ok(()) })?;
    Ok((namespace.kafka.remove_offsets(group, which)?, ()))
}

impl KafkaClient {
    /// The outcome of the checks for each of `offsets`, and those that have passed.
    pub(super) fn check_offsets(
        &mut self,
        group: &str,
        offsets: &[OffsetToCommit<'_>],
    ) -> (Vec<Result<(), Denial>>, Vec<Entry>) {
        let mut entries = Vec::new();
        let check = |wanted: &OffsetToCommit<'_>| {
            let subject = self.subject(Some(wanted.of.topic), Some(wanted.of.index), Some(group));
            self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, _| {
                let place = wanted.of.place(namespace)?;
                if wanted.metadata.len() > MAX_METADATA_BYTES {
                    return Err(Denial::MetadataTooLarge);
                }
                let OffsetToCommit { offset, leader_epoch, metadata, .. } = *wanted;
                let segment = namespace.regions.geo().segment();
                entries.push((
                    group.into(),
                    place,
                    Committed { offset, leader_epoch, metadata: metadata.into(), segment },
                ));
                Ok(())
            })
        };
        (offsets.iter().map(check).collect(), entries)
    }

    /// Lets a fault strike offsets that have been stored.
    pub(super) fn strike_stored(&mut self, subject: Option<Subject>) {
        let (namespace, signal) = (self.client.namespace(), self.signal());
        let effect = subject
            .and_then(|subject| namespace.faults.strike_at(Operation::Checkpoint, &subject, signal, true));
        if let Some(FaultEffect::Delay(by)) = effect {
            signal.stall(Instant::now() + by);
        }
    }

    pub async fn commit_offsets(
        &mut self,
        group: &str,
        caller: Caller<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), Denial>> {
        let ((checked, mut entries), subject) =
            (self.check_offsets(group, offsets), self.subject(None, None, Some(group)));
        let stored =
            self.attempt_change(Operation::Management, &subject, Right::Listen, |namespace, client| {
                namespace.kafka.groups.with(group, |group, now| group.check_commit(caller, false, now))?;
                // Idle consumers commit the same offsets over and over.
                entries.retain(|entry| !namespace.kafka.is_committed(entry));
                let Some(subject) = checkpoint_subject(namespace, &entries) else {
                    return Ok((Ticket::resolved(Ok(())), None));
                };
                namespace.faults.strike_inline(Operation::Checkpoint, &subject, &client.signal)?;
                Ok((namespace.kafka.commit_offsets(group, entries)?, Some(subject)))
            });
        let stored = stored.await.map(|subject| self.strike_stored(subject));
        checked.into_iter().map(|checked| checked.and_then(|()| stored.clone())).collect()
    }

    /// With `stable`, an offset that an open transaction is about to replace is not given.
    pub fn committed(
        &mut self,
        group: &str,
        of: TopicPartition<'_>,
        stable: bool,
    ) -> Result<Option<Committed>, Denial> {
        let (subject, mut exists) = (self.subject(Some(of.topic), Some(of.index), Some(group)), false);
        let committed =
            self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, client| {
                group::check_id(group)?;
                namespace.entities.require_active()?;
                let Ok((hub, partition)) = of.find(namespace) else { return Ok(None) };
                let (place, transactions) =
                    ((hub.record.incarnation, of.index as u32), namespace.kafka.lock_transactions());
                if stable && transactions.has_offset(group, place) {
                    return Err(Denial::UnstableOffset);
                }
                namespace
                    .kafka
                    .note_asker((client.key_name.clone(), subject.identifier.clone(), place), group);
                exists = true;
                Ok(namespace
                    .kafka
                    .offset(group, place)
                    .map(|committed| committed.after_cuts(partition.lock().log.history())))
            });
        if exists {
            self.client.note_question(&subject);
        }
        committed
    }

    /// The partitions for which a group has an offset, by topic.
    pub fn committed_partitions(&mut self, group: &str) -> Result<BTreeMap<String, Vec<i32>>, Denial> {
        let subject = self.subject(None, None, Some(group));
        self.attempt(Operation::Management, &subject, Some(Right::Listen), |namespace, client| {
            let mut topics = BTreeMap::<String, Vec<i32>>::new();
            for (hub, index) in namespace.kafka.places_of(group) {
                if let Some(hub) = namespace.entities.by_incarnation(hub) {
                    topics.entry(hub.record.name.clone()).or_default().push(index as i32);
                }
            }
            topics
                .retain(|topic, _| client.authorize(namespace, topic, Some(Right::Listen), &subject).is_ok());
            Ok(topics)
        })
    }

    pub async fn delete_offset(&mut self, group: &str, of: TopicPartition<'_>) -> Result<(), Denial> {
        let subject = self.subject(Some(of.topic), Some(of.index), Some(group));
        let deleted = self.attempt_change(Operation::Management, &subject, Right::Listen, |namespace, _| {
            let place = of.place(namespace)?;
            remove_offsets(namespace, group, |group| group.may_be_reading(of.topic), |other| *other == place)
        });
        deleted.await.or_else(|denial| if denial == Denial::UnknownGroup { Ok(()) } else { Err(denial) })
    }

    /// A group spans the namespace, so deleting it takes a right over all of that.
    pub async fn delete_group(&mut self, group: &str) -> Result<(), Denial> {
        let subject = self.subject(None, None, Some(group));
        let deleted =
            self.attempt_change(Operation::Management, &subject, Right::Listen, |namespace, client| {
                client.authorize(namespace, "", Some(Right::Listen), &subject)?;
                remove_offsets(namespace, group, |group| !group.members.is_empty(), |_| true)
            });
        deleted.await
    }
}
