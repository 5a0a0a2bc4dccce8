use std::time::Duration;

use hubsim_client::{ClientOptions, Consumer, ErrorKind, EventPosition, Producer, RetryOptions, Route};
use hubsim_emulator::{Emulator, HubChange, Limits, NewHub, Sku};

async fn producer(emulator: &Emulator) -> Producer {
    let options = ClientOptions::new(emulator.connection_string(), "eh1").unwrap();
    Producer::open(options.retry(RetryOptions::default().max_retries(0))).await.unwrap()
}

/// At one unit this takes 20 seconds to pay off.
async fn send_many(producer: &Producer) -> Result<(), ErrorKind> {
    producer.send_all(Route::partition(0), vec!["x"; 20_000]).await.map_err(|error| error.kind())
}

#[tokio::test]
async fn only_units_throttle_and_only_until_they_are_lifted() {
    let emulator = Emulator::builder().sku(Sku::Standard).start().await.unwrap();
    let producer = producer(&emulator).await;
    assert_eq!([send_many(&producer).await, send_many(&producer).await], [Ok(()), Ok(())]);
    emulator.admin().set_limits(Limits::default().units(1)).await.unwrap();
    assert_eq!([send_many(&producer).await, send_many(&producer).await], [Ok(()), Err(ErrorKind::Busy)]);
    emulator.admin().advance_clock(Duration::from_secs(20)).await.unwrap();
    assert_eq!([send_many(&producer).await, send_many(&producer).await], [Ok(()), Err(ErrorKind::Busy)]);
    emulator.admin().set_limits(Limits::default()).await.unwrap();
    assert_eq!(send_many(&producer).await, Ok(()));
    assert_eq!(emulator.admin().hub("eh1").await.unwrap().events(), 100_000);
}

#[tokio::test]
async fn a_reader_over_its_units_is_slowed_and_misses_nothing() {
    let emulator = Emulator::builder().start().await.unwrap();
    let producer = producer(&emulator).await;
    for _ in 0..6 {
        producer.send_to(Route::partition(0), vec![0; 1_000_000]).await.unwrap();
    }
    let began = std::time::Instant::now();
    emulator.admin().set_limits(Limits::default().units(1)).await.unwrap();
    let consumer = Consumer::connect(emulator.connection_string(), "eh1", "$Default").await.unwrap();
    let mut events = consumer.read("0", EventPosition::earliest()).await.unwrap();
    for expected in 0..6 {
        assert_eq!(events.next().await.unwrap().unwrap().sequence_number(), expected);
    }
    // The sixth waits until five are paid for, less the 2 MB that were saved. A busy machine only adds to this.
    assert!(began.elapsed() > Duration::from_millis(1300));
}

#[tokio::test]
async fn the_basic_tier_holds_hubs_groups_and_messages_to_its_quotas() {
    let emulator = Emulator::builder().sku(Sku::Basic).start().await.unwrap();
    let admin = emulator.admin();
    assert_eq!(admin.hub("eh1").await.unwrap().retention, Duration::from_secs(86_400));
    assert_eq!(admin.create_group("eh1", "audit").await.unwrap_err().code(), Some("over-quota"));
    assert_eq!(admin.create_hub(NewHub::new("wide", 33)).await.unwrap_err().code(), Some("over-quota"));
    let grown = admin.update_hub("eh1", HubChange::default().partitions(3)).await;
    assert_eq!(grown.unwrap_err().code(), Some("not-allowed"));
    let too_many = admin.set_limits(Limits::default().sku(Sku::Basic).units(41)).await;
    assert_eq!(too_many.unwrap_err().code(), Some("invalid"));
    assert_eq!(producer(&emulator).await.max_batch_size(), 262_144);

    admin.create_namespace("free").await.unwrap();
    admin.in_namespace("free").create_hub(NewHub::new("wide", 33)).await.unwrap();
    let error = Emulator::builder().sku(Sku::Standard).hub("wide", 33).start().await.unwrap_err();
    assert!(error.to_string().contains("partitions in a hub is 32"), "{error}");
}

#[tokio::test]
async fn the_connection_past_the_tiers_limit_is_refused() {
    let emulator = Emulator::builder().sku(Sku::Basic).start().await.unwrap();
    let mut held = Vec::new();
    for _ in 0..100 {
        held.push(producer(&emulator).await);
    }
    let refused = Producer::connect(emulator.connection_string(), "eh1").await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::QuotaExceeded);
    held[0].send("still served").await.unwrap();
}
