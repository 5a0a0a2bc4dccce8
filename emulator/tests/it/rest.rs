//! Plain HTTP over a socket, for what no client of ours speaks.

use hubsim_emulator::Emulator;
use serde_json::Value as Json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The status is 0 if the connection ended without an answer.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }
}

/// `head` is the method and the target, then a line for each header.
pub async fn request(address: &str, head: &str, body: &str) -> Reply {
    let mut socket = tokio::net::TcpStream::connect(address.trim_start_matches("http://")).await.unwrap();
    let mut head = format!("{head}\nConnection: close").replacen('\n', " HTTP/1.1\n", 1);
    for (name, value) in [("Host", "localhost".into()), ("Content-Length", body.len().to_string())] {
        if !head.contains(&format!("\n{name}:")) {
            head += &format!("\n{name}: {value}");
        }
    }
    let _ = socket.write_all(format!("{}\r\n\r\n{body}", head.replace('\n', "\r\n")).as_bytes()).await;
    let mut answer = String::new();
    let _ = socket.read_to_string(&mut answer).await;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    Reply {
        status: head.get(9..12).map_or(0, |status| status.parse().unwrap()),
        head: head.into(),
        body: body.into(),
    }
}

pub async fn http(emulator: &Emulator, head: &str, body: &str) -> Reply {
    request(&emulator.endpoints().http, head, body).await
}

pub async fn get(emulator: &Emulator, path: &str) -> Json {
    let reply = http(emulator, &format!("GET /api/v1/{path}"), "").await;
    assert_eq!(reply.status, 200, "{path}: {reply:?}");
    serde_json::from_str(&reply.body).unwrap()
}

pub const BATCH: &str = "Content-Type: application/vnd.microsoft.servicebus.json";

pub async fn send_batch(emulator: &Emulator, entity: &str, bodies: impl IntoIterator<Item = String>) {
    let batch: Json = bodies.into_iter().map(|body| serde_json::json!({"Body": body})).collect();
    let reply = http(emulator, &format!("POST /{entity}/messages\n{BATCH}"), &batch.to_string()).await;
    assert_eq!(reply.status, 201, "{reply:?}");
}

pub async fn add_fault(emulator: &Emulator, fault: Json) {
    emulator.admin().add_fault(serde_json::from_value(fault).unwrap()).await.unwrap();
}
