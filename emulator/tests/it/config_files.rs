//! Config.json as people write it, and as they get it wrong.

use hubsim_emulator::{Builder, Emulator, NewHub, ReplicationMode};

use crate::rest::send_batch;

fn load(bytes: impl AsRef<[u8]>) -> Result<Builder, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("Config.json");
    std::fs::write(&path, bytes).unwrap();
    let loaded = Emulator::builder().config_file(&path);
    loaded.map_err(|error| error.to_string().replace(&*directory.path().to_string_lossy(), ""))
}

fn with_entities(entities: &str) -> String {
    format!("{{\"UserConfig\": {{\"NamespaceConfig\": [{{\"Entities\": [\n{entities}\n]}}]}}}}")
}

async fn hubs(emulator: &Emulator) -> Vec<String> {
    let hubs = emulator.admin().hubs().await.unwrap();
    hubs.iter().map(|hub| format!("{}:{}:{}", hub.name, hub.partitions.len(), hub.groups.join(","))).collect()
}

#[tokio::test]
async fn every_ordinary_way_of_writing_the_file_means_the_same() {
    let plain = r#"{ "UserConfig": {
        "NamespaceConfig": [ { "Type": "EventHub", "Name": "emulatorNs1", "Entities": [
            { "Name": "Orders.v2", "PartitionCount": 3, "ConsumerGroups": [ { "Name": "Billing" } ] } ] } ],
        "LoggingConfig": { "Type": "File" } } }"#;
    let utf16 = [0xFEFF].into_iter().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 7] = [
        plain.into(),
        utf16,
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
        plain
            .replace(": 3", ": \"3\"")
            .replace("PartitionCount", "partitionCount")
            .replace("EventHub", "eventhub")
            .into(),
        format!("// ours\n/* \"x\" */{}", plain.replace("} ] }", "}, ], }")).into(),
        plain
            .replace("[ { \"Name\": \"Billing", "[ { \"Name\": \"$default\" }, { \"Name\": \"Billing")
            .into(),
        plain.replace("{ \"Type\": \"File\" }", "{ \"Type\": \"http://not/*a comment*/\" }").into(),
    ];
    for form in forms {
        let emulator = load(&form).unwrap().start().await.unwrap();
        assert_eq!(
            hubs(&emulator).await,
            ["Orders.v2:3:$Default,Billing"],
            "{}",
            String::from_utf8_lossy(&form)
        );
        assert_eq!(emulator.warnings(), [""; 0]);
    }
}

#[tokio::test]
async fn none_of_microsofts_limits_applies() {
    assert_eq!(hubs(&load(with_entities("")).unwrap().start().await.unwrap()).await, [""; 0]);
    let many: String = (0..30)
        .map(|index| format!(r#"{{"Name": "h{index}", "ConsumerGroups": null, "PartitionCont": 1}},"#))
        .collect();
    let emulator = load(with_entities(&many)).unwrap().start().await.unwrap();
    assert_eq!((hubs(&emulator).await.len(), &*hubs(&emulator).await[0]), (30, "h0:4:$Default"));
    assert!(emulator.warnings()[0].ends_with("did you mean PartitionCount?"), "{:?}", emulator.warnings());
}

#[tokio::test]
async fn our_own_keys_set_up_namespaces_and_geo_replication() {
    let file = r#"{"UserConfig": {"NamespaceConfig": [
        {"Name": "first", "Entities": [{"Name": "a", "Retention": "90s"}],
         "GeoReplication": {"Regions": ["east", "west"], "Sync": true, "Policies": {"lost-tail": "naive"}}},
        {"Name": "second", "Entities": [{"Name": "b"}]}]},
        "Hubsim": {"Ports": {"Amqp": "off"}}}"#;
    let emulator = load(file).unwrap().hub("extra", 1).start().await.unwrap();
    let admin = emulator.admin();
    assert_eq!(admin.namespace().await.unwrap().hubs, ["a", "extra"]);
    assert_eq!(admin.in_namespace("second").namespace().await.unwrap().hubs, ["b"]);
    assert_eq!(admin.hub("a").await.unwrap().retention.as_secs(), 90);
    assert_eq!(admin.geo_status().await.unwrap().mode, ReplicationMode::Synchronous);
    assert!(
        admin
            .policies()
            .await
            .unwrap()
            .iter()
            .any(|policy| policy.name == "lost-tail" && policy.value == "naive")
    );
    assert_eq!(emulator.endpoints().amqp, None);
}

