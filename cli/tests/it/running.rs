//! hubsim as a part of something else: around a command, under a test runner, and in a container.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tempfile::TempDir;

use crate::process::{Serving, hubsim, run};

const BINARY: &str = env!("CARGO_BIN_EXE_hubsim");

#[test]
fn run_leads_its_command_to_an_emulator_and_ends_with_its_status() {
    let ran =
        run(hubsim().args(["run", "--hub", "orders:3", "--key", "k=secret", "--", BINARY, "hub", "list"]));
    assert!(ran.status == 0 && ran.out.contains("orders") && ran.err.is_empty(), "{ran:?}");
    assert_eq!(run(hubsim().args(["run", "--", BINARY, "--no-such-flag"])).status, 2);
    let ran = run(hubsim().args(["run", "--", "no-such-program"]));
    assert!(ran.status == 127 && ran.err.contains("`no-such-program` could not be started"), "{ran:?}");
}

#[test]
#[cfg(unix)]
fn run_replaces_a_real_connection_string_passes_sigterm_on_and_leaves_nothing() {
    let temporary = TempDir::new().unwrap();
    let script = r#"echo "$ORDERS $EVENTHUB_NAME $EVENTHUB_CONSUMER_GROUP"; exec sleep 60"#;
    let mut command = hubsim();
    command
        .env("ORDERS", "Endpoint=sb://shop.servicebus.windows.net/;SharedAccessKeyName=a;SharedAccessKey=b");
    command.env("TMPDIR", temporary.path()).args([
        "run",
        "--hub",
        "orders:1:billing;audit",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(line.starts_with("Endpoint=sb://localhost:") && line.ends_with(" orders billing"), "{line}");
    assert_eq!(crate::process::terminate(&mut process), Some(143));
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn it_can_end_with_its_input_and_then_leaves_nothing() {
    let temporary = TempDir::new().unwrap();
    let mut command = hubsim();
    command.envs(["TMPDIR", "TMP"].map(|name| (name, temporary.path()))).args([
        "--ports",
        "auto",
        "--json",
        "--stop-on-eof",
    ]);
    let mut process =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 1);
    // This closes its input first.
    assert!(process.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn a_namespace_is_made_from_a_config_file_whole_or_not_at_all() {
    let serving = Serving::start(&[]);
    let make = |name: &str, sku: &str| {
        let hubs = r#"[{"Name": "orders", "PartitionCount": 40, "ConsumerGroups": ["billing"]}]"#;
        let namespace =
            format!(r#"{{"Entities": {hubs}, "Sku": "{sku}", "GeoReplication": {{"Regions": ["a", "b"]}}}}"#);
        let file = serving.scratch.path().join("Config.json");
        std::fs::write(&file, format!(r#"{{"UserConfig": {{"NamespaceConfig": [{namespace}]}}}}"#)).unwrap();
        run(hubsim().args(["namespace", "create", name, "--admin", serving.admin_url(), "--from"]).arg(file))
            .status
    };
    assert_eq!((make("whole", "Premium"), make("too-large", "Standard")), (0, 1));
    assert_eq!(serving.json("hub show orders --namespace whole")["groups"][1], "billing");
    assert_eq!(serving.json("geo status --namespace whole")["enabled"], true);
    assert!(!serving.says("namespace list").contains("too-large"));
}

#[test]
fn a_command_beside_an_emulator_finds_its_port_and_its_key_in_the_ready_file() {
    let serving = Serving::start(&["--key", "admin=secret"]);
    let ran = run(hubsim()
        .env("HUBSIM_READY_FILE", serving.scratch.path().join("ready.json"))
        .args(["send", "eh1", "x"]));
    assert_eq!(ran.status, 0, "{ran:?}");
}

#[test]
fn the_variables_that_kubernetes_makes_for_services_are_passed_over() {
    let names = ["HUBSIM_KAFKA_PORT", "HUBSIM_BLOB_PORT", "EMULATOR_HTTP_PORT", "HUBSIM_AUTH_PORT"];
    let serving = Serving::by(hubsim().envs(names.map(|name| (name, "tcp://10.0.0.7:9092"))));
    assert!(serving.ready["kafka"].is_string());
}
