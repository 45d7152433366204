//! Administration of the cluster itself: draining and removing brokers, and moving replicas.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::replicas::own_log_contents;
use super::{Broker, Caller, ClusterPermit, Operation, Resource, may, on_accepted};
use crate::cluster::{
    AdminRequest, Catalog, Change, ClusterStatus, Command, METADATA_GROUP, NodeId, Placer, Policy,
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
