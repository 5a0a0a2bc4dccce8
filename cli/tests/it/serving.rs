//! Starting, refusing to start, logging and stopping.

use hubsim_client::{Consumer, EventPosition, Producer};
use tempfile::TempDir;

use crate::process::*;

fn config(directory: &TempDir, namespaces: &str, ours: &str) -> String {
    let path = directory.path().join("Config.json");
    std::fs::write(
        &path,
        format!("{{\"UserConfig\": {{\"NamespaceConfig\": [\n{namespaces}]}}, \"Hubsim\": {{{ours}}}}}"),
    )
    .unwrap();
    path.to_str().unwrap().into()
}

#[tokio::test]
async fn it_says_what_it_serves_and_takes_a_send_as_soon_as_it_is_ready() {
    let mut serving = Serving::start(&[]);
    Producer::connect(serving.connection_string(), "eh1").await.unwrap().send("hello").await.unwrap();
    let ready = format!(
        "\nEmulator Service is Successfully Up! ; Use connection string : \"{}\"\n",
        serving.connection_string()
    );
    assert!(serving.banner.ends_with(&ready), "{}", serving.banner);
    assert!(serving.banner.contains("eh1: 2 partitions, 0 events, groups $Default, cg1"));
    assert_eq!(serving.says("health"), "Service is healthy.\n");
    drop(std::net::TcpStream::connect(serving.ready["amqp"].as_str().unwrap()).unwrap());

    assert_eq!(serving.terminate(), Some(0));
    assert_eq!(serving.log(), "", "neither ordinary use nor a probe is worth a line");
    assert_eq!(serving.run("health").status, 1);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let directory = TempDir::new().unwrap();
    let file = config(&directory, r#"{"Entities": [{"Name": "a"}]}"#, r#""Data": "from-file""#);
    let used = |variable: Option<&str>, flags: &[&str]| {
        let mut command = hubsim();
        command
            .current_dir(directory.path())
            .env("HUBSIM_CONFIG", &file)
            .envs(variable.map(|name| ("HUBSIM_DATA", name)));
        let banner = Serving::by(command.arg("serve").args(flags)).banner.clone();
        assert!(banner.contains(&file), "it says which file it read: {banner}");
        banner.split("from-").nth(1).unwrap().lines().next().unwrap().to_owned()
    };
    assert_eq!(used(None, &[]), "file");
    assert_eq!(used(Some("from-variable"), &[]), "variable");
    assert_eq!(used(Some("from-variable"), &["--data", "from-flag"]), "flag");
}

#[tokio::test]
async fn a_namespace_can_have_a_port_of_its_own() {
    // Linux gives out no port below 32768 by itself, so only another run of this test could take this one.
    let port = (20_000 + std::process::id() as u16 % 10_000..)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap();
    let directory = TempDir::new().unwrap();
    let file = config(
        &directory,
        &format!(r#"{{"Name": "one"}}, {{"Name": "two", "Port": {port}, "Entities": [{{"Name": "h"}}]}}"#),
        "",
    );
    let serving = Serving::start(&["--config", &file]);
    let through_port = format!(
        "Endpoint=sb://localhost:{port};SharedAccessKeyName=k;SharedAccessKey=v;UseDevelopmentEmulator=true"
    );
    Producer::connect(through_port, "h").await.unwrap().send("x").await.unwrap();
    assert!(serving.says("hub show h --namespace two").starts_with("'h': 4 partitions, 1 event,"));
}

#[test]
fn a_bad_argument_or_file_exits_with_2_and_a_machine_in_the_way_with_1() {
    let (directory, newer) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (data, newer_data) = (directory.path().to_str().unwrap(), newer.path().to_str().unwrap());
    std::fs::write(newer.path().join("format"), "hubsim data format 999\n").unwrap();
    let bad = config(&directory, r#"{"Entities": [{"Name": "a", "PartitionCount": "x"}]}"#, "");
    let first = Serving::start(&["--data", data]);
    let taken = first.admin_url().rsplit(':').next().unwrap();
    let cases: [(&[&str], i32, &str); 9] = [
        (
            &["--config", &bad],
            2,
            "Config.json, line 2: UserConfig.NamespaceConfig[0].Entities[0].PartitionCount: expected",
        ),
        (&["--config", "no-such.json"], 2, "no-such.json: the config file cannot be read"),
        (&["--hub", "a:0"], 2, "1 to 1024 partitions"),
        (&["--hub", "a b"], 2, "not a valid hub name"),
        (&["--regions", "east"], 2, "two or more regions"),
        (&["health"], 2, "--ports cannot come before 'health'"),
        (&["--data", data], 1, "is in use by another hubsim"),
        (&["--data", newer_data], 1, "was written in format 999"),
        (&["--amqp-port", taken], 1, "Choose another with --amqp-port"),
    ];
    for (flags, status, cause) in cases {
        let ran = run(hubsim().args(["--ports", "auto"]).args(flags));
        assert!(ran.status == status && ran.err.contains(cause) && ran.out.is_empty(), "{flags:?}: {ran:?}");
    }
    assert_eq!(std::fs::read_dir(newer.path()).unwrap().count(), 1, "newer data is left untouched");
}

#[test]
fn a_temporary_store_goes_at_exit_or_with_the_next_start() {
    let temporary = TempDir::new().unwrap();
    let start = || Serving::by(hubsim().env("TMPDIR", temporary.path()));
    let stores = || std::fs::read_dir(temporary.path()).unwrap().count();
    let (killed, mut living) = (start(), start());
    drop(killed);
    assert_eq!(stores(), 2);
    start().terminate();
    assert_eq!(stores(), 1);
    living.terminate();
    assert_eq!(stores(), 0);
}

#[tokio::test]
async fn the_log_explains_refusals_and_idle_readers_and_holds_no_secret() {
    let serving = Serving::start(&["--log", "debug"]);
    let secret = serving.connection_string().replace("SAS_KEY_VALUE", "TopSecret");
    assert!(Producer::connect(&secret, "ordres").await.is_err());
    let consumer = Consumer::connect(&secret, "eh1", "cg1").await.unwrap();
    let mut events = consumer.read("0", EventPosition::latest()).await.unwrap();
    let explained = async {
        while !serving.log().contains("waiting at sequence number 0: it has had every event") {
            let _ = tokio::time::timeout(std::time::Duration::from_millis(10), events.next()).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), explained).await.unwrap();

    let log = serving.log();
    let refusals: Vec<_> = log.lines().filter(|line| line.contains("refused")).collect();
    assert!(
        matches!(refusals[..], [only] if only.contains("ordres") && only.contains("Hubs in this namespace: eh1")),
        "{log}"
    );
    assert!(!log.contains("TopSecret") && !log.contains("sig="), "{log}");
}
