//! Drills that users write: their mistakes, their expectations, and runs that cannot be judged.

use std::time::Duration;

#[cfg(unix)]
use hubsim_client::{ClientOptions, Consumer, EventPosition};
use hubsim_emulator::Emulator;
use hubsim_emulator::{GeoSetup, Promotion};
use hubsim_scenarios::{
    Bound, Condition, Drill, DrillConsumer, DrillError, DrillOptions, Expectations, Step, Verdict,
};

use crate::support::{as_generation, failures, outcome, run};

async fn mistake(text: &str) -> String {
    let options = DrillOptions::default().on_progress(|line| panic!("a step began: {line}"));
    let outcome = async { Drill::from_toml("mine", text)?.run(&options).await }.await;
    match outcome {
        Err(DrillError::File(error)) => error.to_string(),
        other => panic!("{text}\ngave {other:?}"),
    }
}

#[tokio::test]
async fn a_mistake_is_reported_before_any_step_with_its_line() {
    for (step, expected) in [
        ("{ sned = 1 }", "did you mean `send`?"),
        ("{ wait = \"chekpoints\" }", "did you mean `checkpoints`?"),
        ("{ start = \"resilent\" }", "did you mean `resilient`?"),
        ("{ failover = { to = \"wset\" } }", "did you mean `west`?"),
        ("{ failover = { to = \"west\", force = true } }", "did you mean `forced`?"),
        ("{ failover = { to = \"east\" } }", "`east` is the primary"),
        ("{ stop = \"old\" }", "`old` is not running"),
        ("{ start = \"new\" }", "already running"),
        ("{ send = 0 }", "sends nothing"),
        ("{ send = 4000000000 }", "at most 10000000 events"),
        ("{ send-to = { partitions = [2], events = 1 } }", "from 0 to 1"),
        ("{ fault = { effect = \"delay\" } }", "needs 'delay'"),
        ("{ expect = { lost = { min = 2, max = 1 } } }", "no count is"),
        ("\"release\"", "not held"),
    ] {
        let text = format!(
            "geo = {{ regions = [\"east\", \"west\"] }}\nsteps = [\n{{ start = \"new\" }},\n{step},\n{{ send = 1 }},\n]"
        );
        let message = mistake(&text).await;
        assert!(message.starts_with("mine, line 4: ") && message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_mistake_in_the_settings_has_its_line_too() {
    for (setting, expected) in [
        ("partitions = 0", "1 to 1024"),
        ("version = 2", "version 1"),
        ("hub = \"no spaces\"", "not a valid"),
        ("policies = { lost-tial = \"naive\" }", "lost-tail"),
        ("consumers = { old = \"legasy\" }", "did you mean `legacy`?"),
        ("env = { HUB = \"${EVENTHUB_NAM}\" }", "did you mean `EVENTHUB_NAME`?"),
        ("env = { HUB = \"$EVENTHUB_NAME\" }", "write ${EVENTHUB_NAME}"),
        ("name = \" \"", "a drill's name cannot be empty"),
    ] {
        let message = mistake(&format!("\n{setting}\nsteps = [{{ start = \"new\" }}, {{ send = 1 }}]")).await;
        assert!(message.starts_with("mine, line 2: ") && message.contains(expected), "{message}");
    }
    assert!(mistake("steps = []").await.contains("nothing to judge"));
}

#[tokio::test]
async fn a_drill_can_be_written_in_rust_and_expect_anything() {
    let new = || "new".to_owned();
    let mut expected = Expectations::default();
    expected.stalled = Some(Bound::Exactly(9));
    let steps =
        [Step::Start(new()), Step::Send(2), Step::Wait(Condition::Read), Step::Kill(new()), Step::Send(3)];
    let drill = Drill::new("left behind").partitions(3).steps(steps);
    assert_eq!(outcome(&drill.run(&DrillOptions::default()).await.unwrap()), "fail: 9 stalled");
    assert_eq!(
        outcome(&drill.expect(expected).run(&DrillOptions::default()).await.unwrap()),
        "pass: 9 stalled"
    );
}

#[tokio::test]
async fn steps_made_in_rust_send_and_fail_over_as_they_say() {
    let mut unreplicated = GeoSetup::new(["east", "west"]);
    unreplicated.paused = true;
    let steps =
        [Step::send_to([0, 2], 4), Step::failover("west", Promotion::Forced), Step::Start("new".into())];
    let drill = Drill::new("cut").partitions(3).geo(unreplicated).steps(steps);
    assert_eq!(outcome(&drill.run(&DrillOptions::default()).await.unwrap()), "pass: 8 lost");
}

#[tokio::test]
async fn steps_that_expect_something_can_fail() {
    let text =
        r#"steps = [{ start = "new" }, { send = 1 }, "send-refused", { expect = { acknowledged = 9 } }]"#;
    let report = run(text, &DrillOptions::default()).await;
    let reasons = [
        "step 3: a send was accepted, where the drill expects a refusal",
        "step 4: 3 acknowledged, where the drill expects 9",
    ];
    assert_eq!((report.verdict, report.reasons), (Verdict::Fail, reasons.map(String::from).into()));
}

#[tokio::test]
async fn a_fault_that_never_strikes_is_no_pass() {
    let text = r#"steps = [{ start = "new" }, { fault = { effect = "busy", chance = 0.0 } }, { send = 1 }]"#;
    let report = run(text, &DrillOptions::default()).await;
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(report.reasons[0].contains("never struck"), "{report}");
}

#[tokio::test]
async fn a_step_that_never_comes_true_says_what_it_waited_for() {
    let text = r#"
        geo = { regions = ["east", "west"], paused = true }
        steps = [{ send = 1 }, { wait = "replication" }, { start = "new" }]"#;
    let report = run(text, &DrillOptions::default().patience(Duration::from_secs(5))).await;
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(
        report.reasons[0].contains("waited 5s for replication to catch up: west lacks 2 events"),
        "{report}"
    );
}

#[tokio::test]
async fn a_consumer_that_is_never_let_in_is_not_judged() {
    let options = as_generation("legacy").policy("old-links", "reject");
    let report = Drill::built_in("planned-failover").unwrap().run(&options).await.unwrap();
    assert_eq!(report.verdict, Verdict::Inconclusive, "{report}");
    assert!(report.reasons[0].starts_with("no reader ever attached on partitions 0, 1"), "{report}");
}

#[tokio::test]
async fn all_policies_shows_which_guess_a_verdict_rests_on() {
    let drill = Drill::built_in("geo-rollout").unwrap();
    let report = drill.run_under_all_policies(&as_generation("python-5.15")).await.unwrap();
    assert_eq!(report.verdict, Verdict::Fail);
    let translated = report.reruns.iter().find(|rerun| rerun.change == "legacy-offset=translate");
    assert_eq!(translated.map(|rerun| rerun.verdict), Some(Verdict::Pass), "{report}");
}

#[tokio::test]
async fn all_policies_fails_on_a_run_that_a_sound_consumer_passes() {
    let (drill, options) = (Drill::built_in("forced-failover").unwrap(), as_generation("global-offset"));
    assert!(drill.run(&options).await.unwrap().passed);
    let report = drill.run_under_all_policies(&options).await.unwrap();
    assert!(report.verdict == Verdict::Fail && report.reasons[0].starts_with("under lost-tail="), "{report}");
}

#[tokio::test]
async fn all_policies_excuses_a_run_that_no_consumer_could_pass() {
    let report =
        Drill::built_in("rollback").unwrap().run_under_all_policies(&DrillOptions::default()).await.unwrap();
    let shut_out = report.reruns.iter().find(|rerun| rerun.change == "old-links=reject").unwrap();
    assert!(report.passed && shut_out.verdict != Verdict::Pass && !shut_out.counts_against, "{report}");
}

#[tokio::test]
async fn a_trap_that_does_not_spring_is_no_pass() {
    let text = r#"
        geo = { regions = ["east", "west"] }
        traps = ["cut-while-running"]
        steps = [{ start = "new" }, { send = 1 }, { failover = { to = "west", forced = true } }]"#;
    let report = run(text, &DrillOptions::default()).await;
    assert!(
        report.verdict == Verdict::Inconclusive && report.reasons[0].contains("did not spring"),
        "{report}"
    );
}

#[cfg(unix)]
#[tokio::test]
async fn dotnets_trial_read_is_no_delivery() {
    let emulator = Emulator::builder().start().await.unwrap();
    let namespace = emulator.admin().create_namespace("mine").await.unwrap();
    let (go, told) = (tempfile::tempdir().unwrap(), std::sync::Arc::new(tokio::sync::Notify::new()));
    let (flag, heard) = (go.path().join("read"), told.clone());
    let options = DrillOptions::default().emulator(emulator.admin().clone()).namespace("mine");
    let options =
        options.evidence(hubsim_scenarios::Evidence::Delivered).variable("FLAG", flag.to_str().unwrap());
    let options = options.on_progress(move |line| {
        if line.contains("run `") {
            heard.notify_one();
        }
    });
    let text = r#"steps = [
        { start = "legacy" }, { send = 5 }, { wait = "checkpoints" }, { stop = "legacy" },
        { run = "until [ -e $FLAG ]; do sleep 0.1; done" }, { start = "legacy" }]"#;
    let trial = async {
        told.notified().await;
        let client = ClientOptions::new(&namespace.connection_string, "drill").unwrap().identifier("SV-1234");
        let consumer = Consumer::open(client, "$Default").await.unwrap();
        consumer.read("0", EventPosition::earliest()).await.unwrap().next().await.unwrap().unwrap();
        std::fs::write(&flag, "").unwrap();
    };
    let (report, ()) = tokio::join!(run(text, &options), trial);
    assert_eq!(outcome(&report), "pass: exact", "{report}");
}

#[tokio::test]
async fn readers_that_see_only_what_is_replicated_have_no_phantoms() {
    let options = as_generation("js-6").policy("visibility", "replicated-only");
    let report = Drill::built_in("forced-failover").unwrap().run(&options).await.unwrap();
    assert!(report.passed && report.counts.lost >= 40 && report.counts.phantom == 0, "{report}");
}

#[tokio::test]
async fn a_drill_leaves_a_running_emulator_as_it_found_it() {
    let emulator = Emulator::builder().hub("drill", 1).start().await.unwrap();
    let options = DrillOptions::default().emulator(emulator.admin().clone());
    let report = Drill::built_in("alias-failover").unwrap().run(&options).await.unwrap();
    assert!(report.passed, "{report}");
    assert_eq!(emulator.admin().namespaces().await.unwrap().len(), 1);
    assert_eq!(emulator.admin().hub("drill").await.unwrap().events(), 0);

    emulator.admin().create_namespace("mine").await.unwrap();
    assert!(Drill::built_in("alias-failover").unwrap().run(&options.namespace("mine")).await.unwrap().passed);
    assert_eq!(emulator.admin().namespaces().await.unwrap().len(), 2);
    assert_eq!(emulator.admin().aliases().await.unwrap(), []);
}

#[tokio::test]
async fn another_store_is_watched_and_never_used_twice() {
    let store = Emulator::builder().start().await.unwrap();
    let options = DrillOptions::default().store(&store.endpoints().blob_connection_string);
    let drill = Drill::built_in("upgrade").unwrap();
    assert_eq!(failures(&drill.run(&options).await.unwrap()), "pass");
    assert!(drill.run(&options).await.unwrap_err().to_string().contains("drill with another container"));
}

#[tokio::test]
async fn reports_keep_text_as_text() {
    let text = "name = \"<b>\\u0007\"\nabout = \"<b>\"\nsteps = [{ start = \"new\" }, { send = 1 }]";
    let report = run(text, &DrillOptions::default().consumer("new", DrillConsumer::command(["<b>"]))).await;
    for page in
        [report.to_html().replace("<b>0", "").replace("<b>Ev", "").replace("<b>As", ""), report.to_junit()]
    {
        assert!(page.contains("&lt;b&gt;") && !page.contains("<b>") && !page.contains('\u{7}'), "{page}");
    }
    assert!(report.to_junit().contains("errors=\"1\""));
}
