//! Asking a transaction's coordinator before a partition takes the transaction's first batch.

use std::rc::Rc;
use std::sync::Arc;

use super::{Broker, Enrolment};
use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;

/// The transaction that a request's batches belong to.
#[derive(Clone)]
pub(super) struct Transaction {
    pub id: Arc<str>,
    pub enrolment: Enrolment,
}

/// A partition that holds batches of this producer id and epoch.
pub(super) type Holder = ((i64, i16), Rc<Partition>);

impl Broker {
    /// Gets each partition its verdict, in the background and with one question for each producer.
    pub(super) fn enrol_holders(
        self: &Rc<Self>,
        transaction: &Transaction,
        mut holders: Vec<Holder>,
    ) {
        holders.sort_unstable_by_key(|holder| holder.0);
        for holders in holders.chunk_by(|a, b| a.0 == b.0) {
            let (broker, Transaction { id, enrolment }) = (self.clone(), transaction.clone());
            let (producer_id, epoch) = holders[0].0;
            let partitions = Vec::from_iter(holders.iter().map(|holder| holder.1.clone()));
            self.spawn(async move {
                let groups = partitions.iter().map(|it| it.replica.log.group).collect();
                let verdict = broker
                    .enrol(id, producer_id, epoch, groups, enrolment)
                    .await;
                let verdict = verdict.map_err(known_to_producers);
                for partition in partitions {
                    partition.release(producer_id, epoch, verdict.clone());
                }
            });
        }
    }
}

/// Producers do not expect a coordinator's errors from a partition. As in Kafka, those that will
/// pass become one that every producer retries.
fn known_to_producers(refusal: Refusal) -> Refusal {
    use ErrorCode::*;
    match refusal.code {
        InvalidProducerEpoch | InvalidProducerIdMapping | TransactionAbortable => refusal,
        _ => Refusal::new(
            NotEnoughReplicas,
            format!("cannot verify the transaction: {refusal}"),
        ),
    }
}
