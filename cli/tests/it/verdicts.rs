//! Verdicts on a consumer's own markers, its crashes and its surroundings.
#![cfg(unix)]

use serde_json::{Value, json};

use crate::drilling::*;
use crate::process::hubsim;

#[test]
fn the_first_line_names_the_level_and_a_demanded_one_is_enforced() {
    let first_line = |application: &str| {
        let ran = drill_by(hubsim(), ONE_SEND, &["--app", &format!("new={application}")]);
        ran.out.lines().next().unwrap().to_owned()
    };
    assert_eq!(first_line(&sound()), "PASS  mine, evidence: processed");
    assert!(
        first_line(&handling(":"))
            .starts_with("PASS  mine, evidence: delivered. The handler was not observed")
    );

    let demanded = report(ONE_SEND, &handling(":"), &["--evidence", "processed", "--patience", "5s"]);
    has(&demanded, json!({ "verdict": "fail", "evidence": "processed", "stalled": 20 }));
    says(&demanded, "printed no marker");
}

#[test]
fn a_dropped_last_event_is_pushed_into_view() {
    let drops_the_last = handling("case $id in *0000000019) ;; *) echo HUBSIM processed $id ;; esac");
    has(
        &report(ONE_SEND, &drops_the_last, &["--patience", "20s"]),
        json!({ "verdict": "fail", "skipped": 1 }),
    );
}

#[test]
fn a_handler_that_is_slower_than_the_drills_patience_has_not_stalled() {
    let slow = handling("sleep 0.6; echo HUBSIM processed $id");
    has(&report(ONE_SEND, &slow, &["--patience", "10s"]), json!({ "verdict": "pass", "stalled": 0 }));
}

#[test]
fn a_silent_new_version_is_judged_by_what_it_was_sent() {
    let old = format!("old={}", sound());
    has(
        &report(TWO_VERSIONS, &handling(":"), &["--app", &old]),
        json!({ "verdict": "pass", "evidence": "delivered" }),
    );
}

#[test]
fn every_form_of_an_id_in_the_bodies_names_its_event() {
    let bodies = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&bodies, "<{{id}}> {{key}}\n<{{uuid}}>\n<{{ number }}>\n").unwrap();
    let application = handling("id=${line#*<}; echo HUBSIM processed ${id%%>*}");
    let report = report(ONE_SEND, &application, &["--bodies", bodies.path().to_str().unwrap()]);
    has(&report, json!({ "verdict": "pass", "evidence": "processed", "repeated": 0 }));
}

#[test]
fn a_crash_is_restarted_and_one_that_recurs_fails_with_its_event() {
    let once = handling(
        "[ $n = 5 ] && mkdir $HUBSIM_SCRATCH/crashed 2>&- && kill -KILL 0; echo HUBSIM processed $id",
    );
    has(&report(ONE_SEND, &once, &[]), json!({ "verdict": "pass", "crashes": 1 }));

    let one_partition = format!("partitions = 1\n{ONE_SEND}");
    let always =
        report(&one_partition, &handling("[ $n = 5 ] && kill -KILL 0; echo HUBSIM processed $id"), &[]);
    has(&always, json!({ "verdict": "fail" }));
    says(&always, "keeps crashing (signal: 9 (SIGKILL)) at event 4 of partition 0");
}

#[test]
fn a_failed_run_step_fails() {
    let failed =
        report("steps = [{ start = 'new' }, { send = 1 }, { run = 'echo no rows; false' }]", &sound(), &[]);
    has(&failed, json!({ "verdict": "fail" }));
    says(&failed, "no rows");
}

#[test]
fn events_of_another_sender_are_foreign() {
    let steps = format!(
        "geo = {{ regions = ['east', 'west'], paused = true }}\n\
         steps = [{{ start = 'new' }}, {{ send = 1 }}, {{ run = \"seq 3 | '{HUBSIM}' send drill\" }}, {{ send = 1 }}, \
         {{ wait = 'read' }}, {{ failover = {{ to = 'west', forced = true }} }}]"
    );
    has(
        &report(&steps, &handling(":"), &[]),
        json!({ "verdict": "pass", "foreign": 3, "phantom": 4, "lost": 4 }),
    );
}

#[test]
fn an_inherited_connection_string_is_replaced_and_secrets_are_hidden() {
    let mut command = hubsim();
    let elsewhere =
        "Endpoint=sb://localhost:1;SharedAccessKeyName=a;SharedAccessKey=0ldk3y;UseDevelopmentEmulator=true";
    command.envs([("ORDERS", elsewhere), ("KEPT", elsewhere), ("DB_PASSWORD", "hunter22")]);
    let application = format!("new=echo $KEPT $DB_PASSWORD; {} >/dev/null", reader("ORDERS"));
    let ran = drill_by(command, ONE_SEND, &["--json", "--keep-env", "KEPT", "--app", &application]);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    has(&report, json!({ "verdict": "pass" }));
    assert!(ran.err.contains("were replaced with the emulator's: ORDERS\n"), "{ran:?}");
    assert_eq!(report["output"][0]["lines"][0], elsewhere.replace("0ldk3y", "(hidden)") + " (hidden)");
}

/// Starts `application` outside the drill's process group, and returns the line that kills it.
#[cfg(target_os = "linux")]
fn detached(application: &str, directory: &std::path::Path) -> [String; 2] {
    let (script, id) = (directory.join("application"), directory.join("id"));
    std::fs::write(&script, format!("echo $$ > '{}'\n{application}", id.display())).unwrap();
    [
        format!("setsid -f sh '{}' >/dev/null 2>&1", script.display()),
        format!("kill -KILL -$(cat '{}')", id.display()),
    ]
}

#[cfg(target_os = "linux")]
#[test]
fn an_application_that_outlives_its_command_is_not_blamed() {
    let directory = tempfile::tempdir().unwrap();
    let [start, kill] = detached(&sound(), directory.path());
    let report = report(TWO_VERSIONS, &format!("{start}; sleep 600"), &[]);
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    has(&report, json!({ "verdict": "inconclusive", "skipped": 0, "stalled": 0 }));
    says(&report, "step 4 (stop old): `old` outlived its command");
}

#[cfg(target_os = "linux")]
#[test]
fn a_service_whose_output_is_not_seen_is_not_asked_for_markers() {
    let directory = tempfile::tempdir().unwrap();
    let [start, stop] = detached(&sound(), directory.path()).map(|line| format!("new={line}"));
    let ran = drill_by(hubsim(), ONE_SEND, &["--app", &start, "--stop", &stop]);
    assert!(ran.out.contains("output was not seen") && !ran.out.contains("HUBSIM processed"), "{ran:?}");
    let demanded =
        drill_by(hubsim(), ONE_SEND, &["--app", &start, "--stop", &stop, "--evidence", "processed"]);
    assert!(demanded.out.starts_with("INCONCLUSIVE"), "{demanded:?}");
}

#[test]
fn a_position_from_an_earlier_run_is_named_and_a_reset_clears_it() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("position").display().to_string();
    std::fs::write(&file, "25").unwrap();
    let application = format!(
        "{}; sleep 600",
        handling(":").replace("--from earliest", &format!("--partition 0 --from $(cat '{file}')"))
    );
    let steps = format!("partitions = 1\n{ONE_SEND}");
    says(&report(&steps, &application, &[]), "a position left from an earlier run");
    has(
        &report(&steps, &application, &["--reset", &format!("echo earliest > '{file}'")]),
        json!({ "verdict": "pass" }),
    );
}
