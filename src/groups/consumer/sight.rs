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

/// Each member's user, or `None` if no ACL binds it.
pub(super) type Sights = BTreeMap<Name, Option<Caller>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sight<'a> {
    Everything,
    Of(&'a Caller),
    Unheard,
}

impl ConsumerGroup {
    pub(super) fn note_user(&mut self, id: &Name, mut user: Option<Caller>) {
        // Members that differ only in their ports share a subscription.
        if let Some(user) = &mut user {
            user.address.set_port(0);
        }
        if self.sights.get(id) != Some(&user) {
            self.sights.retain(|id, _| self.members.contains_key(id));
            self.sights.insert(id.clone(), user);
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

    pub(super) fn visible(&self, sight: Sight, catalog: &Catalog, matched: &[Uuid]) -> Vec<Uuid> {
        let is_visible = |&id: &Uuid| match sight {
            Sight::Everything => true,
            Sight::Of(user) => catalog.topic_by_id(id).is_some_and(|topic| {
                (catalog.acls()).allows(user, Operation::Describe, Resource::Topic(&topic.name))
            }),
            Sight::Unheard => self.state.topics.contains_key(&id),
        };
        matched.iter().copied().filter(is_visible).collect()
    }
}
