//! Reading a chunk file from end to end, to learn which of its records can stay. Nothing is changed here.

use std::io;
use std::ops::Range;

use super::chunk::Chunk;
use super::disk::DiskFile;
use super::record::{HEADER_BYTES, Header, MARK, Record};
use crate::model::position::Boundary;
use crate::model::segments::{Hole, SegmentHistory};

const WINDOW_BYTES: u64 = 1 << 20;

pub struct Scan {
    /// As it is with only the records that stay.
    pub chunk: Chunk,
    /// Where those records are in the file, beyond what was known before.
    pub kept: Vec<Range<u64>>,
    /// The events that are missing between two of them.
    pub holes: Vec<Hole>,
    /// The first place where something is wrong that neither a kill nor a failover explains.
    pub damage: Option<(u64, &'static str)>,
    /// Whether there is damage after the last record that stays.
    pub ends_in_damage: bool,
    /// Where a last record starts that the file holds only a part of.
    pub torn_at: Option<u64>,
}

struct Window<'a> {
    file: &'a dyn DiskFile,
    length: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// At least `wanted` bytes from `position`, or all that the file has.
    fn from(&mut self, position: u64, wanted: usize) -> io::Result<&[u8]> {
        if self.length.min(position + wanted as u64) > self.start + self.bytes.len() as u64 {
            self.bytes.resize((self.length - position).min(WINDOW_BYTES.max(wanted as u64)) as usize, 0);
            self.start = position;
            self.file.read_at(position, &mut self.bytes)?;
        }
        Ok(&self.bytes[(position - self.start) as usize..])
    }
}

impl Scan {
    /// Goes on from `known`, whose last record ends at `position`. `before` is where the log has got to by then.
    pub fn run(
        file: &dyn DiskFile,
        (known, mut position): (Chunk, u64),
        mut before: Boundary,
        history: &SegmentHistory,
    ) -> io::Result<Self> {
        let (kept, holes) = Default::default();
        let mut scan = Self { chunk: known, kept, holes, damage: None, ends_in_damage: false, torn_at: None };
        let mut window = Window { file, length: file.len()?, start: position, bytes: Vec::new() };
        while position < window.length {
            let left = window.length - position;
            let bytes = window.from(position, HEADER_BYTES)?;
            let header = Header::decode(bytes);
            let needed = header.map_or(HEADER_BYTES, |header| header.len());
            if bytes[0] == MARK && needed as u64 > left {
                scan.torn_at = Some(position);
                break;
            }
            let Some(header) = header else {
                scan.note_damage(position, "the record header there fails its checksum");
                position += memchr::memchr(MARK, &bytes[1..]).map_or(bytes.len(), |next| next + 1) as u64;
                continue;
            };
            let place = position..position + needed as u64;
            if history.has_abandoned(header.first.segment, header.first.sequence) {
                // A failover cut it, and the file has yet to follow.
            } else if header.first.sequence < scan.chunk.meta.end.sequence {
                scan.note_damage(position, "the record there is out of order");
            } else if !(Record {
                header: &header,
                body: &window.from(position, needed)?[HEADER_BYTES..needed],
            })
            .is_intact()
            {
                scan.note_damage(position, "the record there fails its checksum");
            } else {
                scan.holes.extend(Hole::between(
                    &before,
                    header.first.sequence,
                    header.first.offset,
                    header.events_before,
                ));
                scan.keep(&header, place.clone());
                before = scan.chunk.meta.end;
            }
            position = place.end;
        }
        Ok(scan)
    }

    pub fn note_damage(&mut self, position: u64, what: &'static str) {
        self.damage.get_or_insert((position, what));
        self.ends_in_damage = true;
    }

    fn keep(&mut self, header: &Header, place: Range<u64>) {
        self.chunk.push(header);
        self.ends_in_damage = false;
        match self.kept.last_mut().filter(|last| last.end == place.start) {
            Some(last) => last.end = place.end,
            None => self.kept.push(place),
        }
    }
}
