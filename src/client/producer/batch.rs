//! A batch at each stage in a producer: waiting, on its way out, and finished.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::delivery::Outcome;
use crate::client::transport::{Parcel, Slot};
use crate::client::{Error, Result, TopicPartition};
use crate::native::Handle;
use crate::record::{self, BatchBuilder, Compression, Offset, Sequence};

pub struct Batch {
    /// `None` while it is in flight.
    pub body: Option<Body>,
    pub is_open: bool,
    pub outcome: Arc<Outcome>,
    pub created_at: Instant,
    pub record_count: usize,
    pub bytes: usize,
    pub reserved_bytes: usize,
    pub sequence: Option<Sequence>,
    /// Some attempt ended in a way that does not rule out a write.
    pub maybe_written: bool,
    pub result: Option<Result<Offset>>,
}

pub enum Body {
    Building(BatchBuilder),
    Sealed(Bytes),
}

/// A batch on its way out, with the costly part of preparing it still to do.
pub struct Unsealed {
    pub name: TopicPartition,
    pub slot: Slot,
    pub handle: Handle,
    pub serial: u64,
    pub body: Body,
    pub sequence: Sequence,
    pub is_transactional: bool,
    pub bytes: usize,
}

/// A batch whose senders are yet to be told.
pub struct Finished {
    pub name: TopicPartition,
    pub outcome: Arc<Outcome>,
    pub record_count: usize,
    pub bytes: usize,
    /// What it counted for in the producer's memory.
    pub charged_bytes: usize,
    pub result: Result<Offset>,
}

impl Unsealed {
    pub fn seal(self, compression: Compression) -> Parcel {
        let batch = match self.body {
            Body::Building(builder) if self.is_transactional => {
                builder.finish_in_transaction(compression, self.sequence)
            }
            Body::Building(builder) => builder.finish(compression, self.sequence),
            Body::Sealed(batch) => record::resequence(batch, self.sequence),
        };
        Parcel {
            name: self.name,
            slot: self.slot,
            handle: self.handle,
            serial: self.serial,
            batch,
            answer: None,
        }
    }
}

impl Batch {
    pub const OVERHEAD_BYTES: usize = size_of::<Self>() + size_of::<Outcome>();

    /// An open batch, whose first record is in `builder`.
    pub fn new(builder: BatchBuilder, reserved_bytes: usize, now: Instant) -> Self {
        Self {
            bytes: builder.size(),
            body: Some(Body::Building(builder)),
            is_open: true,
            outcome: Arc::default(),
            created_at: now,
            record_count: 1,
            reserved_bytes,
            sequence: None,
            maybe_written: false,
            result: None,
        }
    }

    pub fn charged_bytes(&self) -> usize {
        self.bytes.max(self.reserved_bytes) + Self::OVERHEAD_BYTES
    }

    pub fn fail(&mut self, error: Error) {
        self.result.get_or_insert(Err(match self.maybe_written {
            true => Error::OutcomeUnknown(Box::new(error)),
            false => error,
        }));
    }
}
