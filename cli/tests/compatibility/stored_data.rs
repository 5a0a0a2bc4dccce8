//! What each release wrote must open whole in this build.

use std::fs;

use hubsim_scenarios::Drill;
use serde_json::{Value, json};

use crate::observe;
use crate::process::{Serving, hubsim, run};
use crate::release::Release;

/// Where `found` lacks or contradicts what was recorded. An object may have gained fields since.
pub fn differences(at: &str, recorded: &Value, found: &Value) -> Vec<String> {
    let inside =
        |key: &dyn std::fmt::Display, recorded, found| differences(&format!("{at}/{key}"), recorded, found);
    match (recorded, found) {
        (Value::Object(recorded), Value::Object(found)) => (recorded.iter())
            .flat_map(|(key, old)| {
                found.get(key).map_or(vec![format!("{at}/{key} is gone")], |new| inside(key, old, new))
            })
            .collect(),
        (Value::Array(recorded), Value::Array(found)) if recorded.len() == found.len() => recorded
            .iter()
            .zip(found)
            .enumerate()
            .flat_map(|(index, (old, new))| inside(&index, old, new))
            .collect(),
        _ if recorded == found => Vec::new(),
        _ => vec![format!("{at} was {recorded}, and is {found}")],
    }
}

#[track_caller]
fn assert_as_recorded(release: &Release, part: &str, found: &Value) {
    let differences = differences(part, &release.expected()[part], found);
    assert!(differences.is_empty(), "{}:\n{}", release.directory.display(), differences.join("\n"));
}

#[tokio::test]
async fn everything_that_a_release_stored_reads_back_and_takes_writes() {
    for release in Release::all() {
        let serving = release.serve();
        assert_as_recorded(&release, "emulator", &observe::emulator(&serving).await);
        assert_as_recorded(&release, "files", &observe::files(&release, &serving).await);
        assert_as_recorded(&release, "writes", &observe::writes(&serving).await);
    }
}

#[tokio::test]
async fn it_still_does_after_a_restart_and_fifty_years_on() {
    for release in Release::all() {
        let mut serving = release.serve();
        for namespace in serving.json("namespace list").as_array().unwrap() {
            serving
                .says(&format!("clock advance 50years --namespace {}", namespace["name"].as_str().unwrap()));
        }
        assert_eq!(serving.terminate(), Some(0));
        assert_as_recorded(&release, "emulator", &observe::emulator(&release.serve()).await);
    }
}

#[tokio::test]
async fn the_comparison_notices_one_lost_event() {
    let release = Release::first();
    // The first partition of `orders`. A kill ended its writing, so a short last record is taken to be torn.
    let chunks = fs::read_dir(release.path("data/chunks/2/0")).unwrap().map(|entry| entry.unwrap().path());
    let newest = chunks.filter(|path| path.extension().unwrap() == "chunk").max().unwrap();
    let bytes = fs::read(&newest).unwrap();
    fs::write(&newest, &bytes[..bytes.len() - 1]).unwrap();
    let found = observe::emulator(&release.serve()).await;
    let differences = differences("", &release.expected()["emulator"], &found).join("\n");
    assert!(differences.contains("/partitions/0/content was"), "{differences}");
}

#[test]
fn only_a_gained_field_is_no_difference() {
    let count = |found| differences("", &json!({ "a": [1, { "b": null }] }), &found).len();
    assert_eq!(count(json!({ "a": [1, { "b": null, "c": 2 }], "d": 3 })), 0);
    assert_eq!(
        [json!({ "a": [1, {}] }), json!({ "a": [2, { "b": null }] }), json!({ "a": [1] })].map(count),
        [1; 3]
    );
}

#[test]
fn files_that_use_every_key_of_a_release_still_load() {
    for release in Release::all() {
        assert_eq!(Drill::from_file(release.directory.join("drill.toml")).unwrap().name(), "everything");
        let ran =
            run(hubsim().args(["profile", "run", "--dry-run"]).arg(release.directory.join("profile.toml")));
        assert_eq!(ran.status, 0, "{ran:?}");

        let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(release.path("cert.pem"), own.cert.pem()).unwrap();
        fs::write(release.path("key.pem"), own.signing_key.serialize_pem()).unwrap();
        // A namespace's own port cannot be 0.
        let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let config = fs::read_to_string(release.directory.join("Config.json")).unwrap();
        fs::write(release.path("Config.json"), config.replace("5673", &free.to_string())).unwrap();
        let serving = Serving::by(hubsim().arg("--config").arg(release.path("Config.json")));
        // A key that is no longer known is only warned of.
        assert!(!serving.log().to_lowercase().contains("warn"), "{}", serving.log());
        assert_eq!(serving.json("hub show orders --admin-key admin=secret")["retention"], "1h");
    }
}
