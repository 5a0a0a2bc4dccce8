use hubsim_client::Event;
use hubsim_emulator::{JournalEvent, NewHub};

use super::*;

#[tokio::test]
async fn reads_by_sequence_number_offset_and_time_cross_from_remote_to_local() {
    let site = Site::new();
    let emulator = site.builder().start().await.unwrap();
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    for first in (0..100).step_by(10) {
        send(connection, first..first + 10).await;
        admin.advance_clock(Duration::from_secs(1)).await.unwrap();
    }
    settled(admin).await;
    let partition = &admin.hub(HUB).await.unwrap().partitions[0];
    assert_eq!(
        (partition.local_events, partition.remote.iter().map(|share| share.events).sum()),
        (10, 90u64)
    );
    assert_eq!(files_in(&emulator.data_directory().join("chunks/1/0")).len(), 1);

    let all = try_read(connection, EventPosition::earliest(), 100).await.unwrap();
    assert_eq!(numbers(&all), Vec::from_iter(0..100));
    let starts = [
        (EventPosition::sequence_number(34), 35),
        (EventPosition::offset(all[47].offset()), 48),
        (EventPosition::offset(all[89].offset()).inclusive(), 89),
        (EventPosition::enqueued_time(all[55].enqueued_time()), 60),
    ];
    for (position, first) in starts {
        // Any change empties the cache.
        admin.set_tier_limits(TierLimits::default()).await.unwrap();
        let events = try_read(connection, position, 100 - first).await.unwrap();
        assert_eq!(numbers(&events), Vec::from_iter(first as u64..100));
        let journal = admin.journal(None).await.unwrap().entries;
        let attached = journal.iter().rev().find_map(|entry| match &entry.event {
            JournalEvent::Attached(attachment) => Some(attachment.first_sequence),
            _ => None,
        });
        assert_eq!(attached, Some(first as u64));
    }
    admin.set_tier_limits(TierLimits::default()).await.unwrap();
    let backlog = admin.backlog(HUB, 0, &format!("offset={}", all[47].offset())).await.unwrap();
    assert_eq!(backlog.backlog, 52);
}

#[tokio::test]
async fn each_account_is_asked_for_its_own_chunks_once_and_for_no_other() {
    let site = Site::new();
    let emulator = tiered(site.builder()).await;
    for _ in 0..2 {
        assert_holds(emulator.connection_string(), 0..100).await;
    }
    let status = settled(emulator.admin()).await;
    assert_eq!(chunks(&status), [3, 3, 3]);
    for account in &status.accounts {
        let asked = account.requests;
        assert_eq!(
            [asked.copies, asked.position_index_fetches, asked.range_fetches, asked.failures],
            [3, 3, 3, 0]
        );
    }
}

#[tokio::test]
async fn chunks_of_many_blocks_are_read_through_a_cache_of_any_size() {
    let site = Site::new();
    let emulator =
        site.builder().tier_limits(TierLimits::default().chunk_bytes(5 << 20)).start().await.unwrap();
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    let producer = Producer::connect(connection, HUB).await.unwrap();
    for number in 0..60 {
        producer.send(Event::new(vec![number; 200_000])).await.unwrap();
    }
    assert_eq!(chunks(&settled(admin).await), [1, 1, 0]);
    for cache_bytes in [0, 5 << 20] {
        let mut limits = TierLimits::default();
        limits.cache_bytes = Some(cache_bytes);
        admin.set_tier_limits(limits).await.unwrap();
        let (whole, rest) = tokio::join!(
            try_read(connection, EventPosition::earliest(), 60),
            try_read(connection, EventPosition::sequence_number(14), 45)
        );
        for (events, first) in [(whole, 0), (rest, 15)] {
            assert!(
                events
                    .unwrap()
                    .iter()
                    .zip(first..)
                    .all(|(event, number)| *event.body() == vec![number; 200_000])
            );
        }
        until(admin, |status| status.cached_bytes <= cache_bytes).await;
    }
}

#[tokio::test]
async fn local_retention_takes_the_files_and_total_retention_the_objects() {
    let (site, hour) = (Site::new(), Duration::from_secs(3600));
    let mut limits = TierLimits::default().local_bytes(1 << 30);
    limits.local_retention = Some(hour);
    let emulator =
        tiered(site.builder().hub_with(NewHub::new(HUB, 1).retention(10 * hour)).tier_limits(limits)).await;
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    let local_events = async || admin.hub(HUB).await.unwrap().partitions[0].local_events;
    assert_eq!(local_events().await, 100);

    admin.advance_clock(6 * hour).await.unwrap();
    send(connection, 100..130).await;
    settled(admin).await;
    assert_eq!(local_events().await, 30);

    admin.advance_clock(6 * hour).await.unwrap();
    let status = settled(admin).await;
    assert_eq!((site.objects().len(), total(&status, |asked| asked.range_fetches)), (2, 0));
    assert_holds(connection, 100..130).await;
}

#[tokio::test]
async fn a_purge_a_delete_and_the_end_of_a_temporary_store_each_remove_the_objects() {
    let site = Site::new();
    let emulator = tiered(site.builder()).await;
    let admin = emulator.admin();
    admin.purge_hub(HUB).await.unwrap();
    settled(admin).await;
    assert_eq!(site.objects().len(), 0);

    send(emulator.connection_string(), 0..30).await;
    assert_eq!(chunks(&settled(admin).await).iter().sum::<u64>(), 2);
    admin.delete_hub(HUB).await.unwrap();
    settled(admin).await;
    assert_eq!(site.objects().len(), 0);

    admin.create_hub(NewHub::new(HUB, 1)).await.unwrap();
    send(emulator.connection_string(), 0..30).await;
    settled(admin).await;
    assert_eq!(site.objects().len(), 2);
    drop(emulator);
    assert_eq!(site.objects().len(), 0);
}

#[tokio::test]
async fn data_stored_without_tiering_is_tiered_later_and_the_accounts_are_remembered() {
    let site = Site::new();
    let plain = || Emulator::builder().hub(HUB, 1).chunk_bytes(2048).data(site.path("data"));
    let emulator = plain().start().await.unwrap();
    send(emulator.connection_string(), 0..100).await;
    assert_eq!(emulator.admin().tier_status().await.unwrap().accounts, []);
    drop(emulator);

    let emulator = site.builder().data(site.path("data")).start().await.unwrap();
    assert_eq!(chunks(&settled(emulator.admin()).await), [3, 3, 3]);
    drop(emulator);

    let emulator = plain().start().await.unwrap();
    send(emulator.connection_string(), 100..110).await;
    assert_holds(emulator.connection_string(), 0..110).await;
}
