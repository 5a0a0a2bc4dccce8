use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hubsim_client::*;
use hubsim_emulator::{Effect, Fault, FaultError, HubChange};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::support::*;

fn shares(processors: &[&Processor]) -> Vec<usize> {
    let mut shares: Vec<_> = processors.iter().map(|processor| processor.owned_partitions().len()).collect();
    shares.sort_unstable();
    shares
}

#[tokio::test]
async fn instances_share_evenly_and_take_over_exactly_from_one_that_stops() {
    let (hub, store, recorder) = (Hub::start(7).await, MemoryStore::new(), Recorder::checkpointing());
    let start = async |strategy| {
        let builder = hub.processor(hub.options()).store(store.clone()).strategy(strategy);
        builder.start(recorder.clone()).await.unwrap()
    };
    let round = async |name: &str| {
        let before = recorder.bodies().len();
        for partition in 0..7 {
            hub.send(partition, names(&format!("{name}{partition}-"), 0..3)).await;
        }
        until("the round is handled", || recorder.bodies().len() >= before + 21).await;
    };
    let first = start(Strategy::Greedy).await;
    round("a").await;
    let (second, third) = (start(Strategy::Greedy).await, start(Strategy::Balanced).await);
    until("shares are even", || shares(&[&first, &second, &third]) == [2, 2, 3]).await;
    until("only owners read", || {
        let seen = recorder.seen.lock();
        seen.opened.len() >= 11 && seen.opened.len() == seen.closed.len() + 7
    })
    .await;
    round("b").await;
    // Ownership outlasts this test, so only a release can let the others in.
    first.stop().await;
    until("the rest take over", || shares(&[&second, &third]) == [3, 4]).await;
    round("c").await;

    assert_eq!((recorder.bodies().len(), BTreeSet::from_iter(recorder.bodies()).len()), (63, 63));
    let reasons: Vec<_> = recorder.seen.lock().closed.iter().map(|(_, reason)| *reason).collect();
    assert!(reasons.contains(&CloseReason::OwnershipLost) && reasons.contains(&CloseReason::Shutdown));
}

#[tokio::test]
async fn a_killed_instance_releases_nothing_and_its_partitions_expire() {
    let (hub, store) = (Hub::start(2).await, MemoryStore::new());
    let (victim, heir) = (Recorder::checkpointing(), Recorder::checkpointing());
    let builder = |name| hub.processor(hub.options().identifier(name)).store(store.clone());
    let processor = builder("victim").start(victim.clone()).await.unwrap();
    hub.send(0, names("e", 0..2)).await;
    victim.wait_for("e1").await;
    processor.abort();
    hub.send(0, names("e", 2..4)).await;
    assert!(
        store.list_ownership(&hub.scope()).await.unwrap().iter().all(|record| record.owner_id == "victim")
    );

    let processor = builder("heir").cycle(CYCLE, CYCLE * 10).start(heir.clone()).await.unwrap();
    until("it owns both", || processor.owned_partitions() == ["0", "1"]).await;
    heir.wait_for("e3").await;
    assert_eq!((victim.bodies(), heir.bodies()), (names("e", 0..2), names("e", 2..4)));
    assert!(victim.seen.lock().closed.is_empty());
}

#[tokio::test]
async fn initial_positions_apply_to_old_partitions_and_new_ones_start_at_their_first_event() {
    let (hub, recorder) = (Hub::start(2).await, Recorder::default());
    hub.send(0, names("ignored", 0..2)).await;
    hub.send(1, names("b", 0..2)).await;
    let builder = hub.processor(hub.options()).initial_position(EventPosition::latest());
    let builder = builder.initial_position_for("1", EventPosition::sequence_number(0));
    let _processor = builder.start(recorder.clone()).await.unwrap();
    recorder.wait_for("b1").await;
    recorder.wait_for_open(2).await;

    // The event must be there before the processor can open the new partition.
    hub.fault(Fault::new(Effect::Busy).on(hubsim_emulator::Operation::Management)).await;
    hub.emulator.admin().update_hub(HUB, HubChange::default().partitions(3)).await.unwrap();
    hub.send(2, names("c", 0..1)).await;
    until("it is reported", || {
        recorder.errors().contains(&(Operation::ReadHubProperties, None, ErrorKind::Busy))
    })
    .await;
    hub.emulator.admin().clear_faults().await.unwrap();
    recorder.wait_for("c0").await;
    assert_eq!(recorder.bodies(), ["b1", "c0"]);
}

