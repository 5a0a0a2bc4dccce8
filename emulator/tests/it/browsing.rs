//! Listing and searching events through the admin API.

use hubsim_emulator::{Emulator, Promotion};

use crate::rest::*;

/// The bodies on every page, and how many pages there were.
async fn all(emulator: &Emulator, query: &str) -> (Vec<String>, usize) {
    let (mut bodies, mut cursor) = (Vec::new(), String::new());
    for pages in 1.. {
        let page = get(emulator, &format!("hubs/h/events?{query}{cursor}")).await;
        bodies.extend(
            page["events"].as_array().unwrap().iter().map(|event| event["body"].as_str().unwrap().into()),
        );
        let Some(next) = page["next"].as_str() else { return (bodies, pages) };
        cursor = format!("&cursor={next}");
    }
    unreachable!()
}

#[tokio::test]
async fn pages_of_any_size_list_every_event_once_in_both_directions() {
    let emulator = Emulator::builder().hub("h", 4).start().await.unwrap();
    let padding = "x".repeat(200);
    // Sent at once, so that partitions share enqueued times. The last partition stays empty.
    for round in 0..6 {
        let send = async |partition: u32| {
            let bodies = (0..round * 9 + 1).map(|index| format!("{partition} {round} {index:02} {padding}"));
            send_batch(&emulator, &format!("h/partitions/{partition}"), bodies).await;
        };
        tokio::join!(send(2), send(0), send(1));
    }
    let (whole, _) = all(&emulator, "from=earliest&limit=500").await;
    assert_eq!(whole.len(), 423);
    for partition in ["0 ", "1 ", "2 "] {
        assert!(whole.iter().filter(|body| body.starts_with(partition)).is_sorted_by(|a, b| a < b));
    }
    for limit in [7, 50] {
        assert_eq!(all(&emulator, &format!("from=earliest&limit={limit}")).await.0, whole);
        assert!(all(&emulator, &format!("limit={limit}")).await.0.iter().rev().eq(&whole));
    }
    assert_eq!(all(&emulator, "search=1+5+45+X").await.0, [format!("1 5 45 {padding}")]);
    assert_eq!(all(&emulator, "partition=2&from=140").await.0, [format!("2 5 45 {padding}")]);
    assert_eq!(all(&emulator, "from=2200-01-01T00:00:00Z").await.0, [""; 0]);
    for bad in ["from=5", "from=soon&partition=0", "cursor=1.2", "limit=-1"] {
        assert_eq!(
            http(&emulator, &format!("GET /api/v1/hubs/h/events?{bad}"), "").await.status,
            400,
            "{bad}"
        );
    }
}

#[tokio::test]
async fn a_search_does_bounded_work_and_goes_on_by_cursor() {
    let emulator = Emulator::builder().hub("h", 1).start().await.unwrap();
    send_batch(&emulator, "h", ["needle".into()]).await;
    for _ in 0..20 {
        assert_eq!(http(&emulator, "POST /h/messages", &"x".repeat(1_000_000)).await.status, 201);
    }
    assert_eq!(all(&emulator, "search=needle").await, (vec!["needle".into()], 2));
    assert!(http(&emulator, "GET /api/v1/hubs/h/events", "").await.body.len() < 20_000);
}

#[tokio::test]
async fn what_was_purged_or_cut_is_not_listed() {
    let emulator = Emulator::builder().hub("h", 1).regions(["east", "west"]).start().await.unwrap();
    let admin = emulator.admin();
    send_batch(&emulator, "h", ["purged".into()]).await;
    admin.purge_hub("h").await.unwrap();
    send_batch(&emulator, "h", ["kept".into()]).await;
    admin.pause_replication().await.unwrap();
    send_batch(&emulator, "h", ["cut".into(), "cut".into()]).await;
    admin.failover("west", Promotion::Forced).await.unwrap();
    send_batch(&emulator, "h", ["after".into()]).await;
    assert_eq!(all(&emulator, "limit=1").await.0, ["after", "kept"]);
    assert_eq!(all(&emulator, "from=earliest").await.0, ["kept", "after"]);
    assert_eq!(http(&emulator, "GET /api/v1/hubs/h/partitions/0/events/0", "").await.status, 404);
}
