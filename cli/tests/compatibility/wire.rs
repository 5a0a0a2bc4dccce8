//! Just enough HTTP and Kafka to read everything back with nothing installed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use crate::process::Serving;

fn connect(serving: &Serving, listener: &str) -> TcpStream {
    let address = serving.ready[listener].as_str().unwrap().trim_start_matches("http://");
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

pub struct Answer {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// `request` is a method and a path. The HTTP port answers for the Blob endpoint too.
pub fn http(serving: &Serving, request: &str, headers: &[&str], body: &str) -> Answer {
    let (mut stream, mut answer) = (connect(serving, "http"), String::new());
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!("{request} HTTP/1.0\r\nhost: localhost\r\n{headers}content-length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
    Answer { status: head[9..12].parse().unwrap(), headers, body: body.into() }
}

pub fn blob(serving: &Serving, request: &str, headers: &[&str], body: &str) -> Answer {
    let request = request.replacen(' ', " /devstoreaccount1/", 1);
    http(serving, &request, &[&["x-ms-version: 2021-08-06"], headers].concat(), body)
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// Requests about one partition of one topic.
pub struct Kafka {
    stream: TcpStream,
    /// As requests name it, and as answers repeat it.
    partition: Vec<u8>,
}

pub struct Fetched {
    pub stable_end: i64,
    /// Each with its producer and first offset.
    pub aborted: Vec<(i64, i64)>,
    pub batches: Vec<Bytes>,
}

impl Kafka {
    pub fn connect(serving: &Serving, topic: &str, partition: u32) -> Self {
        let one = 1_u32.to_be_bytes();
        let partition = [&one[..], &text(topic), &one, &partition.to_be_bytes()].concat();
        Self { stream: connect(serving, "kafka"), partition }
    }

    fn ask(&mut self, key: i16, version: i16, body: &[&[u8]]) -> Bytes {
        let (mut request, body) = (Vec::new(), body.concat());
        request.put_u32(body.len() as u32 + 10);
        request.put_i16(key);
        request.put_i16(version);
        request.put_bytes(0, 6);
        self.stream.write_all(&[request, body].concat()).unwrap();
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut answer).unwrap();
        Bytes::from(answer).split_off(4)
    }

    /// Fetch 4, under `read_committed`.
    pub fn fetch(&mut self, offset: i64) -> Fetched {
        let (partition, megabyte) = (self.partition.clone(), (1_u32 << 20).to_be_bytes());
        let replica_wait_and_least = b"\xff\xff\xff\xff\0\0\x27\x10\0\0\0\x01";
        let request =
            [&replica_wait_and_least[..], &megabyte, &[1], &partition, &offset.to_be_bytes(), &megabyte];
        let mut answer = self.ask(1, 4, &request).split_off(4 + partition.len());
        let (error, _high_watermark, stable_end) = (answer.get_i16(), answer.get_i64(), answer.get_i64());
        assert_eq!(error, 0, "the fetch of offset {offset}");
        let aborted = (0..answer.get_i32()).map(|_| (answer.get_i64(), answer.get_i64())).collect();
        let (mut records, mut batches) = (answer.split_off(4), Vec::new());
        while !records.is_empty() {
            batches.push(records.split_to(12 + (&records[8..]).get_u32() as usize));
        }
        Fetched { stable_end, aborted, batches }
    }

    /// OffsetFetch 1: the offset and its metadata.
    pub fn committed(&mut self, group: &str) -> (i64, String) {
        let partition = self.partition.clone();
        let mut answer = self.ask(9, 1, &[&text(group), &partition]).split_off(partition.len());
        let (offset, length) = (answer.get_i64(), answer.get_i16().max(0));
        (offset, String::from_utf8_lossy(&answer[..length as usize]).into())
    }

    /// Produce 3: the error and the offset.
    pub fn produce(&mut self, batch: &[u8]) -> (i16, i64) {
        let (partition, length) = (self.partition.clone(), (batch.len() as u32).to_be_bytes());
        let no_transaction_all_acks_and_timeout = b"\xff\xff\xff\xff\0\0\x75\x30";
        let answer = self.ask(0, 3, &[no_transaction_all_acks_and_timeout, &partition, &length, batch]);
        let mut answer = &answer[partition.len()..];
        (answer.get_i16(), answer.get_i64())
    }

    /// InitProducerId 0: the error, and the producer's id and epoch.
    pub fn start_producer(&mut self, transactional_id: &str) -> (i16, i64, i16) {
        let mut answer = self.ask(22, 0, &[&text(transactional_id), &60_000_u32.to_be_bytes()]).split_off(4);
        (answer.get_i16(), answer.get_i64(), answer.get_i16())
    }
}