#[tokio::test]
async fn batches_fill_to_their_size_and_the_rest_comes_after_the_wait() {
    let hub = Hub::start(1).await;
    hub.send(0, names("e", 0..1100)).await;
    for (wait, handled, expected) in [(PATIENCE, "e999", Some(vec![500, 500])), (CYCLE, "e1099", None)] {
        let recorder = Recorder::default();
        let processor = hub.processor(hub.options()).batch(500, wait).start(recorder.clone()).await.unwrap();
        recorder.wait_for(handled).await;
        processor.stop().await;
        let batches = recorder.seen.lock().batches.clone();
        assert!(batches.iter().all(|size| (1..=500).contains(size)));
        assert!(expected.is_none_or(|expected| batches == expected), "{batches:?}");
    }
}

/// Lets a test decide what happens before the recorder gets a batch.
struct Before<F>(Recorder, F);

impl<F, Fut> EventHandler for Before<F>
where
    F: Fn(String) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), HandlerError>> + Send,
{
    async fn events(
        &self,
        partition: &PartitionContext,
        events: Vec<ReceivedEvent>,
    ) -> Result<(), HandlerError> {
        self.1(body(&events[0])).await?;
        self.0.events(partition, events).await
    }

    fn error(&self, error: &ProcessorError) {
        self.0.error(error);
    }
}

#[tokio::test]
async fn a_slow_handler_holds_back_only_its_partition_and_no_more_than_the_prefetch_is_buffered() {
    let (hub, recorder, gate) = (Hub::start(2).await, Recorder::default(), Arc::new(Semaphore::new(0)));
    hub.send(0, names("slow", 0..5000)).await;
    let waiting = gate.clone();
    let handler = Before(recorder.clone(), move |body: String| {
        let gate = waiting.clone();
        async move {
            if body.starts_with("slow") {
                gate.acquire().await?.forget();
            }
            Ok(())
        }
    });
    let _processor = hub.processor(hub.options()).prefetch(50).start(handler).await.unwrap();
    for round in 0..5 {
        // The other partition's progress shows that the slow one has had every chance to read ahead.
        hub.send(1, names("fast", round * 500..(round + 1) * 500)).await;
        recorder.wait_for(&format!("fast{}", (round + 1) * 500 - 1)).await;
        let buffered = hub.delivered(0).await - u64::from(round * 200);
        assert!(buffered <= 51, "{buffered} events are waiting");
        gate.add_permits(200);
        recorder.wait_for(&format!("slow{}", (round + 1) * 200 - 1)).await;
    }
}

#[tokio::test]
async fn a_handler_that_fails_or_panics_gets_the_same_event_again_and_stops_no_other() {
    for with_store in [true, false] {
        let (hub, tries) = (Hub::start(2).await, AtomicU32::new(0));
        let recorder = if with_store { Recorder::checkpointing() } else { Recorder::default() };
        hub.send(0, names("a", 0..3)).await;
        hub.send(1, names("b", 0..3)).await;
        let handler = Before(recorder.clone(), move |body: String| {
            let attempt = (body == "a1").then(|| tries.fetch_add(1, Ordering::Relaxed));
            async move {
                assert_ne!(attempt, Some(1), "planted");
                if attempt == Some(0) { Err("planted".into()) } else { Ok(()) }
            }
        });
        let builder = hub.processor(hub.options());
        let builder = if with_store { builder.store(MemoryStore::new()) } else { builder };
        let _processor = builder.start(handler).await.unwrap();
        recorder.wait_for("a2").await;
        recorder.wait_for("b2").await;
        assert_eq!(recorder.bodies().len(), 6);
        assert_eq!(recorder.errors(), vec![(Operation::Handle, Some("0".into()), ErrorKind::Handler); 2]);
    }
}

