//! Consumer groups: each request goes to the shard of its group's coordinator.
//!
//! A reply leaves only when everything that the coordinator had decided by then is durable.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::Broker;
use super::coordinator::{GroupSeat, coordinator_of};
use crate::cluster::{COORDINATORS, Registration};
use crate::error::{ErrorCode, Refusal};
use crate::groups::{
    Caller, ClassicDescription, Commit, Committed, ConsumerDescription, ConsumerHeartbeat,
    ConsumerReply, Coordinator, Deferred, Join, JoinRefused, Joined, Name, Partitions, Summary,
    Sync, Synced, TopicPartition,
};
use crate::runtime::Charge;

type Result<T, E = ErrorCode> = std::result::Result<T, E>;

/// More than an offset takes in the log, apart from its metadata.
const OFFSET_RECORD_BYTES: usize = 64;

impl Broker {
    /// Waits for the group's next generation.
    pub async fn join_group(
        self: &Rc<Self>,
        group: Name,
        join: Join,
    ) -> Result<Joined, JoinRefused> {
        let member_id = join.member_id.clone();
        let reply = self.on_seat(
            coordinator_of(&group),
            async move |broker, seat: Rc<GroupSeat>| {
                seat.park(&broker, |it, ticket| it.join(&group, ticket, join))
                    .await
            },
        );
        match reply.await {
            Ok(Deferred::Join(result)) => result,
            Ok(Deferred::Sync(_)) => unreachable!("a join gets a join's reply"),
            Err(code) => Err(JoinRefused { code, member_id }),
        }
    }

    /// Waits for the leader's assignment.
    pub async fn sync_group(self: &Rc<Self>, group: Name, sync: Sync) -> Result<Synced> {
        let reply = self.on_seat(
            coordinator_of(&group),
            async move |broker, seat: Rc<GroupSeat>| {
                seat.park(&broker, |it, ticket| it.sync(&group, ticket, sync))
                    .await
            },
        );
        match reply.await? {
            Deferred::Sync(result) => result,
            Deferred::Join(_) => unreachable!("a sync gets a sync's reply"),
        }
    }

    pub async fn group_heartbeat(self: &Rc<Self>, group: Name, caller: Caller) -> Result<()> {
        self.ask(group, move |it, group| it.heartbeat(group, &caller))
            .await?
    }

    pub async fn leave_group(
        self: &Rc<Self>,
        group: Name,
        leavers: Vec<Caller>,
    ) -> Result<Vec<Result<()>>> {
        self.ask(group, move |it, group| it.leave(group, &leavers))
            .await?
    }

    pub async fn consumer_heartbeat(
        self: &Rc<Self>,
        group: Name,
        beat: ConsumerHeartbeat,
    ) -> Result<ConsumerReply, Refusal> {
        let reply = self
            .ask(group, |it, group| it.consumer_heartbeat(group, beat))
            .await;
        reply.map_err(|code| Refusal::new(code, "the group's coordinator cannot serve now"))?
    }

    /// Returns a result for each offset, in order.
    pub async fn commit_offsets(self: &Rc<Self>, group: Name, commit: Commit) -> Vec<Result<()>> {
        let count = commit.offsets.len();
        let results = self.on_seat(
            coordinator_of(&group),
            async move |broker, seat: Rc<GroupSeat>| {
                let _space = broker.admit_offsets(&group, &commit)?;
                seat.ask(&broker, |it| it.commit(&group, commit)).await
            },
        );
        results.await.unwrap_or_else(|code| vec![Err(code); count])
    }

    pub(super) fn admit_offsets(&self, group: &str, commit: &Commit) -> Result<Charge> {
        let offsets = commit.offsets.iter();
        let sizes = offsets.map(|(_, it)| OFFSET_RECORD_BYTES + it.metadata.len());
        // Consumers retry on this code, where a storage error would stop them.
        self.admit_write(group.len() + sizes.sum::<usize>())
            .or(Err(ErrorCode::CoordinatorNotAvailable))
    }

    /// Those of `partitions` that have an offset or, given none, all that do.
    /// Also gives the partitions whose offsets an open transaction may yet change.
    pub async fn fetch_offsets(
        self: &Rc<Self>,
        group: Name,
        member: Option<Caller>,
        partitions: Option<Vec<TopicPartition>>,
    ) -> Result<(BTreeMap<TopicPartition, Committed>, Partitions)> {
        self.ask(group, move |it, group| {
            let offsets = it.offsets(group, member.as_ref(), partitions.as_deref())?;
            Ok((offsets, it.unstable(group)))
        })
        .await?
    }

    pub async fn delete_offsets(
        self: &Rc<Self>,
        group: Name,
        partitions: Vec<TopicPartition>,
    ) -> Result<Vec<Result<()>>> {
        self.ask(group, move |it, group| {
            it.delete_offsets(group, &partitions)
        })
        .await?
    }

    pub async fn delete_group(self: &Rc<Self>, group: Name) -> Result<()> {
        self.ask(group, Coordinator::delete).await?
    }

    pub async fn describe_classic_group(
        self: &Rc<Self>,
        group: Name,
    ) -> Result<Option<ClassicDescription>> {
        self.ask(group, |it, group| it.describe_classic(group))
            .await
    }

    pub async fn describe_consumer_group(
        self: &Rc<Self>,
        group: Name,
    ) -> Result<Option<ConsumerDescription>> {
        self.ask(group, |it, group| it.describe_consumer(group))
            .await
    }

    /// The groups that this broker coordinates.
    pub async fn list_groups(self: &Rc<Self>) -> Result<Vec<Summary>> {
        let own = self.led_here(COORDINATORS)?;
        let list =
            async |broker: Rc<Self>, seat: Rc<GroupSeat>| seat.ask(&broker, |it| it.list()).await;
        let lists = try_join_all(own.into_iter().map(|id| self.on_seat(id, list))).await;
        Ok(lists.or(Err(ErrorCode::CoordinatorNotAvailable))?.concat())
    }

    /// The broker that serves a group, if one does now.
    pub fn find_coordinator(&self, group: &str) -> Option<Registration> {
        let leader = self.directory().leader(coordinator_of(group))?;
        self.live_broker(leader)
    }

    async fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        group: Name,
        request: impl FnOnce(&mut Coordinator, &str) -> T + Send + 'static,
    ) -> Result<T> {
        let reply = self.on_seat(
            coordinator_of(&group),
            async move |broker, seat: Rc<GroupSeat>| {
                seat.ask(&broker, |it| request(it, &group)).await
            },
        );
        reply.await
    }
}
