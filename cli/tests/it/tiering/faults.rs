use hubsim_client::ErrorKind;

use super::*;

#[tokio::test]
async fn an_account_that_is_down_is_passed_over_and_a_read_that_needs_it_can_be_retried() {
    let site = Site::new();
    let emulator = tiered(site.builder()).await;
    let (admin, connection) = (emulator.admin(), emulator.connection_string());
    admin.change_account("b", AccountChange::default().down(true)).await.unwrap();
    send(connection, 100..160).await;
    assert_eq!(chunks(&until(admin, |status| status.waiting_chunks == 0).await)[1], 3);

    let error = try_read(connection, EventPosition::earliest(), 160).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Busy, true));
    assert!(error.to_string().contains("storage account 'b' is not available"), "{error}");

    let consumer = Consumer::connect(connection, HUB, DEFAULT_CONSUMER_GROUP).await.unwrap();
    let (mut stream, mut events) = (consumer.read("0", EventPosition::earliest()).await.unwrap(), Vec::new());
    while events.len() < 160 {
        events.push(stream.next().await.unwrap().unwrap());
        if events.len() == 10 {
            admin.change_account("b", AccountChange::default().down(false)).await.unwrap();
        }
    }
    assert_eq!(numbers(&events), Vec::from_iter(0..160));
}

#[tokio::test]
async fn with_every_account_broken_chunks_wait_and_nothing_is_lost() {
    let site = Site::new();
    ACCOUNTS.iter().for_each(|account| std::fs::write(site.path(account), "not a directory").unwrap());
    let emulator = site.builder().start().await.unwrap();
    send(emulator.connection_string(), 0..100).await;
    let status =
        until(emulator.admin(), |status| status.accounts.iter().all(|one| one.problem.is_some())).await;
    assert_eq!(status.waiting_chunks, 9);
    assert_holds(emulator.connection_string(), 0..100).await;

    ACCOUNTS.iter().for_each(|account| std::fs::remove_file(site.path(account)).unwrap());
    assert_eq!(settled(emulator.admin()).await.waiting_chunks, 0);
    assert_holds(emulator.connection_string(), 0..100).await;
    site.assert_no_orphan(emulator.admin()).await;
}

#[tokio::test]
async fn a_stuck_remote_read_holds_back_no_sender_and_no_other_reader() {
    let site = Site::new();
    let emulator = tiered(site.builder().threads(1)).await;
    let (admin, connection) = (emulator.admin(), emulator.connection_string().to_owned());
    let remote = admin.remote_chunks(HUB).await.unwrap();
    let slow = &remote[0].account;
    admin.change_account(slow, AccountChange::default().delay(10 * PATIENCE)).await.unwrap();
    let stuck = tokio::spawn(async move { try_read(&connection, EventPosition::offset("0"), 109).await });
    until(admin, |status| total(status, |asked| asked.position_index_fetches) == 1).await;

    let connection = emulator.connection_string();
    send(connection, 100..110).await;
    for (after, count) in [(89, 20), (9, 10)] {
        let events = try_read(connection, EventPosition::sequence_number(after), count).await.unwrap();
        assert_eq!(numbers(&events)[0], after as u64 + 1);
    }
    assert!(!stuck.is_finished());
    admin.change_account(slow, AccountChange::default().delay(Duration::ZERO)).await.unwrap();
    assert_eq!(numbers(&stuck.await.unwrap().unwrap()), Vec::from_iter(1..110));
}

#[tokio::test]
async fn metadata_over_the_limit_fails_the_copy_removes_the_object_and_keeps_the_file() {
    let (site, mut limits) = (Site::new(), TierLimits::default());
    limits.metadata_bytes = Some(8);
    let emulator = site.builder().tier_limits(limits.clone()).start().await.unwrap();
    let admin = emulator.admin();
    send(emulator.connection_string(), 0..20).await;
    let status = until(admin, |status| status.problem.is_some()).await;
    assert!(status.problem.as_ref().unwrap().contains("takes 12 bytes and the limit is 8"), "{status:?}");
    assert_eq!(
        (total(&status, |asked| asked.copies), site.objects().len(), status.waiting_chunks),
        (1, 0, 1)
    );
    assert_holds(emulator.connection_string(), 0..20).await;

    limits.metadata_bytes = Some(12);
    admin.set_tier_limits(limits).await.unwrap();
    settled(admin).await;
    assert_eq!(site.objects().len(), 1);
}