/// A store in which one operation can be made to fail.
#[derive(Clone, Default)]
struct Flaky {
    store: MemoryStore,
    failing: Arc<Mutex<Option<Operation>>>,
}

impl Flaky {
    fn check(&self, operation: Operation) -> Result<&MemoryStore> {
        let works = *self.failing.lock() != Some(operation);
        works.then_some(&self.store).ok_or_else(|| Error::new(ErrorKind::Store, "down"))
    }
}

#[async_trait]
impl CheckpointStore for Flaky {
    async fn list_checkpoints(&self, scope: &StoreScope) -> Result<Checkpoints> {
        self.check(Operation::ListCheckpoints)?.list_checkpoints(scope).await
    }

    async fn write_checkpoint(&self, scope: &StoreScope, checkpoint: &Checkpoint) -> Result<()> {
        self.check(Operation::WriteCheckpoint)?.write_checkpoint(scope, checkpoint).await
    }
}

#[async_trait]
impl OwnershipStore for Flaky {
    async fn list_ownership(&self, scope: &StoreScope) -> Result<Vec<Ownership>> {
        self.check(Operation::ListOwnership)?.list_ownership(scope).await
    }

    async fn claim(&self, scope: &StoreScope, id: &str, owner: &str, version: Option<&str>) -> Result<bool> {
        self.check(Operation::ClaimOwnership)?.claim(scope, id, owner, version).await
    }
}

#[tokio::test]
async fn store_errors_are_reported_at_their_level_and_the_processor_recovers() {
    let (hub, store, recorder) = (Hub::start(1).await, Flaky::default(), Recorder::checkpointing());
    hub.send(0, names("e", 0..2)).await;
    let checkpoint = Checkpoint::at("0", &hub.stored(0).await[0]);
    store.write_checkpoint(&hub.scope(), &checkpoint).await.unwrap();
    *store.failing.lock() = Some(Operation::ListOwnership);
    let _processor = hub.processor(hub.options()).store(store.clone()).start(recorder.clone()).await.unwrap();

    let fail_twice = async |operation| {
        *store.failing.lock() = Some(operation);
        let (expected, before) = ((operation, None, ErrorKind::Store), recorder.errors().len());
        until("it is tried again", || {
            recorder.errors()[before..].iter().filter(|error| **error == expected).count() > 1
        })
        .await;
    };
    for operation in [Operation::ListOwnership, Operation::ClaimOwnership, Operation::ListCheckpoints] {
        fail_twice(operation).await;
        assert!(recorder.seen.lock().opened.is_empty());
    }
    *store.failing.lock() = Some(Operation::WriteCheckpoint);
    recorder.wait_for("e1").await;
    assert!(recorder.errors().contains(&(Operation::WriteCheckpoint, Some("0".into()), ErrorKind::Store)));

    fail_twice(Operation::ListOwnership).await;
    fail_twice(Operation::ClaimOwnership).await;
    hub.send(0, names("e", 2..3)).await;
    recorder.wait_for("e2").await;
    assert_eq!((recorder.bodies(), recorder.seen.lock().opened.len()), (names("e", 1..3), 1));
}

#[tokio::test]
async fn a_bad_checkpoint_holds_back_its_own_partition_until_it_is_mended() {
    let (hub, store, recorder) = (Hub::start(2).await, MemoryStore::new(), Recorder::default());
    hub.send(0, names("a", 0..2)).await;
    hub.send(1, names("b", 0..1)).await;
    let mended = Checkpoint::at("0", &hub.stored(0).await[0]);
    store.write_checkpoint(&hub.scope(), &Checkpoint::new("0")).await.unwrap();
    let _processor = hub.processor(hub.options()).store(store.clone()).start(recorder.clone()).await.unwrap();
    recorder.wait_for("b0").await;
    assert_eq!(
        recorder.errors()[0],
        (Operation::ListCheckpoints, Some("0".into()), ErrorKind::BadCheckpoint)
    );
    store.write_checkpoint(&hub.scope(), &mended).await.unwrap();
    recorder.wait_for("a1").await;
    assert_eq!(recorder.bodies(), ["b0", "a1"]);
}

