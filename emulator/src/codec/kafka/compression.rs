//! Expanding a batch's records, within a limit. Nothing is ever compressed here.

use std::borrow::Cow;
use std::io::Read;

use super::batch::BadBatch;

/// Sixteen times the largest batch. It is what one hostile batch can cost in memory.
pub const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Java's Snappy streams start with this and two version numbers. librdkafka sends one bare block.
const SNAPPY_STREAM: &[u8] = b"\x82SNAPPY\x00";

const UNREADABLE: BadBatch = BadBatch::Invalid("its records cannot be decompressed");

/// `codec` is the number in a batch's attributes.
pub fn expand(codec: u16, bytes: &[u8]) -> Result<Cow<'_, [u8]>, BadBatch> {
    let expanded = match codec {
        0 => return Ok(Cow::Borrowed(bytes)),
        1 => read_all(flate2::bufread::MultiGzDecoder::new(bytes)),
        2 => snappy(bytes),
        3 => read_all(lz4_flex::frame::FrameDecoder::new(bytes)),
        4 => read_all(zstd::stream::read::Decoder::with_buffer(bytes).map_err(|_| UNREADABLE)?),
        _ => Err(BadBatch::UnknownCompression),
    };
    expanded.map(Cow::Owned)
}

fn read_all(decoder: impl Read) -> Result<Vec<u8>, BadBatch> {
    let mut expanded = Vec::new();
    decoder.take(MAX_EXPANDED_BYTES as u64 + 1).read_to_end(&mut expanded).map_err(|_| UNREADABLE)?;
    if expanded.len() > MAX_EXPANDED_BYTES { Err(BadBatch::ExpandsTooFar) } else { Ok(expanded) }
}

fn snappy(bytes: &[u8]) -> Result<Vec<u8>, BadBatch> {
    let mut expanded = Vec::new();
    let Some(stream) = bytes.strip_prefix(SNAPPY_STREAM) else {
        return snappy_block(bytes, &mut expanded).map(|()| expanded);
    };
    let mut blocks = stream.get(8..).ok_or(UNREADABLE)?;
    while !blocks.is_empty() {
        let (length, rest) = blocks.split_first_chunk().ok_or(UNREADABLE)?;
        let (block, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(UNREADABLE)?;
        snappy_block(block, &mut expanded)?;
        blocks = rest;
    }
    Ok(expanded)
}

fn snappy_block(block: &[u8], expanded: &mut Vec<u8>) -> Result<(), BadBatch> {
    let (start, length) = (expanded.len(), snap::raw::decompress_len(block).map_err(|_| UNREADABLE)?);
    if length > MAX_EXPANDED_BYTES - start {
        return Err(BadBatch::ExpandsTooFar);
    }
    expanded.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut expanded[start..]).map(drop).map_err(|_| UNREADABLE)
}
