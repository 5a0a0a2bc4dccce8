//! Just enough AMQP, on a blocking socket. A full client decodes every message, and so could only measure itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::Result;

/// The descriptors of the frames that the load generator tells apart.
#[allow(missing_docs)]
pub mod code {
    pub const OPEN: u8 = 0x10;
    pub const BEGIN: u8 = 0x11;
    pub const ATTACH: u8 = 0x12;
    pub const FLOW: u8 = 0x13;
    pub const TRANSFER: u8 = 0x14;
    pub const DISPOSITION: u8 = 0x15;
    pub const DETACH: u8 = 0x16;
    pub const END: u8 = 0x17;
    pub const CLOSE: u8 = 0x18;
    pub const SASL_INIT: u8 = 0x41;
    pub const SASL_OUTCOME: u8 = 0x44;
}

/// The largest frame that either side sends.
pub const FRAME_BYTES: usize = 65_536;
/// The size of a read, here and in the floors.
pub const READ_BYTES: usize = 256 << 10;

/// A value under one of the standard's descriptors.
pub fn described(code: u8, value: Value) -> Value {
    Value::Described(Box::new(Described { descriptor: Descriptor::Code(code.into()), value }))
}

/// A whole frame on channel 0.
pub fn frame(code: u8, fields: Vec<Value>, payload: &[u8]) -> Result<Vec<u8>> {
    let body = serde_amqp::to_vec(&described(code, Value::List(fields)))?;
    let length = (8 + body.len() + payload.len()) as u32;
    Ok([&length.to_be_bytes()[..], &[2, u8::from(code >= 0x40), 0, 0], &body, payload].concat())
}

/// One connection with one session.
pub struct Wire {
    /// For writing.
    pub socket: TcpStream,
    input: Vec<u8>,
    unread: Range<usize>,
}

impl Wire {
    /// Connects anonymously, and begins the session.
    pub fn open(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        let mut wire = Self { socket, input: vec![0; READ_BYTES], unread: 0..0 };
        wire.socket.write_all(b"AMQP\x03\x01\x00\x00")?;
        wire.send(code::SASL_INIT, vec![Value::Symbol("ANONYMOUS".into())])?;
        wire.expect(code::SASL_OUTCOME)?;
        wire.socket.write_all(b"AMQP\x00\x01\x00\x00")?;
        wire.send(code::OPEN, vec!["bench".into(), Value::Null, Value::Uint(FRAME_BYTES as u32)])?;
        wire.send(
            code::BEGIN,
            vec![Value::Null, Value::Uint(0), Value::Uint(i32::MAX as u32), Value::Uint(i32::MAX as u32)],
        )?;
        wire.expect(code::BEGIN)?;
        Ok(wire)
    }

    /// Writes one frame with no payload.
    pub fn send(&mut self, code: u8, fields: Vec<Value>) -> Result<()> {
        Ok(self.socket.write_all(&frame(code, fields, &[])?)?)
    }

    /// Reads up to a frame of this kind, and returns its fields.
    pub fn expect(&mut self, wanted: u8) -> Result<Vec<Value>> {
        loop {
            let (code, body) = self.next_frame()?;
            if code == wanted {
                return fields(body);
            }
        }
    }

    /// The next frame's kind and body, undecoded. A frame that ends anything is an error.
    #[inline]
    pub fn next_frame(&mut self) -> Result<(u8, &[u8])> {
        loop {
            let (at, waiting) = (self.unread.start, &self.input[self.unread.clone()]);
            let length = match waiting.first_chunk::<4>() {
                Some(b"AMQP") => 8,
                Some(length) => (u32::from_be_bytes(*length) as usize).clamp(8, FRAME_BYTES),
                None => usize::MAX,
            };
            if length > waiting.len() {
                self.fill()?;
                continue;
            }
            self.unread.start += length;
            match self.input[at + 8..at + length] {
                [0, 0x53, code::DETACH | code::END | code::CLOSE, ..] => {
                    return Err(format!(
                        "the server ended it: {:?}",
                        fields(&self.input[at + 8..at + length])?
                    )
                    .into());
                }
                [0, 0x53, code, ..] => return Ok((code, &self.input[at + 8..at + length])),
                _ => {}
            }
        }
    }

    fn fill(&mut self) -> Result<()> {
        self.input.copy_within(self.unread.clone(), 0);
        let kept = self.unread.len();
        match self.socket.read(&mut self.input[kept..])? {
            0 => return Err("the server closed the connection".into()),
            read => self.unread = 0..kept + read,
        }
        Ok(())
    }
}

/// Decodes the performative at the start of a frame's body.
pub fn fields(mut body: &[u8]) -> Result<Vec<Value>> {
    match serde_amqp::from_reader(&mut body)? {
        Value::Described(performative) => match performative.value {
            Value::List(fields) => Ok(fields),
            other => Err(format!("a performative holds {other:?}").into()),
        },
        other => Err(format!("a frame holds {other:?}").into()),
    }
}
