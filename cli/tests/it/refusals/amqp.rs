use std::time::{Duration, SystemTime};

use hubsim_emulator::Key;

use super::{Case, refuses, serve};

const NULL: &[u8] = b"\x40";

fn sized(code: u8, content: &[u8]) -> Vec<u8> {
    [&[code][..], &(content.len() as u32).to_be_bytes(), content].concat()
}

fn text(text: &str) -> Vec<u8> {
    sized(0xB1, text.as_bytes())
}

fn uint(number: u32) -> Vec<u8> {
    [&[0x70][..], &number.to_be_bytes()].concat()
}

/// A list or a map.
fn compound(code: u8, items: &[&[u8]]) -> Vec<u8> {
    sized(code, &[&(items.len() as u32).to_be_bytes()[..], &items.concat()].concat())
}

fn described(code: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, code], value].concat()
}

fn frame(channel: u16, performative: u8, fields: &[&[u8]], payload: &[u8]) -> Vec<u8> {
    let body = [&described(performative, &compound(0xD0, fields)), payload].concat();
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0], &channel.to_be_bytes(), &body].concat()
}

fn begin(channel: u16) -> Vec<u8> {
    frame(channel, 0x11, &[NULL, &uint(0), &uint(1 << 20), &uint(1 << 20)], &[])
}

fn attach(handle: u32, receives: bool, address: &str) -> Vec<u8> {
    let terminus = |code| described(code, &compound(0xD0, &[&text(address)]));
    let role = if receives { b"\x41" } else { b"\x42" };
    frame(0, 0x12, &[&text("link"), &uint(handle), role, NULL, NULL, &terminus(0x28), &terminus(0x29)], &[])
}

fn transfer(handle: u32, message: &[u8], finished: bool) -> Vec<u8> {
    let part = |more: &[u8], part| frame(0, 0x14, &[&uint(handle), &uint(0), NULL, NULL, NULL, more], part);
    message
        .chunks(65_000)
        .map(|chunk| part(b"\x41", chunk))
        .chain(finished.then(|| part(b"\x42", &[])))
        .collect::<Vec<_>>()
        .concat()
}

/// An open connection with a session, and then `frames`.
fn opened(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let opening = [b"AMQP\0\x01\0\0".to_vec(), frame(0, 0x10, &[&text("test")], &[]), begin(0)];
    opening.into_iter().chain(frames).collect::<Vec<_>>().concat()
}

fn sent(address: &str, value: &[u8]) -> Vec<u8> {
    opened([attach(0, false, address), transfer(0, &described(0x77, value), true)])
}

#[test]
fn amqp_over_a_limit_is_refused() {
    let nested = (0..64).fold(NULL.to_vec(), |inner, _| compound(0xD0, &[&inner]));
    let unfinished = |handle| [attach(handle, false, "h"), transfer(handle, &[0; 1 << 20], false)];
    let cases: [Case; 9] = [
        (opened([b"\0\x01\0\x01\x02\0\0\0".into()]), b"the limit is 65536"),
        (sent("h", &sized(0xB0, &[0; 1 << 20])), b"exceeds the limit (1048576 bytes)"),
        (sent("$cbs", &sized(0xB0, &[0; 1 << 16])), b"exceeds the limit (65536 bytes)"),
        (sent("h", &nested), b"nested too deeply"),
        (sent("h", &sized(0xF0, b"\0\x01\0\x01\x40")), b"an array has too many elements"),
        (opened((1..=5000).map(begin)), b"at most 5000 sessions"),
        (opened((0..=5000).map(|handle| attach(handle, false, "h"))), b"at most 5000 links"),
        (opened((0..81).flat_map(unfinished)), b"at most 67108864 bytes in unfinished deliveries"),
        (
            opened((0..6).map(|handle| attach(handle, true, "h/ConsumerGroups/$Default/Partitions/0"))),
            b"List of connected receivers",
        ),
    ];
    refuses(&serve(&[]), "amqp", cases);
}

#[test]
fn tokens_over_a_limit_are_refused() {
    let put = |path: &str| {
        let (resource, later) =
            (format!("sb://localhost/{path}"), SystemTime::now() + Duration::from_secs(3600));
        let properties = [&text("operation")[..], &text("put-token"), &text("name"), &text(&resource)];
        let token = text(&Key::default().sas_token(&resource, later));
        transfer(0, &[described(0x74, &compound(0xD1, &properties)), described(0x77, &token)].concat(), true)
    };
    let to_cbs = |requests: Vec<Vec<u8>>| opened([attach(0, false, "$cbs"), requests.concat()]);
    let cases: [Case; 3] = [
        (to_cbs(vec![put(&"x".repeat(16 << 10))]), b"over 16 KB long"),
        (to_cbs(vec![put(&format!("h/publishers/{}", "x".repeat(1024)))]), b"longer than that of any entity"),
        (to_cbs((0..=10_000).map(|n| put(&format!("h/publishers/{n}"))).collect()), b"at most 10000 tokens"),
    ];
    refuses(&serve(&["--auth", "strict"]), "amqp", cases);
}