#[tokio::test]
async fn a_partition_that_fails_to_receive_closes_and_opens_again_without_skipping() {
    let (hub, recorder) = (Hub::start(1).await, Recorder::default());
    let builder =
        hub.processor(hub.options()).store(MemoryStore::new()).initial_position(EventPosition::latest());
    let _processor = builder.start(recorder.clone()).await.unwrap();
    recorder.wait_for_open(1).await;
    let mut fault = Fault::new(Effect::Error).on(hubsim_emulator::Operation::Receive).count(1);
    fault.error = Some(FaultError::Disabled);
    hub.fault(fault).await;
    hub.send(0, names("e", 0..1)).await;
    recorder.wait_for("e0").await;
    assert_eq!(recorder.errors(), [(Operation::Receive, Some("0".into()), ErrorKind::NotAllowed)]);
    assert_eq!(recorder.seen.lock().closed, [("0".into(), CloseReason::Failed)]);
}

#[tokio::test]
async fn a_processor_with_no_store_keeps_its_place_when_it_is_displaced() {
    let (hub, recorder) = (Hub::start(1).await, Recorder::default());
    let builder = hub.processor(hub.options()).initial_position(EventPosition::latest());
    let _processor = builder.start(recorder.clone()).await.unwrap();
    recorder.wait_for_open(1).await;
    let (consumer, outranking) = (hub.consumer().await, ReadOptions::default().owner_level(1));
    let usurper = consumer.read_with("0", EventPosition::latest(), outranking).await.unwrap();
    until("it is displaced", || !recorder.seen.lock().closed.is_empty()).await;
    hub.send(0, names("e", 0..1)).await;
    drop(usurper);
    recorder.wait_for("e0").await;
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let hub = Hub::start(1).await;
    let builder = hub.processor(hub.options());
    for bad in [builder.clone().batch(0, Duration::ZERO), builder.cycle(CYCLE, CYCLE)] {
        assert_eq!(bad.start(Recorder::default()).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[tokio::test]
async fn a_blob_outage_is_reported_and_checkpoints_resume_after_it() {
    let (hub, recorder) = (Hub::start(1).await, Recorder::checkpointing());
    let store = BlobStore::new(hub.emulator.blob_connection_string(), "checkpoints").unwrap();
    store.create_container().await.unwrap();
    let processor = hub.processor(hub.options()).store(store.clone()).start(recorder.clone()).await.unwrap();
    recorder.wait_for_open(1).await;

    hub.fault(Fault::new(Effect::Outage)).await;
    hub.send(0, names("e", 0..1)).await;
    let expected = [
        (Operation::ListOwnership, None, ErrorKind::Store),
        (Operation::WriteCheckpoint, Some("0".into()), ErrorKind::Store),
    ];
    until("both are reported", || expected.iter().all(|error| recorder.errors().contains(error))).await;
    hub.emulator.admin().clear_faults().await.unwrap();
    hub.send(0, names("e", 1..2)).await;
    recorder.wait_for("e1").await;
    processor.stop().await;

    let blobs = store.list_blobs("").await.unwrap();
    let [checkpoint, ownership] = &blobs[..] else { panic!("{blobs:?}") };
    assert_eq!(checkpoint.name, format!("{}/orders/$default/checkpoint/0", hub.scope().namespace));
    assert!(checkpoint.metadata.keys().eq(["enqueuedtime", "offset", "sequencenumber"]));
    assert_eq!([&checkpoint.metadata["sequencenumber"], &ownership.metadata["ownerid"]], ["1", ""]);
}
