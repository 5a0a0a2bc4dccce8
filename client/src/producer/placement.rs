//! Which partition the service gives a key, so that buffered and plain sends of one key agree.
//!
//! Azure does not document this. The rule fits published placements.

const SLOTS: u32 = 32767;

/// The index of the partition that `key` goes to, in a hub of this many.
pub fn partition_for(key: &str, partitions: usize) -> usize {
    let fold = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii).unwrap_or(b'?').to_ascii_uppercase();
    let bytes: Vec<u8> = key.encode_utf16().map(fold).collect();
    let slot = (lookup3(&bytes) % SLOTS) as usize;
    let (width, wide_ranges) = (SLOTS as usize / partitions, SLOTS as usize % partitions);
    match slot.checked_sub(wide_ranges * (width + 1)) {
        Some(beyond) => wide_ranges + beyond / width,
        None => slot / (width + 1),
    }
}

/// Bob Jenkins's `hashlittle2` with both seeds zero, and its two results combined.
fn lookup3(bytes: &[u8]) -> u32 {
    const A: usize = 0;
    const B: usize = 1;
    const C: usize = 2;
    const MIX: [(usize, usize, usize, u32); 6] =
        [(A, C, B, 4), (B, A, C, 6), (C, B, A, 8), (A, C, B, 16), (B, A, C, 19), (C, B, A, 4)];
    const FINAL: [(usize, usize, u32); 7] =
        [(C, B, 14), (A, C, 11), (B, A, 25), (C, B, 16), (A, C, 4), (B, A, 14), (C, B, 24)];

    let mut words = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    let mut blocks = bytes.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        for (index, byte) in block.iter().enumerate() {
            words[index / 4] = words[index / 4].wrapping_add(u32::from(*byte) << (8 * (index % 4)));
        }
        if blocks.peek().is_some() {
            for (x, y, z, bits) in MIX {
                words[x] = words[x].wrapping_sub(words[y]) ^ words[y].rotate_left(bits);
                words[y] = words[y].wrapping_add(words[z]);
            }
        } else {
            for (x, y, bits) in FINAL {
                words[x] = (words[x] ^ words[y]).wrapping_sub(words[y].rotate_left(bits));
            }
        }
    }
    words[C] ^ words[B]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_hash_and_known_placements() {
        assert_eq!(lookup3(b"Four score and seven years ago"), 0x1777_0551 ^ 0xce72_26e6);
        for (key, of_4, of_32) in [
            ("7", 3, 29),
            ("a", 2, 18),
            ("0123456789ab", 2, 21),
            ("0123456789abc", 0, 3),
            ("Zürich-ß", 2, 21),
            ("😀", 0, 2),
        ] {
            assert_eq!((partition_for(key, 4), partition_for(key, 32)), (of_4, of_32), "{key}");
        }
    }
}
