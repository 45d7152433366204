//! Keys and values, made without allocating: a value is a slot of a pool, stamped in place.

use anyhow::{Context, Result, ensure};

use super::values::Keys;
use super::workload::Workload;
use crate::record::Compression;

pub const STAMP_BYTES: usize = 16;
const POOL_BYTES: usize = 1 << 20;
const DUE_BITS: u32 = 52;
const SEQUENCE_BITS: u32 = 44;

/// The first bytes of every value: enough to time the record and to account for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub due_ns: u64,
    /// Among its topic's producers.
    pub producer: u16,
    /// Counts that producer's records from zero, over all partitions.
    pub sequence: u64,
}

impl Stamp {
    /// The spare 12 and 4 bits of the two words hold a check, which tells this run's records from
    /// anybody else's.
    fn encode(self, run_id: u64) -> [u8; STAMP_BYTES] {
        let identity = u64::from(self.producer) << SEQUENCE_BITS | self.sequence;
        let mixed =
            (self.due_ns ^ identity.rotate_left(32) ^ run_id).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let low = self.due_ns | mixed >> DUE_BITS << DUE_BITS;
        let high = identity | mixed >> 48 << 60;
        (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
    }

    pub fn decode(value: &[u8], run_id: u64) -> Option<Self> {
        let bytes = value.first_chunk::<STAMP_BYTES>()?;
        let words = u128::from_le_bytes(*bytes);
        let (low, high) = (words as u64, (words >> 64) as u64);
        let stamp = Self {
            due_ns: low & ((1 << DUE_BITS) - 1),
            producer: (high >> SEQUENCE_BITS) as u16,
            sequence: high & ((1 << SEQUENCE_BITS) - 1),
        };
        (stamp.encode(run_id) == *bytes).then_some(stamp)
    }
}

#[derive(Clone)]
pub struct Payloads {
    pool: Vec<u8>,
    /// How much of a value is drawn again for each record. Producers and partitions take turns at
    /// the pool, so a batch can hold a slot many times, which a compressor would make use of.
    redrawn_bytes: usize,
    random: fastrand::Rng,
    next_slot: usize,
    record_bytes: usize,
    run_id: u64,
    keys: Keys,
    /// The state of the key generator, and the last key.
    key_state: u64,
    key: [u8; 8],
}

impl Payloads {
    pub fn new(workload: &Workload, run_id: u64) -> Result<Self> {
        let record_bytes = workload.record_bytes;
        let random_bytes = (record_bytes as f64 * workload.random_share) as usize;
        let mut random = fastrand::Rng::new();
        let redraws = workload.payload_file.is_none()
            && (workload.compression != Compression::None
                || workload.topic_config.contains_key("compression.type"));
        let pool = match &workload.payload_file {
            Some(path) => {
                let value = std::fs::read(path).with_context(|| {
                    let path = path.display();
                    format!("cannot read the payload file {path} (--random-share 1 needs none)")
                })?;
                ensure!(
                    value.len() == record_bytes,
                    "the payload file {} has {} bytes, but the record size is {record_bytes}: \
                     make --record-size agree",
                    path.display(),
                    value.len()
                );
                value
            }
            None => {
                let mut pool = vec![0; POOL_BYTES.next_multiple_of(record_bytes)];
                for slot in pool.chunks_mut(record_bytes) {
                    random.fill(&mut slot[..random_bytes]);
                }
                pool
            }
        };
        Ok(Self {
            pool,
            redrawn_bytes: if redraws { random_bytes } else { 0 },
            random,
            next_slot: 0,
            record_bytes,
            run_id,
            keys: workload.keys,
            key_state: 0,
            key: [0; 8],
        })
    }

    /// A copy for another thread, with keys and values of its own.
    pub fn fork(&self) -> Self {
        let key_state = match self.keys {
            Keys::Cycle(count) => fastrand::u64(..count.get()),
            Keys::None | Keys::Random => fastrand::u64(..),
        };
        Self {
            key_state,
            random: fastrand::Rng::new(),
            ..self.clone()
        }
    }

    /// The next record's key and value.
    #[inline]
    pub fn next(&mut self, stamp: Stamp) -> (Option<&[u8]>, &[u8]) {
        if self.next_slot == self.pool.len() {
            self.next_slot = 0;
        }
        let value = &mut self.pool[self.next_slot..][..self.record_bytes];
        self.next_slot += self.record_bytes;
        if self.redrawn_bytes > 0 {
            self.random.fill(&mut value[..self.redrawn_bytes]);
        }
        value[..STAMP_BYTES].copy_from_slice(&stamp.encode(self.run_id));
        self.key_state = match self.keys {
            Keys::None => return (None, value),
            Keys::Random => fastrand::Rng::with_seed(self.key_state).u64(..),
            Keys::Cycle(count) => (self.key_state + 1) % count,
        };
        self.key = self.key_state.to_be_bytes();
        (Some(&self.key), value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::loadgen::Options;

    const STAMP: Stamp = Stamp {
        due_ns: 1,
        producer: 2,
        sequence: 3,
    };

    fn payloads(options: Options) -> Payloads {
        Payloads::new(&options.resolve().unwrap(), 7)
            .unwrap()
            .fork()
    }

    proptest! {
        #[test]
        fn a_stamp_survives_the_trip(
            due_ns in 0..1u64 << DUE_BITS, producer: u16, sequence in 0..1u64 << SEQUENCE_BITS, run: u64,
        ) {
            let stamp = Stamp { due_ns, producer, sequence };
            prop_assert_eq!(Stamp::decode(&stamp.encode(run), run), Some(stamp));
        }
    }

    #[test]
    fn other_runs_records_are_not_taken_for_ours() {
        let mut random = fastrand::Rng::with_seed(1);
        let ours = (0..1000).filter(|_| Stamp::decode(&STAMP.encode(random.u64(..)), 7).is_some());
        assert_eq!(ours.count(), 0);
    }

    #[test]
    fn a_whole_batch_compresses_as_much_as_asked() {
        for (share, least, most) in [(1.0, 0.97, 1.01), (0.5, 0.45, 0.55)] {
            let mut payloads = payloads(Options {
                random_share: Some(share),
                ..Options::default()
            });
            let batch: Vec<u8> = (0..976)
                .flat_map(|_| payloads.next(STAMP).1.to_vec())
                .collect();
            let ratio = zstd::bulk::compress(&batch, 3).unwrap().len() as f64 / batch.len() as f64;
            assert!((least..most).contains(&ratio), "{share}: {ratio}");
        }
    }

    #[test]
    fn keys_are_as_many_as_asked() {
        for (keys, distinct) in [("none", 0), ("7", 7), ("random", 1000)] {
            let mut payloads = payloads(Options {
                keys: keys.parse().ok(),
                ..Options::default()
            });
            let seen = (0..1000).filter_map(|_| payloads.next(STAMP).0.map(<[u8]>::to_vec));
            assert_eq!(seen.collect::<HashSet<_>>().len(), distinct);
        }
    }
}
