//! The brokers, and which of them hold each Raft group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::catalog::no_such_partition;
use super::placements::{Placements, Tally};
use super::{FIRST_PARTITION_GROUP, Layout, NodeId, Placement, Policy};
use crate::error::{ErrorCode, Refusal};
use crate::storage::{GroupId, ReplicaId};

/// Every broker has a replica of this group, if only as a learner.
pub const METADATA_GROUP: GroupId = GroupId(0);
/// The logs of the consumer groups' coordinators. Part of the disk format.
pub const COORDINATORS: RangeInclusive<u64> = 1..=16;
/// The logs of the transaction coordinators. Part of the disk format.
pub const TRANSACTION_COORDINATORS: RangeInclusive<u64> = 17..=32;
/// The schema registry's log.
pub const SCHEMA_GROUP: GroupId = GroupId(33);
/// The logs that a cluster keeps for itself, apart from the metadata.
pub const OWN_LOGS: RangeInclusive<u64> = 1..=SCHEMA_GROUP.0;
/// That of the first broker's first replicas.
pub const FOUNDING_INCARNATION: u32 = 1;

/// What a broker says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub node_id: NodeId,
    /// Tells a restarted broker from one that has the same id and none of its data.
    pub disk_id: Uuid,
    pub host: String,
    pub port: u16,
    pub peer_address: Option<String>,
    pub rack: Option<String>,
    pub shard_count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub registration: Registration,
    pub is_draining: bool,
}

/// Part of the disk format: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Admits a broker or updates it. On a new disk, all of its replicas start again.
    Register(Registration),
    SetDraining {
        node: NodeId,
        is_draining: bool,
    },
    Remove {
        node: NodeId,
    },
    /// A user's choice of voters.
    Assign {
        group: GroupId,
        voters: Vec<NodeId>,
        policy: Policy,
    },
    /// The controller's choice of voters, void if the group is past `revision`.
    Move {
        group: GroupId,
        revision: u64,
        voters: Vec<NodeId>,
    },
    /// A leader's word that Raft's membership is that of `revision`.
    Settle {
        group: GroupId,
        revision: u64,
    },
    /// Replaces a damaged replica with an empty one on the same broker.
    Renew {
        group: GroupId,
        replica: ReplicaId,
    },
    /// Founds those of the cluster's own logs, up to `last`, that it lacks.
    FoundOwnLogs {
        last: GroupId,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    members: BTreeMap<NodeId, Member>,
    placements: Placements,
    /// Those of removed and replaced brokers, whose logs must never be trusted again.
    retired_disks: BTreeSet<Uuid>,
    /// The last one handed out. It only rises, so a replica's id is never used twice in a group.
    incarnation: u32,
}

impl Roster {
    pub fn members(&self) -> &BTreeMap<NodeId, Member> {
        &self.members
    }

    /// The brokers that may be given replicas.
    pub fn active(&self) -> impl Iterator<Item = &Registration> {
        let active = self.members.values().filter(|it| !it.is_draining);
        active.map(|it| &it.registration)
    }

    /// Two replicas would stop when either failed, so there is one until there can be three.
    pub fn default_replication_factor(&self) -> usize {
        if self.active().count() >= 3 { 3 } else { 1 }
    }

    pub fn placement(&self, group: GroupId) -> Option<&Arc<Placement>> {
        self.placements.by_group().get(&group)
    }

    pub fn placements(&self) -> impl Iterator<Item = (GroupId, &Arc<Placement>)> {
        self.placements
            .by_group()
            .iter()
            .map(|(group, it)| (*group, it))
    }

    /// The groups of this roster that `other` lacks, or may place otherwise.
    pub fn groups_unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = GroupId> {
        let ours = self.placements.by_group();
        ours.not_shared_with(other.placements.by_group())
            .map(|it| it.0)
    }

    pub fn tally(&self, node: NodeId) -> Tally {
        self.placements.tally(node)
    }

    pub fn group_count(&self) -> usize {
        self.placements.by_group().len()
    }

    /// Whether this roster is at least as new as the one that first named `replica`.
    pub fn has_issued(&self, replica: ReplicaId) -> bool {
        self.incarnation >= replica.incarnation()
    }

