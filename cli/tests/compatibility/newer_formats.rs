//! What a later release wrote is refused, for that reason, and not a byte of it changes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hubsim_client::SledStore;

use crate::process::{Serving, hubsim, run};
use crate::release::Release;

/// A directory's value is `None`.
fn contents(path: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let inside = fs::read_dir(path).into_iter().flatten().flat_map(|entry| contents(&entry.unwrap().path()));
    inside.chain([(path.into(), fs::read(path).ok())]).collect()
}

/// Overwrites one file of the first release, and then tries to use it.
#[track_caller]
fn assert_refused_untouched(file: &str, newer: &str, attempt: impl FnOnce(&Release) -> String) {
    let release = Release::first();
    fs::write(release.path(file), newer).unwrap();
    let before = contents(&release.path(""));
    let refusal = attempt(&release);
    assert!(
        ["format 999", "version 999", "version 1, not 999"].iter().any(|why| refusal.contains(why)),
        "{refusal}"
    );
    assert!(contents(&release.path("")) == before, "the refusal changed a file");
}

fn refusal_of(arguments: &str) -> impl FnOnce(&Release) -> String {
    move |release| {
        let ran = run(hubsim().current_dir(release.path("")).args(arguments.split(' ')));
        assert_ne!(ran.status, 0, "{ran:?}");
        ran.err
    }
}

#[test]
fn a_data_directory() {
    assert_refused_untouched(
        "data/format",
        "hubsim data format 999\n",
        refusal_of("--ports auto --data data"),
    );
}

#[test]
fn a_sled_store() {
    assert_refused_untouched("sled-store/format", "hubsim checkpoint store format 999\n", |release| {
        SledStore::open(release.path("sled-store")).unwrap_err().to_string()
    });
}

#[test]
fn a_backup_of_checkpoints() {
    let serving = Serving::start(&[]);
    let restore =
        format!("checkpoints restore backup.json --apply --container box --admin {}", serving.admin_url());
    let newer = r#"{ "changes": "in another shape", "hubsim_checkpoint_backup": 999 }"#;
    assert_refused_untouched("backup.json", newer, refusal_of(&restore));
}

#[test]
fn a_profile_report() {
    let newer = r#"{ "cells": "in another shape", "version": 999 }"#;
    assert_refused_untouched(
        "newer.json",
        newer,
        refusal_of("profile compare profile-report.json newer.json"),
    );
}

#[test]
fn a_drill_or_a_profile() {
    for command in ["drill run newer.toml", "profile run newer.toml"] {
        assert_refused_untouched("newer.toml", "another_key = true\nversion = 999\n", refusal_of(command));
    }
}
