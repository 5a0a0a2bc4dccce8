//! What the Blob endpoint does beyond Azurite: accounts, the journal, faults and limits.

use futures_util::future::join_all;
use hubsim_emulator::{Emulator, JournalEvent};
use serde_json::json;

use crate::rest::*;

const PUT: &str = "x-ms-blob-type: BlockBlob";
const GROUP: &str = "devstoreaccount1/c01/localhost%3A5672/orders/%24default";

async fn blob(emulator: &Emulator, head: &str, body: &str) -> Reply {
    request(emulator.endpoints().blob.as_ref().unwrap(), head, body).await
}

async fn with_container(emulator: Emulator) -> Emulator {
    assert_eq!(blob(&emulator, "PUT /devstoreaccount1/c01?restype=container", "").await.status, 201);
    emulator
}

async fn start() -> Emulator {
    with_container(Emulator::builder().hub("Orders", 2).start().await.unwrap()).await
}

async fn journal(emulator: &Emulator, namespace: &str) -> Vec<String> {
    let page = emulator.admin().in_namespace(namespace).journal(None).await.unwrap();
    let said = page.entries.into_iter().filter_map(|entry| match entry.event {
        JournalEvent::Checkpoint(at) => {
            Some(format!("{} {} {} {:?} {:?}", at.hub, at.group, at.partition, at.segment, at.sequence))
        }
        JournalEvent::OwnerChanged(change) => Some(format!("{:?} to {:?}", change.previous, change.owner)),
        _ => None,
    });
    said.collect()
}

#[tokio::test]
async fn of_racing_conditional_writes_exactly_one_wins() {
    let emulator = start().await;
    let mut head = format!("PUT /{GROUP}/ownership/0\n{PUT}\nIf-None-Match: *");
    for (won, lost) in [(201, 409), (200, 412), (200, 412)] {
        let replies = join_all((0..32).map(|_| blob(&emulator, &head, ""))).await;
        let count = |status| replies.iter().filter(|reply| reply.status == status).count();
        assert_eq!((count(won), count(lost)), (1, 31));
        let etag = replies.iter().find(|reply| reply.status == won).unwrap().header("etag");
        head = format!("PUT /{GROUP}/ownership/0?comp=metadata\nIf-Match: {etag}");
    }
}

#[tokio::test]
async fn blobs_their_versions_and_their_leases_survive_a_restart() {
    let data = tempfile::tempdir().unwrap();
    let emulator = with_container(Emulator::builder().data(data.path()).start().await.unwrap()).await;
    let written =
        blob(&emulator, &format!("PUT /devstoreaccount1/c01/a/b\n{PUT}\nx-ms-meta-k: v"), "kept").await;
    let lease =
        "PUT /devstoreaccount1/c01/a/b?comp=lease\nx-ms-lease-action: acquire\nx-ms-lease-duration: -1";
    assert_eq!(blob(&emulator, lease, "").await.status, 201);
    drop(emulator);
    let emulator = Emulator::builder().data(data.path()).start().await.unwrap();
    let read = blob(&emulator, "GET /devstoreaccount1/c01/a/b", "").await;
    assert_eq!(
        (&*read.body, read.header("x-ms-meta-k"), read.header("etag")),
        ("kept", "v", written.header("etag"))
    );
    assert_eq!(blob(&emulator, lease, "").await.header("x-ms-error-code"), "LeaseAlreadyPresent");
}

#[tokio::test]
async fn a_block_list_that_is_cut_short_changes_nothing() {
    let (emulator, commit) = (start().await, "PUT /devstoreaccount1/c01/a?comp=blocklist");
    blob(&emulator, &format!("PUT /devstoreaccount1/c01/a\n{PUT}"), "kept").await;
    for list in ["<BlockList", "<BlockList>", "<BlockList></BlockList"] {
        assert_eq!(blob(&emulator, commit, list).await.status, 400, "{list}");
    }
    assert_eq!(blob(&emulator, "GET /devstoreaccount1/c01/a", "").await.body, "kept");
    for list in ["<BlockList></BlockList>\n", "<?xml version='1.0'?><BlockList />"] {
        assert_eq!(blob(&emulator, commit, list).await.status, 201, "{list}");
    }
}

