use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::{join_all, try_join_all};
use hubsim_client::*;
use hubsim_emulator::{Effect, Fault, Promotion};

use crate::support::*;

#[tokio::test]
async fn an_event_arrives_as_it_was_sent() {
    let hub = Hub::start(1).await;
    let event = Event::new((0..=255).cycle().take(300_000).collect::<Vec<u8>>())
        .with_property("null", PropertyValue::Null)
        .with_property("bool", true)
        .with_property("int", i64::MIN)
        .with_property("uint", u64::MAX)
        .with_property("float", 0.5)
        .with_property("long ".repeat(60), "é".repeat(200))
        .with_property("bytes", vec![0, 255])
        .with_property("time", UNIX_EPOCH + Duration::from_millis(1234))
        .with_property("uuid", PropertyValue::Uuid([7; 16]))
        .with_annotation("iothub-connection-device-id", "sensor-1")
        .with_message_id("m")
        .with_correlation_id("c")
        .with_content_type("application/octet-stream");
    hub.producer.send_to(Route::key("k"), event.clone()).await.unwrap();
    hub.producer.send("").await.unwrap();

    let [full, empty] = hub.stored(0).await.try_into().unwrap();
    assert_eq!((full.partition_key(), full.sequence_number(), full.segment()), (Some("k"), 0, None));
    assert_eq!(full.system_property("iothub-connection-device-id"), Some("sensor-1".into()));
    assert!(Event::from(full) == event);
    assert_eq!(Event::from(empty), Event::default());
}

#[tokio::test]
async fn a_batch_filled_to_the_brim_is_accepted_and_more_is_refused_unsent() {
    let hub = Hub::start(1).await;
    let mut batch = hub.producer.batch(Route::key("key"));
    for size in [10_000, 300, 1] {
        while batch.try_add(&Event::new(vec![b'x'; size])).unwrap() {}
    }
    let (count, limit) = (batch.len(), hub.producer.max_batch_size());
    assert!(limit - batch.size() < 64);
    hub.producer.send_batch(batch).await.unwrap();

    let alone = hub.producer.send(vec![0; limit]).await.unwrap_err();
    let together = hub.producer.send_all(Route::Any, vec![vec![0; limit / 2]; 2]).await.unwrap_err();
    assert_eq!([alone.kind(), together.kind()], [ErrorKind::TooLarge; 2]);
    assert_eq!(hub.stored(0).await.len(), count);
}

