//! The commands that control a running emulator: what they print, and how they exit.

use hubsim_client::{Producer, Route};

use crate::process::*;

#[test]
fn namespaces_hubs_and_groups_are_managed_while_running() {
    let serving = Serving::start(&[]);
    assert!(serving.says("namespace create shop").contains(";SharedAccessKeyName=shop;"));
    serving.says("hub create orders --partitions 2 --group billing --retention 1h --namespace shop");
    serving.says("--namespace shop group create orders audit");
    serving.says("--namespace shop group delete orders billing");
    serving.says("--namespace shop hub update orders --partitions 3");
    let listed = "HUB     PARTITIONS  EVENTS  RETENTION  GROUPS\norders  3           0       1h         $Default, audit\n";
    assert_eq!(serving.says("hub list --namespace shop"), listed);
    assert_eq!(serving.json("group list orders --namespace shop"), serde_json::json!(["$Default", "audit"]));

    for (line, status, cause) in [
        ("hub show orders", 1, "there is no hub 'orders'; known: eh1"),
        ("hub create eh1", 1, "already exists"),
        ("hub create a --partitions 5000", 2, "1 to 1024"),
        ("hub list --namespace nope", 1, "there is no namespace 'nope'"),
        ("geo pause", 1, "geo-replication is off"),
        ("geo policy lost-tail=maybe", 2, "choose from rewind, reject, naive"),
        ("fault add slow", 2, "expected one of `busy`"),
    ] {
        let ran = serving.run(line);
        assert!(ran.status == status && ran.err.contains(cause) && ran.out.is_empty(), "{line}: {ran:?}");
    }
    serving.says("namespace delete shop");
    assert_eq!(serving.json("namespace list").as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_forced_failover_says_what_it_lost_and_backlog_counts_truly() {
    let serving = Serving::start(&["--hub", "orders:1"]);
    let producer = Producer::connect(serving.connection_string(), "orders").await.unwrap();
    let send = async |count| producer.send_all(Route::partition(0), vec!["x"; count]).await.unwrap();
    serving.says("geo enable --regions east,west");
    send(100).await;
    serving.says("geo pause");
    send(10).await;
    assert!(serving.says("geo status").contains("west    secondary  paused  10 events"));
    assert!(serving.says("geo failover --to west --forced --dry-run").contains("would lose 10 events"));
    let report = "Failed over from 'east' to 'west' (forced), and opened segment 2. Lost 10 events.\n\n\
                  HUB     PARTITION  SEGMENT  SEQUENCE NUMBERS  EVENTS\norders  0          1        100..109          10\n";
    assert_eq!(serving.says("geo failover --to west --forced"), report);
    send(8).await;
    assert!(
        serving
            .says("geo status")
            .ends_with("orders  0          1 east: 0..99  (lost 100..109)  2 west: 100..107\n")
    );

    let backlog = serving.json("backlog orders --partition 0 --after 1:105:6720");
    assert_eq!([&backlog["backlog"], &backlog["naive"], &backlog["phantom"]], [8, 2, 6]);
    assert_eq!(serving.json("backlog orders --partition 0 --after -1")["backlog"], 108);
    assert!(
        serving.says("journal").lines().any(|line| line.contains("failover") && line.contains("forced=true"))
    );
    let kinds = serving.json("journal --kind failover --kind geo-enabled")["entries"].take();
    assert_eq!(
        Vec::from_iter(kinds.as_array().unwrap().iter().map(|entry| &entry["kind"])),
        ["geo-enabled", "failover"]
    );
}

#[test]
fn faults_and_aliases_have_commands() {
    let serving = Serving::start(&[]);
    serving.says("fault add delay --delay 200ms --name slow --hub eh1 --count 3");
    assert!(serving.says("fault list").ends_with("slow   delay 200ms  send  hub=eh1  count=3  0\n"));
    assert_eq!(serving.says("fault remove slow"), "Removed 'slow', which struck 0 times.\n");

    serving.says("geo alias pair prod --secondary standby");
    assert_eq!(serving.json("geo alias failover")["primary"], "standby");
    assert_eq!(serving.json("hub list --namespace prod")[0]["name"], "eh1");
}
