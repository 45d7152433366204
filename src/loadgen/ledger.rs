//! Accounts for every record of a subscription: was it received, once, and in order?

use std::collections::VecDeque;
use std::ops::AddAssign;

use super::payload::Stamp;

/// A sequence this far beyond the oldest missing one cannot be ours, and must not size a bitmap.
const WINDOW_WORDS_MAX: u64 = 1 << 26;

/// Everything that voids a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Refused by the broker, or never acknowledged.
    pub failed: u64,
    /// Acknowledged, and never received.
    pub lost: u64,
    pub repeated: u64,
    /// Received after a later record from the same producer in the same partition.
    pub reordered: u64,
    /// Damaged, or written by somebody else.
    pub unknown: u64,
}

impl Faults {
    pub fn counts(&self) -> [(&'static str, u64); 5] {
        [
            ("failed", self.failed),
            ("lost", self.lost),
            ("repeated", self.repeated),
            ("reordered", self.reordered),
            ("unknown", self.unknown),
        ]
    }
}

impl AddAssign for Faults {
    fn add_assign(&mut self, other: Self) {
        self.failed += other.failed;
        self.lost += other.lost;
        self.repeated += other.repeated;
        self.reordered += other.reordered;
        self.unknown += other.unknown;
    }
}

pub struct Ledger {
    /// By producer.
    seen: Vec<Seen>,
    /// By partition, then producer: one more than the highest sequence received there.
    ends: Vec<u64>,
    distinct: u64,
    faults: Faults,
}

impl Ledger {
    pub fn new(producers: usize, partitions: usize) -> Self {
        Self {
            seen: vec![Seen::default(); producers],
            ends: vec![0; producers * partitions],
            distinct: 0,
            faults: Faults::default(),
        }
    }

    /// Enters records in the order in which a partition delivered them.
    pub fn enter(&mut self, partition: usize, stamps: &[Stamp]) {
        let ends = &mut self.ends[partition * self.seen.len()..];
        for stamp in stamps {
            let producer = usize::from(stamp.producer);
            match self
                .seen
                .get_mut(producer)
                .and_then(|seen| seen.insert(stamp.sequence))
            {
                None => self.faults.unknown += 1,
                Some(false) => self.faults.repeated += 1,
                Some(true) => {
                    self.distinct += 1;
                    self.faults.reordered += u64::from(stamp.sequence < ends[producer]);
                    ends[producer] = ends[producer].max(stamp.sequence + 1);
                }
            }
        }
    }

    /// The faults so far, given how many of the topic's records were acknowledged.
    pub fn faults(&self, acknowledged: u64) -> Faults {
        Faults {
            lost: acknowledged.saturating_sub(self.distinct),
            ..self.faults
        }
    }
}

/// A set of sequences: a bitmap that starts at the oldest one missing, and so stays small.
#[derive(Clone, Default)]
struct Seen {
    /// Every word before this one is full.
    first_word: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Whether the sequence is new, or `None` if it is out of reach.
    #[inline]
    fn insert(&mut self, sequence: u64) -> Option<bool> {
        let Some(index) = (sequence / 64).checked_sub(self.first_word) else {
            return Some(false);
        };
        if index >= self.words.len() as u64 {
            if index >= WINDOW_WORDS_MAX {
                return None;
            }
            self.words.resize(index as usize + 1, 0);
        }
        let (word, bit) = (&mut self.words[index as usize], 1 << (sequence % 64));
        let new = *word & bit == 0;
        *word |= bit;
        if *word == u64::MAX {
            while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
                self.first_word += 1;
            }
        }
        Some(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger_of(arrivals: impl IntoIterator<Item = (usize, u16, u64)>) -> Ledger {
        let mut ledger = Ledger::new(2, 2);
        for (partition, producer, sequence) in arrivals {
            ledger.enter(
                partition,
                &[Stamp {
                    due_ns: 0,
                    producer,
                    sequence,
                }],
            );
        }
        ledger
    }

    #[test]
    fn each_fault_is_counted_as_what_it_is() {
        let none = Faults::default();
        // Three records were acknowledged. Arrivals are (partition, producer, sequence).
        for (arrivals, expected) in [
            (&[(0, 0, 0), (0, 0, 1), (0, 0, 2)][..], none),
            (&[(1, 0, 1), (0, 0, 0), (0, 1, 0)], none),
            (&[(0, 0, 0), (0, 0, 2)], Faults { lost: 1, ..none }),
            (
                &[(0, 0, 0), (0, 0, 2), (0, 0, 1)],
                Faults {
                    reordered: 1,
                    ..none
                },
            ),
            (
                &[(0, 0, 0), (0, 0, 1), (0, 0, 2), (1, 0, 1)],
                Faults {
                    repeated: 1,
                    ..none
                },
            ),
            (
                &[(0, 0, 0), (0, 0, 0), (0, 0, 2)],
                Faults {
                    lost: 1,
                    repeated: 1,
                    ..none
                },
            ),
            (
                &[(0, 0, 0), (0, 2, 0), (0, 0, 1 << 40)],
                Faults {
                    lost: 2,
                    unknown: 2,
                    ..none
                },
            ),
        ] {
            assert_eq!(
                ledger_of(arrivals.iter().copied()).faults(3),
                expected,
                "{arrivals:?}"
            );
        }
    }

    #[test]
    fn a_long_run_forgets_nothing_and_stays_small() {
        let ledger = ledger_of((0..100_001).chain([5]).map(|sequence| (0, 0, sequence)));
        assert_eq!(
            ledger.faults(100_001),
            Faults {
                repeated: 1,
                ..Faults::default()
            }
        );
        assert_eq!(ledger.seen[0].words.len(), 1);
    }
}
