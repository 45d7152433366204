//! What users do to a partition, one step a call. Each tells the [`Ledger`] what it learns.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::Ledger;
use crate::error::{ErrorCode, Refusal};
use crate::partition::{Partition, Portion};
use crate::record::{Offset, Sequence};
use crate::storage::Store;

/// As many as Kafka's producer allows.
const BATCHES_IN_FLIGHT: usize = 5;

/// It outlives the broker's processes. With idempotence it repeats what was not acknowledged.
pub struct Producer {
    ledger: Rc<Ledger>,
    next: Cell<Sequence>,
    unacknowledged: RefCell<VecDeque<Bytes>>,
}

impl Producer {
    /// Two with idempotence and one without.
    pub fn several(ledger: &Rc<Ledger>) -> [Rc<Self>; 3] {
        let idempotent = |producer_id| Sequence {
            producer_id,
            producer_epoch: 0,
            base_sequence: 0,
        };
        [idempotent(1), idempotent(2), Sequence::NONE].map(|first| {
            Rc::new(Self {
                ledger: ledger.clone(),
                next: Cell::new(first),
                unacknowledged: RefCell::default(),
            })
        })
    }

    /// Sends a few batches at once, and waits for the answers.
    pub async fn produce(&self, partition: &Partition) -> Result<(), Refusal> {
        partition.replica.check_leading()?;
        let (world, committed_end) = (&self.ledger.world, partition.high_watermark());
        let mut answers = Vec::new();
        for batch in self.next_batches() {
            match partition.append(batch.clone()) {
                Ok(proposal) => answers.push((batch, proposal)),
                Err(refusal) => return Err(retriable(refusal)),
            }
        }
        for (batch, proposal) in answers {
            let offset = partition.outcome(proposal).await.map_err(retriable)?;
            if offset < committed_end {
                world.reach("a repeat was recognised");
            }
            self.ledger.fix(&batch, offset);
            // Some acknowledgements never arrive.
            if world.one_in(20) {
                break;
            }
            // Another member may have answered meanwhile.
            let mut unacknowledged = self.unacknowledged.borrow_mut();
            unacknowledged.pop_front_if(|first| *first == batch);
        }
        Ok(())
    }

    fn next_batches(&self) -> VecDeque<Bytes> {
        let (world, mut batches) = (&self.ledger.world, self.unacknowledged.borrow_mut());
        let is_idempotent = self.next.get().producer_id >= 0;
        if !is_idempotent {
            batches.clear();
        }
        let count = world.pick(&[1, 1, 2, BATCHES_IN_FLIGHT]);
        while batches.len() < count {
            let (mut sequence, record_count) = (self.next.get(), world.number(1..5) as i32);
            let bytes = world.size(..if world.one_in(12) { 9000 } else { 400 });
            batches.push_back(self.ledger.new_batch(sequence, record_count, bytes));
            sequence.base_sequence += if is_idempotent { record_count } else { 0 };
            self.next.set(sequence);
        }
        batches.clone()
    }
}

/// These producers leave no gaps, so not even a deposed leader may say that they did (invariant 8).
fn retriable(refusal: Refusal) -> Refusal {
    assert_ne!(
        refusal.code,
        ErrorCode::OutOfOrderSequenceNumber,
        "{refusal}"
    );
    refusal
}

/// Reads from the tail or from anywhere.
pub async fn consume(ledger: &Ledger, partition: &Partition) -> Result<(), Refusal> {
    let (world, start, end) = (
        &ledger.world,
        partition.log_start(),
        partition.high_watermark(),
    );
    let reach = world.pick(&[8, i64::MAX]).min(end - start);
    let offset = Offset(end.0 - world.number(..=reach as u64) as i64);
    let (max_bytes, at_least_one) = (world.size(..8 << 10), world.one_in(2));
    let portion = Portion {
        at_least_one,
        ..Portion::up_to(max_bytes)
    };
    match partition.read(offset, portion).await {
        Ok(fetched) => ledger.check_read(offset, &fetched),
        Err(refusal) if refusal.code == ErrorCode::OffsetOutOfRange => {
            assert!(offset < partition.log_start(), "{refusal}");
        }
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

/// DeleteRecords, up to somewhere in the older half.
pub async fn delete_records(ledger: &Ledger, partition: &Partition) -> Result<(), Refusal> {
    let half = partition.high_watermark().0 as u64 / 2;
    let offset = Offset(ledger.world.number(..=half) as i64);
    let ticket = partition.delete_below(offset)?;
    ledger.release_below(offset);
    partition.replica.committed(ticket).await?;
    ledger.must_start.update(|start| start.max(offset));
    ledger.world.reach("records were deleted");
    Ok(())
}

/// Applies retention by time or by size, and checks that no more went than it allows.
pub async fn expire(
    ledger: &Ledger,
    partition: &Partition,
    store: &Rc<Store>,
) -> Result<(), Refusal> {
    let (world, log) = (&ledger.world, &partition.replica.log);
    let before_ms = world.clock.unix_ms() - world.number(30..600) as i64;
    let retention = match world.one_in(2) {
        true => partition.retention(Some(before_ms), None),
        false => partition.retention(None, Some(world.number(8 << 10..64 << 10))),
    };
    if world.one_in(2) {
        store.expire_without_waiting(log, retention);
    } else if retention.is_due(log) {
        store.expire(log, retention).await?;
    }
    let start = partition.log_start();
    match (ledger.latest_dropped(start), retention.keep_bytes) {
        (None, _) => {}
        (Some(_), Some(keep_bytes)) => {
            assert!(log.size_bytes() >= keep_bytes, "too much expired");
            world.reach("records expired by size");
        }
        (Some(latest_ms), None) => {
            assert!(latest_ms < before_ms, "records expired early");
            world.reach("records expired by time");
        }
    }
    ledger.release_below(start);
    Ok(())
}
