//! Turning a wish for a topic, or for more partitions, into a command that names their brokers.

use super::Broker;
use crate::cluster::{
    Catalog, Command, Edit, Layout, Placer, Policy, TopicKey, check_topic_name, new_topic_id,
};
use crate::error::{ErrorCode, Refusal};

/// Kafka keeps its own state under these names, and its tools would misread a topic that had one.
const RESERVED_NAMES: [&str; 4] = [
    "__cluster_metadata",
    "__consumer_offsets",
    "__share_group_state",
    "__transaction_state",
];

/// A topic to create. What is left out takes the broker's default.
#[derive(Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Instead of the two counts: each partition's number, and the brokers to hold it.
    pub placement: Vec<(i32, Vec<i32>)>,
    pub settings: Vec<(String, Edit)>,
}

/// Raises a topic to `total` partitions. `placement` names the brokers to hold each new one.
#[derive(Debug)]
pub struct Growth {
    pub name: String,
    pub total: i32,
    pub placement: Option<Vec<Vec<i32>>>,
}

impl Broker {
    pub(super) fn plan_creation(
        &self,
        mut topic: NewTopic,
        catalog: &Catalog,
        placer: &mut Placer,
    ) -> Result<Command, Refusal> {
        let id = new_topic_id(self.now_ms());
        check_new_name(&topic.name)?;
        // A taken name is reported first, as clients that create topics at start-up expect.
        catalog.check_unused(&topic.name, id)?;
        let layout = if topic.placement.is_empty() {
            let count = topic
                .partitions
                .unwrap_or(self.options().default_partitions);
            let (policy, factor) = match topic.replication_factor {
                Some(factor) => (Policy::Counted, factor.max(0) as usize),
                None => (
                    Policy::Automatic,
                    catalog.roster().default_replication_factor(),
                ),
            };
            let partitions = placer.lay_out(&[], catalog.check_growth(0, count)?, factor)?;
            Layout { policy, partitions }
        } else {
            if topic.partitions.is_some() || topic.replication_factor.is_some() {
                let cause = "with replica assignments, both counts must be -1";
                return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
            }
            topic.placement.sort_unstable();
            let (numbers, partitions): (Vec<_>, Vec<_>) = topic.placement.into_iter().unzip();
            if !numbers.into_iter().eq(0..partitions.len() as i32) {
                return Err(misplaced(
                    "assign each partition once, counting from 0".into(),
                ));
            }
            pinned(partitions[0].len(), partitions)?
        };
        Ok(Command::CreateTopic {
            name: topic.name,
            id,
            layout,
            settings: topic.settings,
        })
    }
}

/// New partitions get as many replicas as the first has.
pub(super) fn plan_growth(
    growth: Growth,
    catalog: &Catalog,
    placer: &mut Placer,
) -> Result<Command, Refusal> {
    let Growth {
        name,
        total,
        placement,
    } = growth;
    let groups = &catalog.require(&name)?.partitions;
    let (added, first) = (
        catalog.check_growth(groups.len(), total)?,
        catalog.placement(groups[0])?,
    );
    let factor = first.wanted.voters.len();
    let layout = match placement {
        Some(partitions) => pinned(factor, partitions)?,
        None => Layout {
            policy: if first.policy == Policy::Pinned {
                Policy::Counted
            } else {
                first.policy
            },
            partitions: placer.lay_out(groups, added, factor)?,
        },
    };
    Ok(Command::AddPartitions {
        topic: TopicKey::Name(name),
        total,
        layout,
    })
}

fn pinned(factor: usize, partitions: Vec<Vec<i32>>) -> Result<Layout, Refusal> {
    match partitions.iter().all(|it| it.len() == factor) {
        true => Ok(Layout {
            policy: Policy::Pinned,
            partitions,
        }),
        false => Err(misplaced(format!(
            "give every partition {factor} replicas, like the first"
        ))),
    }
}

pub(super) fn check_new_name(name: &str) -> Result<(), Refusal> {
    if RESERVED_NAMES.contains(&name) {
        let cause = "this is the name of one of Kafka's internal topics";
        return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
    }
    check_topic_name(name)
}

fn misplaced(cause: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidReplicaAssignment, cause)
}
