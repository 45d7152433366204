//! On whose behalf an operation runs.

use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub identity: Identity,
    pub address: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    /// Authentication is off. Everything is allowed.
    Unchecked,
    /// Authentication is on, and has not happened. Nothing is allowed.
    Stranger,
    /// May do what the ACLs allow.
    User(Arc<str>),
    /// May do everything, whatever the ACLs say.
    Administrator(Arc<str>),
}

impl Caller {
    pub fn unchecked(address: SocketAddr) -> Self {
        Self::new(Identity::Unchecked, address)
    }

    pub fn stranger(address: SocketAddr) -> Self {
        Self::new(Identity::Stranger, address)
    }

    pub fn user(name: impl Into<Arc<str>>, address: SocketAddr) -> Self {
        Self::new(Identity::User(name.into()), address)
    }

    pub fn administrator(name: impl Into<Arc<str>>, address: SocketAddr) -> Self {
        Self::new(Identity::Administrator(name.into()), address)
    }

    /// An IPv4 client of an IPv6 socket counts as the IPv4 address that ACLs name.
    fn new(identity: Identity, mut address: SocketAddr) -> Self {
        address.set_ip(address.ip().to_canonical());
        Self { identity, address }
    }

    /// The user's name, or Kafka's for a client that has none.
    pub fn name(&self) -> &str {
        match &self.identity {
            Identity::User(name) | Identity::Administrator(name) => name,
            Identity::Unchecked | Identity::Stranger => "ANONYMOUS",
        }
    }

    pub fn is_above_acls(&self) -> bool {
        matches!(
            self.identity,
            Identity::Unchecked | Identity::Administrator(_)
        )
    }
}
