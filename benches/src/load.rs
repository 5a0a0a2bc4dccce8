//! The load generator: a sender that repeats one prepared delivery, and a receiver that only counts.

use std::io::Write;

use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::Result;
use crate::wire::{FRAME_BYTES, Wire, code, described, fields, frame};

const BATCH_FORMAT: u32 = 0x8001_3700;
/// Stands in for the delivery id in a prepared frame, so that it can be found and overwritten.
const ID_PLACEHOLDER: u32 = 0xDE11_7E27;
const ACCEPTED: [u8; 3] = [0x00, 0x53, 0x24];

fn data_section(bytes: &[u8]) -> Vec<u8> {
    [&[0x00, 0x53, 0x75, 0xB0][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The message format and payload of a transfer of `events` events: a batch, or a plain message if that is 1.
pub fn payload(event_bytes: usize, events: u64) -> (u32, Vec<u8>) {
    let message = data_section(&(0..event_bytes).map(|index| (index * 31 % 251) as u8).collect::<Vec<_>>());
    if events == 1 { (0, message) } else { (BATCH_FORMAT, data_section(&message).repeat(events as usize)) }
}

fn number(fields: &[Value], index: usize) -> Option<u32> {
    if let Value::Uint(number) = fields.get(index)? { Some(*number) } else { None }
}

fn attach(wire: &mut Wire, handle: u32, receives: bool, address: &str, filter: Option<Value>) -> Result<()> {
    let terminus = |ours: bool| vec![Value::from(if ours { "bench" } else { address })];
    let mut source = terminus(!receives);
    if let Some(filter) = filter {
        source.resize(7, Value::Null);
        source.push(filter);
    }
    let (source, target) =
        (described(0x28, Value::List(source)), described(0x29, Value::List(terminus(receives))));
    let (name, settled) = (format!("link-{handle}").into(), Value::Ubyte(receives.into()));
    let fields = vec![
        name,
        Value::Uint(handle),
        Value::Bool(receives),
        settled,
        Value::Null,
        source,
        target,
        Value::Null,
        Value::Null,
        Value::Uint(0),
    ];
    wire.send(code::ATTACH, fields)?;
    wire.expect(code::ATTACH).map(drop)
}

/// Sends the same delivery again and again, and checks that each is accepted.
pub struct Sender {
    wire: Wire,
    frames: Vec<u8>,
    id_at: usize,
    /// How many deliveries `frames` holds.
    burst: u32,
    sent: u32,
    accepted: u32,
    /// The server's credit reaches up to this many deliveries.
    allowed: u32,
    /// How many deliveries, or bursts of them, may be unanswered.
    pub window: u32,
    /// How many were refused as busy, and so count as answered. With `None`, that is an error.
    pub throttled: Option<u64>,
}

impl Sender {
    /// Each delivery holds `events` events: as a batch, or as a plain message if that is 1.
    pub fn open(server: &str, address: &str, event_bytes: usize, events: u64) -> Result<Self> {
        let mut wire = Wire::open(server)?;
        attach(&mut wire, 0, false, address, None)?;
        let (format, payload) = payload(event_bytes, events);
        let (mut frames, mut parts) = (Vec::new(), payload.chunks(FRAME_BYTES - 64).peekable());
        while let Some(part) = parts.next() {
            let id = if frames.is_empty() { Value::Uint(ID_PLACEHOLDER) } else { Value::Null };
            let (tag, more) = (Value::Binary(vec![0].into()), Value::Bool(parts.peek().is_some()));
            frames.extend(frame(
                code::TRANSFER,
                vec![Value::Uint(0), id, tag, Value::Uint(format), Value::Bool(false), more],
                part,
            )?);
        }
        let id_at = frames
            .windows(4)
            .position(|bytes| bytes == ID_PLACEHOLDER.to_be_bytes())
            .ok_or("no delivery id")?;
        Ok(Self {
            wire,
            frames,
            id_at,
            burst: 1,
            sent: 0,
            accepted: 0,
            allowed: 0,
            window: 64,
            throttled: None,
        })
    }

    /// With no batch around them, `events` plain messages go in one write, and count as one delivery.
    pub fn in_bursts(server: &str, address: &str, event_bytes: usize, events: u64) -> Result<Self> {
        let single = Self::open(server, address, event_bytes, 1)?;
        Ok(Self { frames: single.frames.repeat(events as usize), burst: events as u32, ..single })
    }

    /// The bytes of one delivery, as they go on the wire.
    pub fn delivery(&self) -> &[u8] {
        &self.frames
    }

    /// Sends `count` deliveries, and returns once all are accepted.
    pub fn send(&mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|_| self.start_one())?;
        self.settle(0)
    }

    /// Sends one delivery, waiting first if the window is full.
    pub fn start_one(&mut self) -> Result<()> {
        if self.sent - self.accepted >= self.window * self.burst {
            self.settle(self.window / 2)?;
        }
        while self.sent + self.burst > self.allowed {
            self.read_answer()?;
        }
        let each = self.frames.len() / self.burst as usize;
        for delivery in self.frames.chunks_mut(each) {
            delivery[self.id_at..self.id_at + 4].copy_from_slice(&self.sent.to_be_bytes());
            self.sent += 1;
        }
        Ok(self.wire.socket.write_all(&self.frames)?)
    }

    /// Waits until at most `unanswered` deliveries are.
    pub fn settle(&mut self, unanswered: u32) -> Result<()> {
        while self.sent - self.accepted > unanswered * self.burst {
            self.read_answer()?;
        }
        Ok(())
    }

    fn read_answer(&mut self) -> Result<()> {
        match self.wire.next_frame()? {
            (code::DISPOSITION, body) if body.windows(3).any(|bytes| bytes == ACCEPTED) => {
                let fields = fields(body)?;
                let first = number(&fields, 1).ok_or("a disposition names no delivery")?;
                self.accepted += number(&fields, 2).unwrap_or(first) - first + 1;
            }
            (code::DISPOSITION, body) => {
                let said = String::from_utf8_lossy(body);
                let Some(throttled) = self.throttled.as_mut().filter(|_| said.contains("server-busy")) else {
                    return Err(format!("a send was refused: {said}").into());
                };
                (*throttled, self.accepted) = (*throttled + 1, self.accepted + 1);
            }
            (code::FLOW, body) => {
                let fields = fields(body)?;
                if let Some(credit) = number(&fields, 6) {
                    self.allowed = number(&fields, 5).unwrap_or(0).saturating_add(credit);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Reads from the start of some partitions. Every event must fit one frame.
pub struct Receiver {
    wire: Wire,
    links: u32,
    has_credit: bool,
}

impl Receiver {
    /// Attaches to each of `addresses` on one connection, and asks for nothing yet.
    pub fn open(server: &str, addresses: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut receiver = Self { wire: Wire::open(server)?, links: 0, has_credit: false };
        for address in addresses {
            attach(&mut receiver.wire, receiver.links, true, &address, None)?;
            receiver.links += 1;
        }
        Ok(receiver)
    }

    /// Attaches to the first `partitions` partitions of a hub.
    pub fn of_hub(server: &str, hub: &str, partitions: u32) -> Result<Self> {
        Self::open(
            server,
            (0..partitions).map(|index| format!("{hub}/ConsumerGroups/$Default/Partitions/{index}")),
        )
    }

    /// Attaches to the start of a RabbitMQ stream.
    pub fn of_stream(server: &str, address: &str) -> Result<Self> {
        const START: &str = "rabbitmq:stream-offset-spec";
        let first = Described { descriptor: Descriptor::Name(START.into()), value: Value::from("first") };
        let filter = [(Value::Symbol(START.into()), Value::Described(Box::new(first)))];
        let mut wire = Wire::open(server)?;
        attach(&mut wire, 0, true, address, Some(Value::Map(filter.into_iter().collect())))?;
        Ok(Self { wire, links: 1, has_credit: false })
    }

    /// Takes `events` more events, and returns how many bytes they came in.
    pub fn receive(&mut self, events: u64) -> Result<u64> {
        if !std::mem::replace(&mut self.has_credit, true) {
            let (zero, plenty) = (Value::Uint(0), Value::Uint(1 << 30));
            let grant = |handle| {
                vec![
                    zero.clone(),
                    plenty.clone(),
                    zero.clone(),
                    plenty.clone(),
                    Value::Uint(handle),
                    zero.clone(),
                    plenty.clone(),
                ]
            };
            let grants = (0..self.links)
                .map(|handle| frame(code::FLOW, grant(handle), &[]))
                .collect::<Result<Vec<_>>>()?;
            self.wire.socket.write_all(&grants.concat())?;
        }
        let (mut left, mut bytes) = (events, 0);
        while left > 0 {
            if let (code::TRANSFER, body) = self.wire.next_frame()? {
                (left, bytes) = (left - 1, bytes + 8 + body.len() as u64);
            }
        }
        Ok(bytes)
    }
}