#[tokio::test]
async fn any_range_of_a_large_blob_reads_back() {
    let (emulator, slice) = (start().await, 63 << 10);
    let content: String = (0..30_000).map(|number| format!("{number:07}")).collect();
    assert_eq!(blob(&emulator, &format!("PUT /devstoreaccount1/c01/a\n{PUT}"), &content).await.status, 201);
    for (first, last) in
        [(0, 209_999), (0, slice - 1), (slice - 1, slice), (slice, slice), (5, 3 * slice + 5)]
    {
        let read =
            blob(&emulator, &format!("GET /devstoreaccount1/c01/a\nx-ms-range: bytes={first}-{last}"), "")
                .await;
        assert!(read.body == content[first..=last], "{first} to {last}");
    }
}

#[tokio::test]
async fn overwriting_a_large_blob_does_not_fill_the_disk() {
    let (emulator, content) = (start().await, "x".repeat(200_000));
    for _ in 0..100 {
        assert_eq!(
            blob(&emulator, &format!("PUT /devstoreaccount1/c01/a\n{PUT}"), &content).await.status,
            201
        );
    }
    let size = emulator.data_directory().join("catalogue/records.redb").metadata().unwrap().len();
    assert!(size < 5_000_000, "{size}");
}

#[tokio::test]
async fn checkpoints_and_changes_of_owner_are_journalled_and_renewals_are_not() {
    let emulator = start().await;
    for owner in ["a", "a", "b", ""] {
        blob(&emulator, &format!("PUT /{GROUP}/ownership/1\n{PUT}\nx-ms-meta-ownerid: {owner}"), "").await;
    }
    let checkpoint =
        format!("PUT /{GROUP}/checkpoint/1\n{PUT}\nx-ms-meta-offset: 2:7:448\nx-ms-meta-sequencenumber: 7");
    blob(&emulator, &checkpoint, "").await;
    assert_eq!(blob(&emulator, &format!("{checkpoint}\nIf-None-Match: *"), "").await.status, 409);
    let expected = [
        r#"None to Some("a")"#,
        r#"Some("a") to Some("b")"#,
        r#"Some("b") to None"#,
        "Orders $Default 1 Some(2) Some(7)",
    ];
    assert_eq!(journal(&emulator, "emulatorNs1").await, expected);
}

#[tokio::test]
async fn an_account_goes_with_its_namespace_unless_an_alias_has_passed_it_on() {
    let emulator = start().await;
    let status = async |head: &str| blob(&emulator, head, "").await.status;
    let admin =
        async |head: &str, body: &str| assert_eq!(http(&emulator, head, body).await.status, 200, "{head}");
    for _ in 0..2 {
        assert_eq!(status("GET /east/c01?restype=container").await, 404);
        let made = emulator.admin().create_namespace("East").await.unwrap();
        assert!(
            made.blob_connection_string
                .ends_with(&format!("{}/east;", emulator.endpoints().blob.as_ref().unwrap()))
        );
        assert_eq!(status("PUT /east/c01?restype=container").await, 201);
        admin("DELETE /api/v1/namespaces/east", "").await;
    }
    emulator.admin().create_namespace("east").await.unwrap();
    status("PUT /east/c01?restype=container").await;
    admin("POST /api/v1/aliases?namespace=east", r#"{"alias":"shop","secondary":"west"}"#).await;
    admin("POST /api/v1/aliases/shop/failover", "").await;
    let write = format!("PUT /east/c01/host/h/g/checkpoint/0\n{PUT}\nx-ms-meta-sequencenumber: 3");
    assert_eq!(status(&write).await, 201);
    assert_eq!(journal(&emulator, "west").await, ["h g 0 None Some(3)"]);
    admin("DELETE /api/v1/namespaces/east", "").await;
    assert_eq!(status("HEAD /shop/c01/host/h/g/checkpoint/0").await, 200);
}

#[tokio::test]
async fn every_port_serves_blobs_but_not_to_other_sites() {
    let emulator = start().await;
    let endpoints = emulator.endpoints();
    for address in [&endpoints.http, endpoints.amqp.as_ref().unwrap(), endpoints.blob.as_ref().unwrap()] {
        let head = "GET /emulatorns1/c01?restype=container\nx-ms-version: 2019-07-07";
        let reply = request(address, head, "").await;
        assert_eq!(
            (reply.status, reply.header("content-security-policy")),
            (200, "sandbox; default-src 'none'")
        );
        let refused = request(address, &format!("{head}\nOrigin: https://elsewhere.example"), "").await;
        assert_eq!((refused.status, refused.header("x-ms-error-code")), (403, "AuthorizationFailure"));
    }
}

#[tokio::test]
async fn a_fault_strikes_the_requests_that_it_is_aimed_at_and_they_store_nothing() {
    let emulator = start().await;
    let write = async |partition: u32| {
        blob(&emulator, &format!("PUT /{GROUP}/checkpoint/{partition}\n{PUT}"), "").await
    };
    let cases = [
        ("outage", 503, "ServerBusy"),
        ("busy", 503, "ServerBusy"),
        ("error", 500, "InternalError"),
        ("drop", 0, ""),
    ];
    for (effect, status, code) in cases {
        add_fault(
            &emulator,
            json!({"effect": effect, "on": ["blob"], "hub": "orders", "partition": 1, "count": 1}),
        )
        .await;
        assert_eq!(write(0).await.status, 201);
        let struck = write(1).await;
        assert_eq!((struck.status, struck.header("x-ms-error-code")), (status, code), "{effect}");
    }
    for fault in
        [json!({"effect": "silence", "duration": "2s"}), json!({"effect": "delay", "delay": "300ms"})]
    {
        let (mut fault, started) = (fault, std::time::Instant::now());
        (fault["on"], fault["count"]) = (json!(["blob"]), json!(1));
        add_fault(&emulator, fault.clone()).await;
        let status = blob(&emulator, &format!("HEAD /{GROUP}/checkpoint/1"), "").await.status;
        assert_eq!(status, if fault["effect"] == "silence" { 0 } else { 404 });
        assert!(started.elapsed().as_millis() >= 300);
    }
}

#[tokio::test]
async fn a_connection_outlives_a_refusal_that_came_before_the_body() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let emulator = Emulator::builder().auth(hubsim_emulator::Auth::Strict).start().await.unwrap();
    let address = emulator.endpoints().http.trim_start_matches("http://");
    for target in ["PUT /devstoreaccount1/c01/a", "POST /eh1/messages", "POST /api/v1/hubs"] {
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let head = format!("{target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 11];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 40", "{target}");
        let next = "bodyGET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        socket.write_all(next.as_bytes()).await.unwrap();
        let mut rest = String::new();
        socket.read_to_string(&mut rest).await.unwrap();
        assert!(rest.contains("HTTP/1.1 200"), "{target}: {rest}");
    }
}

