//! The transaction coordinator's APIs, one to a file, and the conversions that they share.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;

use kafka_protocol::messages::ProducerId;

use crate::error::ErrorCode;
use crate::transactions::Producer;

const NO_PRODUCER: Producer = Producer { id: -1, epoch: -1 };

pub(super) fn producer(id: ProducerId, epoch: i16) -> Producer {
    Producer { id: id.0, epoch }
}

/// Versions from before PRODUCER_FENCED get the code that it replaced.
fn code<T>(result: &Result<T, ErrorCode>, knows_fencing: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ErrorCode::ProducerFenced) if !knows_fencing => ErrorCode::InvalidProducerEpoch.code(),
        Err(error) => error.code(),
    }
}
