//! What .NET's processors and the Functions host ask of Blob Storage, replayed from a reading of their source.
//!
//! Each branches on the statuses and error codes that are asserted here.

use hubsim_emulator::{Effect, Emulator, Fault, JournalEvent, Operation};

use crate::rest::*;

const UPLOAD: &str = "x-ms-blob-type: BlockBlob";
const CREATE_CONTAINER: &str = "PUT box?restype=container";

struct Storage(Emulator);

impl Storage {
    async fn start() -> Self {
        Self(Emulator::builder().hub("orders", 1).start().await.unwrap())
    }

    /// `head` has a path within the account. `expected` is a status, and the error code if there is one.
    async fn expect(&self, head: &str, expected: &str) -> Reply {
        let head = head.replacen(' ', " /devstoreaccount1/", 1) + "\nx-ms-client-request-id: mine";
        let reply = request(self.0.endpoints().blob.as_ref().unwrap(), &head, "").await;
        assert_eq!(
            format!("{} {}", reply.status, reply.header("x-ms-error-code")).trim(),
            expected,
            "{head}"
        );
        assert_eq!(reply.header("x-ms-client-request-id"), "mine");
        reply
    }

    async fn list(&self, prefix: &str) -> String {
        let head = format!("GET box?restype=container&comp=list&prefix={prefix}&include=Metadata");
        self.expect(&head, "200").await.body
    }
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    let (_, rest) = xml.split_once(&format!("<{name}>")).unwrap_or_else(|| panic!("no {name} in {xml}"));
    rest.split_once(&format!("</{name}>")).unwrap().0
}

#[tokio::test]
async fn the_processor_claims_renews_and_releases_a_partition() {
    let storage = Storage::start().await;
    let prefix = "localhost%2Forders%2F%24default%2Fownership%2F";
    storage.expect("GET box?restype=container&comp=list", "404 ContainerNotFound").await;
    storage.expect(CREATE_CONTAINER, "201").await;
    let empty = storage.list(prefix).await;
    // WindowsAzure.Storage takes any other spelling of the marker for another page.
    assert!(empty.contains("<Blobs /><NextMarker />"), "{empty}");

    let blob = "box/localhost/orders/%24default/ownership/0";
    let claim = format!("PUT {blob}\n{UPLOAD}\nIf-None-Match: *\nx-ms-meta-ownerid: one");
    assert!(storage.expect(&claim, "201").await.header("last-modified").ends_with(" GMT"));
    storage.expect(&claim, "409 BlobAlreadyExists").await;
    // It sends an ETag without quotes.
    let update = |listing: &str, owner: &str| {
        format!(
            "PUT {blob}?comp=metadata\nIf-Match: {}\nx-ms-meta-ownerid: {owner}",
            element(listing, "Etag")
        )
    };
    let renewal = update(&storage.list(prefix).await, "one");
    storage.expect(&renewal, "200").await;
    storage.expect(&renewal, "412 ConditionNotMet").await;
    storage.expect(&update(&storage.list(prefix).await, ""), "200").await;
    assert_eq!(element(&storage.list(prefix).await, "Metadata"), "<ownerid />");
    storage.expect(&format!("DELETE {blob}"), "202").await;
    storage.expect(&renewal, "404 BlobNotFound").await;
}

/// Azure.Storage.Blobs would parse the empty body, and throw.
#[tokio::test]
async fn a_refused_head_describes_no_body() {
    let storage = Storage::start().await;
    let no_container = storage.expect("HEAD box/checkpoint", "404 ContainerNotFound").await;
    storage.expect(CREATE_CONTAINER, "201").await;
    for reply in [no_container, storage.expect("HEAD box/checkpoint", "404 BlobNotFound").await] {
        assert_eq!([reply.header("content-type"), reply.header("content-length")], ["", ""]);
    }
}

#[tokio::test]
async fn the_processor_checkpoints_with_or_without_a_sequence_number() {
    let storage = Storage::start().await;
    storage.expect(CREATE_CONTAINER, "201").await;
    let blob = "box/localhost/orders/%24default/checkpoint/0";
    storage.expect(&format!("HEAD {blob}"), "404 BlobNotFound").await;
    storage.expect(&format!("PUT {blob}?comp=metadata\nx-ms-meta-offset: 64"), "404 BlobNotFound").await;
    storage.expect(&format!("PUT {blob}\n{UPLOAD}"), "201").await;
    // Releases differ in how they write that there is none.
    for number in ["1", "", "-9223372036854775808"] {
        let metadata = format!("x-ms-meta-offset: 64\nx-ms-meta-sequencenumber: {number}");
        storage.expect(&format!("PUT {blob}?comp=metadata\n{metadata}"), "200").await;
        let read = storage.expect(&format!("HEAD {blob}"), "200").await;
        assert_eq!(
            ["x-ms-meta-offset", "x-ms-meta-sequencenumber"].map(|key| read.header(key)),
            ["64", number]
        );
    }
    let entries = storage.0.admin().journal(None).await.unwrap().entries;
    let noted = entries.into_iter().filter_map(|entry| match entry.event {
        JournalEvent::Checkpoint(checkpoint) => Some(checkpoint.sequence),
        _ => None,
    });
    assert_eq!(noted.collect::<Vec<_>>(), [Some(1), None, None]);
}

