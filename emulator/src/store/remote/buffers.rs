//! Large buffers that are used again. Fresh memory costs more to fault in than a chunk costs to copy.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator reuses anything smaller by itself. Capacities are multiples of this, so that near sizes share.
const STEP_BYTES: usize = 256 << 10;
/// Beyond this, the buffers that have waited longest are freed.
const MAX_SPARE_BYTES: usize = 40 << 20;
const KEPT: Duration = Duration::from_secs(2);

/// With when it was given back.
type Spare = (Instant, Vec<u8>);

#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<Spare>>>);

/// It goes back to its pool when dropped.
pub struct Buffer {
    pub bytes: Vec<u8>,
    home: Buffers,
}

impl Buffers {
    /// An empty one, with room for `length` bytes and little more.
    pub fn take(&self, length: usize) -> Buffer {
        let room = if length < STEP_BYTES { length } else { length.next_multiple_of(STEP_BYTES) };
        let mut spare = self.0.lock();
        let fits = |(_, bytes): &Spare| (room..=room + room / 8).contains(&bytes.capacity());
        let used = spare.iter().rposition(fits).map(|at| spare.remove(at).1);
        drop(spare);
        Buffer { bytes: used.unwrap_or_else(|| Vec::with_capacity(room)), home: self.clone() }
    }

    /// The next `length` bytes of `source`, or as many as it has.
    pub fn read(&self, source: impl Read, length: u64) -> io::Result<Bytes> {
        let mut buffer = self.take(length as usize);
        source.take(length).read_to_end(&mut buffer.bytes)?;
        Ok(Bytes::from_owner(buffer))
    }

    /// Frees what has not been needed lately.
    pub fn trim(&self) {
        self.0.lock().retain(|(since, _)| since.elapsed() < KEPT);
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        if bytes.capacity() < STEP_BYTES {
            return;
        }
        bytes.clear();
        let mut spare = self.home.0.lock();
        spare.push((Instant::now(), bytes));
        while spare.iter().map(|(_, bytes)| bytes.capacity()).sum::<usize>() > MAX_SPARE_BYTES {
            spare.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_for_a_like_size_and_few_are_kept() {
        let (buffers, source) = (Buffers::default(), vec![7; 3 << 20]);
        let first = buffers.read(&source[..], 2 << 20).unwrap();
        let (address, length) = (first.as_ptr(), first.len());
        drop(first);
        assert_ne!(buffers.take(1 << 20).bytes.as_ptr(), address);
        let again = buffers.read(&b"short"[..], (2 << 20) - 100).unwrap();
        assert_eq!((length, again.as_ptr(), &again[..]), (2 << 20, address, &b"short"[..]));

        drop((0..20).map(|_| buffers.take(8 << 20)).collect::<Vec<_>>());
        assert_eq!(buffers.0.lock().len(), 5);
    }
}
