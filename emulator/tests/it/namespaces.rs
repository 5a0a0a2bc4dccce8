//! Reaching the right namespace, and aliases that move between two.

use hubsim_emulator::{Emulator, HubChange, NewHub, Promotion};

use crate::wire::*;

async fn with_key(emulator: &Emulator, key_name: &str) -> Peer {
    let mut peer = Peer::connect(emulator).await;
    peer.put_token(key_name).await;
    peer
}

async fn send_through(peer: &mut Peer, count: usize) -> Result<(), String> {
    let handle =
        peer.attach(false, "orders/Partitions/0", &Ask::default()).await.map_err(|error| error.condition)?;
    peer.send(handle, count).await.map_err(|error| error.condition)
}

async fn events(emulator: &Emulator, namespace: &str) -> u64 {
    emulator.admin().in_namespace(namespace).hub("orders").await.unwrap().events()
}

#[tokio::test]
async fn a_namespace_is_chosen_by_host_or_key_name_and_is_left_alone_by_the_others() {
    let emulator = Emulator::builder().hub("orders", 1).regions(["east", "west"]).start().await.unwrap();
    let made = emulator.admin().create_namespace("Shop").await.unwrap();
    assert!(made.connection_string.contains(";SharedAccessKeyName=Shop;"));
    emulator.admin().in_namespace("shop").create_hub(NewHub::new("orders", 1)).await.unwrap();

    let (mut by_host, mut by_key) =
        (Peer::connect_as(&emulator, "SHOP.servicebus.windows.net").await, with_key(&emulator, "shop").await);
    emulator.admin().failover("west", Promotion::Forced).await.unwrap();
    send_through(&mut by_host, 1).await.unwrap();
    send_through(&mut by_key, 10).await.unwrap();
    send_through(&mut with_key(&emulator, "devstoreaccount1").await, 100).await.unwrap();
    assert_eq!((events(&emulator, "shop").await, events(&emulator, "emulatorns1").await), (11, 100));

    emulator.admin().delete_namespace("shop").await.unwrap();
    assert_eq!(by_key.ending().await.condition, "amqp:connection:forced");
    assert_eq!(emulator.admin().in_namespace("shop").hubs().await.unwrap_err().code(), Some("not-found"));
    assert_eq!(emulator.admin().delete_namespace("emulatorNs1").await.unwrap_err().code(), Some("conflict"));
}

#[tokio::test]
async fn a_failover_reaches_a_reader_whose_connection_has_moved_on_to_another_namespace() {
    let emulator = Emulator::builder().hub("orders", 1).regions(["east", "west"]).start().await.unwrap();
    emulator.admin().create_namespace("shop").await.unwrap();
    let mut peer = Peer::connect(&emulator).await;
    peer.reader("orders", &Ask::default()).await.unwrap();
    peer.put_token("shop").await;
    emulator.admin().failover("west", Promotion::Forced).await.unwrap();
    assert_eq!(peer.ending().await.condition, "amqp:connection:forced");
}

#[tokio::test]
async fn an_alias_failover_keeps_the_hubs_and_leaves_the_events_behind() {
    let data = tempfile::tempdir().unwrap();
    let builder = Emulator::builder().hub("orders", 1).data(data.path());
    builder.clone().start().await.unwrap().admin().pair_alias("prod", "standby").await.unwrap();

    let emulator = builder.start().await.unwrap();
    let (admin, standby) = (emulator.admin(), emulator.admin().in_namespace("standby"));
    admin.create_group("orders", "billing").await.unwrap();
    admin.update_hub("orders", HubChange::default().partitions(2)).await.unwrap();
    let copy = standby.hub("orders").await.unwrap();
    assert_eq!((copy.partitions.len(), copy.groups), (2, vec!["$Default".into(), "billing".into()]));
    let mut passive = with_key(&emulator, "standby").await;
    assert_eq!(lookup(&passive.hub_properties("orders").await, "partition_count"), Int(2));
    assert_eq!(send_through(&mut passive, 1).await, Err("amqp:not-allowed".into()));
    assert_eq!(standby.create_hub(NewHub::new("extra", 1)).await.unwrap_err().code(), Some("not-allowed"));

    let (mut through_alias, mut direct) = (with_key(&emulator, "prod").await, Peer::connect(&emulator).await);
    send_through(&mut through_alias, 5).await.unwrap();
    send_through(&mut direct, 1).await.unwrap();
    let moved = admin.fail_over_alias("prod").await.unwrap();
    assert_eq!((moved.primary.as_str(), moved.secondary), ("standby", None));
    assert_eq!(through_alias.ending().await.condition, "amqp:connection:forced");
    send_through(&mut direct, 1).await.unwrap();

    let mut again = with_key(&emulator, "prod").await;
    let stale = again.reader("orders", &Ask::from("offset > '256'")).await.unwrap_err();
    assert_eq!(stale.condition, "com.microsoft:argument-error");
    send_through(&mut again, 2).await.unwrap();
    assert_eq!((events(&emulator, "prod").await, events(&emulator, "emulatorNs1").await), (2, 7));
    assert_eq!(admin.fail_over_alias("prod").await.unwrap_err().code(), Some("conflict"));
    assert!(
        admin
            .pair_alias("prod", "emulatorNs1")
            .await
            .unwrap_err()
            .to_string()
            .contains("must start out empty")
    );
}

