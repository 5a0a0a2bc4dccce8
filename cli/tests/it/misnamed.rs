//! An application with names of its own built in is told which setting it needs.
#![cfg(unix)]

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use hubsim_client::BlobStore;
use tokio::process::Command;

use crate::process::hubsim;

const HUBSIM: &str = env!("CARGO_BIN_EXE_hubsim");
const DRILL: &[&str] = &["drill", "run", "upgrade", "--json"];
const PROFILE: &[&str] = &["profile", "run", "mine.toml"];

/// All that the run printed. `application` is a line for the shell.
async fn fails(directory: &Path, command: &[&str], application: &str) -> String {
    let profile = "hubs.in.partitions = 1\nproducers.devices.backlog = 10\nprocessors.mine = {}";
    std::fs::write(directory.join("mine.toml"), profile).unwrap();
    let mut run = Command::from(hubsim());
    run.args(command).args(["--", "sh", "-c", application]).current_dir(directory).stdin(Stdio::null());
    let output = run.kill_on_drop(true).output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    said
}

/// It stays up after the refusal, as an SDK does.
async fn reading(command: &[&str], what: &str) -> String {
    let line =
        format!("'{HUBSIM}' tail {what} --connection-string \"$EVENTHUB_CONNECTION_STRING\"; sleep 600");
    fails(tempfile::tempdir().unwrap().path(), command, &line).await
}

/// Asks for ownership records in the container `leases` on the application's behalf, as a processor first does.
async fn using_leases(command: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let ask = async {
        let store = loop {
            match std::fs::read_to_string(directory.path().join("store")) {
                Ok(text) => break BlobStore::new(text.trim(), "leases").unwrap(),
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        };
        store.list_blobs("localhost/in/mine/ownership/").await.unwrap_err();
        std::future::pending().await
    };
    tokio::select! {
        said = fails(directory.path(), command, "echo $BLOB_CONNECTION_STRING > new; mv new store; sleep 600") => said,
        never = ask => never,
    }
}

async fn assert_advice(command: &[&str], advice: [&str; 3]) {
    let said = tokio::join!(
        reading(command, "orders"),
        reading(command, "$EVENTHUB_NAME --group billing"),
        using_leases(command)
    );
    for (said, advice) in <[String; 3]>::from(said).iter().zip(advice) {
        assert!(said.contains(advice), "{advice}: {said}");
    }
}

#[tokio::test]
async fn drills_name_the_flag_to_add_and_profiles_the_key_to_set() {
    let container = "no Blob container 'leases'; known: checkpoints; name its container with --container";
    tokio::join!(
        assert_advice(DRILL, ["add --hub 'orders'", "add --group 'billing'", container]),
        assert_advice(
            PROFILE,
            ["set hubs.in.name", "set processors.mine.group", "set processors.mine.container"]
        )
    );
}

#[tokio::test]
async fn a_profile_makes_the_container_that_it_is_told_of() {
    let list = "checkpoints list --container leases --store \"$BLOB_CONNECTION_STRING\"";
    let line = format!("'{HUBSIM}' {list} && echo found $BLOB_CONTAINER; exit 3");
    let command = [PROFILE, &["--set", "processors.mine.container=leases"]].concat();
    let said = fails(tempfile::tempdir().unwrap().path(), &command, &line).await;
    assert!(said.contains("| found leases"), "{said}");
}
