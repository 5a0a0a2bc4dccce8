//! Links on which we send: events and replies, pre-settled, within the client's credit and window.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::address::Node;
use super::frame::{self, TRANSFER_HEAD_BYTES, transfer_head};
use super::session::{Wire, remaining};
use crate::broker::{Event, Reader};
use crate::codec::kafka::Translator;
use crate::codec::message::write_event;

/// How far past its room a reader may write to finish what it has read, so that it need not keep the buffer.
const OVERRUN_BYTES: usize = 256 << 10;

pub enum Origin {
    Partition(Box<Reader>),
    /// `name` and `target` are what a request's `reply-to` may name.
    Node {
        node: Node,
        name: String,
        target: Option<String>,
        replies: VecDeque<Vec<u8>>,
    },
}

/// How much one round of sending may write.
#[derive(Clone, Copy)]
pub struct Room {
    /// Stop once the output is this long.
    pub until: usize,
    pub frame_bytes: usize,
}

struct Credit {
    handle: u32,
    delivery_count: u32,
    left: u32,
    /// A delivery that is too large for one frame: its id, its bytes, and how many have gone.
    unfinished: Option<(u32, Vec<u8>, usize)>,
}

pub struct Outgoing {
    pub origin: Origin,
    credit: Credit,
    draining: bool,
    translator: Translator,
}

impl Credit {
    fn can_start(&self, out: &[u8], wire: &Wire, room: Room) -> bool {
        self.left > 0 && wire.remote_window > 0 && out.len() < room.until && self.unfinished.is_none()
    }

    /// Has `write` put a message straight into a frame, and takes it back out only if it needs several.
    #[inline]
    fn send(&mut self, out: &mut Vec<u8>, wire: &mut Wire, room: Room, write: impl FnOnce(&mut Vec<u8>)) {
        let (start, id) = (out.len(), wire.next_delivery);
        wire.next_delivery = id.wrapping_add(1);
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.left -= 1;
        out.extend_from_slice(&transfer_head(wire.channel, self.handle, id, false));
        write(out);
        if out.len() - start <= room.frame_bytes {
            frame::finish(out, start);
            wire.note_frame_sent();
        } else {
            self.unfinished = Some((id, out.split_off(start + TRANSFER_HEAD_BYTES), 0));
            out.truncate(start);
            self.finish(out, wire, room);
        }
    }

    fn finish(&mut self, out: &mut Vec<u8>, wire: &mut Wire, room: Room) {
        while wire.remote_window > 0
            && let Some((id, message, sent)) = &mut self.unfinished
        {
            let (start, end) = (out.len(), message.len().min(*sent + room.frame_bytes - TRANSFER_HEAD_BYTES));
            out.extend_from_slice(&transfer_head(wire.channel, self.handle, *id, end < message.len()));
            out.extend_from_slice(&message[*sent..end]);
            frame::finish(out, start);
            wire.note_frame_sent();
            *sent = end;
            if end == message.len() {
                self.unfinished = None;
            }
        }
    }
}

#[inline]
fn write_delivery(out: &mut Vec<u8>, event: &Event<'_>, translator: &mut Translator) {
    write_event(out, translator.message(event.record, event.index), event);
}

impl Outgoing {
    pub fn new(handle: u32, origin: Origin) -> Self {
        Self {
            origin,
            credit: Credit { handle, delivery_count: 0, left: 0, unfinished: None },
            draining: false,
            translator: Translator::default(),
        }
    }

    pub fn reader(&self) -> Option<&Reader> {
        match &self.origin {
            Origin::Partition(reader) => Some(reader),
            Origin::Node { .. } => None,
        }
    }

    pub fn note_flow(&mut self, delivery_count: Option<u32>, link_credit: Option<u32>, drain: bool) {
        if let Some(grant) = link_credit {
            self.credit.left = remaining(grant, delivery_count.unwrap_or(0), self.credit.delivery_count);
        }
        self.draining = drain;
        if let Some(reader) = self.reader().filter(|_| self.credit.left == 0) {
            reader.explain("its application has granted no link credit");
        }
    }

    pub fn report(&self, out: &mut Vec<u8>, wire: &mut Wire, drained: bool) {
        wire.flow(out, Some((self.credit.handle, self.credit.delivery_count, self.credit.left, drained)));
    }

    /// The bytes that are waiting for the client to grant credit or open its window.
    pub fn held_bytes(&self) -> usize {
        match &self.origin {
            Origin::Partition(_) => 0,
            Origin::Node { replies, .. } => replies.iter().map(Vec::len).sum(),
        }
    }

    /// Whether a delivery is waiting for the window in mid-air.
    pub fn is_unfinished(&self) -> bool {
        self.credit.unfinished.is_some()
    }

    /// Sends what there is, as far as credit, window and `room` go.
    pub fn pump(&mut self, out: &mut Vec<u8>, wire: &mut Wire, room: Room) {
        let credit = &mut self.credit;
        credit.finish(out, wire, room);
        let (had, mut exhausted) = (credit.left, false);
        let stretched = Room { until: room.until + OVERRUN_BYTES, ..room };
        while !exhausted && credit.can_start(out, wire, room) {
            exhausted = match &mut self.origin {
                Origin::Partition(reader) => !reader.deliver(|event| {
                    credit.send(out, wire, room, |out| write_delivery(out, &event, &mut self.translator));
                    if credit.can_start(out, wire, stretched) {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                }),
                Origin::Node { replies, .. } => replies
                    .pop_front()
                    .map(|reply| credit.send(out, wire, room, |out| out.extend(reply)))
                    .is_none(),
            };
        }
        if let Origin::Partition(reader) = &self.origin
            && credit.left < had
        {
            if credit.left == 0 {
                reader.explain("it has used up its link credit, so its application has not asked for more");
            } else if wire.remote_window == 0 {
                reader.explain("its session window is full, so its application is not reading");
            }
        }
        if self.draining && (exhausted || credit.left == 0) && credit.unfinished.is_none() {
            credit.delivery_count = credit.delivery_count.wrapping_add(std::mem::take(&mut credit.left));
            self.draining = false;
            self.report(out, wire, true);
        }
    }

    /// When a reader that has credit must be looked at again, whatever else happens.
    pub fn resume_at(&self, wire: &Wire) -> Option<std::time::Instant> {
        self.reader().filter(|_| self.credit.left > 0 && wire.remote_window > 0)?.resume_at()
    }
}
