//! Verdicts on applications that are made of `hubsim tail` and a shell. Those on real libraries are in the zoo.
#![cfg(unix)]

use std::process::Command;

use serde_json::{Value, json};

use crate::process::{Ran, hubsim, run};

const HUBSIM: &str = env!("CARGO_BIN_EXE_hubsim");
const ONE_SEND: &str = "steps = [{ start = 'new' }, { send = 10 }]";
const TWO_VERSIONS: &str = "steps = [{ start = 'old' }, { send = 10 }, { wait = 'read' }, { stop = 'old' }, { send = 10 }, { start = 'new' }]";

/// Reads from the start, and prints each event as JSON.
fn reader(variable: &str) -> String {
    format!("'{HUBSIM}' --json tail drill --from earliest --connection-string \"${variable}\"")
}

/// Gives `handler` each event's `$id`, and its count in `$n`.
fn handling(handler: &str) -> String {
    let id = r#"id=${line#*hubsim-id\":\"}; id=${id%%\"*}"#;
    format!(
        "{} | {{ n=0; while read -r line; do n=$((n+1)); {id}; {handler}; done; }}",
        reader("EVENTHUB_CONNECTION_STRING")
    )
}

fn sound() -> String {
    handling("echo HUBSIM processed $id")
}

fn drill_by(mut command: Command, steps: &str, flags: &[&str]) -> Ran {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("mine.toml"), steps).unwrap();
    run(command.args(["drill", "run", "mine.toml"]).args(flags).current_dir(&directory))
}

fn report(steps: &str, application: &str, flags: &[&str]) -> Value {
    let ran =
        drill_by(hubsim(), steps, &[&["--json", "--app", &format!("new={application}")], flags].concat());
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(ran.status, i32::from(report["verdict"] != "pass"), "{report:#}");
    report
}

fn has(report: &Value, expected: Value) {
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&report[key], value, "{key} in {report:#}"));
}

fn says(report: &Value, words: &str) {
    assert!(report["reasons"].to_string().contains(words), "{report:#}");
}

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
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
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
