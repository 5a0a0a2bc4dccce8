//! Transactions: storing each step, and writing the markers that follow from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{KafkaClient, OffsetToCommit, TopicPartition, prefix};
use crate::api::Operation;
use crate::broker::clock::real_now;
use crate::broker::namespace::{Namespace, State};
use crate::broker::partition::PartitionState;
use crate::broker::signal::Line;
use crate::model::kafka::group::{Caller, MAX_ID_BYTES};
use crate::model::kafka::offsets::{Place, lost_since};
use crate::model::kafka::producers::TransactionStep;
use crate::model::kafka::transaction::{self, Holder, Transactor};
use crate::model::kafka::{Denial, features};
use crate::model::keys::Right;
use crate::model::position::Segment;
use crate::model::producers::ProducerStamp;
use crate::model::refusal::Refusal;
use crate::model::time::Timestamp;
use crate::store::{Batch, Change, Protocol, Store, StoreError, Synced};

const KIND: &str = "transaction/";
/// Past this many, the idlest id with no open transaction is forgotten.
const MAX_TRANSACTORS: usize = 10_000;

pub(super) struct Transactions {
    by_id: BTreeMap<String, Transactor>,
    /// The segment in which every partition was last known to have all its markers.
    settled_in: Option<Segment>,
    /// No transaction is overdue before this.
    next_deadline: Timestamp,
    last_producer: i64,
}

impl Transactions {
    pub fn load(store: &Store, namespace: &str) -> Result<Self, StoreError> {
        let records = store.catalogue.scan::<(String, Transactor)>(&prefix(namespace, KIND))?;
        Ok(Self {
            by_id: records.into_iter().map(|(_, record)| record).collect(),
            settled_in: None,
            next_deadline: Timestamp(0),
            // Unique across restarts, and small enough for JavaScript's numbers.
            last_producer: real_now().0 * 1000,
        })
    }

    fn new_producer(&mut self) -> i64 {
        self.last_producer += 1;
        self.last_producer
    }

    fn held_by(&self, id: &str, holder: Holder) -> Result<&Transactor, Denial> {
        let transactor = self.by_id.get(id).ok_or(Denial::WrongProducer)?;
        transactor.check(holder).map(|()| transactor)
    }

    /// Refuses a batch for a partition that is not in its producer's open transaction.
    pub fn admit(&self, id: &str, producer: ProducerStamp, place: Place) -> Result<(), Denial> {
        let open = self.held_by(id, (producer.id, producer.epoch))?.open();
        open.filter(|open| open.partitions.contains(&place)).map(drop).ok_or(Denial::NoTransaction)
    }

    pub fn has_offset(&self, group: &str, place: Place) -> bool {
        let mut pending = self.by_id.values().filter_map(Transactor::open).flat_map(|open| &open.offsets);
        pending.any(|(other, at, _)| other == group && *at == place)
    }

    fn put(&mut self, id: &str, transactor: Transactor) {
        self.next_deadline =
            transactor.open().map_or(self.next_deadline, |open| open.deadline.min(self.next_deadline));
        self.by_id.insert(id.into(), transactor);
    }
}

impl Namespace {
    fn plan_transactor(&self, id: &str, transactor: &Transactor) -> Change {
        let mut change = Change::default();
        change.put(prefix(self.name(), KIND) + id, &(id, transactor));
        change
    }

    fn save_transactor(
        &self,
        all: &mut Transactions,
        id: &str,
        mut transactor: Transactor,
    ) -> Result<(), Refusal> {
        transactor.used_at = self.now();
        self.shared.store.catalogue.commit(self.plan_transactor(id, &transactor))?;
        all.put(id, transactor);
        Ok(())
    }

    fn make_room_for_transactor(&self, all: &mut Transactions) -> Result<(), Refusal> {
        if all.by_id.len() < MAX_TRANSACTORS {
            return Ok(());
        }
        let idle = all.by_id.iter().filter(|(_, transactor)| transactor.open().is_none());
        let full =
            || Refusal::OverQuota(format!("a namespace has at most {MAX_TRANSACTORS} open transactions"));
        let oldest = idle
            .min_by_key(|(_, transactor)| (transactor.used_at, transactor.holder))
            .ok_or_else(full)?
            .0
            .clone();
        let mut change = Change::default();
        change.remove(prefix(self.name(), KIND) + &oldest);
        self.shared.store.catalogue.commit(change)?;
        all.by_id.remove(&oldest);
        Ok(())
    }

