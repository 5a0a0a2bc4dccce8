use hubsim_emulator::{NewRegion, Promotion};

use super::*;

#[tokio::test]
async fn only_what_every_region_has_is_tiered_and_a_new_primary_finds_it_from_metadata() {
    let site = Site::new();
    let builder = site.builder().regions(["east", "west"]).data(site.path("data"));
    let emulator = tiered(builder.clone()).await;
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    admin.pause_replication().await.unwrap();
    send(connection, 1000..1050).await;
    let before = settled(admin).await;
    assert_eq!((chunks(&before).iter().sum(), before.unreplicated_chunks), (10u64, 4));
    assert_holds(connection, (0..100).chain(1000..1050)).await;

    // The cut falls exactly on the end of the remote tier.
    assert_eq!(admin.failover("west", Promotion::Forced).await.unwrap().lost_events(), 50);
    let after = admin.tier_status().await.unwrap();
    assert_eq!((after.generation, after.cached_bytes), (before.generation + 1, 0));
    send(connection, 100..105).await;
    assert_holds(connection, 0..105).await;
    let status = settled(admin).await;
    assert_eq!(
        [total(&status, |asked| asked.range_fetches), total(&status, |asked| asked.failures)],
        [20, 0]
    );

    drop(emulator);
    let emulator = builder.start().await.unwrap();
    send(emulator.connection_string(), 105..150).await;
    settled(emulator.admin()).await;
    assert_holds(emulator.connection_string(), 0..150).await;
    site.assert_no_orphan(emulator.admin()).await;
}

#[tokio::test]
async fn a_new_region_starts_at_the_end_of_the_remote_tier_and_a_copy_under_way_does_not_count() {
    let site = Site::new();
    let emulator = tiered(site.builder().regions(["east", "west"])).await;
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    change_all(admin, AccountChange::default().delay(10 * PATIENCE)).await;
    send(connection, 100..110).await;
    until(admin, |_| site.objects().len() == 10).await;

    let mut region = NewRegion::new("north");
    region.paused = true;
    assert_eq!(admin.add_region(region).await.unwrap().partitions[0].replicated_until, 90);
    assert_eq!(admin.failover("north", Promotion::Forced).await.unwrap().lost_events(), 20);
    send(connection, 200..220).await;
    change_all(admin, AccountChange::default().delay(Duration::ZERO)).await;
    settled(admin).await;
    assert_holds(connection, (0..90).chain(200..220)).await;
    site.assert_no_orphan(admin).await;
}

#[tokio::test]
async fn a_delayed_region_is_followed_without_asking_the_remote_tier() {
    let site = Site::new();
    let emulator = tiered(site.builder().regions(["east", "west"])).await;
    let mut region = NewRegion::new("north");
    region.delay = Some(Duration::from_secs(200));
    emulator.admin().add_region(region).await.unwrap();
    emulator.admin().delay_replication(Duration::from_secs(200)).await.unwrap();
    assert_eq!(emulator.admin().geo_status().await.unwrap().regions[2].lag_events, 10);
    assert_eq!(total(&settled(emulator.admin()).await, |asked| asked.position_index_fetches), 0);
}
