//! Consumer groups: each request goes to the shard of its group's coordinator.
//!
//! A reply leaves only when everything that the coordinator had decided by then is durable.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::coordinator::{GroupSeat, coordinator_of};
use super::{Broker, Caller, Operation, Resource, may, on_accepted};
use crate::cluster::{COORDINATORS, Registration};
use crate::error::{ErrorCode, Refusal};
use crate::groups::{
    Claimant, ClassicDescription, Commit, Committed, ConsumerDescription, ConsumerHeartbeat,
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
        caller: &Caller,
        group: Name,
        join: Join,
    ) -> Result<Joined, JoinRefused> {
        let member_id = join.member_id.clone();
        let reply = self.on_group(
            caller,
            Operation::Read,
            group,
            async move |broker, seat, group| {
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
    pub async fn sync_group(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        sync: Sync,
    ) -> Result<Synced> {
        let reply = self.on_group(
            caller,
            Operation::Read,
            group,
            async move |broker, seat, group| {
                seat.park(&broker, |it, ticket| it.sync(&group, ticket, sync))
                    .await
            },
        );
        match reply.await? {
            Deferred::Sync(result) => result,
            Deferred::Join(_) => unreachable!("a sync gets a sync's reply"),
        }
    }

    pub async fn group_heartbeat(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        member: Claimant,
    ) -> Result<()> {
        self.ask(caller, Operation::Read, group, move |it, group| {
            it.heartbeat(group, &member)
        })
        .await?
    }

    pub async fn leave_group(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        leavers: Vec<Claimant>,
    ) -> Result<Vec<Result<()>>> {
        self.ask(caller, Operation::Read, group, move |it, group| {
            it.leave(group, &leavers)
        })
        .await?
    }

    pub async fn consumer_heartbeat(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        mut beat: ConsumerHeartbeat,
    ) -> Result<ConsumerReply, Refusal> {
        self.authorize(caller, Operation::Read, Resource::Group(&group))?;
        beat.user = (!caller.is_above_acls()).then(|| caller.clone());
        for topic in beat.topics.iter().flatten() {
            self.authorize(caller, Operation::Describe, Resource::Topic(topic))?;
        }
        let reply = self.on_seat(
            coordinator_of(&group),
            async move |broker, seat: Rc<GroupSeat>| {
                seat.ask(&broker, |it| it.consumer_heartbeat(&group, beat))
                    .await
            },
        );
        let unavailable = |code| Refusal::new(code, "the group's coordinator cannot serve now");
        reply.await.map_err(unavailable)?
    }

    /// Returns a result for each offset, in order.
    pub async fn commit_offsets(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        commit: Commit,
    ) -> Vec<Result<()>> {
        self.commit_readable(caller, group, commit, Self::store_offsets)
            .await
    }

    /// Passes on to `store` those of a commit's offsets that the caller may commit.
    pub(super) async fn commit_readable(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        mut commit: Commit,
        store: impl AsyncFnOnce(&Rc<Self>, Name, Commit) -> Vec<Result<()>>,
    ) -> Vec<Result<()>> {
        if let Err(refusal) = self.authorize(caller, Operation::Read, Resource::Group(&group)) {
            return vec![Err(refusal.code); commit.offsets.len()];
        }
        let offsets = self.if_readable(caller, std::mem::take(&mut commit.offsets), |it| it.0);
        let store = async |offsets| store(self, group, Commit { offsets, ..commit }).await;
        on_accepted(offsets, store).await
    }

    async fn store_offsets(self: &Rc<Self>, group: Name, commit: Commit) -> Vec<Result<()>> {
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
    /// Topics that the caller may not know of are left out.
    pub async fn fetch_offsets(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        member: Option<Claimant>,
        partitions: Option<Vec<TopicPartition>>,
    ) -> Result<(BTreeMap<TopicPartition, Committed>, Partitions)> {
        let found = self.on_group(
            caller,
            Operation::Describe,
            group,
            async move |broker, seat, group| {
                let read = |it: &mut Coordinator| {
                    let offsets = it.offsets(&group, member.as_ref(), partitions.as_deref());
                    offsets.map(|offsets| (offsets, it.unstable(&group)))
                };
                seat.ask_current(&broker, read).await
            },
        );
        let ((mut offsets, mut unstable), access) = (found.await??, self.access(caller));
        let is_visible = |at: &TopicPartition| {
            let topic = access.catalog().topic_by_id(at.topic);
            topic.is_some_and(|it| access.allows(Operation::Describe, Resource::Topic(&it.name)))
        };
        offsets.retain(|at, _| is_visible(at));
        unstable.retain(is_visible);
        Ok((offsets, unstable))
    }

    pub async fn delete_offsets(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
        partitions: Vec<TopicPartition>,
    ) -> Result<Vec<Result<()>>> {
        let asks = self.if_readable(caller, partitions, |&it| it);
        let partitions: Vec<_> = asks.iter().flatten().copied().collect();
        let results = self.ask(caller, Operation::Delete, group, move |it, group| {
            it.delete_offsets(group, &partitions)
        });
        let results = results.await??;
        Ok(on_accepted(asks, async |_| results).await)
    }

    pub async fn delete_group(self: &Rc<Self>, caller: &Caller, group: Name) -> Result<()> {
        self.ask(caller, Operation::Delete, group, Coordinator::delete)
            .await?
    }

    pub async fn describe_classic_group(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
    ) -> Result<Option<ClassicDescription>> {
        self.ask(caller, Operation::Describe, group, |it, group| {
            it.describe_classic(group)
        })
        .await
    }

    /// As in Kafka, the caller must be allowed to know of every topic that is assigned.
    pub async fn describe_consumer_group(
        self: &Rc<Self>,
        caller: &Caller,
        group: Name,
    ) -> Result<Option<ConsumerDescription>> {
        let description = self.ask(caller, Operation::Describe, group, |it, group| {
            it.describe_consumer(group)
        });
        let (description, access) = (description.await?, self.access(caller));
        let members = description.iter().flat_map(|it| &it.members);
        for at in members.flat_map(|it| it.assigned.iter().chain(&it.target)) {
            let code = access
                .topic_by_id::<may::Describe>(at.topic)
                .err()
                .map(|it| it.code);
            if code == Some(ErrorCode::TopicAuthorizationFailed) {
                return Err(ErrorCode::TopicAuthorizationFailed);
            }
        }
        Ok(description)
    }

    /// The groups that this broker coordinates.
    pub async fn list_groups(self: &Rc<Self>, caller: &Caller) -> Result<Vec<Summary>> {
        let own = self.led_here(COORDINATORS)?;
        let list =
            async |broker: Rc<Self>, seat: Rc<GroupSeat>| seat.ask(&broker, |it| it.list()).await;
        let lists = try_join_all(own.into_iter().map(|id| self.on_seat(id, list))).await;
        let mut groups = lists.or(Err(ErrorCode::CoordinatorNotAvailable))?.concat();
        let access = self.access(caller);
        if !access.allows(Operation::Describe, Resource::Cluster) {
            groups.retain(|it| access.allows(Operation::Describe, Resource::Group(&it.name)));
        }
        Ok(groups)
    }

    /// The broker that serves a group.
    pub fn find_coordinator(&self, caller: &Caller, group: &str) -> Result<Registration, Refusal> {
        self.authorize(caller, Operation::Describe, Resource::Group(group))?;
        self.leader_of_seat(coordinator_of(group))
    }

    /// Refuses the items whose topics the caller may not read, or that do not exist.
    fn if_readable<T>(
        &self,
        caller: &Caller,
        items: Vec<T>,
        partition_of: impl Fn(&T) -> TopicPartition,
    ) -> Vec<Result<T>> {
        let access = self.access(caller);
        let judge = |item| match access.topic_by_id::<may::Read>(partition_of(&item).topic) {
            Ok(_) => Ok(item),
            Err(refusal) if refusal.code == ErrorCode::UnknownTopicId => {
                Err(ErrorCode::UnknownTopicOrPartition)
            }
            Err(refusal) => Err(refusal.code),
        };
        items.into_iter().map(judge).collect()
    }

    async fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        caller: &Caller,
        operation: Operation,
        group: Name,
        request: impl FnOnce(&mut Coordinator, &str) -> T + Send + 'static,
    ) -> Result<T> {
        let reply = self.on_group(
            caller,
            operation,
            group,
            async move |broker, seat, group| seat.ask(&broker, |it| request(it, &group)).await,
        );
        reply.await
    }

    /// Runs `work` at the group's coordinator, if the caller may do `operation` to the group.
    async fn on_group<T: Send + 'static>(
        self: &Rc<Self>,
        caller: &Caller,
        operation: Operation,
        group: Name,
        work: impl AsyncFnOnce(Rc<Self>, Rc<GroupSeat>, Name) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.authorize(caller, operation, Resource::Group(&group))
            .map_err(|refusal| refusal.code)?;
        let id = coordinator_of(&group);
        self.on_seat(id, async move |broker, seat| {
            work(broker, seat, group).await
        })
        .await
    }
}
