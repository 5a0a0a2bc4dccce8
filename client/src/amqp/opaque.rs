//! Gets received messages past the AMQP library undecoded.
//!
//! The library decodes each message strictly, and drops one that it dislikes. Official SDKs send such
//! messages: JavaScript's null body, or an object as a property. So on the way in from the socket, each
//! transfer's payload is wrapped in a data section. The library then hands over the sender's own bytes,
//! which are also far quicker to read in place.

use std::io;

use bytes::{Buf as _, BufMut as _, Bytes, BytesMut};
use fe2o3_amqp::types::messaging::Body;
use fe2o3_amqp::types::primitives;

use super::value::Value;

/// Above any Event Hubs message, so that wrapping never takes a frame over it.
pub(super) const MAX_FRAME_SIZE: u32 = 32 << 20;

const HEADER: usize = 8;
const DATA_SECTION: [u8; 4] = [0, 0x53, 0x75, 0xb0];
const WRAPPING: usize = DATA_SECTION.len() + 4;

pub(super) type Wrapped = Body<primitives::Value>;

/// Moves every whole frame from `input` to `output`.
pub(super) fn wrap_payloads(input: &mut BytesMut, output: &mut BytesMut) -> io::Result<()> {
    while let Some(header) = input.first_chunk::<HEADER>() {
        let size = match u32::from_be_bytes([header[0], header[1], header[2], header[3]]) {
            // A protocol header, or else something for the library to refuse.
            size if size > MAX_FRAME_SIZE => HEADER,
            size if (size as usize) < HEADER => {
                return Err(io::Error::other("a frame is shorter than its header"));
            }
            size => size as usize,
        };
        let Some(frame) = input.get(..size) else { break };
        match payload(frame) {
            [] => output.put_slice(frame),
            payload => {
                output.put_u32((size + WRAPPING) as u32);
                output.put_slice(&frame[4..size - payload.len()]);
                output.put_slice(&DATA_SECTION);
                output.put_u32(payload.len() as u32);
                output.put_slice(payload);
            }
        }
        input.advance(size);
    }
    Ok(())
}

fn payload(frame: &[u8]) -> &[u8] {
    let mut body = frame.get(4 * usize::from(frame[4])..).unwrap_or_default();
    let is_transfer = Value::take(&mut body).is_some_and(|found| found.is(0x14, "amqp:transfer:list"));
    if is_transfer { body } else { &[] }
}

/// A delivery has one section for each of its frames.
pub(super) fn unwrap(body: Wrapped) -> Bytes {
    let Body::Data(sections) = body else { return Bytes::new() };
    let join = |mut all: Vec<u8>, next: Vec<u8>| {
        all.extend_from_slice(&next);
        all
    };
    sections.into_iter().map(|section| section.0.into_vec()).reduce(join).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_payloads_are_wrapped_however_the_bytes_arrive() {
        let others = b"AMQP\0\x01\0\0\0\0\0\x08\x02\0\0\0\0\0\0\x0c\x02\0\0\0\0\x53\x13\x45";
        let stream = [&others[..], b"\0\0\0\x0e\x02\0\0\x01\0\x53\x14\x45hi"].concat();
        let expected =
            [&others[..], b"\0\0\0\x16\x02\0\0\x01\0\x53\x14\x45\0\x53\x75\xb0\0\0\0\x02hi"].concat();
        for step in 1..=stream.len() {
            let (mut input, mut output) = (BytesMut::new(), BytesMut::new());
            for piece in stream.chunks(step) {
                input.extend_from_slice(piece);
                wrap_payloads(&mut input, &mut output).unwrap();
            }
            assert_eq!(output, expected);
        }
        assert!(
            wrap_payloads(&mut BytesMut::from(&[0, 0, 0, 4, 2, 0, 0, 0][..]), &mut BytesMut::new()).is_err()
        );
    }
}