    pub fn require(&self, node: NodeId) -> Result<&Member, Refusal> {
        self.members.get(&node).ok_or_else(|| {
            let cause = format!("the cluster has no broker {node}");
            Refusal::new(ErrorCode::BrokerIdNotRegistered, cause)
        })
    }

    /// Whether a draining broker's last replica has gone.
    pub fn is_drained(&self, node: NodeId) -> bool {
        let needs_it = |(group, placement): (GroupId, &Arc<Placement>)| {
            let was_voter = placement.origin().is_some_and(|it| it.contains(&node));
            placement.holders().any(|it| it == node) || (group == METADATA_GROUP && was_voter)
        };
        self.members.get(&node).is_some_and(|it| it.is_draining) && !self.placements().any(needs_it)
    }

    /// What gives the cluster all of its [`OWN_LOGS`], unless it has them.
    pub fn missing_own_logs(&self) -> Option<Change> {
        let last = GroupId(*OWN_LOGS.end());
        self.placement(last)
            .is_none()
            .then_some(Change::FoundOwnLogs { last })
    }

    /// Stored logs replay this, so it must always place the same groups.
    pub(super) fn found(&mut self, founder: Registration) {
        let node = founder.node_id;
        self.enrol(founder);
        self.incarnation = FOUNDING_INCARNATION;
        let placement = Placement::found(&[node], FOUNDING_INCARNATION, Policy::Automatic);
        for group in COORDINATORS.map(GroupId).chain([METADATA_GROUP]) {
            self.placements.insert(group, placement.clone());
        }
    }

    /// Places the groups from `first` on.
    pub(super) fn add_groups(&mut self, first: GroupId, layout: &Layout) -> Result<(), Refusal> {
        let partitions = &layout.partitions;
        partitions.iter().try_for_each(|it| self.check_voters(it))?;
        for (group, nodes) in (first.0..).map(GroupId).zip(partitions) {
            let placement = Placement::found(nodes, self.incarnation, layout.policy);
            self.placements.insert(group, placement);
        }
        Ok(())
    }

    pub(super) fn remove_group(&mut self, group: GroupId) {
        self.placements.remove(group);
    }

    pub(super) fn apply(&mut self, change: Change) -> Result<(), Refusal> {
        match change {
            Change::Register(registration) => self.register(registration)?,
            Change::SetDraining { node, is_draining } => {
                self.require(node)?;
                if is_draining {
                    self.check_dispensable(node)?;
                }
                let member = self.members.entry(node);
                member.and_modify(|it| it.is_draining = is_draining);
            }
            Change::Remove { node } => self.remove(node)?,
            Change::Assign {
                group,
                voters,
                policy,
            } => {
                self.check_voters(&voters)?;
                self.aim(group, &voters)?;
                self.edit(group, |it| it.policy = policy)?;
            }
            Change::Move {
                group,
                revision,
                voters,
            } => {
                if self.is_at(group, revision) {
                    self.check_voters(&voters)?;
                    self.aim(group, &voters)?;
                }
            }
            Change::Settle { group, revision } => {
                if self.is_at(group, revision) {
                    self.edit(group, Placement::settle)?;
                }
            }
            Change::Renew { group, replica } => {
                let (node, incarnation) = (replica.node(), self.incarnation + 1);
                if self.placement(group).and_then(|it| it.replica_on(node)) == Some(replica) {
                    self.edit(group, |it| it.renew(node, incarnation))?;
                    self.incarnation = incarnation;
                }
            }
            Change::FoundOwnLogs { last } => self.found_own_logs(last)?,
        }
        Ok(())
    }

    /// Each goes where a group coordinator is, since those are spread over the cluster already.
    fn found_own_logs(&mut self, last: GroupId) -> Result<(), Refusal> {
        let groups = (COORDINATORS.end() + 1..=last.0).map(GroupId);
        for (group, model) in groups.zip(COORDINATORS.cycle().map(GroupId)) {
            let voters = self.placed(model)?.voters();
            let placement = Placement::found(&voters, self.incarnation, Policy::Automatic);
            if self.placement(group).is_none() {
                self.placements.insert(group, placement);
            }
        }
        Ok(())
    }

