//! Profiles, run as a user runs them. Nothing here depends on how fast the machine is: a loaded one can make a
//! paced run inconclusive, so those are judged by their counts.

use std::path::Path;
use std::process::Stdio;

use hubsim_client::{Consumer, EventPosition, Producer, ReadOptions};
use hubsim_emulator::{Emulator, NewHub};
use serde_json::{Value, json};
use tokio::process::Command;

const HUBSIM: &str = env!("CARGO_BIN_EXE_hubsim");

struct Done {
    status: i32,
    out: String,
    err: String,
}

impl Done {
    fn report(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no report: {}", self.err))
    }

    fn run(&self, cell: usize) -> Value {
        self.report()["cells"][cell]["runs"][0].clone()
    }
}

async fn hubsim(directory: &Path, arguments: &[&str]) -> Done {
    let mut command = Command::new(HUBSIM);
    command.arg("profile").args(arguments).current_dir(directory).stdin(Stdio::null());
    command.env_remove("HUBSIM_PROFILE_CONNECTION_STRING").env_remove("HUBSIM_NAMESPACE");
    let output = command.kill_on_drop(true).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Done { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

async fn run_in(directory: &Path, profile: &str, flags: &[&str]) -> Done {
    std::fs::write(directory.join("mine.toml"), format!("patience = '5m'\n{profile}")).unwrap();
    hubsim(directory, &[&["run", "mine.toml", "--json"], flags].concat()).await
}

async fn run(profile: &str, flags: &[&str]) -> Done {
    run_in(tempfile::tempdir().unwrap().path(), profile, flags).await
}

fn counts(check: &Value) -> [u64; 4] {
    ["missing", "unread", "repeated", "reordered"].map(|key| check[key].as_u64().unwrap())
}

#[tokio::test]
async fn a_planted_slow_consumer_fails_its_threshold_and_is_named() {
    // Its waits alone come to 5 s, and with only a backlog there is no schedule for the generator to miss.
    let profile = "hubs.in.partitions = 1\nproducers.devices = { devices = 1, backlog = 50 }\n\
        processors = { quick = {}, slow = { wait = '100ms', batch = 10 } }\nthresholds.max_drain = '2s'";
    let done = run(profile, &[]).await;
    let run = done.run(0);
    assert_eq!((done.status, &run["verdict"]), (1, &json!("fail")));
    assert!(run["reasons"][0].as_str().unwrap().starts_with("max_drain"), "{run}");
    assert_eq!(
        (&run["bottleneck"]["part"], &run["bottleneck"]["limit"]),
        (&json!("processor slow"), &json!("wait"))
    );
    assert_eq!(counts(&run["processors"][1]), [0; 4]);
}

#[tokio::test]
async fn every_event_arrives_in_order_through_processes_instances_and_a_chain_of_hubs() {
    let profile = "duration = '1s'\nhubs = { a.partitions = 4, b.partitions = 3, c.partitions = 2 }\n\
        producers.devices = { hub = 'a', devices = 20, rate = 10, backlog = 130, processes = 2, sizes = [10, 600] }\n\
        [processors.first]\nhub = 'a'\ninstances = 2\nwork = '10us'\ncheckpoint_interval = '0s'\n\
        forward.b.route = 'key'\nendpoints.queue = { count = 3, latency = '1ms' }\n\
        [processors.second]\nhub = 'b'\nbatch_wait = '5ms'\nforward.c.route = 'modulus'";
    let run = run(profile, &[]).await.run(0);
    for processor in run["processors"].as_array().unwrap() {
        assert_eq!((&processor["events"], counts(processor)), (&json!(330), [0; 4]));
        assert!(processor["latency_ms"]["p50"].as_f64().unwrap() >= 2.0, "the round trip was not added");
    }
    assert!(run["processors"][0]["time"]["checkpointing"].as_f64().unwrap() > 0.0);
    let spread =
        |hub: usize| serde_json::from_value::<Vec<u64>>(run["hubs"][hub]["partitions"].clone()).unwrap();
    assert_eq!(spread(2), [spread(1)[0] + spread(1)[2], spread(1)[1]]);
    assert_eq!((spread(2).iter().sum::<u64>(), counts(&run["hubs"][2]["check"])), (330, [0; 4]));
    let parts = run["parts"].as_array().unwrap();
    assert_eq!(
        parts.iter().map(|part| part["processes"].as_u64().unwrap()).collect::<Vec<_>>(),
        [1, 1, 2, 2, 1, 1]
    );
    assert!(parts.iter().all(|part| part["peak_megabytes"].as_f64().unwrap() > 0.0));
}

#[tokio::test]
async fn the_classic_hash_puts_9_6_6_and_11_of_32_source_partitions_on_each_target() {
    let flags = [
        "run",
        "partition-skew",
        "--json",
        "--set",
        "partition_hash=classic",
        "--set",
        "producers.devices.backlog=320",
    ];
    let done = hubsim(Path::new("."), &flags).await;
    assert_eq!(done.status, 0, "{}", done.err);
    assert_eq!(done.run(0)["hubs"][0]["partitions"], json!([80, 80, 80, 80]));
    assert_eq!(done.run(1)["hubs"][0]["partitions"], json!([90, 60, 60, 110]));
}

#[tokio::test]
async fn a_stall_counts_against_every_event_that_was_due_during_it() {
    // One send in flight, of one event, takes 100 ms, so the twentieth goes at least 1.7 s after it was due.
    let profile = "duration = '200ms'\nround_trip = '100ms'\nhubs.in.partitions = 1\n\
        producers.devices = { devices = 1, rate = 100, batch = 1 }\nprocessors.reader = {}";
    let run = run(profile, &[]).await.run(0);
    assert!(run["processors"][0]["latency_ms"]["max"].as_f64().unwrap() > 1700.0, "{run}");
    assert_ne!(run["bottleneck"]["part"], "processor reader");
}

#[tokio::test]
async fn a_generator_that_cannot_keep_up_says_so() {
    let profile = "duration = '500ms'\nround_trip = '0s'\nhubs.in.partitions = 4\n\
        producers.devices = { devices = 20_000, rate = 250, sizes = [1] }\nprocessors.reader = {}";
    let done = run(profile, &["--set", "patience=1s"]).await;
    let run = done.run(0);
    assert_eq!(
        (done.status, &run["verdict"], &run["bottleneck"]["part"]),
        (1, &json!("inconclusive"), &json!("load generator"))
    );
}

#[tokio::test]
async fn what_a_forced_failover_cut_is_lost_and_not_missing() {
    let profile = "duration = '3s'\nreplication.delay = '20s'\nfailover = { at = '1500ms', forced = true }\n\
        hubs.in.partitions = 2\nproducers.devices = { devices = 4, rate = 25, backlog = 40 }\nprocessors.reader = {}";
    let run = run(profile, &[]).await.run(0);
    let (hub, lost) = (&run["hubs"][0], run["hubs"][0]["lost"].as_u64().unwrap());
    assert!(lost > 0, "{run}");
    assert_eq!((counts(&hub["check"])[0], counts(&run["processors"][0])[0]), (0, 0), "{run}");
}

const FOR_A_COMMAND: &str = "hubs.in.partitions = 2\nproducers.devices.backlog = 200\nprocessors.mine = {}";

#[cfg(unix)]
#[tokio::test]
async fn a_user_s_command_is_measured_and_caught_skipping() {
    let tail = |from: &str| {
        let flags = "--connection-string \"$EVENTHUB_CONNECTION_STRING\" --group $EVENTHUB_CONSUMER_GROUP";
        format!("mine='{HUBSIM}' tail $EVENTHUB_NAME {flags} --from {from}; true")
    };
    let done = run(FOR_A_COMMAND, &["--app", &tail("earliest")]).await;
    let (processor, part) = (&done.run(0)["processors"][0], &done.run(0)["parts"][3]);
    assert_eq!(
        (done.status, &processor["events"], &processor["evidence"]),
        (0, &json!(200), &json!("delivered"))
    );
    assert_eq!((&part["name"], &part["processes"]), (&json!("processor mine"), &json!(2)));

    let done = run(FOR_A_COMMAND, &["--app", &tail("latest")]).await;
    assert_eq!((done.status, &done.run(0)["reasons"]), (1, &json!(["processor mine: 200 missing"])));
}

#[cfg(unix)]
#[tokio::test]
async fn a_command_s_markers_show_what_its_handler_dropped() {
    let marking = |filter: &str| {
        let flags = "--connection-string \"$EVENTHUB_CONNECTION_STRING\" --group mine --from earliest";
        let field = |name| format!(r#"{name}=${{line#*\"{name}\":\"}}; {name}=${{{name}%%\"*}}"#);
        let (partition, offset) = (field("partition"), field("offset"));
        format!(
            "mine='{HUBSIM}' --json tail in {flags} | {{ n=0; while read -r line; do n=$((n+1)); {partition}; {offset}; \
             {filter} echo HUBSIM processed $partition $offset; done; }}"
        )
    };
    let done = run(FOR_A_COMMAND, &["--app", &marking(""), "--set", "round_trip=1ms"]).await;
    let processor = &done.run(0)["processors"][0];
    assert_eq!(
        (done.status, &processor["events"], &processor["evidence"]),
        (0, &json!(200), &json!("processed"))
    );
    assert_eq!(done.report()["set"], json!(["round_trip=1ms"]));

    let done = run(FOR_A_COMMAND, &["--app", &marking("[ $n = 1 ] ||")]).await;
    assert_eq!((done.status, &done.run(0)["reasons"]), (1, &json!(["processor mine: 1 missing"])));
    assert!(done.run(0)["advice"][0].as_str().unwrap().contains("a handler that drops events"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_command_that_crashes_ends_the_run_with_its_last_words() {
    let flags = [
        "--set",
        "processors.mine.env.PLACE=at ${EVENTHUB_NAME}",
        "--",
        "sh",
        "-c",
        "echo $PLACE $HUBSIM_BATCH AccountKey=s3cret; exit 3",
    ];
    let done = run(FOR_A_COMMAND, &flags).await;
    assert_eq!(done.status, 1);
    assert!(
        done.err.contains("processor mine ended early (exit status: 3)\n  | at in 100 AccountKey=(hidden)"),
        "{}",
        done.err
    );
}

/// Sweeps three cells with a command that reads in the first, and does `second` in the next.
#[cfg(unix)]
async fn sweep_until(second: &str, interrupt: bool) {
    let directory = tempfile::tempdir().unwrap();
    let profile = format!("patience = '5m'\n{FOR_A_COMMAND}\n[[sweep]]\n'processors.mine.batch' = [1, 2, 3]");
    std::fs::write(directory.path().join("mine.toml"), profile).unwrap();
    let flags = "--connection-string \"$EVENTHUB_CONNECTION_STRING\" --group $EVENTHUB_CONSUMER_GROUP";
    let app = format!(
        "mine=if [ $HUBSIM_BATCH = 2 ]; then {second}; fi; '{HUBSIM}' tail $EVENTHUB_NAME {flags} --from earliest"
    );
    let mut command = Command::from(crate::process::hubsim());
    command.args(["profile", "run", "mine.toml", "--report", "out", "--app", &app]).current_dir(&directory);
    let mut running =
        command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    if interrupt {
        while !directory.path().join("reached").exists() {
            assert_eq!(running.try_wait().unwrap(), None);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        let id = running.id().unwrap().to_string();
        Command::new("sh").args(["-c", "kill -INT \"$0\"", &id]).status().await.unwrap();
    }
    let ended = running.wait_with_output().await.unwrap();

    let read = |name: &str| std::fs::read_to_string(directory.path().join("out").join(name)).unwrap();
    let report: Value = serde_json::from_str(&read("mine.json")).unwrap();
    assert_eq!(
        (ended.status.code(), &report["verdict"], &report["passed"]),
        (Some(1), &json!("inconclusive"), &json!(false))
    );
    let runs = report["cells"].as_array().unwrap().iter().map(|cell| cell["runs"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(runs), [1, 0, 0]);
    assert_eq!(report["cells"][0]["runs"][0]["processors"][0]["events"], 200);
    let cause = if interrupt { "the profile was interrupted" } else { "processor mine ended early" };
    for text in
        [report["unfinished"].to_string(), String::from_utf8(ended.stdout).unwrap(), read("mine.html")]
    {
        assert!(text.contains(&format!("1 of 3 runs finished: {cause}")), "{text}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_sweep_that_is_interrupted_reports_the_runs_that_finished() {
    sweep_until("touch reached; exec sleep 300", true).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_sweep_in_which_a_run_breaks_reports_the_runs_that_finished() {
    sweep_until("exit 3", false).await;
}

#[tokio::test]
async fn another_namespace_gets_nothing_without_leave_and_is_only_read_when_read_only() {
    let emulator =
        Emulator::builder().hub_with(NewHub::new("real", 3).group("reader")).start().await.unwrap();
    let text = emulator.connection_string();
    Producer::connect(text, "real").await.unwrap().send_all(Default::default(), ["old"; 7]).await.unwrap();
    let stored = async || emulator.admin().hub("real").await.unwrap().events();
    let profile = "hubs.in = { partitions = 8, name = 'real' }\nprocessors.reader.instances = 2\n\
        producers.devices = { devices = 5, events = 60, processes = 2, iot_hub = true, body = 'hello' }";

    let done = run(profile, &["--connection-string", text]).await;
    assert_eq!((done.status, stored().await), (2, 7));
    assert!(done.err.contains("sending 60 events") && !done.err.contains("SAS_KEY_VALUE"), "{}", done.err);

    let done = run(profile, &["--connection-string", text, "--yes"]).await;
    assert_eq!((done.status, &done.run(0)["processors"][0]["events"], stored().await), (0, &json!(60), 67));
    assert!(!done.out.contains("SAS_KEY_VALUE"));

    let done = run(profile, &["--connection-string", text, "--read-only"]).await;
    let processor = &done.run(0)["processors"][0];
    assert_eq!(
        (done.status, &processor["backlog"], &processor["events"], stored().await),
        (0, &json!(67), &json!(67), 67)
    );

    let consumer = Consumer::connect(text, "real", "$Default").await.unwrap();
    let mut events = consumer.read_all(EventPosition::earliest(), ReadOptions::default()).await.unwrap();
    let event = loop {
        let (_, event) = events.next().await.unwrap().unwrap();
        if event.body() == "hello" {
            break event;
        }
    };
    assert_eq!(event.system_property("iothub-connection-device-id").unwrap().as_str(), event.partition_key());
}

#[tokio::test]
async fn reports_are_written_with_the_user_s_text_as_text_and_can_be_compared() {
    let directory = tempfile::tempdir().unwrap();
    let profile = format!("about = '<script>alert(1)</script>'\n{FOR_A_COMMAND}");
    for (report, flags) in [("a", "processors.mine.wait=0s"), ("b", "producers.devices.backlog=100")] {
        let done =
            run_in(directory.path(), &profile, &["--report", report, "--repeat", "3", "--set", flags]).await;
        assert_eq!(done.status, 0, "{}", done.err);
    }
    let page = std::fs::read_to_string(directory.path().join("a/mine.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && page.contains("<svg"));

    let compared =
        hubsim(directory.path(), &["compare", "a/mine.json", "b/mine.json", "--json"]).await.report();
    let backlog = compared["differences"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["metric"] == "peak_backlog")
        .unwrap();
    assert_eq!((&backlog["change_percent"], &backlog["judgement"]), (&json!(-50.0), &json!("better")));

    let done = hubsim(directory.path(), &["compare", "a/mine.json", "mine.toml"]).await;
    assert!(done.status == 2 && done.err.contains("mine.toml: this is not the JSON"), "{}", done.err);
}

#[tokio::test]
async fn a_profile_that_cannot_work_is_a_usage_error() {
    let done = run("hubs.in.partitions = 0", &[]).await;
    assert!(
        done.status == 2 && done.err.contains("`hubs.in.partitions` must be from 1 to 1024"),
        "{}",
        done.err
    );
}
