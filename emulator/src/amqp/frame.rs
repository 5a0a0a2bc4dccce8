//! Frames: cutting them from the input, and writing them with every field in place.

use bytes::BufMut;

use super::error::AmqpError;
use crate::codec::encode::Out;
use crate::codec::value::Value;

pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const HEARTBEAT: &[u8; 8] = &[0, 0, 0, 8, 2, 0, 0, 0];
/// As Azure's.
pub const MAX_FRAME_BYTES: usize = 65_536;

pub const OPEN: u8 = 0x10;
pub const BEGIN: u8 = 0x11;
pub const ATTACH: u8 = 0x12;
pub const FLOW: u8 = 0x13;
pub const TRANSFER: u8 = 0x14;
pub const DISPOSITION: u8 = 0x15;
pub const DETACH: u8 = 0x16;
pub const END: u8 = 0x17;
pub const CLOSE: u8 = 0x18;
pub const SASL_MECHANISMS: u8 = 0x40;
pub const SASL_INIT: u8 = 0x41;
pub const SASL_OUTCOME: u8 = 0x44;

pub struct Frame<'a> {
    pub length: usize,
    pub channel: u16,
    /// `None` for a heartbeat.
    pub performative: Option<(u8, Value<'a>)>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `None` until all of the frame has arrived.
    #[inline]
    pub fn read(input: &'a [u8]) -> Result<Option<Self>, AmqpError> {
        let Some(&[a, b, c, d, offset, _, high, low]) = input.first_chunk() else { return Ok(None) };
        let (length, body_at) = (u32::from_be_bytes([a, b, c, d]) as usize, usize::from(offset) * 4);
        if length > MAX_FRAME_BYTES || body_at < 8 || body_at > length {
            let why = format!(
                "A frame of {length} bytes with its body at {body_at} is not allowed; the limit is {MAX_FRAME_BYTES}."
            );
            return Err(AmqpError::new("amqp:connection:framing-error", why));
        }
        let Some(body) = input.get(body_at..length) else { return Ok(None) };
        let channel = u16::from_be_bytes([high, low]);
        if body.is_empty() {
            return Ok(Some(Self { length, channel, performative: None, payload: body }));
        }
        let (performative, payload) = Value::read(body)?;
        let performative =
            performative.as_standard().ok_or_else(|| AmqpError::decode("it holds no performative"))?;
        Ok(Some(Self { length, channel, performative: Some(performative), payload }))
    }
}

/// A field that the standard does not let a peer leave out.
#[inline]
pub fn required<T>(field: Option<T>, name: &str) -> Result<T, AmqpError> {
    field.ok_or_else(|| {
        AmqpError::new("amqp:invalid-field", format!("The field '{name}' is missing or of the wrong type."))
    })
}

pub fn write(out: &mut Vec<u8>, channel: u16, performative: u8, fields: &[Out<'_>]) {
    let start = out.len();
    out.put_slice(&[0, 0, 0, 0, 2, u8::from(performative >= SASL_MECHANISMS)]);
    out.put_u16(channel);
    Out::Described(performative, &Out::List(fields)).write(out);
    finish(out, start);
}

/// Sets the length of the frame that runs from `start` to the end of `out`.
#[inline]
pub fn finish(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub const TRANSFER_HEAD_BYTES: usize = 38;

/// Everything of a pre-settled transfer frame but its length and payload. It has all eleven fields, since
/// Python takes the payload to be the twelfth.
#[inline]
pub fn transfer_head(channel: u16, handle: u32, delivery: u32, more: bool) -> [u8; TRANSFER_HEAD_BYTES] {
    let mut head = *b"\0\0\0\0\x02\0\0\0\x00\x53\x14\xc0\x19\x0b\x70hhhh\x70dddd\xa0\x04tttt\x43\x41\x42\x40\x40\x42\x42\x42";
    head[6..8].copy_from_slice(&channel.to_be_bytes());
    head[15..19].copy_from_slice(&handle.to_be_bytes());
    head[20..24].copy_from_slice(&delivery.to_be_bytes());
    head[26..30].copy_from_slice(&delivery.to_be_bytes());
    head[32] = if more { 0x41 } else { 0x42 };
    head
}
