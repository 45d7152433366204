//! Markers: the control batches that end a transaction in a partition.
//!
//! A marker has one record. Its key is a version and a type, and its value a version and the
//! epoch of the coordinator that decided.

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::header::{CONTROL_FLAG, DELETE_HORIZON_FLAG, TRANSACTIONAL_FLAG};
use super::{BatchBuilder, Compression, HEADER_BYTES, Header, Records, Sequence, stamp};

const VERSION: i16 = 0;
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// A coordinator's order to end a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer_id: i64,
    pub epoch: i16,
    pub is_commit: bool,
    pub coordinator_epoch: i32,
    /// Whether `epoch` is above the transaction's, so that the marker also fences its batches.
    pub bumps_epoch: bool,
    /// Rises with each of the producer's transactions. Where they share an epoch, only this tells
    /// a late repeat from the next transaction's marker.
    pub serial: u64,
}

impl Marker {
    pub fn control(self) -> Control {
        Control {
            is_commit: self.is_commit,
            coordinator_epoch: self.coordinator_epoch,
        }
    }
}

/// What a marker's record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    pub is_commit: bool,
    pub coordinator_epoch: i32,
}

impl Control {
    /// The size of a marker.
    pub const BATCH_BYTES: usize = HEADER_BYTES + 17;

    /// `None` unless `batch` is a marker. Kafka has other control batches, and empty ones.
    pub fn parse(batch: &[u8]) -> Option<Self> {
        let header = Header::parse(batch).filter(|header| header.is_control())?;
        let body = batch.get(HEADER_BYTES..header.size())?;
        let record = Records::new(header, body).next()?.ok()?;
        let version_bytes = size_of_val(&VERSION);
        let kind = record.key?.get(version_bytes..)?.try_get_i16().ok()?;
        let coordinator_epoch = record.value?.get(version_bytes..)?.try_get_i32().ok()?;
        matches!(kind, ABORT | COMMIT).then_some(Self {
            is_commit: kind == COMMIT,
            coordinator_epoch,
        })
    }

    /// The marker, at offset 0.
    pub fn batch(self, producer_id: i64, epoch: i16, timestamp: i64) -> Bytes {
        self.build(BatchBuilder::new(), 0, producer_id, epoch, timestamp)
    }

    /// A copy of the marker that `header` heads, which says when compaction may remove it.
    pub fn with_delete_horizon(self, header: Header, horizon_ms: i64) -> Vec<u8> {
        let mut batch = Vec::from(self.build(
            BatchBuilder::timed_from(horizon_ms),
            DELETE_HORIZON_FLAG,
            header.producer_id(),
            header.producer_epoch(),
            header.max_timestamp(),
        ));
        stamp(&mut batch, header.base_offset(), header.leader_epoch());
        batch
    }

    fn build(
        self,
        mut builder: BatchBuilder,
        flags: u16,
        producer_id: i64,
        producer_epoch: i16,
        timestamp: i64,
    ) -> Bytes {
        let (version, kind) = (
            VERSION.to_be_bytes(),
            if self.is_commit { COMMIT } else { ABORT },
        );
        let key = [version, kind.to_be_bytes()];
        let value = [&version[..], &self.coordinator_epoch.to_be_bytes()].concat();
        builder.push(timestamp, Some(key.as_flattened()), Some(&value), &[]);
        let sequence = Sequence {
            producer_id,
            producer_epoch,
            ..Sequence::NONE
        };
        let flags = flags | TRANSACTIONAL_FLAG | CONTROL_FLAG;
        builder.finish_with(flags, Compression::None, sequence)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{LeaderEpoch, Offset, crc_matches};

    proptest! {
        #[test]
        fn a_marker_says_the_same_once_it_has_a_delete_horizon(
            (is_commit, coordinator_epoch, id, epoch) in any::<(bool, i32, i64, i16)>(),
            (timestamp, horizon_ms) in (0..i64::MAX, 0..=i64::MAX),
        ) {
            let control = Control { is_commit, coordinator_epoch };
            let mut fresh = Vec::from(control.batch(id, epoch, timestamp));
            prop_assert_eq!(fresh.len(), Control::BATCH_BYTES);
            stamp(&mut fresh, Offset(9), LeaderEpoch(3));
            let spent = control.with_delete_horizon(Header::parse(&fresh).unwrap(), horizon_ms);
            for (batch, horizon_ms) in [(fresh, None), (spent, Some(horizon_ms))] {
                let header = Header::parse(&batch).unwrap();
                let record = Records::new(header, &batch[HEADER_BYTES..]).next().unwrap().unwrap();
                prop_assert!(crc_matches(&batch) && header.is_transactional());
                prop_assert_eq!(Control::parse(&batch), Some(control));
                prop_assert_eq!((header.producer_id(), header.producer_epoch()), (id, epoch));
                prop_assert_eq!((record.offset, record.timestamp), (Offset(9), timestamp));
                prop_assert_eq!(header.delete_horizon_ms(), horizon_ms);
            }
        }
    }
}
