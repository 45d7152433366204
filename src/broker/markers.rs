//! Ending transactions in the partitions that this broker leads.

use std::rc::Rc;

use super::{Broker, ClusterPermit, may};
use crate::error::Refusal;
use crate::partition::{Partition, Proposal};
use crate::record::{Control, Marker};
use crate::storage::GroupId;

/// An administrator's order to abort a producer's open transaction in one partition.
#[derive(Clone, Copy, Debug)]
pub struct ForcedAbort {
    pub producer_id: i64,
    pub epoch: i16,
    pub coordinator_epoch: i32,
}

impl Broker {
    /// Success means that the marker is durable, whether from this call or an earlier one.
    pub async fn write_markers(
        self: &Rc<Self>,
        markers: Vec<(GroupId, Marker)>,
    ) -> Vec<Result<(), Refusal>> {
        self.end_transactions(markers, Partition::end_transaction)
            .await
    }

    pub async fn abort_by_force(
        self: &Rc<Self>,
        _: ClusterPermit<may::Alter>,
        aborts: Vec<(GroupId, ForcedAbort)>,
    ) -> Vec<Result<(), Refusal>> {
        self.end_transactions(aborts, |partition, it, now_ms| {
            partition.abort_by_force(it.producer_id, it.epoch, it.coordinator_epoch, now_ms)
        })
        .await
    }

    /// Each shard proposes all its markers before it waits, so that they share a commit.
    async fn end_transactions<T: Send + 'static>(
        self: &Rc<Self>,
        orders: Vec<(GroupId, T)>,
        propose: fn(&Partition, T, i64) -> Result<Proposal, Refusal>,
    ) -> Vec<Result<(), Refusal>> {
        let end_here = async move |broker: Rc<Self>, orders: Vec<(GroupId, T)>| {
            let space = broker.admit_write(orders.len() * Control::BATCH_BYTES);
            let proposals = Vec::from_iter(orders.into_iter().map(|(group, order)| {
                let partition = broker.partition(group)?;
                space.as_ref().map_err(Refusal::clone)?;
                let proposal = propose(&partition, order, broker.now_ms())?;
                Ok((partition, proposal))
            }));
            let mut results = Vec::with_capacity(proposals.len());
            for proposal in proposals {
                results.push(match proposal {
                    Ok((partition, proposal)) => partition.outcome(proposal).await.map(drop),
                    Err(refusal) => Err(refusal),
                });
            }
            results
        };
        self.scatter(orders, |order| Some(order.0), end_here).await
    }
}
