use std::process::Stdio;
use std::time::Duration;

use hubsim_emulator::{Emulator, Promotion};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

struct Done {
    status: i32,
    out: String,
    err: String,
}

async fn start(partitions: u32) -> Emulator {
    Emulator::builder().hub("eh1", partitions).regions(["east", "west"]).start().await.unwrap()
}

fn spawn(emulator: &Emulator, words: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hubsim"));
    command.args(words.split(' ')).env("HUBSIM_ADMIN", &emulator.endpoints().http);
    command.env_remove("HUBSIM_CONNECTION_STRING").env_remove("HUBSIM_NAMESPACE");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn run(emulator: &Emulator, words: &str, input: &[u8]) -> Done {
    let mut child = spawn(emulator, words);
    // It may stop reading early.
    let _ = child.stdin.take().unwrap().write_all(input).await;
    let output = timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Done { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

async fn events(emulator: &Emulator, flags: &str) -> Vec<Value> {
    let done = run(emulator, &format!("tail eh1 --json {flags}"), b"").await;
    assert_eq!(done.status, 0, "{}", done.err);
    done.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn bodies(emulator: &Emulator, flags: &str) -> Vec<String> {
    events(emulator, flags).await.iter().map(|event| event["body"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn an_event_keeps_its_key_properties_and_device() {
    let emulator = start(4).await;
    let sent = run(&emulator, "send eh1 hello --device sensor-1 --property a=b=c --json", b"").await;
    assert_eq!(serde_json::from_str::<Value>(&sent.out).unwrap(), json!({ "hub": "eh1", "sent": 1 }));
    let [event] = events(&emulator, "--from earliest --count 1").await.try_into().unwrap();
    assert_eq!([&event["body"], &event["key"], &event["properties"]["a"]], ["hello", "sensor-1", "b=c"]);
    let system = &event["system_properties"];
    assert_eq!(
        [&system["iothub-connection-device-id"], &system["iothub-message-source"]],
        ["sensor-1", "Telemetry"]
    );
    let line = run(&emulator, "tail eh1 --no-follow", b"").await.out;
    assert!(line.ends_with("#1:0  [key=sensor-1 device=sensor-1 a=b=c]  hello\n"), "{line}");
}

#[tokio::test]
async fn lines_and_json_arrive_in_order_and_tail_starts_where_it_is_told() {
    let emulator = start(2).await;
    let lines: Vec<_> = (0..3000).map(|number| format!("{number:01000}")).collect();
    run(&emulator, "send eh1 --partition 1", lines.join("\r\n").as_bytes()).await;
    run(&emulator, "send eh1 --partition 1 --file -", b"[\n {\"a\": 1},\n 2\n]").await;
    assert!(bodies(&emulator, "--no-follow").await[..3000] == lines);
    assert_eq!(bodies(&emulator, "--partition 1 --from 1:3000 --no-follow").await, [r#"{"a":1}"#, "2"]);
    assert_eq!(bodies(&emulator, "--from 1h --count 2").await, lines[..2]);
    assert!(bodies(&emulator, "--from 2999-01-01 --no-follow").await.is_empty());
}

#[tokio::test]
async fn nothing_in_an_event_reaches_the_terminal_raw() {
    let emulator = start(1).await;
    run(&emulator, "send eh1 --format raw --key k\x1b --property p\x07=\r", b"\x1b[2J\n\xff").await;
    let line = run(&emulator, "tail eh1 --no-follow", b"").await.out;
    assert!(line.ends_with("[key=k\\x1b p\\x07=\\r]  \\x1b[2J\\n\\xff\n"), "{line:?}");
    assert_eq!(events(&emulator, "--no-follow").await[0]["body_base64"], "G1sySgr/");
}

#[tokio::test]
async fn a_pipe_is_sent_line_by_line_and_followed_through_a_failover() {
    let emulator = start(1).await;
    let (mut send, mut tail) = (spawn(&emulator, "send eh1"), spawn(&emulator, "tail eh1 --from earliest"));
    let (mut pipe, mut shown) =
        (send.stdin.take().unwrap(), BufReader::new(tail.stdout.take().unwrap()).lines());
    for (word, region) in [("before", "west"), ("after", "east")] {
        pipe.write_all(format!("{word}\n").as_bytes()).await.unwrap();
        assert!(timeout(PATIENCE, shown.next_line()).await.unwrap().unwrap().unwrap().ends_with(word));
        emulator.admin().failover(region, Promotion::Planned).await.unwrap();
    }
}

#[tokio::test]
async fn a_connection_string_takes_the_place_of_the_emulator() {
    let (usual, other) = (start(1).await, start(1).await);
    let flag = format!("--connection-string {}", other.connection_string());
    run(&usual, &format!("send eh1 elsewhere {flag}"), b"").await;
    assert_eq!(bodies(&usual, &format!("--no-follow {flag}")).await, ["elsewhere"]);
    assert!(bodies(&usual, "--no-follow").await.is_empty());
}

#[tokio::test]
async fn mistakes_name_their_cause_and_say_what_was_sent() {
    let emulator = start(1).await;
    let long_line = [b"first\n", &vec![b'x'; 2 << 20][..], b"\nnever"].concat();
    for (words, input, status, expected) in [
        (
            "send eh1",
            &long_line[..],
            2,
            "line 2 is over the hub's limit of 1048576 bytes\nSent 1 event before that.",
        ),
        ("send eh1", b"[1,\n2,,3]", 2, "line 2 column 3"),
        ("send eh1 --file missing.txt", b"", 2, "cannot read missing.txt"),
        ("send eh2 x", b"", 1, "could not be found"),
        ("send eh1 x --partition 1", b"", 1, "partition"),
        (
            "send eh1 x --connection-string Endpoint=sb://localhost;SharedAccessKey=s3cr3t",
            b"",
            2,
            "no SharedAccessKeyName",
        ),
        ("tail eh1 --from soon", b"", 2, "give earliest, latest"),
        ("tail eh1 --from 99", b"", 1, "partition 0: The supplied sequence number '99' is invalid"),
    ] {
        let done = run(&emulator, words, input).await;
        assert!(
            done.status == status && done.err.contains(expected) && !done.err.contains("s3cr3t"),
            "{words}: {}",
            done.err
        );
    }
    assert_eq!(bodies(&emulator, "--no-follow").await, ["first"]);
}

#[tokio::test]
async fn json_that_would_be_taken_for_lines_is_refused() {
    let (emulator, input) = (start(1).await, b"// exported\n[\n  1\n]\n");
    let ran = run(&emulator, "send eh1", input).await;
    assert!(ran.status == 2 && ran.err.contains("line 2 starts JSON"), "{}", ran.err);
    assert_eq!(run(&emulator, "send eh1 --format lines", input).await.err, "");
}
