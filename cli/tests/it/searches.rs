//! `drill run all` and `drill explore`.
#![cfg(unix)]

use serde_json::{Value, json};

use crate::drilling::*;
use crate::process::{hubsim, run};

fn read(directory: &tempfile::TempDir, name: &str) -> String {
    std::fs::read_to_string(directory.path().join(name)).unwrap()
}

#[test]
fn all_has_one_table_one_page_and_a_case_for_each_drill() {
    let out = tempfile::tempdir().unwrap();
    let ran = run(hubsim().args(["drill", "run", "all", "--generation", "js-6", "--report"]).arg(out.path()));
    let suite: Value = serde_json::from_str(&read(&out, "report.json")).unwrap();
    let drills = suite["drills"].as_array().unwrap();
    let verdict = |name: &str| &drills.iter().find(|it| it["drill"] == name).unwrap()["verdict"];
    assert_eq!([&suite["verdict"], verdict("forced-failover"), verdict("crash")], ["fail", "fail", "pass"]);
    assert!(ran.status == 1 && ran.out.starts_with("FAIL  all, evidence: processed"), "{ran:?}");
    assert!(ran.err.contains(&format!("[1/{}] crash: pass", drills.len())), "{ran:?}");
    assert!(ran.out.contains("long-promotion    left out"), "{ran:?}");
    assert_eq!(read(&out, "junit.xml").matches("<testcase ").count(), drills.len());
    assert_eq!(read(&out, "report.html").matches("<details class=\"drill\"").count(), drills.len());
}

#[test]
fn an_interrupted_all_does_not_pass() {
    let (status, out) = interrupted_at(hubsim().args(["drill", "run", "all"]), "crash: pass");
    assert!(status == Some(1) && out.starts_with("INCONCLUSIVE"), "{out}");
}

#[test]
fn a_search_finds_a_short_drill_that_fails_by_itself_and_that_a_sound_consumer_passes() {
    let out = tempfile::tempdir().unwrap();
    let ran = run(hubsim().args(["drill", "explore", "--generation", "js-6", "--report"]).arg(out.path()));
    assert!(ran.status == 1 && ran.out.starts_with("FAIL  explore"), "{ran:?}");
    let found = read(&out, "found.toml");
    assert!(
        found.contains("forced = true") && found.lines().filter(|it| it.starts_with("  ")).count() <= 12,
        "{found}"
    );
    let status = |generation| drill_by(hubsim(), &found, &["--generation", generation]).status;
    assert_eq!([status("js-6"), status("resilient")], [1, 0], "{found}");
}

#[test]
fn a_search_that_finds_nothing_says_what_it_covered() {
    let out = tempfile::tempdir().unwrap();
    let ran = run(hubsim().args(["--json", "drill", "explore", "--time", "1s", "--report"]).arg(out.path()));
    let search: Value = serde_json::from_str(&ran.out).unwrap();
    has(&search, json!({ "verdict": "pass", "found": null, "inconclusive": 0 }));
    assert!(ran.status == 0 && search["covered"].as_object().unwrap().len() >= 4, "{ran:?}");
    assert!(!out.path().join("found.toml").exists());
}

#[test]
fn an_interrupted_search_keeps_the_shortest_failure_so_far() {
    let out = tempfile::tempdir().unwrap();
    let mut command = hubsim();
    command.args(["drill", "explore", "--generation", "js-6", "--report"]).arg(out.path());
    assert_eq!(interrupted_at(&mut command, "it still fails with").0, Some(1));
    assert_eq!(drill_by(hubsim(), &read(&out, "found.toml"), &["--generation", "js-6"]).status, 1);
}