    fn write_marker(
        &self,
        partition: &mut PartitionState,
        (id, epoch): Holder,
        outcome: TransactionStep,
    ) -> Result<Option<Synced>, Refusal> {
        let marker = Batch {
            protocol: Protocol::Kafka,
            control: true,
            count: 1,
            producer: Some(ProducerStamp { id, epoch, number: -1 }),
            transaction: Some(outcome),
            ..Batch::amqp(&[], &[])
        };
        let (_, synced) = partition.log.append(&marker, self.now())?;
        partition.wake_readers();
        Ok(synced)
    }

    /// Aborts the transactions that are overdue or that a cut has crossed, and writes every marker that is owed.
    /// It comes before any other use of the transactions, and costs nothing while there is nothing to do.
    pub(super) fn settle_transactions(&self, all: &mut Transactions) -> Result<(), Refusal> {
        let (state, now) = (self.state.read(), self.now());
        let segment = state.geo().segment();
        if state.deleted || (all.settled_in == Some(segment) && now < all.next_deadline) {
            return Ok(());
        }
        let partitions = state.partitions();
        let cut_since = |since| {
            since < segment
                && partitions
                    .iter()
                    .any(|partition| lost_since(partition.lock().log.history(), since).is_some())
        };
        let doomed = all.by_id.iter().filter(|(_, transactor)| {
            transactor.open().is_some_and(|open| open.deadline <= now || cut_since(open.segment))
        });
        for (id, mut transactor) in doomed.map(|(id, held)| (id.clone(), held.clone())).collect::<Vec<_>>() {
            tracing::warn!(namespace = self.name(), transactional_id = ?id, "{}", Denial::TransactionLapsed);
            transactor.lapse(all.new_producer());
            all.settled_in = None;
            self.save_transactor(all, &id, transactor)?;
        }
        let deadlines = all.by_id.values().filter_map(Transactor::open).map(|open| open.deadline);
        all.next_deadline = deadlines.min().unwrap_or(Timestamp::MAX);
        if all.settled_in != Some(segment) {
            self.write_owed_markers(all, &state)?;
        }
        all.settled_in = Some(segment);
        Ok(())
    }

    fn write_owed_markers(&self, all: &Transactions, state: &State) -> Result<(), Refusal> {
        for partition in state.partitions() {
            let mut partition = partition.lock();
            for (producer, epoch) in partition.log.producers().kafka.in_transaction() {
                let cut_since = |segment| lost_since(partition.log.history(), segment).is_some();
                let owed = match all.by_id.values().find(|transactor| transactor.holder.0 == producer) {
                    Some(owner) => owner.marker_owed(epoch, cut_since).map(|outcome| (owner.holder, outcome)),
                    None => Some(((producer, epoch), TransactionStep::Abort)),
                };
                if let Some((holder, outcome)) = owed {
                    self.write_marker(&mut partition, holder, outcome)?;
                }
            }
        }
        Ok(())
    }

    /// Adds to a producer's open transaction, and begins one if there is none.
    fn extend_transaction(
        &self,
        id: &str,
        holder: Holder,
        add: impl FnOnce(&mut transaction::Open),
    ) -> Result<(), Denial> {
        let mut all = self.kafka.transactions.lock();
        self.settle_transactions(&mut all)?;
        let mut transactor = all.held_by(id, holder)?.clone();
        add(transactor.begin(self.now(), all.settled_in.unwrap_or_default()));
        Ok(self.save_transactor(&mut all, id, transactor)?)
    }

    fn end_transaction(
        &self,
        id: &str,
        holder: Holder,
        outcome: TransactionStep,
        line: &Arc<Line>,
    ) -> Result<Vec<Synced>, Denial> {
        let mut all = self.kafka.transactions.lock();
        self.settle_transactions(&mut all)?;
        let state = self.state.read();
        state.phase.require_steady()?;
        let segment = state.geo().segment();
        if all.settled_in != Some(segment) {
            return Err(Refusal::Disconnected("The primary region changed.".into()).into());
        }
        let mut transactor = all.held_by(id, holder)?.clone();
        let Some(open) = transactor.end(outcome, segment)? else { return Ok(Vec::new()) };
        let offsets = if outcome == TransactionStep::Commit { &open.offsets[..] } else { &[] };
        self.store_offsets(&state, offsets, self.plan_transactor(id, &transactor), line)?;
        all.put(id, transactor);

        all.settled_in = None;
        let mut syncs = Vec::new();
        for (hub, index) in open.partitions {
            if let Some(hub) = state.hub_of(hub) {
                syncs.extend(self.write_marker(
                    &mut hub.partitions[index as usize].lock(),
                    holder,
                    outcome,
                )?);
            }
        }
        all.settled_in = Some(segment);
        Ok(syncs)
    }
}

