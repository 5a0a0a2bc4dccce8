//! A producer's requests about its id and its transactions.

use super::offsets::checkpoint_subject;
use super::{KafkaClient, OffsetToCommit, TopicPartition};
use crate::api::Operation;
use crate::broker::namespace::Namespace;
use crate::model::kafka::group::{Caller, MAX_ID_BYTES};
use crate::model::kafka::producers::TransactionStep;
use crate::model::kafka::transaction::{self, Holder};
use crate::model::kafka::{Denial, features};
use crate::model::keys::Right;
use crate::model::refusal::Refusal;
use crate::store::Ticket;

impl KafkaClient {
    async fn as_producer<T>(
        &mut self,
        plan: impl FnOnce(&Namespace) -> Result<(Ticket, T), Denial>,
    ) -> Result<T, Denial> {
        let subject = self.subject(None, None, None);
        let changed = self.attempt_change(Operation::Send, &subject, Right::Send, |namespace, _| {
            namespace.entities.require_active()?;
            plan(namespace)
        });
        changed.await
    }

    /// For a producer that is idempotent and no more.
    pub async fn new_producer(&mut self) -> Result<Holder, Denial> {
        self.as_producer(|namespace| Ok((Ticket::resolved(Ok(())), namespace.kafka.new_producer()))).await
    }

    /// Fences whoever had the id, and aborts what they left open.
    pub async fn take_transactional_id(
        &mut self,
        id: &str,
        was: Option<Holder>,
        timeout_millis: i32,
    ) -> Result<Holder, Denial> {
        let taken = self.as_producer(|namespace| {
            features::check_transactions(namespace.limits.get().sku)?;
            if !(1..=MAX_ID_BYTES).contains(&id.len()) {
                return Err(
                    Refusal::Invalid(format!("A transactional id has 1 to {MAX_ID_BYTES} bytes.")).into()
                );
            }
            namespace.kafka.take_id(id, was, transaction::timeout(timeout_millis)?)
        });
        taken.await
    }

    /// Adds all of `partitions` or none. With none named, it only begins the transaction.
    pub async fn add_to_transaction(
        &mut self,
        id: &str,
        holder: Holder,
        partitions: &[TopicPartition<'_>],
    ) -> Result<(), Denial> {
        let mut places = Vec::new();
        for partition in partitions {
            let subject = self.subject(Some(partition.topic), Some(partition.index), None);
            places.push(self.attempt(Operation::Send, &subject, Some(Right::Send), |namespace, _| {
                Ok(partition.place(namespace)?)
            })?);
        }
        self.as_producer(|namespace| Ok((namespace.kafka.add_partitions(id, holder, places)?, ()))).await
    }

    pub async fn commit_offsets_in_transaction(
        &mut self,
        (id, holder): (&str, Holder),
        group: &str,
        caller: Caller<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), Denial>> {
        let ((checked, entries), subject) =
            (self.check_offsets(group, offsets), self.subject(None, None, Some(group)));
        let stored = self.attempt_change(Operation::Management, &subject, Right::Listen, |namespace, _| {
            namespace.kafka.groups.with(group, |group, now| group.check_commit(caller, true, now))?;
            Ok((namespace.kafka.add_offsets(id, holder, entries)?, ()))
        });
        let stored = stored.await;
        checked.into_iter().map(|checked| checked.and_then(|()| stored.clone())).collect()
    }

    /// The outcome is durable on return, and recovery writes any marker that is not.
    pub async fn end_transaction(&mut self, id: &str, holder: Holder, commit: bool) -> Result<(), Denial> {
        let (outcome, signal) =
            (if commit { TransactionStep::Commit } else { TransactionStep::Abort }, self.signal().clone());
        let ended = self.as_producer(|namespace| {
            let mut subject = None;
            let ticket = namespace.kafka.end_transaction(id, holder, outcome, |offsets| {
                subject = checkpoint_subject(namespace, offsets);
                subject
                    .iter()
                    .try_for_each(|it| namespace.faults.strike_inline(Operation::Checkpoint, it, &signal))
            })?;
            Ok((ticket, subject))
        });
        let subject = ended.await?;
        self.strike_stored(subject);
        Ok(())
    }
}