#[tokio::test]
async fn mistakes_get_typed_errors_that_a_retry_cannot_help() {
    let hub = Hub::start(2).await;
    let no_hub = Producer::connect(hub.emulator.connection_string(), "missing").await.unwrap_err();
    let no_partition = hub.producer.send_to(Route::partition(2), "x").await.unwrap_err();
    assert_eq!([no_hub.kind(), no_partition.kind()], [ErrorKind::NotFound, ErrorKind::InvalidArgument]);
    assert!(no_hub.to_string().contains("missing") && !no_hub.is_retryable() && !no_partition.is_retryable());
    hub.producer.send("still usable").await.unwrap();
    hub.producer.close().await;
    assert_eq!(hub.producer.send("x").await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn transient_faults_are_retried_until_retries_run_out() {
    let hub = Hub::start(1).await;
    for (index, effect) in [Effect::Busy, Effect::Error, Effect::Detach, Effect::Drop].into_iter().enumerate()
    {
        hub.fault(Fault::new(effect).count(2)).await;
        // Sooner than the attempt timeout: a lost connection is noticed, and not waited out.
        tokio::time::timeout(PATIENCE, hub.producer.send(format!("e{index}"))).await.unwrap().unwrap();
    }
    assert_eq!((hub.fault_hits().await, hub.bodies(0).await), (8, names("e", 0..4)));

    hub.fault(Fault::new(Effect::Busy)).await;
    let impatient = Producer::open(hub.options().retry(quick_retries().max_retries(3))).await.unwrap();
    let error = impatient.send("x").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Busy && error.is_retryable());
    assert_eq!(hub.fault_hits().await, 12);
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let hub = Hub::start(1).await;
    let retry = quick_retries().attempt_timeout(Duration::from_millis(500));
    let producer = Producer::open(hub.options().retry(retry)).await.unwrap();
    hub.fault(Fault::new(Effect::Silence).count(1)).await;
    producer.send("through").await.unwrap();
    assert_eq!((hub.fault_hits().await, &*hub.bodies(0).await[0]), (1, "through"));
}

#[tokio::test]
async fn concurrent_sends_are_each_stored_once() {
    let hub = Hub::start(1).await;
    let mut sent = names("e", 0..2000);
    try_join_all(sent.iter().map(|text| hub.producer.send(text.as_str()))).await.unwrap();
    let mut stored = hub.bodies(0).await;
    stored.sort();
    sent.sort();
    assert_eq!(stored, sent);
}

#[tokio::test]
async fn a_send_dropped_at_any_point_leaves_the_producer_usable() {
    let hub = Hub::start(2).await;
    let idempotent = Producer::open_idempotent(hub.options(), Idempotence::default()).await.unwrap();
    for (partition, producer) in [(0, &hub.producer), (1, &idempotent)] {
        let large = "x".repeat(200_000);
        for polls in 1..16 {
            {
                let mut send = pin!(producer.send_to(Route::partition(partition), large.as_str()));
                for _ in 0..polls {
                    if futures_util::poll!(&mut send).is_ready() {
                        break;
                    }
                    tokio::task::yield_now().await;
                }
            }
            producer.send_to(Route::partition(partition), format!("e{polls}")).await.unwrap();
        }
        let mut stored = hub.bodies(partition).await;
        stored.retain(|body| *body != large);
        assert_eq!(stored, names("e", 1..16));
    }
}

#[tokio::test]
async fn a_lost_answer_makes_a_duplicate_unless_the_producer_is_idempotent() {
    let hub = Hub::start(2).await;
    let idempotent = Producer::open_idempotent(hub.options(), Idempotence::default()).await.unwrap();
    for (partition, producer) in [(0, &hub.producer), (1, &idempotent)] {
        hub.fault(Fault::new(Effect::LoseAck).count(1)).await;
        producer.send_all(Route::partition(partition), ["a", "b"]).await.unwrap();
        producer.send_to(Route::partition(partition), "c").await.unwrap();
    }
    assert_eq!(hub.bodies(0).await, ["a", "b", "a", "b", "c"]);
    assert_eq!(hub.bodies(1).await, ["a", "b", "c"]);
    assert_eq!(idempotent.send("nowhere").await.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[tokio::test]
async fn an_idempotent_producer_carries_on_after_a_cut() {
    let hub = Hub::replicated().await;
    let producer = Producer::open_idempotent(hub.options(), Idempotence::default()).await.unwrap();
    producer.send_to(Route::partition(0), "kept").await.unwrap();
    hub.emulator.admin().pause_replication().await.unwrap();
    producer.send_all(Route::partition(0), ["lost", "lost too"]).await.unwrap();
    assert_eq!(hub.fail_over(Promotion::Forced).await, 2);
    producer.send_to(Route::partition(0), "after").await.unwrap();
    assert_eq!(hub.bodies(0).await, ["kept", "after"]);
}

#[tokio::test]
async fn a_higher_level_shuts_out_an_idempotent_producer() {
    let hub = Hub::start(1).await;
    let old = Producer::open_idempotent(hub.options(), Idempotence::group(7, 1)).await.unwrap();
    let new = Producer::open_idempotent(hub.options(), Idempotence::group(7, 2)).await.unwrap();
    old.send_to(Route::partition(0), "old").await.unwrap();
    new.send_to(Route::partition(0), "new").await.unwrap();
    assert_eq!(old.send_to(Route::partition(0), "late").await.unwrap_err().kind(), ErrorKind::Stolen);
    assert_eq!(hub.bodies(0).await, ["old", "new"]);
}

#[tokio::test]
async fn a_buffer_keeps_each_key_in_order_through_faults_and_where_plain_sends_put_it() {
    let hub = Hub::start(5).await;
    let options = BufferOptions::default().max_batch_events(20).max_buffered_bytes(20_000);
    let buffered = hub.producer.buffered(options).await.unwrap();
    let mut flaky = Fault::new(Effect::Busy);
    flaky.chance = Some(0.3);
    hub.fault(flaky).await;
    let mut receipts = Vec::new();
    for number in 0..1000 {
        let route = Route::key(format!("device-{}", number % 20));
        receipts.push(buffered.enqueue_to(&route, (number / 20).to_string()).await.unwrap());
    }
    try_join_all(receipts).await.unwrap();
    for key in names("device-", 0..20) {
        hub.producer.send_to(Route::key(key), "50").await.unwrap();
    }

    let mut by_key = HashMap::<_, Vec<_>>::new();
    for partition in 0..5 {
        for event in hub.stored(partition).await {
            by_key
                .entry((partition, event.partition_key().unwrap().to_owned()))
                .or_default()
                .push(body(&event));
        }
    }
    assert!(hub.fault_hits().await > 0 && by_key.len() == 20);
    assert!(by_key.values().all(|bodies| *bodies == names("", 0..51)));
}

#[tokio::test]
async fn a_buffer_waits_for_a_flush_holds_back_when_full_and_reports_each_outcome() {
    let hub = Hub::start(2).await;
    let mut refusal = Fault::new(Effect::Error);
    (refusal.partition, refusal.error) = (Some(1), Some(hubsim_emulator::FaultError::Disabled));
    hub.fault(refusal).await;
    let options = BufferOptions::default().max_wait(Duration::MAX).max_buffered_bytes(1000);
    let buffered = hub.producer.buffered(options).await.unwrap();
    let good = buffered.enqueue_to(&Route::partition(0), "good").await.unwrap();
    let bad = buffered.enqueue_to(&Route::partition(1), "bad").await.unwrap();
    assert!(futures_util::poll!(pin!(buffered.enqueue(vec![0; 800]))).is_pending());
    assert!(buffered.enqueue_to(&Route::partition(2), "x").await.is_err() && hub.stored(0).await.is_empty());

    buffered.flush().await;
    assert_eq!(hub.bodies(0).await, ["good"]);
    let outcomes =
        join_all([good, bad]).await.into_iter().map(|outcome| outcome.map_err(|error| error.kind()));
    assert_eq!(outcomes.collect::<Vec<_>>(), [Ok(()), Err(ErrorKind::NotAllowed)]);
}
