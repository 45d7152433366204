//! Where each leader's records begin, by which consumers notice truncation.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::record::{LeaderEpoch, Offset};

/// Rising in both epoch and offset. An epoch without records gives way to the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Epochs(SmallVec<[(LeaderEpoch, Offset); 2]>);

impl Epochs {
    pub fn note(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.0.last().is_none_or(|last| last.0 != epoch) {
            if self.0.last().is_some_and(|last| last.1 == offset) {
                self.0.pop();
            }
            self.0.push((epoch, offset));
        }
    }

    /// The epoch of the record at `offset`.
    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        let later = self.0.partition_point(|(_, start)| *start <= offset);
        self.0
            .get(later.saturating_sub(1))
            .map_or(LeaderEpoch(-1), |found| found.0)
    }

    /// The newest epoch not above `epoch`, and where it ends. `None` for a future epoch.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self
            .0
            .split_at(self.0.partition_point(|(known, _)| *known <= epoch));
        let found = known.last().map_or(epoch, |last| last.0);
        match later.first() {
            _ if epoch < LeaderEpoch(0) => None,
            Some((_, next_start)) => Some((found, *next_start)),
            None => (found == epoch).then_some((epoch, log_end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_with_records_begins() {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(1, 0), (1, 3), (2, 5), (4, 5), (5, 9)] {
            epochs.note(LeaderEpoch(epoch), Offset(offset));
        }
        for (asked, answer) in [
            (-1, None),
            (0, Some((0, 0))),
            (1, Some((1, 5))),
            (3, Some((1, 5))),
            (4, Some((4, 9))),
            (5, Some((5, 12))),
            (6, None),
        ] {
            let answer = answer.map(|(epoch, end)| (LeaderEpoch(epoch), Offset(end)));
            assert_eq!(
                epochs.end_of(LeaderEpoch(asked), Offset(12)),
                answer,
                "epoch {asked}"
            );
        }
        assert_eq!(
            [4, 5, 9].map(|offset| epochs.at(Offset(offset)).0),
            [1, 4, 5]
        );
    }
}