#[tokio::test]
async fn a_missing_or_damaged_object_is_reported_by_account_and_name() {
    let site = Site::new();
    let emulator = tiered(site.builder()).await;
    let remote = emulator.admin().remote_chunks(HUB).await.unwrap();
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    fn flip(mut bytes: Vec<u8>, at: usize) -> Option<Vec<u8>> {
        bytes[at] ^= 1;
        Some(bytes)
    }
    let harms: [(Harm, &str); 5] = [
        (|_| None, "is missing"),
        (|bytes| flip(bytes, 1500), "a record fails its checksum"),
        (|bytes| flip(bytes.clone(), bytes.len() - 5), "its index fails its checksum"),
        (|bytes| Some(bytes[..1000].into()), "shorter"),
        (|bytes| Some(bytes[..bytes.len() - 1].into()), "shorter"),
    ];
    for (chunk, (harm, _)) in remote.iter().zip(harms) {
        let path = site.path(&chunk.account).join(&chunk.object);
        match harm(std::fs::read(&path).unwrap()) {
            Some(bytes) => std::fs::write(&path, bytes).unwrap(),
            None => std::fs::remove_file(&path).unwrap(),
        }
    }
    for (chunk, (_, cause)) in remote.iter().zip(harms) {
        let from = EventPosition::sequence_number(chunk.first_sequence as i64).inclusive();
        let error = try_read(emulator.connection_string(), from, 1).await.unwrap_err().to_string();
        let named = format!("object '{}' in the storage account '{}'", chunk.object, chunk.account);
        assert!(error.contains(&named) && error.contains(cause), "{error}");
    }
    let rest = try_read(emulator.connection_string(), EventPosition::sequence_number(49), 50).await.unwrap();
    assert_eq!(numbers(&rest), Vec::from_iter(50..100));
}

#[tokio::test]
async fn a_damaged_local_chunk_is_not_copied() {
    let site = Site::new();
    let emulator = Emulator::builder().hub(HUB, 1).chunk_bytes(2048).allow_storage_at(site.location("a"));
    let emulator = emulator.start().await.unwrap();
    send(emulator.connection_string(), 0..20).await;
    let path = emulator.data_directory().join("chunks/1/0/0000000000.chunk");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[1500] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    emulator.admin().add_account(hubsim_emulator::NewAccount::new("a", site.location("a"))).await.unwrap();
    let problem = until(emulator.admin(), |status| status.problem.is_some()).await.problem.unwrap();
    assert!(problem.contains("0000000000.chunk is damaged") && site.objects().is_empty(), "{problem}");
}

#[tokio::test]
async fn senders_are_told_busy_at_the_local_size_and_go_on_once_copying_does() {
    const LOCAL: u64 = 8 << 20;
    let site = Site::new();
    let limits = TierLimits::default().chunk_bytes(512 << 10).local_bytes(LOCAL);
    let emulator = site.builder().tier_limits(limits).start().await.unwrap();
    let (admin, body) = (emulator.admin(), vec![1; 200_000]);
    change_all(admin, AccountChange::default().down(true)).await;
    let options = ClientOptions::new(emulator.connection_string(), HUB).unwrap();
    let impatient =
        Producer::open(options.clone().retry(RetryOptions::default().max_retries(0))).await.unwrap();
    let mut sent = 0;
    let refusal = loop {
        match impatient.send(body.clone()).await {
            Ok(()) => sent += 1,
            Err(refusal) => break refusal,
        }
        assert!(sent < 100, "nothing holds the senders back");
    };
    assert_eq!(refusal.kind(), hubsim_client::ErrorKind::Busy, "{refusal}");
    let held = admin.tier_status().await.unwrap().local_bytes;
    assert!((LOCAL - (1 << 20)..LOCAL + 250_000).contains(&held), "{held}");

    change_all(admin, AccountChange::default().down(false)).await;
    let patient = Producer::open(options.retry(RetryOptions::default().max_retries(20))).await.unwrap();
    for _ in 0..sent {
        patient.send(body.clone()).await.unwrap();
    }
    assert_eq!(admin.hub(HUB).await.unwrap().events(), 2 * sent);
}
