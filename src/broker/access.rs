//! Access checks, and the proofs that they were made.
//!
//! An operation says in its signature which right it needs. It takes either a [`Caller`], whom it
//! checks, or a value that only a check can make: a [`Permitted`] topic, a [`Target`] or a
//! [`ClusterPermit`]. So a protocol can neither skip the check nor make the wrong one.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use uuid::Uuid;

use super::Broker;
use crate::access::{Caller, Operation, Operations, Resource, ResourceType};
use crate::cluster::{Catalog, Topic};
use crate::error::Refusal;
use crate::record::LeaderEpoch;
use crate::storage::GroupId;

/// An operation as a type.
pub trait Right: Copy + Send + 'static {
    const OPERATION: Operation;
}

/// The rights that signatures ask for.
pub mod may {
    macro_rules! rights {
        ($($name:ident),*) => {$(
            #[derive(Clone, Copy, Debug)]
            pub struct $name;

            impl super::Right for $name {
                const OPERATION: super::Operation = super::Operation::$name;
            }
        )*};
    }
    rights!(
        Read,
        Write,
        Delete,
        Alter,
        Describe,
        DescribeConfigs,
        AlterConfigs
    );
}

/// A topic on which the caller has the right `R`.
#[derive(Clone, Copy, Debug)]
pub struct Permitted<'a, R>(&'a Arc<Topic>, PhantomData<R>);

/// Shows that the caller has the right `R` on the cluster.
#[derive(Clone, Copy, Debug)]
pub struct ClusterPermit<R>(PhantomData<R>);

/// A partition on which the caller has the right `R`, and the leader epoch that it believes it
/// to be in.
#[derive(Clone, Copy, Debug)]
pub struct Target<R> {
    pub group: GroupId,
    pub leader_epoch: Option<LeaderEpoch>,
    right: PhantomData<R>,
}

/// The catalog as one caller may use it. Make one for each request, so that a right ends when
/// it is revoked.
pub struct Access<'a> {
    caller: &'a Caller,
    catalog: Arc<Catalog>,
    /// A request names a topic's partitions together, and they share one check.
    latest: Cell<Option<(Uuid, Operation, bool)>>,
}

impl Broker {
    pub fn access<'a>(&self, caller: &'a Caller) -> Access<'a> {
        Access::new(self.catalog(), caller)
    }

    pub fn authorize(
        &self,
        caller: &Caller,
        operation: Operation,
        resource: Resource,
    ) -> Result<(), Refusal> {
        self.access(caller).require(operation, resource)
    }
}

impl<'caller> Access<'caller> {
    pub(super) fn new(catalog: Arc<Catalog>, caller: &'caller Caller) -> Self {
        Self {
            caller,
            catalog,
            latest: Cell::new(None),
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// For filtering a list. Unlike [`Self::require`], it logs nothing.
    pub fn allows(&self, operation: Operation, resource: Resource) -> bool {
        self.catalog.acls().allows(self.caller, operation, resource)
    }

    pub fn require(&self, operation: Operation, resource: Resource) -> Result<(), Refusal> {
        if self.allows(operation, resource) {
            return Ok(());
        }
        let (resource_type, name) = resource.key();
        let (user, host) = (self.caller.name(), self.caller.address.ip());
        let (noun, name) = (resource_type.noun(), &name[..name.floor_char_boundary(256)]);
        tracing::info!("denied {operation:?} on {noun} {name:?} to user {user:?} at {host}");
        Err(denial(operation, resource_type))
    }

    /// What the caller may do, of all that can be done to such a resource.
    pub fn operations(&self, resource: Resource) -> Operations {
        let permitted = self.catalog.acls().permitted(self.caller, resource);
        match resource {
            Resource::Cluster if !permitted.contains(Operation::Describe) => Operations::NONE,
            _ => permitted.within(resource.key().0.operations()),
        }
    }

    pub fn cluster<R: Right>(&self) -> Result<ClusterPermit<R>, Refusal> {
        self.require(R::OPERATION, Resource::Cluster)?;
        Ok(ClusterPermit(PhantomData))
    }

    /// For the calls that Kafka's brokers make to each other, which ClusterAction allows as well.
    pub fn cluster_or_peer<R: Right>(&self) -> Result<ClusterPermit<R>, Refusal> {
        match self.allows(Operation::ClusterAction, Resource::Cluster) {
            true => Ok(ClusterPermit(PhantomData)),
            false => self.cluster(),
        }
    }

    /// Without the right, the answer is the same whether or not the topic exists.
    pub fn topic<R: Right>(&self, name: &str) -> Result<Permitted<'_, R>, Refusal> {
        match self.catalog.require(name) {
            Ok(topic) => self.permit(topic),
            Err(unknown) => self
                .require(R::OPERATION, Resource::Topic(name))
                .and(Err(unknown)),
        }
    }

    pub fn topic_by_id<R: Right>(&self, id: Uuid) -> Result<Permitted<'_, R>, Refusal> {
        self.permit(self.catalog.require_id(id)?)
    }