#[test]
fn a_mistake_is_reported_with_its_file_line_field_and_value() {
    let field = "/Config.json, line 2: UserConfig.NamespaceConfig[0].Entities";
    let cases = [
        (
            r#"{"Name": "a", "PartitionCount": 0}"#,
            "[0].PartitionCount: a hub has 1 to 1024 partitions, not 0",
        ),
        (
            r#"{"Name": "a", "PartitionCount": -1}"#,
            "[0].PartitionCount: expected a whole number from 1 to 1024, but found -1",
        ),
        (
            r#"{"Name": "a", "PartitionCount": 2.5}"#,
            "[0].PartitionCount: expected a whole number from 1 to 1024, but found 2.5",
        ),
        (
            r#"{"Name": "a", "PartitionCount": "two"}"#,
            "[0].PartitionCount: expected a whole number from 1 to 1024, but found \"two\"",
        ),
        (r#"{"PartitionCount": 1}"#, "[0]: this hub has no Name"),
        (r#"{"Name": "a b"}"#, "[0].Name: 'a b' is not a valid hub name"),
        (r#"{"Name": "a"}, {"Name": "A"}"#, "[1]: an earlier hub is also named 'A'"),
        (r#"{"Name": "a", "name": "b"}"#, "[0].name: this key is given twice"),
        (
            r#"{"Name": "a", "ConsumerGroups": [{"Name": "-"}]}"#,
            "[0].ConsumerGroups[0].Name: '-' is not a valid consumer group name",
        ),
    ];
    for (entity, expected) in cases {
        let error = load(with_entities(entity)).unwrap_err();
        assert!(error.starts_with(&format!("{field}{expected}")), "{error}");
    }
    assert!(
        load(with_entities(r#"{"Name": "a" "x": 1}"#))
            .unwrap_err()
            .starts_with("/Config.json, line 2: this is not valid JSON")
    );
    assert!(load("[".repeat(1_000_000)).unwrap_err().contains("not valid JSON"));
    for (text, cause) in [
        ("```json\n{}\n```", "Markdown fence"),
        ("{\"Name\": “a”}", "curly quotes"),
        ("# hubs\n{}", "a comment starts with //"),
        ("{\"Fsync\": True}", "lower case"),
        ("{\"Units\": NaN}", "not numbers"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(load("").unwrap_err().ends_with("the file is empty"));
    assert!(load("{}").unwrap_err().ends_with("UserConfig is missing"));
    assert!(
        Emulator::builder()
            .config_file(std::env::temp_dir())
            .unwrap_err()
            .to_string()
            .contains("Docker makes one")
    );
}

#[tokio::test]
async fn what_the_file_made_follows_it_and_events_are_set_aside_until_it_wants_them_again() {
    let data = tempfile::tempdir().unwrap();
    let start =
        async |entities| load(with_entities(entities)).unwrap().data(data.path()).start().await.unwrap();
    let first = r#"{"Name": "shrunk", "PartitionCount": 4}, {"Name": "gone", "PartitionCount": 1},
                   {"Name": "empty"}, {"Name": "kept", "PartitionCount": 1, "ConsumerGroups": ["old"], "Retention": "1h"}"#;
    let emulator = start(first).await;
    for hub in ["shrunk", "gone", "kept"] {
        send_batch(&emulator, hub, ["event".into()]).await;
    }
    emulator.admin().create_hub(NewHub::new("own", 1)).await.unwrap();
    emulator.admin().create_group("kept", "own").await.unwrap();
    drop(emulator);

    let second = r#"{"Name": "shrunk", "PartitionCount": 2}, {"Name": "kept", "PartitionCount": 2, "ConsumerGroups": ["new"]}"#;
    let expected = [
        "kept:2:$Default,own,new",
        "own:1:$Default",
        "set-aside-1.shrunk:4:$Default",
        "set-aside-2.gone:1:$Default",
        "shrunk:2:$Default",
    ];
    for warnings in [2, 0] {
        let emulator = start(second).await;
        assert_eq!(
            (hubs(&emulator).await, emulator.warnings().len()),
            (expected.map(String::from).into(), warnings)
        );
        assert!(emulator.warnings().iter().all(|it| it.contains("hubsim hub delete set-aside-")));
        let events = Vec::from_iter(emulator.admin().hubs().await.unwrap().iter().map(|hub| hub.events()));
        assert_eq!(events, [1, 0, 1, 1, 0]);
        assert_eq!(emulator.admin().hub("kept").await.unwrap().retention.as_secs(), 7 * 86_400);
    }

    let by_flags = Emulator::builder().hub("shrunk", 1).data(data.path()).start().await.unwrap();
    assert_eq!(hubs(&by_flags).await, expected, "with no file, nothing is taken away");
    drop(by_flags);
    let emulator = start(r#"{"Name": "gone", "PartitionCount": 1}"#).await;
    assert_eq!(emulator.admin().hub("gone").await.unwrap().events(), 1);
}

#[tokio::test]
async fn no_edit_but_a_shorter_retention_or_a_lower_count_takes_events_from_a_hub() {
    const DAY: u64 = 86_400;
    for (before, after, days) in [
        (r#""Sku": "Basic", "Entities": [{"Name": "h", "PartitionCount": 2}]"#, 2, 7),
        (r#""Entities": [{"Name": "h", "PartitionCount": 2, "Retention": "30d"}]"#, 3, 30),
    ] {
        let data = tempfile::tempdir().unwrap();
        let start = async |fields: &str| {
            let text = format!(r#"{{"UserConfig": {{"NamespaceConfig": [{{{fields}}}]}}}}"#);
            load(text).unwrap().data(data.path()).start().await.unwrap()
        };
        let emulator = start(before).await;
        send_batch(&emulator, "h", ["event".into()]).await;
        if after > 2 {
            let grown = crate::rest::http(&emulator, "PATCH /api/v1/hubs/h", r#"{"partitions": 6}"#).await;
            assert_eq!(grown.status, 200);
        }
        drop(emulator);
        let emulator = start(&format!(r#""Entities": [{{"Name": "h", "PartitionCount": {after}}}]"#)).await;
        let hub = emulator.admin().hub("h").await.unwrap();
        assert_eq!((hub.events(), hub.retention.as_secs()), (1, days * DAY));
    }
}

#[tokio::test]
async fn replication_and_namespaces_follow_the_file_too() {
    let data = tempfile::tempdir().unwrap();
    let start = async |namespaces: &str| {
        let text = format!(r#"{{"UserConfig": {{"NamespaceConfig": [{namespaces}]}}}}"#);
        load(text).unwrap().data(data.path()).start().await.unwrap()
    };
    let state = async |emulator: Emulator| {
        let (geo, policies) =
            (emulator.admin().geo_status().await.unwrap(), emulator.admin().policies().await.unwrap());
        let regions =
            Vec::from_iter(geo.regions.iter().filter(|_| geo.enabled).map(|it| &*it.name)).join(",");
        let lost_tail = &policies.iter().find(|it| it.name == "lost-tail").unwrap().value;
        let hubs = emulator.admin().in_namespace("other").hubs().await.unwrap().len();
        format!("{regions} {:?} {lost_tail} {hubs}", geo.mode)
    };
    let first = r#"{"GeoReplication": {"Regions": ["a", "b"], "Sync": true, "Policies": {"lost-tail": "reject"}}},
                   {"Name": "other", "Entities": [{"Name": "h"}]}"#;
    assert_eq!(state(start(first).await).await, "a,b Synchronous reject 1");
    assert_eq!(
        state(start(r#"{"GeoReplication": {"Regions": ["a", "c"]}}"#).await).await,
        "a,c Asynchronous rewind 0"
    );
    assert_eq!(state(start("{}").await).await, " Asynchronous rewind 0");
}

#[tokio::test]
async fn a_hub_that_is_named_again_keeps_its_groups() {
    let first = hubsim_emulator::NewHub::new("orders", 2).group("billing").group("audit");
    let again = hubsim_emulator::NewHub::new("Orders", 8).group("audit").group("search");
    let emulator = Emulator::builder().hub_with(first).hub_with(again).start().await.unwrap();
    let hub = emulator.admin().hub("orders").await.unwrap();
    assert_eq!((hub.partitions.len(), hub.groups.join(" ")), (8, "$Default billing audit search".into()));
}
