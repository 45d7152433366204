//! Administration of the cluster itself: its status, draining brokers, and moving replicas.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::replicas::own_log_contents;
use super::{Broker, Caller, ClusterPermit, Operation, Resource, may, on_accepted};
use crate::cluster::{
    AdminRequest, BrokerStatus, Catalog, Change, ClusterStatus, Command, FIRST_PARTITION_GROUP,
    METADATA_GROUP, NodeId, Placement, Placer, Policy, Registration, next_moves,
};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

const ELECTION_POLL_INTERVAL: Duration = Duration::from_millis(50);
const ELECTION_PATIENCE_MAX: Duration = Duration::from_secs(30);
/// How many topics an error message lists.
const NAMES_MAX: usize = 5;

/// A user's wish for one partition.
pub struct Reassignment {
    pub group: GroupId,
    /// `None` turns back the move that is under way.
    pub voters: Option<Vec<NodeId>>,
}

impl Broker {
    /// The brokers that clients can use now.
    pub fn live_brokers(&self) -> Vec<Registration> {
        let catalog = self.catalog();
        let nodes = catalog.roster().members().keys();
        nodes.filter_map(|&node| self.live_broker(node)).collect()
    }

    /// The live brokers, and those that were until a moment ago.
    pub fn listed_brokers(&self) -> Vec<Registration> {
        let catalog = self.catalog();
        let nodes = catalog.roster().members().keys();
        nodes
            .filter(|&&node| self.directory().is_listed(node, self.now_ms()))
            .filter_map(|&node| self.registration_of(node))
            .collect()
    }

    pub fn live_broker(&self, node: NodeId) -> Option<Registration> {
        let broker = self.registration_of(node)?;
        self.directory().is_up(node).then_some(broker)
    }

    fn registration_of(&self, node: NodeId) -> Option<Registration> {
        let mut broker = self
            .catalog()
            .roster()
            .members()
            .get(&node)?
            .registration
            .clone();
        // After a restart at another address, the catalog is a moment behind.
        if node == self.options.node_id {
            broker.host.clone_from(&self.options.advertised_host);
            broker.port = self.options.advertised_port;
        }
        Some(broker)
    }

    /// Any broker takes administration, so without a controller clients are given this one.
    pub fn controller(&self) -> NodeId {
        self.directory()
            .leader(METADATA_GROUP)
            .unwrap_or(self.options.node_id)
    }

    pub async fn administer(
        self: &Rc<Self>,
        caller: &Caller,
        request: AdminRequest,
    ) -> Result<ClusterStatus, Refusal> {
        let operation = match request {
            AdminRequest::Status => Operation::Describe,
            _ => Operation::Alter,
        };
        self.authorize(caller, operation, Resource::Cluster)?;
        if request != AdminRequest::Status {
            self.catch_up().await?;
            let commands = self.plan(request)?.into_iter().map(Command::Roster);
            for outcome in self.change_metadata(commands.collect()).await {
                outcome?;
            }
            self.await_spread(Vec::new()).await;
        }
        Ok(self.status())
    }

    /// Names the logs, if there are any, that giving up `node`'s disk could strand for good.
    pub(super) fn logs_needing(&self, node: NodeId) -> Option<String> {
        let (catalog, directory) = (self.catalog(), self.directory());
        let needing = catalog.roster().placements().filter(|&(group, it)| {
            it.replica_on(node).is_some() && !directory.can_spare(group, it, node)
        });
        let name = |(group, _)| match catalog.require_group(group) {
            Ok((topic, _)) => format!("topic {}", topic.name),
            Err(_) if group == METADATA_GROUP => "the metadata".into(),
            Err(_) => own_log_contents(group).into(),
        };
        let names = Vec::from_iter(needing.map(name).collect::<BTreeSet<_>>());
        match names.len() {
            0 => None,
            1..=NAMES_MAX => Some(names.join(", ")),
            count => Some(format!(
                "{} and {} more",
                names[..NAMES_MAX].join(", "),
                count - NAMES_MAX
            )),
        }
    }