impl KafkaClient {
    fn as_producer<T>(&mut self, work: impl FnOnce(&Namespace) -> Result<T, Denial>) -> Result<T, Denial> {
        self.attempt(Operation::Send, &self.subject(None, None, None), Some(Right::Send), |namespace, _| {
            namespace.state.read().require_active()?;
            work(namespace)
        })
    }

    /// For a producer that is idempotent and no more.
    pub fn new_producer(&mut self) -> Result<Holder, Denial> {
        self.as_producer(|namespace| Ok((namespace.kafka.transactions.lock().new_producer(), 0)))
    }

    /// Fences whoever had the id, and aborts what they left open.
    pub fn take_transactional_id(
        &mut self,
        id: &str,
        was: Option<Holder>,
        timeout_millis: i32,
    ) -> Result<Holder, Denial> {
        self.as_producer(|namespace| {
            features::check_transactions(namespace.limits().sku)?;
            if !(1..=MAX_ID_BYTES).contains(&id.len()) {
                return Err(
                    Refusal::Invalid(format!("A transactional id has 1 to {MAX_ID_BYTES} bytes.")).into()
                );
            }
            let timeout = transaction::timeout(timeout_millis)?;
            let all = &mut *namespace.kafka.transactions.lock();
            namespace.settle_transactions(all)?;
            let transactor = match all.by_id.get(id).cloned() {
                Some(mut transactor) => {
                    all.settled_in = all.settled_in.filter(|_| transactor.open().is_none());
                    transactor.take_over(was, timeout, all.new_producer()).map(|()| transactor)?
                }
                None => namespace
                    .make_room_for_transactor(all)
                    .map(|()| Transactor::new(all.new_producer(), timeout))?,
            };
            let holder = transactor.holder;
            namespace.save_transactor(all, id, transactor)?;
            namespace.settle_transactions(all)?;
            Ok(holder)
        })
    }

    /// Adds all of `partitions` or none. With none named, it only begins the transaction.
    pub fn add_to_transaction(
        &mut self,
        id: &str,
        holder: Holder,
        partitions: &[TopicPartition<'_>],
    ) -> Result<(), Denial> {
        let mut places = Vec::new();
        for partition in partitions {
            let subject = self.subject(Some(partition.topic), Some(partition.index), None);
            places.push(self.attempt(Operation::Send, &subject, Some(Right::Send), |namespace, _| {
                Ok((partition.find(&namespace.state.read())?.0.record.incarnation, partition.index as u32))
            })?);
        }
        self.as_producer(|namespace| {
            namespace.extend_transaction(id, holder, |open| open.partitions.extend(places))
        })
    }

    pub fn commit_offsets_in_transaction(
        &mut self,
        (id, holder): (&str, Holder),
        group: &str,
        caller: Caller<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), Denial>> {
        self.commit_with(group, offsets, |namespace, entries| {
            namespace.kafka.groups.with(group, |group, now| group.check_commit(caller, true, now))?;
            namespace.kafka.transactions.lock().held_by(id, holder)?.open().ok_or(Denial::NoTransaction)?;
            namespace.extend_transaction(id, holder, |open| {
                let replaced = |place| entries.iter().any(|(_, new, _)| *new == place);
                open.offsets.retain(|(other, place, _)| other != group || !replaced(*place));
                open.offsets.extend(entries);
            })
        })
    }

    /// The outcome is durable on return. Its markers survive a power loss once the future has resolved.
    pub fn end_transaction(
        &mut self,
        id: &str,
        holder: Holder,
        commit: bool,
    ) -> Result<impl Future<Output = Result<(), Refusal>> + use<>, Denial> {
        let outcome = if commit { TransactionStep::Commit } else { TransactionStep::Abort };
        let line = self.line().clone();
        let syncs = self.as_producer(|namespace| namespace.end_transaction(id, holder, outcome, &line))?;
        Ok(async { futures_util::future::try_join_all(syncs.into_iter().map(Synced::wait)).await.map(drop) })
    }
}
