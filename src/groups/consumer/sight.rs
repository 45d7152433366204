//! A pattern matches only the topics that its member's user may know of.
//!
//! Who that user is comes with each heartbeat, and is not stored. Until a new coordinator has
//! heard from a member, its pattern keeps the topics that the group has, and gains none.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{ConsumerGroup, Subscription};
use crate::access::{Caller, Operation, Resource};
use crate::cluster::Catalog;
use crate::groups::Name;
use crate::groups::step::Step;

/// Each member's user, or `None` if no ACL binds it.
pub(super) type Sights = BTreeMap<Name, Option<Caller>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sight<'a> {
    Everything,
    Of(&'a Caller),
    Unheard,
}

impl ConsumerGroup {
    /// Returns whether the user is news, in which case [`Self::review_sight`] is due.
    pub(super) fn note_user(&mut self, id: &Name, mut user: Option<Caller>) -> bool {
        // Members that differ only in their ports share a subscription.
        if let Some(user) = &mut user {
            user.address.set_port(0);
        }
        let is_news = self.sights.get(id) != Some(&user);
        if is_news {
            self.sights.insert(id.clone(), user);
        }
        is_news
    }

    /// What a member can newly see may wait. What it cannot see must go before it is answered.
    pub(super) fn review_sight(&mut self, step: &mut Step, id: &Name) {
        let member = &self.members[id];
        let sight = self.sight(id, &member.profile.subscription);
        let sees_its_target =
            (member.target.iter()).all(|at| self.sees(sight, step.catalog, at.topic));
        if !(sees_its_target && self.defer_retarget(step)) {
            self.catalog_version = None;
        }
    }

    pub(super) fn sight(&self, id: &Name, subscription: &Subscription) -> Sight<'_> {
        match self.sights.get(id) {
            _ if subscription.pattern.is_empty() => Sight::Everything,
            Some(None) => Sight::Everything,
            Some(Some(user)) => Sight::Of(user),
            None => Sight::Unheard,
        }
    }

    pub(super) fn sees(&self, sight: Sight, catalog: &Catalog, topic_id: Uuid) -> bool {
        match sight {
            Sight::Everything => true,
            Sight::Of(user) => catalog.topic_by_id(topic_id).is_some_and(|topic| {
                (catalog.acls()).allows(user, Operation::Describe, Resource::Topic(&topic.name))
            }),
            Sight::Unheard => self.state.topics.contains_key(&topic_id),
        }
    }
}