    fn plan(&self, request: AdminRequest) -> Result<Vec<Change>, Refusal> {
        let catalog = self.catalog();
        let draining = |node, is_draining| vec![Change::SetDraining { node, is_draining }];
        Ok(match request {
            AdminRequest::Status => Vec::new(),
            AdminRequest::Drain { node } => draining(node, true),
            AdminRequest::Undrain { node } => draining(node, false),
            AdminRequest::Remove { node } => {
                catalog.roster().require(node)?;
                if self.directory().is_up(node) && !catalog.roster().is_drained(node) {
                    let cause = format!("broker {node} is up and has replicas: drain it first");
                    return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
                }
                if let Some(logs) = self.logs_needing(node) {
                    let cause = format!(
                        "without broker {node} there is no majority for {logs}: start the brokers that are down, or delete those topics"
                    );
                    return Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, cause));
                }
                vec![Change::Remove { node }]
            }
            AdminRequest::SetReplicationFactor { topic, factor } => {
                let (groups, policy) = (&catalog.require(&topic)?.partitions, Policy::Counted);
                let placed = Placer::new(&catalog, &self.directory())
                    .refactor(groups, factor.max(0) as usize)?;
                let assign = |(&group, voters)| Change::Assign {
                    group,
                    voters,
                    policy,
                };
                groups.iter().zip(placed).map(assign).collect()
            }
        })
    }

    fn status(&self) -> ClusterStatus {
        let (catalog, directory) = (self.catalog(), self.directory());
        let roster = catalog.roster();
        let count = |test: &dyn Fn(GroupId, &Placement) -> bool| {
            roster
                .placements()
                .filter(|(group, it)| test(*group, it))
                .count()
        };
        let is_partition = |group| group >= FIRST_PARTITION_GROUP;
        let brokers = roster.members().iter().map(|(&node, member)| {
            let Registration {
                host,
                port,
                peer_address,
                rack,
                ..
            } = member.registration.clone();
            BrokerStatus {
                node_id: node,
                host,
                port,
                peer_address,
                rack,
                is_up: directory.is_up(node),
                is_draining: member.is_draining,
                is_drained: roster.is_drained(node),
                replicas: count(&|group, it| is_partition(group) && it.replica_on(node).is_some()),
                leaders: count(&|group, _| {
                    is_partition(group) && directory.leader(group) == Some(node)
                }),
            }
        });
        let lags = |group, placement: &Placement| {
            let claim = directory.claim(group);
            claim.is_some_and(|it| it.lacks_a_voter(placement))
        };
        // Between two rounds of the controller, the moves to come count too.
        let moves = next_moves(&catalog, &directory).into_iter();
        let due = moves.filter_map(|change| match change {
            Change::Move { group, .. } => Some(group),
            _ => None,
        });
        let due: BTreeSet<_> = due.collect();
        ClusterStatus {
            cluster_id: catalog.cluster_id().unwrap_or_default().into(),
            controller: directory.leader(METADATA_GROUP),
            brokers: brokers.collect(),
            partitions: count(&|group, _| is_partition(group)),
            leaderless: count(&|group, _| directory.leader(group).is_none()),
            under_replicated: count(&lags),
            moving: count(&|group, it| it.is_moving() || due.contains(&group)),
        }
    }

    /// Starts each move. The caller has caught up with the catalog.
    pub async fn reassign(
        self: &Rc<Self>,
        _: ClusterPermit<may::Alter>,
        wishes: Vec<Result<Reassignment, Refusal>>,
        may_resize: bool,
    ) -> Vec<Result<(), Refusal>> {
        let catalog = self.catalog();
        let commands = wishes
            .into_iter()
            .map(|wish| plan_reassignment(&catalog, wish?, may_resize));
        let change = async |commands| self.change_metadata(commands).await;
        let outcomes = on_accepted(commands.collect(), change).await;
        self.await_spread(Vec::new()).await;
        outcomes.into_iter().map(|it| it.map(drop)).collect()
    }

    /// Leaders hand back to their preferred replicas unasked, so this only waits for that.
    pub async fn elect_preferred(
        &self,
        _: ClusterPermit<may::Alter>,
        groups: Vec<GroupId>,
        patience: Duration,
    ) -> Vec<Result<(), Refusal>> {
        let deadline = self.clock().now() + patience.min(ELECTION_PATIENCE_MAX);
        let catalog = self.catalog();
        let preferred = |group| {
            Some(
                catalog
                    .roster()
                    .placement(group)?
                    .wanted
                    .voters
                    .first()?
                    .node(),
            )
        };
        let leads = |group| self.directory().leader(group) == preferred(group);
        let judge = |&group: &GroupId| match (self.directory().claim(group), preferred(group)) {
            (Some(claim), Some(node)) if claim.leader == node => Err(Refusal::new(
                ErrorCode::ElectionNotNeeded,
                "the preferred replica leads",
            )),
            (Some(claim), Some(node)) if claim.in_sync.contains(&node) => Ok(group),
            _ => Err(Refusal::new(
                ErrorCode::PreferredLeaderNotAvailable,
                "the preferred replica is not in sync",
            )),
        };
        let wait = async |groups: Vec<GroupId>| {
            while !groups.iter().all(|&it| leads(it)) && self.clock().now() < deadline {
                self.clock().sleep(ELECTION_POLL_INTERVAL).await;
            }
            let late =
                || Refusal::new(ErrorCode::RequestTimedOut, "the leader has not changed yet");
            groups
                .into_iter()
                .map(|it| leads(it).then_some(()).ok_or_else(late))
                .collect()
        };
        on_accepted(groups.iter().map(judge).collect(), wait).await
    }
}

fn plan_reassignment(
    catalog: &Catalog,
    wish: Reassignment,
    may_resize: bool,
) -> Result<Command, Refusal> {
    let Reassignment { group, voters } = wish;
    let placement = catalog.placement(group)?;
    let voters = match (voters, placement.origin()) {
        (Some(voters), _) if may_resize || voters.len() == placement.wanted.voters.len() => voters,
        (Some(_), _) => {
            let cause = "this would change the replication factor, which the request forbids";
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, cause));
        }
        (None, Some(origin)) => origin.to_vec(),
        (None, None) => {
            return Err(Refusal::new(
                ErrorCode::NoReassignmentInProgress,
                "the partition is not moving",
            ));
        }
    };
    Ok(Command::Roster(Change::Assign {
        group,
        voters,
        policy: Policy::Pinned,
    }))
}
