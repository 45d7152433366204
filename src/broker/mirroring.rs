//! What a mirror asks of the cluster that it copies to.
//!
//! The catalog says which topics are copies. It reaches brokers at different times, so who may
//! write is settled in each partition's own log.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::errand::Errand;
use super::produce::check_in_sync;
use super::{
    Access, Broker, Caller, Operation, Permitted, Resource, Target, Tip, may, on_accepted,
};
use crate::cluster::{Command, MirrorChange, Mirroring, Origin};
use crate::error::Refusal;
use crate::partition::{Partition, promoted};
use crate::record::{self, Offset, SKIPPED_OFFSETS_MAX};
use crate::storage::GroupId;

const SEALS_IN_FLIGHT: usize = 64;
/// How long a promotion waits for every broker to hear of it.
const SPREAD_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CopyPartition {
    /// The copy's id, and not its source's.
    pub topic_id: Uuid,
    pub number: i32,
}

/// Where some batches belong in a copy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub partition: CopyPartition,
    /// Nothing is stored unless the copy ends here.
    pub from: Offset,
    /// Where the source's log starts.
    pub start: Offset,
}

struct Checked {
    group: GroupId,
    stretch: Stretch,
    run: Vec<Bytes>,
    in_sync_min: usize,
}

/// A mirror writes markers and unopened batches, as otherwise only brokers do.
fn as_mirror<'a>(access: &'a Access, topic_id: Uuid) -> Result<Permitted<'a, may::Write>, Refusal> {
    access.require(Operation::ClusterAction, Resource::Cluster)?;
    access.topic_by_id(topic_id)
}

impl CopyPartition {
    /// The partition and its topic's `min.insync.replicas`, if a mirror may write to it.
    fn resolve(self, access: &Access) -> Result<(Target<may::Write>, usize), Refusal> {
        let topic = as_mirror(access, self.topic_id)?;
        if topic.require_mirroring()?.is_promoted {
            return Err(promoted());
        }
        let target = Target::new(topic, self.number, -1)?;
        Ok((target, topic.settings.min_insync_replicas))
    }
}

impl Broker {
    /// Of the topics that the caller may know of.
    pub fn copies(&self, caller: &Caller) -> Vec<(Uuid, Mirroring)> {
        let access = self.access(caller);
        let copies = (access.topics()).filter_map(|it| Some((it.id, it.mirroring.clone()?)));
        copies.collect()
    }

    /// A partition that holds records of its own refuses the mirror even so.
    pub async fn begin_copy(
        self: &Rc<Self>,
        caller: &Caller,
        topic_id: Uuid,
        origin: Origin,
    ) -> Result<(), Refusal> {
        as_mirror(&self.access(caller), topic_id)?;
        let change = MirrorChange::Begin(origin);
        self.change_mirroring(topic_id, change).await
    }

    pub async fn copy_tips(
        self: &Rc<Self>,
        caller: &Caller,
        partitions: Vec<CopyPartition>,
    ) -> Vec<Result<Tip, Refusal>> {
        let access = self.access(caller);
        let asks = (partitions.iter()).map(|it| Ok((it.resolve(&access)?.0, ())));
        let tip = async |partition: Rc<Partition>, ()| partition.tip().await;
        on_accepted(asks.collect(), async |asks| {
            self.ask_leaders(asks, tip).await
        })
        .await
    }

    /// The batches are on their way, behind those submitted earlier, when this returns.
    pub fn append_copies(
        self: &Rc<Self>,
        caller: &Caller,
        stretches: Vec<(Stretch, Bytes)>,
    ) -> impl Future<Output = Vec<Result<(), Refusal>>> + use<> {
        fn group(checked: &Result<Checked, Refusal>) -> Option<GroupId> {
            Some(checked.as_ref().ok()?.group)
        }
        let (access, mut skips_left) = (self.access(caller), SKIPPED_OFFSETS_MAX);
        let checked = stretches.into_iter().map(|(stretch, batches)| {
            let (target, in_sync_min) = stretch.partition.resolve(&access)?;
            Ok(Checked {
                group: target.group,
                stretch,
                run: record::check_mirrored(batches, stretch.from, stretch.start, &mut skips_left)?,
                in_sync_min,
            })
        });
        self.scatter(checked.collect(), group, Self::append_copies_here)
    }

    fn append_copies_here(
        self: Rc<Self>,
        stretches: Vec<Result<Checked, Refusal>>,
    ) -> impl Future<Output = Vec<Result<(), Refusal>>> {
        let batches = stretches.iter().flatten().flat_map(|it| &it.run);
        let space = self.admit_write(batches.map(Bytes::len).sum());
        let propose = |checked: Result<Checked, Refusal>| {
            let checked = checked?;
            let (partition, stretch) = (self.partition(checked.group)?, checked.stretch);
            check_in_sync(&partition, checked.in_sync_min)?;
            space.as_ref().map_err(Refusal::clone)?;
            let ticket = partition.append_copy(stretch.from, stretch.start, checked.run)?;
            Ok::<_, Refusal>((partition, ticket))
        };
        let proposals: Vec<_> = stretches.into_iter().map(propose).collect();
        async move {
            let mut results = Vec::with_capacity(proposals.len());
            for proposal in proposals {
                results.push(match proposal {
                    Ok((partition, ticket)) => partition.replica.committed(ticket).await,
                    Err(refusal) => Err(refusal),
                });
            }
            drop(space);
            results
        }
    }

    /// Closes every partition to the mirror, and only then opens the topic to producers.
    /// One that fails half-way is finished by the next. Counts the transactions that it aborted.
    pub async fn promote(
        self: &Rc<Self>,
        caller: &Caller,
        topic_id: Uuid,
    ) -> Result<usize, Refusal> {
        let topic = Arc::clone(&*self.access(caller).topic_by_id::<may::Alter>(topic_id)?);
        topic.require_mirroring()?;
        let seals = stream::iter(&topic.partitions).map(|&it| self.ask_leader(it, Seal(it)));
        let aborted: Vec<_> = seals
            .buffer_unordered(SEALS_IN_FLIGHT)
            .try_collect()
            .await?;
        let sealed_count = aborted.len();
        self.change_mirroring(topic_id, MirrorChange::Promote { sealed_count })
            .await?;
        Ok(aborted.iter().sum())
    }

    /// Producers do not retry the refusal of a broker that has not heard of the change yet.
    async fn change_mirroring(
        self: &Rc<Self>,
        topic_id: Uuid,
        change: MirrorChange,
    ) -> Result<(), Refusal> {
        self.change(Command::Mirror { topic_id, change }).await?;
        let brokers = self.live_brokers();
        let told = (brokers.iter()).map(|it| self.ask_broker(it.node_id, CatchUp));
        self.clock().timeout(SPREAD_PATIENCE, join_all(told)).await;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Seal(GroupId);

impl Errand for Seal {
    type Output = usize;

    async fn run(self, broker: Rc<Broker>) -> Result<usize, Refusal> {
        let seal = async move |broker: Rc<Broker>| {
            let _space = broker.admit_write(0)?;
            broker.partition(self.0)?.seal(broker.now_ms()).await
        };
        broker.on_shard(broker.shard_of(self.0), seal).await
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct CatchUp;

impl Errand for CatchUp {
    type Output = ();

    async fn run(self, broker: Rc<Broker>) -> Result<(), Refusal> {
        broker.catch_up().await
    }
}
