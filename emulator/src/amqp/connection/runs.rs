//! Storing in one write the sends that came in one read. A write costs far more than a small send does.
//!
//! Only sends that would each have gone to the same partition, with the same outcome, are taken together.

use std::time::Instant;

use super::Connection;
use super::transfers::Deliveries;
use crate::amqp::frame::{Frame, TRANSFER};
use crate::amqp::incoming::Destination;
use crate::amqp::session::{Link, Session};
use crate::broker::{Batch, Span};
use crate::codec::message::Sent;
use crate::codec::value::Value;

/// Beyond this, one more write is cheap beside the bytes. It is far below any limit on a message's size.
const RUN_BYTES: usize = 64 << 10;

/// An unsettled delivery that is whole in one frame.
#[derive(Clone, Copy)]
struct Whole<'a> {
    link: (u16, u32),
    id: u32,
    format: u32,
    payload: &'a [u8],
    frame_bytes: usize,
}

impl<'a> Whole<'a> {
    fn read(input: &'a [u8]) -> Option<Self> {
        let Frame { length, channel, performative: Some((TRANSFER, fields)), payload } =
            Frame::read(input).ok()??
        else {
            return None;
        };
        let [handle, id, _, format, settled, more, _, _, _, aborted]: [Value<'_>; 10] = fields.fields();
        if [settled, more, aborted].iter().any(|flag| flag.as_bool() == Some(true)) {
            return None;
        }
        let (link, format) = ((channel, handle.as_int()?), format.as_int().unwrap_or(0));
        Some(Self { link, id: id.as_int()?, format, payload, frame_bytes: length })
    }
}

impl Connection {
    /// Takes the run of sends at the start of `input` and returns its length, if there are at least two. Anything
    /// unusual ends the run, and is left to be handled alone.
    pub(super) fn on_run(&mut self, input: &[u8], first_bytes: usize, now: Instant) -> Option<usize> {
        let input = &input[..input.len().min(RUN_BYTES)];
        let first = Some(input).filter(|input| first_bytes < input.len()).and_then(Whole::read)?;
        let (channel, handle) = first.link;
        let Session { wire, links, .. } = self.sessions.get_mut(&channel)?;
        let Link::Incoming(link) = links.get_mut(&handle)? else { return None };
        let between_deliveries = link.is_between_deliveries();
        let Destination::Hub(sender) = &mut link.destination else { return None };
        let key = Sent::read(first.payload, first.format, &mut self.spans).ok()?.key;
        if !between_deliveries || !sender.treats_alike(key) {
            return None;
        }

        let (mut spans, mut length, mut count, mut sent_bytes) = (Vec::new(), 0, 0, 0);
        let mut taken = Some(first);
        while let Some(send) = taken {
            (length, count, sent_bytes) =
                (length + send.frame_bytes, count + 1, sent_bytes + send.payload.len());
            let payload_at = (length - send.payload.len()) as u32;
            spans.extend(self.spans.iter().map(|span| Span { start: payload_at + span.start, ..*span }));
            taken = Whole::read(&input[length..]).filter(|next| {
                (next.link, next.id) == (first.link, first.id.wrapping_add(count))
                    && Sent::read(next.payload, next.format, &mut self.spans)
                        .is_ok_and(|sent| sent.key == key)
            });
        }
        if count < 2 {
            return None;
        }

        let batch = Batch { key, ..Batch::amqp(&input[..length], &spans) };
        let receipt = sender.send_as_one(batch, count.into(), sent_bytes as u64);
        link.last_used = now;
        for _ in 0..count {
            wire.note_frame_received(&mut self.out);
            link.note_delivery(&mut self.out, wire);
        }
        let deliveries = Deliveries { channel, handle, serial: link.serial, first: first.id, count };
        self.conclude(deliveries, receipt);
        Some(length)
    }
}
