//! `--compose` and `--image`, with a script in the place of `docker`.
#![cfg(target_os = "linux")]

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::drilling::*;
use crate::process::{hubsim, run};

const PRODUCTION: &str = "Endpoint=sb://localhost:1;SharedAccessKeyName=a;SharedAccessKey=0ldk3y";

struct Engine(TempDir);

impl Engine {
    fn with(files: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
        Self(directory)
    }

    fn drill(&self, steps: &str, flags: &[&str]) -> Command {
        std::fs::write(self.0.path().join("mine.toml"), steps).unwrap();
        let mut command = hubsim();
        command.env("HUBSIM_DOCKER", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/docker-stand-in"));
        command
            .env("ENGINE", self.0.path())
            .env("BUILT_IN", PRODUCTION)
            .env_remove("COMPOSE_FILE")
            .current_dir(&self.0);
        command.args(["--json", "drill", "run", "mine.toml"]).args(flags);
        command
    }

    fn report(&self, steps: &str, flags: &[&str]) -> Value {
        let ran = run(&mut self.drill(steps, flags));
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// How many containers were started, and how many are left.
    fn containers(&self) -> (usize, usize) {
        let log = std::fs::read_to_string(self.0.path().join("log")).unwrap();
        assert!(!log.contains("SharedAccessKey="), "{log}");
        (log.matches("--name").count(), self.0.path().join("containers").read_dir().unwrap().count())
    }
}

#[test]
fn two_tags_are_drilled_and_a_handler_that_drops_events_is_heard() {
    let drops = handling("case $id in *0000000027) ;; *) echo HUBSIM processed $id ;; esac");
    let engine = Engine::with(&[("app:1", &sound()), ("app:2", &sound()), ("app:3", &drops)]);
    let upgrade = |to| engine.report(TWO_VERSIONS, &["--image", "old=app:1", "--image", to]);
    has(&upgrade("app:2"), json!({ "verdict": "pass", "evidence": "processed" }));
    has(&upgrade("app:3"), json!({ "verdict": "fail", "skipped": 1 }));
    assert_eq!(engine.containers(), (4, 0));
}

#[test]
fn a_service_gets_the_drills_string_for_its_own_and_each_instance_is_a_container() {
    let compose = json!({ "name": "shop", "services": { "worker": { "build": ".", "environment": { "ORDERS": PRODUCTION } }, "database": {} } });
    let worker = handling(UPSERT).replace("$EVENTHUB_CONNECTION_STRING", "$ORDERS");
    let engine = Engine::with(&[("compose.yaml", &compose.to_string()), ("worker", &worker)]);
    let steps = "steps = [{ start = 'new' }, { send = 5 }, { wait = 'read' }, { kill = 'new' }, { start = 'new' }, { send = 5 }]";
    let report = engine.report(steps, &["--compose", "worker", "--sink", ROWS]);
    has(&report, json!({ "verdict": "pass", "evidence": "stored" }));
    assert!(
        report["notes"].to_string().contains("replaced with the emulator's: BUILT_IN, ORDERS"),
        "{report:#}"
    );
    assert_eq!(engine.containers(), (2, 0));

    let misspelt = run(&mut engine.drill(steps, &["--compose", "workr"]));
    assert!(misspelt.status != 0 && misspelt.err.contains("`worker`"), "{misspelt:?}");
}

#[test]
fn an_interrupted_drill_leaves_no_container() {
    let engine = Engine::with(&[("app", &sound())]);
    let mut drill =
        engine.drill("steps = [{ start = 'new' }, { send = 1 }, { pause = '10m' }]", &["--image", "app"]);
    assert_eq!(interrupted_at(&mut drill, "[3/3]").0, Some(1));
    assert_eq!(engine.containers(), (1, 0));
}

#[test]
fn an_image_is_pulled_so_that_a_string_built_into_it_is_replaced() {
    let engine = Engine::with(&[("app", &sound().replace("$EVENTHUB_CONNECTION_STRING", "$BUILT_IN"))]);
    has(&engine.report(ONE_SEND, &["--image", "app"]), json!({ "verdict": "pass" }));
    let absent = run(&mut engine.drill(ONE_SEND, &["--image", "absent"]));
    assert!(absent.status == 1 && absent.err.contains("pull access denied for absent"), "{absent:?}");
}

#[test]
fn the_emulator_that_containers_can_reach_takes_only_the_runs_key() {
    let engine = Engine::with(&[("app", &sound())]);
    let list = format!("'{HUBSIM}' hub list");
    let check = format!("{list} && ! HUBSIM_ADMIN_KEY=RootManageSharedAccessKey=SAS_KEY_VALUE {list}");
    let steps = format!("steps = [{{ start = 'new' }}, {{ send = 1 }}, {{ run = {} }}]", json!(check));
    has(&engine.report(&steps, &["--image", "app"]), json!({ "verdict": "pass" }));
}