    fn register(&mut self, registration: Registration) -> Result<(), Refusal> {
        let (node, disk_id) = (registration.node_id, registration.disk_id);
        if self.retired_disks.contains(&disk_id) {
            let cause = format!(
                "broker {node} was removed from the cluster or replaced: to add it again, give it an empty --data-dir"
            );
            return Err(Refusal::new(ErrorCode::StaleBrokerEpoch, cause));
        }
        let former_disk = self.enrol(registration);
        if former_disk == Some(disk_id) {
            return Ok(());
        }
        self.retired_disks.extend(former_disk);
        self.incarnation += 1;
        let incarnation = self.incarnation;
        let held = self
            .placements()
            .filter(|(_, it)| it.replica_on(node).is_some());
        for group in Vec::from_iter(held.map(|(group, _)| group)) {
            self.edit(group, |it| it.renew(node, incarnation))?;
        }
        self.seat_learners()
    }

    /// Returns the disk that the broker had before.
    fn enrol(&mut self, registration: Registration) -> Option<Uuid> {
        let node = registration.node_id;
        let member = Member {
            is_draining: self.members.get(&node).is_some_and(|it| it.is_draining),
            registration,
        };
        Some(self.members.insert(node, member)?.registration.disk_id)
    }

    /// The controller then replaces whatever replicas the broker had.
    fn remove(&mut self, node: NodeId) -> Result<(), Refusal> {
        let disk_id = self.require(node)?.registration.disk_id;
        self.check_dispensable(node)?;
        // A group cannot change its members without a majority of those that it has.
        let depends_on_it = |placement: &Placement| {
            let voters = placement.origin().map_or(placement.voters(), Vec::from);
            voters.len() < 3 && voters.contains(&node)
        };
        if self.placements().any(|(_, it)| depends_on_it(it)) {
            return Err(unfit(format!(
                "some logs have no majority without broker {node}: start it and drain it, or delete their topics"
            )));
        }
        self.members.remove(&node);
        self.retired_disks.insert(disk_id);
        self.seat_learners()
    }

    fn check_dispensable(&self, node: NodeId) -> Result<(), Refusal> {
        let others = self.active().filter(|it| it.node_id != node).count();
        let partitions = self.placements().filter(|it| it.0 >= FIRST_PARTITION_GROUP);
        let widest = partitions.map(|(_, it)| it.wanted.voters.len()).max();
        match widest.unwrap_or(1) {
            needed if needed > others => Err(unfit(format!(
                "without broker {node} there would be {others}, and replicas need {needed}: add a broker, or lower the topics' replication factors"
            ))),
            _ => Ok(()),
        }
    }

    fn check_voters(&self, voters: &[NodeId]) -> Result<(), Refusal> {
        if voters.is_empty() {
            return Err(unfit("a partition needs at least one replica".into()));
        }
        for (index, node) in voters.iter().enumerate() {
            self.require(*node).map_err(|it| unfit(it.to_string()))?;
            if voters[..index].contains(node) {
                return Err(unfit(format!("broker {node} is named twice")));
            }
        }
        Ok(())
    }

    /// Brings the metadata group's learners in line with the members.
    fn seat_learners(&mut self) -> Result<(), Refusal> {
        let voters = self.placed(METADATA_GROUP)?.voters();
        self.aim(METADATA_GROUP, &voters)
    }

    fn aim(&mut self, group: GroupId, voters: &[NodeId]) -> Result<(), Refusal> {
        let learns = |node: &NodeId| group == METADATA_GROUP && !voters.contains(node);
        let learners: Vec<_> = self.members.keys().copied().filter(learns).collect();
        let incarnation = self.incarnation + 1;
        self.edit(group, |it| it.aim(voters, &learners, incarnation))?;
        self.incarnation = incarnation;
        Ok(())
    }

    fn is_at(&self, group: GroupId, revision: u64) -> bool {
        let placement = self.placement(group);
        placement.is_some_and(|it| it.wanted.revision == revision)
    }

    pub(super) fn placed(&self, group: GroupId) -> Result<&Arc<Placement>, Refusal> {
        self.placement(group).ok_or_else(no_such_partition)
    }

    fn edit(&mut self, group: GroupId, edit: impl FnOnce(&mut Placement)) -> Result<(), Refusal> {
        let mut placement = Placement::clone(self.placed(group)?);
        edit(&mut placement);
        self.placements.insert(group, placement);
        Ok(())
    }
}

fn unfit(cause: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, cause)
}
