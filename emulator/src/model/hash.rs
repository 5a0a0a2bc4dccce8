//! Which partition a key goes to. Microsoft does not document this; both rules fit published placements.

use std::str::FromStr;

/// The rule that maps partition keys to partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartitionHash {
    /// Fits placements measured on Azure in 2026.
    #[default]
    Current,
    /// Fits Microsoft's older IoT Hub resolver, which keeps only 16 bits of the hash.
    Classic,
}

impl FromStr for PartitionHash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "current" => Ok(Self::Current),
            "classic" => Ok(Self::Classic),
            _ => Err("expected 'current' or 'classic'".into()),
        }
    }
}

const SLOTS: u32 = 32767;

impl PartitionHash {
    /// The index of the partition that `key` goes to, in a hub of `partitions`.
    pub fn partition(self, key: &str, partitions: u32) -> u32 {
        let hash = service_hash(key);
        let slot = match self {
            Self::Current => hash % SLOTS,
            Self::Classic => u32::from((hash as i16).unsigned_abs()) % SLOTS,
        };
        let partitions = partitions.clamp(1, SLOTS);
        // Consecutive ranges, of which the first few are one slot wider.
        let (width, wider) = (SLOTS / partitions, SLOTS % partitions);
        let in_wider = wider * (width + 1);
        if slot < in_wider { slot / (width + 1) } else { wider + (slot - in_wider) / width }
    }
}

fn service_hash(key: &str) -> u32 {
    let fold = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii).unwrap_or(b'?').to_ascii_uppercase();
    let (c, b) = lookup3(&key.encode_utf16().map(fold).collect::<Vec<u8>>());
    c ^ b
}

/// Bob Jenkins's `hashlittle2` with both seeds 0.
fn lookup3(bytes: &[u8]) -> (u32, u32) {
    const A: usize = 0;
    const B: usize = 1;
    const C: usize = 2;
    const MIX: [(usize, usize, usize, u32); 6] =
        [(A, C, B, 4), (B, A, C, 6), (C, B, A, 8), (A, C, B, 16), (B, A, C, 19), (C, B, A, 4)];
    const FINAL: [(usize, usize, u32); 7] =
        [(C, B, 14), (A, C, 11), (B, A, 25), (C, B, 16), (A, C, 4), (B, A, 14), (C, B, 24)];

    let mut state = [0xDEAD_BEEF_u32.wrapping_add(bytes.len() as u32); 3];
    let mut blocks = bytes.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        for (at, byte) in block.iter().enumerate() {
            state[at / 4] = state[at / 4].wrapping_add(u32::from(*byte) << (8 * (at % 4)));
        }
        if blocks.peek().is_some() {
            for (x, y, z, bits) in MIX {
                state[x] = state[x].wrapping_sub(state[y]) ^ state[y].rotate_left(bits);
                state[y] = state[y].wrapping_add(state[z]);
            }
        } else {
            for (x, y, bits) in FINAL {
                state[x] = (state[x] ^ state[y]).wrapping_sub(state[y].rotate_left(bits));
            }
        }
    }
    (state[C], state[B])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookup3_matches_its_published_check_value() {
        assert_eq!(lookup3(b"Four score and seven years ago"), (0x1777_0551, 0xCE72_26E6));
        assert_eq!(service_hash(""), 0);
    }

    #[test]
    fn keys_land_where_the_service_puts_them() {
        let vectors = [
            ("7", 0x58c8c461, 3, 29),
            ("131", 0x3c897762, 3, 28),
            ("7149583486996073602", 0x2a1432b1, 0, 1),
            ("FWfAT", 0xc40e8715, 0, 3),
            ("sOdeEAsyQoEuEFPGerWO", 0x5d0a5442, 0, 3),
            ("!c*_!I@1^c", 0x672b3651, 0, 1),
            ("p4*!jioeO/z-!-;w:dh", 0xb1bf992d, 3, 31),
            ("$0cb", 0x56a77001, 0, 7),
            ("-4189260826195535198", 0x362501c5, 3, 27),
            ("a", 0x1179252d, 2, 18),
            ("A", 0x1179252d, 2, 18),
            ("ab", 0xd00df5a0, 0, 5),
            ("abc", 0x36231188, 3, 31),
            ("key0", 0x36f522bb, 0, 4),
            ("user-1", 0xe61fd404, 1, 8),
            ("device-1", 0x7ffa9fc0, 0, 7),
            ("device-9", 0x9406d7c3, 3, 31),
            ("hello world", 0xf1eedbd1, 1, 15),
            ("order-12345", 0x0bcb9a03, 1, 12),
            ("0123456789ab", 0x0790c8b1, 2, 21),
            ("0123456789abc", 0xddad5308, 0, 3),
            ("abcdefghijklmnopqrstuvwx", 0x68b9b81f, 0, 2),
            ("é", 0xe348db3a, 1, 8),
            ("Zürich-ß", 0xd70c2848, 2, 21),
            ("😀", 0xa9903558, 0, 2),
        ];
        for (key, hash, of_4, of_32) in vectors {
            let current = PartitionHash::Current;
            let found = (service_hash(key), current.partition(key, 4), current.partition(key, 32));
            assert_eq!(found, (hash, of_4, of_32), "{key}");
        }
    }

    #[test]
    fn the_keys_0_to_31_spread_as_in_the_iot_egress_study() {
        let spread = |rule: PartitionHash| {
            let mut counts = [0; 4];
            (0..32).for_each(|key| counts[rule.partition(&key.to_string(), 4) as usize] += 1);
            counts
        };
        assert_eq!(spread(PartitionHash::Classic), [9, 6, 6, 11]);
        assert_eq!(spread(PartitionHash::Current), [6, 10, 4, 12]);
    }
}
