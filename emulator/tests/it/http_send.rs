//! Azure's HTTP send.

use hubsim_emulator::Emulator;
use serde_json::json;

use crate::rest::*;
use crate::wire::{Ask, Int, Null, lookup, read};

async fn start() -> Emulator {
    Emulator::builder().hub("shop/orders", 4).start().await.unwrap()
}

async fn stored(emulator: &Emulator) -> u64 {
    emulator.admin().hub("shop/orders").await.unwrap().events()
}

#[tokio::test]
async fn a_batch_is_stored_in_order_and_a_publisher_is_its_key() {
    let emulator = start().await;
    let batch = r#"[{"Body":"one"}, {"Body":{"z":1,"a":12345678901234567890123}}, {"Body":"AP8=","IsBodyBase64":true}]"#;
    let head = format!("POST /shop/orders/Publishers/till%201/Messages?timeout=60\n{BATCH}; charset=utf-8");
    assert_eq!(http(&emulator, &head, batch).await.status, 201);
    let page = get(&emulator, "hubs/shop%2Forders/events?from=earliest").await;
    let seen: Vec<_> =
        page["events"].as_array().unwrap().iter().map(|event| json!([event["key"], event["body"]])).collect();
    let bodies = ["one", r#"{"z":1,"a":12345678901234567890123}"#, "AP8="];
    assert_eq!(seen, bodies.map(|body| json!(["till 1", body])));
}

#[tokio::test]
async fn a_reader_gets_header_names_as_they_were_spelled_and_the_name_of_a_publisher() {
    let emulator = Emulator::builder().hub("orders", 1).start().await.unwrap();
    for entity in ["orders/publishers/till-1", "orders"] {
        let head =
            format!("POST /{entity}/messages\nBrokerProperties: {{\"PartitionKey\":\"till-1\"}}\nOrderID: 7");
        assert_eq!(http(&emulator, &head, "x").await.status, 201);
    }
    let events = read(&emulator, &Ask::default()).await.unwrap();
    assert_eq!(lookup(&events[0].section(0x74), "OrderID"), Int(7));
    let publishers: Vec<_> = events.iter().map(|event| event.annotation("x-opt-publisher")).collect();
    assert_eq!(publishers, ["till-1".into(), Null]);
}

#[tokio::test]
async fn a_double_arrives_to_its_last_bit_and_a_version_header_does_no_harm() {
    let emulator = Emulator::builder().hub("orders", 1).start().await.unwrap();
    let batch = r#"[{"Body": "", "UserProperties": {"p": 449.49106478873813}}]"#;
    let head = format!("POST /orders/messages\n{BATCH}\nx-ms-version: 2014-01");
    assert_eq!(http(&emulator, &head, batch).await.status, 201);
    let events = read(&emulator, &Ask::default()).await.unwrap();
    assert_eq!(lookup(&events[0].section(0x74), "p"), 449.49106478873813_f64.into());
    let for_storage = "POST /emulatorns1/?comp=batch\nx-ms-version: 2025-05-05";
    assert_eq!(http(&emulator, for_storage, "").await.status, 501);
}

#[tokio::test]
async fn a_bad_send_gets_azures_error_and_stores_nothing() {
    let emulator = start().await;
    let (batch, large) = (format!("shop/orders/messages\n{BATCH}"), "x".repeat((1 << 20) + 1));
    let cases = [
        ("shop/%3Cnone%3E/messages", "x", 404, "&lt;none&gt;"),
        ("shop/orders/partitions/4/messages", "x", 400, "between 0 and 3"),
        ("shop/orders/messages\nBrokerProperties: {", "x", 400, "BrokerProperties"),
        (
            "shop/orders/publishers/a/messages\nBrokerProperties: {\"PartitionKey\":\"b\"}",
            "x",
            400,
            "differs",
        ),
        ("shop/orders/messages", &large, 413, "(1048576) has been exceeded"),
        ("shop/orders/messages\nContent-Length: 99999999999", "", 413, "has been exceeded"),
        (&batch, "[]", 400, "no event"),
        (&batch, r#"[{"Body":"a"},{"Bdy":"b"}]"#, 400, "missing field `Body`"),
        (&batch, r#"[{"Body":"a"},{"Body":"!","IsBodyBase64":true}]"#, 400, "index 1"),
        (
            &batch,
            r#"[{"Body":"a"},{"Body":"b","BrokerProperties":{"PartitionKey":"k"}}]"#,
            400,
            "another partition key",
        ),
        (&batch, r#"[{"Body":"a"},{"Body":"b","UserProperties":{"p":[]}}]"#, 400, "property 'p'"),
    ];
    for (target, body, status, words) in cases {
        let reply = http(&emulator, &format!("POST /{target}"), body).await;
        let shape = reply.body.starts_with(&format!("<Error><Code>{status}</Code><Detail>"));
        assert!(reply.status == status && shape && reply.body.contains(words), "{target}: {reply:?}");
    }
    assert_eq!(stored(&emulator).await, 0);
}

#[tokio::test]
async fn faults_strike_it_as_they_strike_amqp() {
    let emulator = start().await;
    for (effect, status, events) in
        [("busy", 503, 0), ("error", 500, 0), ("detach", 503, 0), ("drop", 0, 0), ("lose-ack", 0, 1)]
    {
        add_fault(&emulator, json!({"effect": effect, "count": 1})).await;
        let reply = http(&emulator, "POST /shop/orders/messages", "x").await;
        assert_eq!((reply.status, stored(&emulator).await), (status, events), "{effect}");
    }
}
