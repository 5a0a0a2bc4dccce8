use std::pin::pin;

use hubsim_client::*;
use hubsim_emulator::{Effect, Fault, Operation, Promotion};

use crate::support::*;

#[tokio::test]
async fn every_kind_of_position_starts_at_the_right_event() {
    let hub = Hub::replicated().await;
    for text in names("e", 0..3) {
        hub.let_time_pass().await;
        hub.producer.send(text).await.unwrap();
    }
    let middle = hub.stored(0).await.swap_remove(1);
    assert_eq!(middle.segment(), Some(1));
    for position in [
        EventPosition::offset(middle.offset()),
        EventPosition::enqueued_time(middle.enqueued_time()),
        EventPosition::sequence_number(1),
        EventPosition::segment_and_sequence(Some(1), 1),
        EventPosition::segment_and_sequence(None, 1),
    ] {
        let consumer = hub.consumer().await;
        assert_eq!(take(&mut consumer.read("0", position.clone()).await.unwrap(), 1).await, ["e2"]);
        assert_eq!(take(&mut consumer.read("0", position.inclusive()).await.unwrap(), 1).await, ["e1"]);
        consumer.close().await;
    }
    let mut events = hub.consumer().await.read("0", EventPosition::latest()).await.unwrap();
    hub.producer.send("new").await.unwrap();
    assert_eq!(take(&mut events, 1).await, ["new"]);
}

#[tokio::test]
async fn properties_and_tracking_show_segments() {
    let hub = Hub::replicated().await;
    let consumer = hub.consumer().await;
    let empty = consumer.partition_properties("0").await.unwrap();
    assert_eq!((empty.is_empty, empty.last_sequence_number, empty.last_enqueued_time), (true, -1, None));
    hub.send(0, names("a", 0..2)).await;
    hub.fail_over(Promotion::Planned).await;
    hub.send(0, names("b", 0..1)).await;

    let properties = hub.producer.hub_properties().await.unwrap();
    assert_eq!((&*properties.name, properties.geo_replication_factor), (HUB, 2));
    assert_eq!(properties.partition_ids, ["0"]);
    let partition = consumer.partition_properties("0").await.unwrap();
    assert_eq!(
        (partition.first_segment, partition.last_segment, partition.last_sequence_number),
        (Some(1), Some(2), 2)
    );

    let options = ReadOptions::default().track_last_enqueued();
    let first =
        next(&mut consumer.read_with("0", EventPosition::earliest(), options).await.unwrap()).await.unwrap();
    let last = first.last_enqueued().unwrap();
    assert_eq!((last.segment, last.sequence_number, &last.offset), (Some(2), 2, &partition.last_offset));
    assert_eq!(first.system_property("x-opt-sequence-number-epoch").unwrap().as_u64(), Some(1));
}

#[tokio::test]
async fn bad_requests_are_refused_at_once() {
    let hub = Hub::start(1).await;
    let consumer = hub.consumer().await;
    for (partition, position) in [
        ("1", EventPosition::earliest()),
        ("0", EventPosition::sequence_number(5)),
        ("0", EventPosition::offset("0' or '1")),
    ] {
        assert_eq!(consumer.read(partition, position).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    let stranger = Consumer::open(hub.options(), "nobody").await.unwrap();
    assert_eq!(stranger.read("0", EventPosition::earliest()).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_displaced_reader_is_told_by_whom_and_ends() {
    let hub = Hub::start(1).await;
    let open = async |name: &str, level| {
        let consumer = Consumer::open(hub.options().identifier(name), DEFAULT_CONSUMER_GROUP).await.unwrap();
        consumer.read_with("0", EventPosition::earliest(), ReadOptions::default().owner_level(level)).await
    };
    let mut old = open("old-instance", 1).await.unwrap();
    let _new = open("new-instance", 2).await.unwrap();
    let error = next(&mut old).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Stolen && error.to_string().contains("new-instance"), "{error}");
    assert!(old.next().await.is_none());
    assert_ne!(hub.consumer().await.identifier(), hub.consumer().await.identifier());
}

#[tokio::test]
async fn read_all_merges_partitions_in_their_own_order() {
    let hub = Hub::start(3).await;
    for partition in 0..3 {
        hub.send(partition, names(&format!("p{partition}-"), 0..100)).await;
    }
    let options = ReadOptions::default().prefetch(1);
    let mut events = hub.consumer().await.read_all(EventPosition::earliest(), options).await.unwrap();
    let mut counts = [0; 3];
    for _ in 0..300 {
        let (partition, event) = next(&mut events).await.unwrap();
        let count = &mut counts[partition.id().parse::<usize>().unwrap()];
        assert_eq!(body(&event), format!("p{}-{count}", partition.id()));
        *count += 1;
    }
}

#[tokio::test]
async fn dropped_waits_and_broken_links_lose_and_repeat_nothing() {
    let hub = Hub::start(1).await;
    let options = ReadOptions::default().prefetch(10);
    let mut events = hub.consumer().await.read_with("0", EventPosition::earliest(), options).await.unwrap();
    let mut bodies = Vec::new();
    let read = async {
        for round in 0..20 {
            hub.send(0, names("e", round * 50..(round + 1) * 50)).await;
            let effect = [Effect::Detach, Effect::Drop][round as usize % 2];
            hub.fault(Fault::new(effect).on(Operation::Receive).count(1)).await;
            // Each wait is polled once and dropped, and each round stops with events still in flight.
            while bodies.len() < (round as usize + 1) * 49 {
                match futures_util::poll!(pin!(events.next())) {
                    std::task::Poll::Ready(event) => bodies.push(body(&event.unwrap().unwrap())),
                    std::task::Poll::Pending => tokio::task::yield_now().await,
                }
            }
        }
    };
    tokio::time::timeout(PATIENCE, read).await.unwrap();
    assert_eq!(bodies, names("e", 0..980));
    assert!(hub.fault_hits().await > 10);
}

#[tokio::test]
async fn a_reader_at_latest_misses_nothing_that_came_while_its_link_was_down() {
    for earlier in [0, 3] {
        let hub = Hub::replicated().await;
        hub.send(0, names("old", 0..earlier)).await;
        let mut events = hub.consumer().await.read("0", EventPosition::latest()).await.unwrap();
        hub.fail_over(Promotion::Planned).await;
        hub.producer.send("meanwhile").await.unwrap();
        assert_eq!(take(&mut events, 1).await, ["meanwhile"]);
    }
}

#[tokio::test]
async fn closing_and_opening_many_busy_streams_leaves_the_others_alone() {
    let hub = Hub::start(2).await;
    hub.send(1, names("e", 0..2000)).await;
    let options = hub.options().identifier("churn");
    let consumer = Consumer::open(options, DEFAULT_CONSUMER_GROUP).await.unwrap();
    let mut steady = consumer.read("0", EventPosition::earliest()).await.unwrap();
    for _ in 0..30 {
        let options = ReadOptions::default().owner_level(0);
        take(&mut consumer.read_with("1", EventPosition::earliest(), options).await.unwrap(), 1).await;
    }
    hub.send(0, names("s", 0..1)).await;
    assert_eq!(take(&mut steady, 1).await, ["s0"]);
    assert_eq!(hub.attachments("churn").await.len(), 31, "no link was rebuilt");
}
