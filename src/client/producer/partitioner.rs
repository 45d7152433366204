//! Which partition a record goes to.

use super::Message;

pub enum Route {
    Partition(i32),
    /// Wherever it is cheapest: the producer fills one batch, and then moves to another partition.
    Any,
    /// Fails the send with this reason.
    Reject(String),
}

/// Routes the messages that do not name a partition themselves.
///
/// It is called with the producer locked, so it must be quick and must not send.
pub trait Partitioner: Send + Sync {
    fn route(&self, topic: &str, message: &Message<'_>, partition_count: i32) -> Route;
}

/// Sends each key to the partition that Kafka's Java client chooses, and the keyless anywhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Murmur2;

impl Partitioner for Murmur2 {
    fn route(&self, _: &str, message: &Message<'_>, partition_count: i32) -> Route {
        match message.key {
            Some(key) => Route::Partition((murmur2(key) & 0x7fff_ffff) as i32 % partition_count),
            None => Route::Any,
        }
    }
}

/// The 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !rest.is_empty() {
        let word = rest
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As printed by `Utils.murmur2` in Kafka 4.4's Java client.
    #[test]
    fn hashes_match_the_java_client_for_every_tail_length_and_for_high_bytes() {
        for (key, expected) in [
            ("", 275_646_681),
            ("a", -1_563_381_124),
            ("ab", 316_155_434),
            ("abc", 479_470_107),
            ("mill", 966_104_072),
            ("leats", -452_616_177),
            ("water wheel", -1_780_424_292),
            ("é", 186_971_271),
            ("żółć", 475_252_577),
            ("水車小屋", 181_526_694),
        ] {
            assert_eq!(murmur2(key.as_bytes()) as i32, expected, "{key}");
        }
    }
}