    /// The topic and the number of the partition that `group` holds.
    pub fn partition<R: Right>(&self, group: GroupId) -> Result<(Permitted<'_, R>, i32), Refusal> {
        let (topic, number) = self.catalog.require_group(group)?;
        Ok((self.permit(topic)?, number))
    }

    /// The partition that `group` holds, in any epoch.
    pub fn target<R: Right>(&self, group: GroupId) -> Result<Target<R>, Refusal> {
        if !self.caller.is_above_acls() {
            self.partition::<R>(group)?;
        }
        Ok(Target {
            group,
            leader_epoch: None,
            right: PhantomData,
        })
    }

    /// The topics that the caller may know of, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        let topics = self.catalog.topics();
        topics.filter(|topic| self.allows(Operation::Describe, Resource::Topic(&topic.name)))
    }

    fn permit<'a, R: Right>(&self, topic: &'a Arc<Topic>) -> Result<Permitted<'a, R>, Refusal> {
        let is_allowed = match self.latest.get() {
            Some((id, operation, verdict)) if (id, operation) == (topic.id, R::OPERATION) => {
                verdict
            }
            _ => (self.require(R::OPERATION, Resource::Topic(&topic.name))).is_ok(),
        };
        self.latest.set(Some((topic.id, R::OPERATION, is_allowed)));
        match is_allowed {
            true => Ok(Permitted(topic, PhantomData)),
            false => Err(denial(R::OPERATION, ResourceType::Topic)),
        }
    }
}

impl<R> Deref for Permitted<'_, R> {
    type Target = Arc<Topic>;

    fn deref(&self) -> &Arc<Topic> {
        self.0
    }
}

impl<R: Right> Target<R> {
    /// A negative `leader_epoch` matches any.
    pub fn new(topic: Permitted<R>, partition: i32, leader_epoch: i32) -> Result<Self, Refusal> {
        Ok(Self {
            group: topic.group(partition)?,
            leader_epoch: (leader_epoch >= 0).then_some(LeaderEpoch(leader_epoch)),
            right: PhantomData,
        })
    }
}

/// The message names no resource, whose name may be a secret, and so it costs no memory however
/// many partitions it is repeated for.
fn denial(operation: Operation, resource_type: ResourceType) -> Refusal {
    static CAUSES: LazyLock<[[String; 11]; 4]> = LazyLock::new(|| {
        ResourceType::EVERY.map(|it| {
            let noun = it.noun();
            Operation::EVERY.map(|it| format!("not authorized: no ACL allows {it:?} on the {noun}"))
        })
    });
    let cause = &CAUSES[resource_type.index()][operation as usize - Operation::All as usize];
    Refusal::new(resource_type.denial(), cause.as_str())
}