#[tokio::test]
async fn a_listing_can_start_from_a_name() {
    let emulator = start().await;
    for name in ["a", "b", "c"] {
        blob(&emulator, &format!("PUT /devstoreaccount1/c01/{name}\n{PUT}"), "").await;
    }
    let listing =
        blob(&emulator, "GET /devstoreaccount1/c01?restype=container&comp=list&startFrom=b", "").await;
    let listed = ["a", "b", "c"].map(|name| listing.body.contains(&format!("<Name>{name}</Name>")));
    assert_eq!(listed, [false, true, true]);
}

#[tokio::test]
async fn what_is_lacking_or_past_a_limit_is_refused_by_name() {
    let emulator = start().await;
    let cases = [
        ("a?comp=snapshot".into(), 501, "comp=snapshot"),
        ("a\nx-ms-blob-type: AppendBlob".into(), 501, "AppendBlob"),
        ("a\nx-ms-copy-source: http://localhost/b".into(), 501, "copying"),
        (format!("a\n{PUT}\nContent-Length: 40000000"), 413, "32 MiB"),
        (format!("a\n{PUT}\nx-ms-meta-k: {}", "v".repeat(9000)), 400, "8 KiB"),
        (format!("{}\n{PUT}", "n".repeat(1025)), 400, "1024 characters"),
        (format!("a\n{PUT}\nx-ms-blob-content-disposition: é"), 400, "ASCII text"),
        (format!("a%00b\n{PUT}"), 400, "control character"),
        (format!("a%ff\n{PUT}"), 400, "UTF-8"),
    ];
    for (rest, status, words) in cases {
        let reply = blob(&emulator, &format!("PUT /devstoreaccount1/c01/{rest}"), "").await;
        let code = format!("<Error><Code>{}</Code>", reply.header("x-ms-error-code"));
        assert!(
            reply.status == status && reply.body.contains(words) && reply.body.contains(&code),
            "{reply:?}"
        );
    }
    let listing = blob(&emulator, "GET /devstoreaccount1/c01?restype=container&comp=list", "").await;
    assert!(listing.body.contains("<Blobs />"), "{listing:?}");
}
