//! Questions about partitions' offsets, and moving their starts.

use std::rc::Rc;

use super::{
    ActiveProducer, Broker, ClusterPermit, Found, Isolation, OffsetQuery, Permitted, Right, Target,
    may,
};
use crate::error::{ErrorCode, Refusal};
use crate::partition::Partition;
use crate::record::{LeaderEpoch, Offset};
use crate::storage::GroupId;

impl Target<may::Delete> {
    /// A partition whose records below `before` may be deleted on request.
    pub fn for_deletion(
        topic: Permitted<may::Delete>,
        number: i32,
        before: Option<Offset>,
    ) -> Result<Self, Refusal> {
        let target = Self::new(topic, number, -1)?;
        if topic.settings.compact && !topic.settings.delete {
            let cause = "add `delete` to the topic's cleanup.policy first";
            return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
        }
        if before.is_some_and(|offset| offset.0 < 0) {
            return Err(Refusal::new(
                ErrorCode::OffsetOutOfRange,
                "the offset is negative",
            ));
        }
        Ok(target)
    }
}

impl Broker {
    pub async fn list_offsets(
        self: &Rc<Self>,
        queries: Vec<(Target<may::Describe>, OffsetQuery)>,
        isolation: Isolation,
    ) -> Vec<Result<Option<Found>, Refusal>> {
        self.ask_leaders(queries, async move |partition, query| {
            partition.find_offset(query, isolation).await
        })
        .await
    }

    pub async fn epoch_ends(
        self: &Rc<Self>,
        queries: Vec<(Target<may::Describe>, LeaderEpoch)>,
    ) -> Vec<Result<Option<(LeaderEpoch, Offset)>, Refusal>> {
        self.ask_leaders(queries, async |partition, epoch| {
            Ok(partition.epoch_end(epoch))
        })
        .await
    }

    pub async fn describe_producers(
        self: &Rc<Self>,
        targets: Vec<Target<may::Read>>,
    ) -> Vec<Result<Vec<ActiveProducer>, Refusal>> {
        let questions = targets.into_iter().map(|target| (target, ())).collect();
        self.ask_leaders(questions, async |partition, ()| Ok(partition.producers()))
            .await
    }

    /// The size of this broker's replica of each partition, if it has a sound one.
    pub async fn replica_sizes(
        self: &Rc<Self>,
        _: ClusterPermit<may::Describe>,
        groups: Vec<GroupId>,
    ) -> Vec<Option<u64>> {
        let measure = async |broker: Rc<Self>, groups: Vec<GroupId>| {
            let size_bytes = |group| {
                let log = broker.partition(group).ok()?.replica.log.clone();
                log.check_open().ok().map(|()| log.size_bytes())
            };
            groups.into_iter().map(size_bytes).collect()
        };
        self.scatter(groups, |&group| Some(group), measure).await
    }

    /// Durably deletes the records below each offset, or else below the high watermark.
    /// Gives the offsets that the logs now start at.
    pub async fn delete_records(
        self: &Rc<Self>,
        cuts: Vec<(Target<may::Delete>, Option<Offset>)>,
    ) -> Vec<Result<Offset, Refusal>> {
        let delete = async |partition: Rc<Partition>, offset: Option<Offset>| {
            let ticket = partition.delete_below(offset.unwrap_or(partition.high_watermark()))?;
            partition.replica.committed(ticket).await?;
            Ok(partition.log_start())
        };
        self.ask_leaders(cuts, delete).await
    }

    /// Puts each question to its partition, on that partition's shard.
    pub(super) async fn ask_leaders<R: Right, Q: Send + 'static, A: Send + 'static>(
        self: &Rc<Self>,
        questions: Vec<(Target<R>, Q)>,
        ask: impl AsyncFn(Rc<Partition>, Q) -> Result<A, Refusal> + Clone + Send + 'static,
    ) -> Vec<Result<A, Refusal>> {
        let ask_here = async move |broker: Rc<Self>, questions: Vec<(Target<R>, Q)>| {
            let mut answers = Vec::with_capacity(questions.len());
            for (target, question) in questions {
                answers.push(async { ask(broker.leader(target)?, question).await }.await);
            }
            answers
        };
        self.scatter(questions, |(target, _)| Some(target.group), ask_here)
            .await
    }
}
