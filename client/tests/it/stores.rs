//! One contract for every store.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use hubsim_client::unstable::BlobCondition;
use hubsim_client::*;

pub async fn contract(store: &(impl CheckpointStore + OwnershipStore)) {
    // Characters that mean something in URLs, XML and OData filters.
    let scope = |name: &str| StoreScope::new("localhost:5673", &format!("{name}'s & <co>"), "$Default");
    checkpoints_are_replaced_whole(store, &scope("whole")).await;
    a_bad_checkpoint_is_an_error_in_its_place(store, &scope("bad")).await;
    claims_need_the_current_version(store, &scope("versions")).await;
    one_racing_claim_wins(store, &scope("race")).await;
    scopes_and_models_are_kept_apart(store).await;
}

fn checkpoint(id: &str, offset: &str, sequence: i64) -> Checkpoint {
    let mut checkpoint = Checkpoint::new(id);
    (checkpoint.offset, checkpoint.sequence_number) = (Some(offset.into()), Some(sequence));
    checkpoint
}

async fn checkpoints_are_replaced_whole(store: &impl CheckpointStore, scope: &StoreScope) {
    assert!(store.list_checkpoints(scope).await.unwrap().is_empty());
    let mut full = checkpoint("10", "2:130:8320", i64::MAX);
    full.segment = Some(1 << 40);
    full.enqueued_time = Some(UNIX_EPOCH + Duration::from_millis(1_800_000_000_123));
    for written in
        [full, checkpoint("10", "64", 1), checkpoint("10", "", 2), checkpoint("10", "no offset", 3)]
    {
        store.write_checkpoint(scope, &written).await.unwrap();
        assert_eq!(
            store.list_checkpoints(scope).await.unwrap(),
            BTreeMap::from([("10".into(), Ok(written))])
        );
    }
}

async fn a_bad_checkpoint_is_an_error_in_its_place(store: &impl CheckpointStore, scope: &StoreScope) {
    store.write_checkpoint(scope, &Checkpoint::new("3")).await.unwrap();
    store.write_checkpoint(scope, &checkpoint("4", "64", 1)).await.unwrap();
    let listed = store.list_checkpoints(scope).await.unwrap();
    let error = listed["3"].as_ref().unwrap_err();
    assert!(error.kind() == ErrorKind::BadCheckpoint && error.to_string().contains("partition 3"), "{error}");
    assert!(listed["4"].is_ok());
}

async fn only(store: &impl OwnershipStore, scope: &StoreScope) -> Ownership {
    let [record] = store.list_ownership(scope).await.unwrap().try_into().unwrap();
    record
}

async fn claims_need_the_current_version(store: &impl OwnershipStore, scope: &StoreScope) {
    let minute = Duration::from_secs(60);
    assert!(store.claim(scope, "0", "a", None).await.unwrap());
    assert!(!store.claim(scope, "0", "b", None).await.unwrap());
    let first = only(store, scope).await;
    assert_eq!((&*first.partition_id, &*first.owner_id), ("0", "a"));
    assert!(
        first.is_active(SystemTime::now(), minute)
            && !first.is_active(SystemTime::now() + 2 * minute, minute)
    );

    assert!(store.claim(scope, "0", "a", Some(&first.version)).await.unwrap());
    assert!(
        !store.claim(scope, "0", "b", Some(&first.version)).await.unwrap(),
        "a renewal changes the version"
    );
    assert!(!store.claim(scope, "1", "b", Some(&first.version)).await.unwrap(), "a version needs a record");

    let renewed = only(store, scope).await;
    assert!(store.claim(scope, "0", "", Some(&renewed.version)).await.unwrap());
    let released = only(store, scope).await;
    assert!(released.owner_id.is_empty() && !released.is_active(SystemTime::now(), minute));
}

async fn one_racing_claim_wins(store: &impl OwnershipStore, scope: &StoreScope) {
    let names: Vec<_> = (0..8).map(|racer| format!("racer-{racer}")).collect();
    let mut version = None::<String>;
    for _ in 0..10 {
        let outcomes =
            join_all(names.iter().map(|name| store.claim(scope, "0", name, version.as_deref()))).await;
        let winners = names.iter().zip(outcomes).filter_map(|(name, won)| won.unwrap().then_some(name));
        let record = only(store, scope).await;
        assert_eq!(winners.collect::<Vec<_>>(), [&record.owner_id], "exactly one claim wins");
        version = Some(record.version);
    }
}

async fn scopes_and_models_are_kept_apart(store: &(impl CheckpointStore + OwnershipStore)) {
    let scope = StoreScope::new("ns", "hub", "group");
    store.write_checkpoint(&scope, &checkpoint("0", "64", 1)).await.unwrap();
    assert!(store.list_ownership(&scope).await.unwrap().is_empty());
    assert!(store.claim(&scope, "1", "a", None).await.unwrap());
    assert_eq!(store.list_checkpoints(&scope).await.unwrap().len(), 1);
    for (namespace, hub, group) in [("n", "hub", "group"), ("ns", "hu", "group"), ("ns", "hub", "grou")] {
        let other = StoreScope::new(namespace, hub, group);
        assert!(store.list_checkpoints(&other).await.unwrap().is_empty());
        assert!(store.list_ownership(&other).await.unwrap().is_empty());
    }
}