#[tokio::test]
async fn sticky_connections_stay_on_the_old_primary() {
    let emulator =
        Emulator::builder().hub("orders", 1).policy("alias-connections", "sticky").start().await.unwrap();
    emulator.admin().pair_alias("prod", "standby").await.unwrap();
    let mut peer = with_key(&emulator, "prod").await;
    emulator.admin().fail_over_alias("prod").await.unwrap();
    peer.put_token("prod").await;
    send_through(&mut peer, 1).await.unwrap();
    assert_eq!((events(&emulator, "emulatorNs1").await, events(&emulator, "standby").await), (1, 0));
}

#[tokio::test]
async fn a_broken_pair_is_two_ordinary_namespaces() {
    let emulator = Emulator::builder().hub("orders", 1).start().await.unwrap();
    let admin = emulator.admin();
    admin.pair_alias("prod", "standby").await.unwrap();
    assert_eq!(admin.delete_namespace("standby").await.unwrap_err().code(), Some("conflict"));
    admin.break_alias("prod").await.unwrap();
    admin.delete_hub("orders").await.unwrap();
    send_through(&mut with_key(&emulator, "standby").await, 1).await.unwrap();
    admin.delete_alias("prod").await.unwrap();
    assert_eq!(admin.aliases().await.unwrap(), []);
}

#[tokio::test]
async fn many_emulators_share_a_process_and_each_stops_when_dropped() {
    let starting = (0..20).map(|_| Emulator::builder().hub("orders", 1).start());
    let emulators = futures_util::future::try_join_all(starting).await.unwrap();
    for (count, emulator) in (1..).zip(&emulators) {
        send(emulator, count).await.unwrap();
    }
    for (count, emulator) in (1..).zip(emulators) {
        assert_eq!(emulator.admin().hub("orders").await.unwrap().events(), count);
        let (mut peer, data) = (Peer::connect(&emulator).await, emulator.data_directory().to_owned());
        drop(emulator);
        assert_eq!(peer.ending().await.condition, "amqp:connection:forced");
        assert!(!data.exists());
    }
}

#[tokio::test]
async fn hubs_and_groups_are_made_on_first_use_only_if_asked() {
    for auto_create in [true, false] {
        let emulator = Emulator::builder().auto_create(auto_create).start().await.unwrap();
        let attached = Peer::connect(&emulator)
            .await
            .attach(true, "new/ConsumerGroups/g/Partitions/3", &Ask::default())
            .await;
        match attached {
            Ok(_) => assert!(
                auto_create && emulator.admin().hub("new").await.unwrap().groups.contains(&"g".into())
            ),
            Err(error) => assert!(
                !auto_create && error.description.contains("'sb://emulatorNs1/new' could not be found")
            ),
        }
    }
}

#[tokio::test]
async fn a_pairing_and_a_new_hub_in_its_secondary_never_both_succeed() {
    let data = tempfile::tempdir().unwrap();
    let emulator = Emulator::builder().data(data.path()).start().await.unwrap();
    for round in 0..20 {
        let [alias, primary, secondary] =
            ["alias", "primary", "secondary"].map(|name| format!("{name}-{round}"));
        let [first, second] = [&primary, &secondary].map(|name| emulator.admin().in_namespace(name));
        for name in [&primary, &secondary] {
            emulator.admin().create_namespace(name).await.unwrap();
        }
        let (paired, made) =
            tokio::join!(first.pair_alias(&alias, &secondary), second.create_hub(NewHub::new("mine", 1)));
        assert_ne!(paired.is_ok(), made.is_ok(), "{paired:?} {made:?}");
    }
}
