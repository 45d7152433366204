//! A group of the consumer protocol as tools see it.

use super::{ConsumerGroup, Subscription};
use crate::groups::{Assignor, Client, Name, Partitions};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    pub state: &'static str,
    pub epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<ConsumerMemberView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerMemberView {
    pub member_id: Name,
    pub instance_id: Option<Name>,
    pub rack_id: Option<Name>,
    pub client: Client,
    pub epoch: i32,
    pub subscription: Subscription,
    pub assigned: Partitions,
    pub target: Partitions,
    pub is_classic: bool,
}

impl ConsumerGroup {
    pub fn phase(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.retarget_at.is_some() {
            "Assigning"
        } else if self
            .members
            .values()
            .all(|it| it.has_reached(self.state.epoch))
        {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self) -> ConsumerDescription {
        let members = self.members.iter().map(|(id, member)| ConsumerMemberView {
            member_id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            rack_id: member.profile.rack_id.clone(),
            client: member.profile.client.clone(),
            epoch: member.holding.epoch,
            subscription: member.profile.subscription.clone(),
            assigned: member.holding.assigned.keys().copied().collect(),
            target: member.target.clone(),
            is_classic: member.profile.classic.is_some(),
        });
        ConsumerDescription {
            state: self.phase(),
            epoch: self.state.epoch,
            assignor: self.state.assignor,
            members: members.collect(),
        }
    }
}