/// What tools that mend checkpoints need beyond the contract.
pub async fn blob_contract(connection_string: &str, container: &str) {
    let store = BlobStore::new(connection_string, container).unwrap();
    let scope = StoreScope::new("NS", "Hub", "$Default");
    let missing = store.list_checkpoints(&scope).await.unwrap_err();
    assert_eq!((missing.kind(), missing.condition()), (ErrorKind::NotFound, Some("ContainerNotFound")));
    assert_eq!(store.claim(&scope, "0", "a", None).await.unwrap_err().kind(), ErrorKind::NotFound);
    store.create_container().await.unwrap();
    store.create_container().await.unwrap();
    contract(&store).await;

    // Signed in another order than that of their bytes.
    let awkward = BTreeMap::from([("key1".into(), "a".into()), ("key_1".into(), "b".into())]);
    assert!(store.write_blob("awkward", &awkward, BlobCondition::Absent).await.unwrap().is_some());

    let name = "ns/hub/$default/checkpoint/7";
    let garbled = BTreeMap::from([("offset".into(), "5".into()), ("sequencenumber".into(), "<five>".into())]);
    let etag = store.write_blob(name, &garbled, BlobCondition::Absent).await.unwrap().unwrap();
    store.write_blob("ns/hub/$default/checkpoint/notes/a", &garbled, BlobCondition::Always).await.unwrap();
    let listed = store.list_checkpoints(&scope).await.unwrap();
    assert!(
        listed.len() == 1 && listed["7"].as_ref().unwrap_err().to_string().contains("<five>"),
        "{listed:?}"
    );
    let raw = store.list_blobs(&scope.checkpoint_prefix()).await.unwrap();
    assert_eq!((raw.len(), &*raw[0].name, &raw[0].etag, &raw[0].metadata), (2, name, &etag, &garbled));

    let newer = store.write_blob(name, &garbled, BlobCondition::Unchanged(&etag)).await.unwrap().unwrap();
    assert_eq!(store.write_blob(name, &garbled, BlobCondition::Unchanged(&etag)).await.unwrap(), None);
    assert!(!store.delete_blob(name, BlobCondition::Unchanged(&etag)).await.unwrap());
    assert!(store.delete_blob(name, BlobCondition::Unchanged(&newer)).await.unwrap());
    assert!(!store.delete_blob(name, BlobCondition::Always).await.unwrap());
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    contract(&MemoryStore::new()).await;
}

#[tokio::test]
async fn sled_keeps_the_contract_and_its_records() {
    let directory = tempfile::tempdir().unwrap();
    let store = SledStore::open(directory.path()).unwrap();
    contract(&store).await;
    assert!(SledStore::open(directory.path()).unwrap_err().to_string().contains("cannot open"));
    drop(store);
    // As a kill during the next start would leave.
    std::fs::write(directory.path().join("snap.00000000FFFFFFFF.generating"), "torn").unwrap();
    // sled's own threads let go of the directory a moment after the last handle does.
    let reopened =
        crate::support::eventually("the directory is free", async || SledStore::open(directory.path()).ok())
            .await;
    assert_eq!(reopened.list_checkpoints(&StoreScope::new("ns", "hub", "group")).await.unwrap().len(), 1);
}

#[test]
fn sled_refuses_another_program_s_database() {
    let directory = tempfile::tempdir().unwrap();
    let foreign = sled::Config::new().path(directory.path()).flush_every_ms(None).open().unwrap();
    foreign.insert("format", "hubsim-client 2").unwrap();
    foreign.flush().unwrap();
    drop(foreign);
    let refusal = || SledStore::open(directory.path()).unwrap_err().to_string();
    assert!((0..100_000).any(|_| refusal().contains("later version")));
}

#[tokio::test]
#[should_panic(expected = "exactly one claim wins")]
async fn the_contract_catches_a_store_that_checks_and_then_writes() {
    struct Racy(MemoryStore);

    #[async_trait]
    impl OwnershipStore for Racy {
        async fn list_ownership(&self, scope: &StoreScope) -> Result<Vec<Ownership>> {
            self.0.list_ownership(scope).await
        }

        async fn claim(
            &self,
            scope: &StoreScope,
            id: &str,
            owner: &str,
            version: Option<&str>,
        ) -> Result<bool> {
            let current =
                async || self.list_ownership(scope).await.unwrap().pop().map(|record| record.version);
            let unchanged = current().await.as_deref() == version;
            tokio::task::yield_now().await;
            Ok(unchanged && self.0.claim(scope, id, owner, current().await.as_deref()).await?)
        }
    }

    one_racing_claim_wins(&Racy(MemoryStore::new()), &StoreScope::new("ns", "hub", "group")).await;
}

#[test]
fn a_bad_storage_connection_string_names_its_fault_and_not_its_key() {
    for (text, expected) in [
        ("AccountName=a", "no AccountKey or SharedAccessSignature"),
        ("AccountKey=s3cr3t==", "no AccountName"),
        ("AccountName=a;AccountKey=s3cr3t!", "not Base64"),
        ("SharedAccessSignature=sig=s3cr3t", "no BlobEndpoint"),
        ("AccountName=a;AccountKey=AAAA;SharedAccessSignature=sig=s3cr3t", "both"),
        ("AccountName=a;AccountKey=AAAA;BlobEndpoint=http://localhost/?sig=s3cr3t", "without a query"),
        ("UseDevelopmentStorage=true;DevelopmentStorageProxyUri=s3cr3t", "not a URL"),
        ("Endpoint=sb://h;SharedAccessKeyName=a;SharedAccessKey=s3cr3t", "for Event Hubs"),
    ] {
        let message = BlobStore::new(text, "checkpoints").unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("s3cr3t"), "{message}");
    }
}

#[tokio::test]
async fn the_emulator_s_blob_endpoint_keeps_the_contract() {
    let emulator = hubsim_emulator::Emulator::builder().start().await.unwrap();
    blob_contract(emulator.blob_connection_string(), "checkpoints").await;
}