#[tokio::test]
async fn the_functions_host_takes_its_lock_and_a_second_host_finds_the_holder() {
    let storage = Storage::start().await;
    let blob = "box/locks/app/host";
    let lease =
        |action: &str, rest: &str| format!("PUT {blob}?comp=lease\nx-ms-lease-action: {action}\n{rest}");
    // A host's id is its lease's, and has no hyphens.
    let acquire = |host: u32| {
        lease("acquire", &format!("x-ms-lease-duration: 60\nx-ms-proposed-lease-id: {host:032X}"))
    };
    let upload = format!("PUT {blob}\n{UPLOAD}\nIf-None-Match: *");
    for head in [format!("HEAD {blob}"), acquire(0xAB), upload.clone()] {
        storage.expect(&head, "404 ContainerNotFound").await;
    }
    storage.expect(CREATE_CONTAINER, "201").await;
    storage.expect(&upload, "201").await;
    let held =
        format!("x-ms-lease-id: {}", storage.expect(&acquire(0xAB), "201").await.header("x-ms-lease-id"));
    storage
        .expect(&format!("PUT {blob}?comp=metadata\n{held}\nx-ms-meta-FunctionInstance: one"), "200")
        .await;
    storage.expect(&lease("renew", &held), "200").await;

    let seen = async || {
        let reply = storage.expect(&format!("HEAD {blob}"), "200").await;
        ["x-ms-lease-state", "x-ms-lease-status", "x-ms-meta-FunctionInstance"]
            .map(|name| reply.header(name).to_owned())
    };
    assert_eq!(seen().await, ["leased", "locked", "one"]);
    storage.expect(&acquire(0xCD), "409 LeaseAlreadyPresent").await;
    storage.expect(&lease("release", &held), "200").await;
    assert_eq!(seen().await, ["available", "unlocked", "one"]);
}

#[tokio::test]
async fn the_old_processor_host_finds_an_owner_under_the_key_that_it_wrote_and_steals_its_lease() {
    let storage = Storage::start().await;
    storage.expect(CREATE_CONTAINER, "201").await;
    let (blob, [one, two]) = ("box/%24Default/0", [1, 2].map(|host| format!("{host:032}")));
    let lease =
        |action: &str, rest: String| format!("PUT {blob}?comp=lease\nx-ms-lease-action: {action}\n{rest}");
    storage.expect(&format!("PUT {blob}\n{UPLOAD}\nx-ms-meta-OWNINGHOST: one"), "201").await;
    storage
        .expect(&lease("acquire", format!("x-ms-lease-duration: 60\nx-ms-proposed-lease-id: {one}")), "201")
        .await;
    let listing = storage.list("%24Default%2F").await;
    assert_eq!(["OWNINGHOST", "LeaseState"].map(|name| element(&listing, name)), ["one", "leased"]);

    storage
        .expect(&lease("change", format!("x-ms-lease-id: {one}\nx-ms-proposed-lease-id: {two}")), "200")
        .await;
    storage
        .expect(&lease("renew", format!("x-ms-lease-id: {one}")), "409 LeaseIdMismatchWithLeaseOperation")
        .await;
    let checkpoint = format!("PUT {blob}\n{UPLOAD}\nx-ms-lease-id: {one}");
    storage.expect(&checkpoint, "412 LeaseIdMismatchWithBlobOperation").await;
}

#[tokio::test]
async fn a_checkpoint_of_any_layout_can_be_withheld_or_silenced_and_a_claim_cannot() {
    for blob in ["box/localhost/orders/g/checkpoint/0", "box/g/0"] {
        for (effect, afterwards) in [(Effect::Withhold, "200"), (Effect::Silence, "404 BlobNotFound")] {
            let storage = Storage::start().await;
            let admin = storage.0.admin();
            storage.expect(CREATE_CONTAINER, "201").await;
            admin.add_fault(Fault::new(effect).on(Operation::Checkpoint)).await.unwrap();
            storage
                .expect(
                    &format!("PUT box/localhost/orders/g/ownership/0\n{UPLOAD}\nx-ms-meta-ownerid: a"),
                    "201",
                )
                .await;
            let write = format!("PUT {blob}\n{UPLOAD}\nx-ms-meta-offset: 1");
            tokio::select! {
                _ = storage.expect(&write, "no answer") => {}
                () = async { while admin.faults().await.unwrap()[0].hits == 0 {} } => {}
            }
            storage.expect(&format!("HEAD {blob}"), afterwards).await;
        }
    }
}
