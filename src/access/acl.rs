//! One ACL, the rules for its parts, and the filters that pick ACLs out.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CLUSTER_NAME, Operation, ResourceType};
use crate::error::{ErrorCode, Refusal};

/// Stands for every user, every host, or every resource of a type.
pub(super) const WILDCARD: &str = "*";
/// For the name of a user, a resource or a client.
pub const NAME_BYTES_MAX: usize = 512;

/// In Kafka's filters, the code that matches any type, pattern, operation or permission.
pub const ANY_CODE: i8 = 1;
/// In Kafka's filters, the type of pattern that asks for [`NameFilter::Covering`].
pub const MATCH_CODE: i8 = 2;

/// Part of the disk format, as are its parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub name: Arc<str>,
    pub pattern_type: PatternType,
    pub principal: Principal,
    pub host: Host,
    pub operation: Operation,
    pub permission: Permission,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PatternType {
    Literal = 3,
    Prefixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Permission {
    Deny = 2,
    Allow,
}

/// A user's name, or `*`. Kafka writes it after `User:`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Principal(pub Arc<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Host {
    Any,
    Address(IpAddr),
}

/// A part that is `None` matches any. Part of the disk format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub name: Option<NameFilter>,
    pub pattern_type: Option<PatternType>,
    pub principal: Option<Principal>,
    pub host: Option<Host>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NameFilter {
    /// The ACLs that are written with this name.
    Exactly(Arc<str>),
    /// The ACLs that apply to a resource of this name, wildcards and prefixes included.
    Covering(Arc<str>),
}

pub(super) fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, cause.into())
}

pub(super) fn check_length(what: &str, name: &str) -> Result<(), Refusal> {
    match name.len() {
        1..=NAME_BYTES_MAX => Ok(()),
        _ => Err(invalid(format!(
            "{what} must have 1 to {NAME_BYTES_MAX} bytes"
        ))),
    }
}

impl Acl {
    pub fn check(&self) -> Result<(), Refusal> {
        check_length("a resource's name", &self.name)?;
        check_length("a user's name", &self.principal.0)?;
        if self.resource_type == ResourceType::Cluster && &*self.name != CLUSTER_NAME {
            return Err(invalid(format!("the cluster's name is {CLUSTER_NAME}")));
        }
        Ok(())
    }

    pub(super) fn names_bytes(&self) -> usize {
        self.name.len() + self.principal.0.len()
    }

    /// Whether it applies to the resource of its type that has this name.
    pub fn covers(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Literal => [name, WILDCARD].contains(&&*self.name),
            PatternType::Prefixed => name.starts_with(&*self.name),
        }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            host,
            operation,
            permission,
            ..
        } = self;
        let (noun, user) = (self.resource_type.noun(), &self.principal.0);
        let pattern = match self.pattern_type {
            PatternType::Literal => "",
            PatternType::Prefixed => " prefix",
        };
        write!(
            formatter,
            "{permission:?} {operation:?} on {noun}{pattern} {name:?} to user {user:?} at {host}"
        )
    }
}

impl AclFilter {
    /// No ACL has an empty name.
    pub fn nothing() -> Self {
        Self {
            name: Some(NameFilter::Exactly("".into())),
            ..Self::default()
        }
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, part: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == part)
        }
        fits(&self.resource_type, &acl.resource_type)
            && fits(&self.pattern_type, &acl.pattern_type)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
            && self.name.as_ref().is_none_or(|name| match name {
                NameFilter::Exactly(name) => *name == acl.name,
                NameFilter::Covering(name) => acl.covers(name),
            })
    }
}

impl PatternType {
    pub const EVERY: [Self; 2] = [Self::Literal, Self::Prefixed];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::EVERY.into_iter().find(|&it| it as i8 == code)
    }
}

impl Permission {
    pub const EVERY: [Self; 2] = [Self::Deny, Self::Allow];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::EVERY.into_iter().find(|&it| it as i8 == code)
    }
}

impl FromStr for Principal {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let name = text.strip_prefix("User:");
        name.map(|name| Self(name.into()))
            .ok_or_else(|| invalid("a principal is User:NAME, or User:* for every user"))
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "User:{}", self.0)
    }
}

impl FromStr for Host {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) if text == WILDCARD => Ok(Self::Any),
            Err(_) => Err(invalid("a host is one IP address, or * for every host")),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => formatter.write_str(WILDCARD),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}
