//! Which queue a key belongs to. It is Kafka's choice, so both spread the same keys alike.

const SEED: u32 = 0x9747_b28c;
const MULTIPLIER: u32 = 0x5bd1_e995;

/// The key's queue is this, modulo the number of queues.
pub(super) fn hash(key: &str) -> u32 {
    murmur2(key.as_bytes()) & 0x7fff_ffff
}

fn murmur2(bytes: &[u8]) -> u32 {
    let mix = |value: u32, shift: u32| (value ^ value >> shift).wrapping_mul(MULTIPLIER);
    let (words, rest) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, word| {
        hash.wrapping_mul(MULTIPLIER) ^ mix(u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER), 24)
    });
    if !rest.is_empty() {
        let last = rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ last).wrapping_mul(MULTIPLIER);
    }
    hash = mix(hash, 13);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_kafka() {
        for (key, hash) in [
            ("21", -973_932_308),
            ("foobar", -790_332_482),
            ("abc", 479_470_107),
            ("a-little-bit-long-string", -985_981_536),
        ] {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
        assert_eq!(hash("21") % 1000, 340);
    }
}
