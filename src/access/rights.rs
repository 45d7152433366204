//! Operations and the resources that they act on, with Kafka's numbers for them.

use std::ops::BitOr;

use serde::{Deserialize, Serialize};

use crate::error::ErrorCode;

/// What ACLs call the cluster.
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// Part of the disk format: add variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

impl Operation {
    pub const EVERY: [Self; 11] = [
        Self::All,
        Self::Read,
        Self::Write,
        Self::Create,
        Self::Delete,
        Self::Alter,
        Self::Describe,
        Self::ClusterAction,
        Self::DescribeConfigs,
        Self::AlterConfigs,
        Self::IdempotentWrite,
    ];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::EVERY.into_iter().find(|&it| it as i8 == code)
    }
}

/// A set of operations, with a bit for each as in Kafka's authorized-operations fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations(pub u16);

impl Operations {
    pub const NONE: Self = Self(0);
    pub const EVERY: Self = Self::of(&Operation::EVERY);

    pub const fn of(operations: &[Operation]) -> Self {
        match operations {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    pub fn contains(self, operation: Operation) -> bool {
        self.0 & 1 << operation as u16 != 0
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn within(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    /// With `All` spelled out.
    pub(super) fn expanded(self) -> Self {
        match self.contains(Operation::All) {
            true => Self::EVERY,
            false => self,
        }
    }

    /// With what allowing these implies: whoever may use or change a thing may see it.
    pub(super) fn with_implied(self) -> Self {
        use Operation::*;
        let implied = |by: Self, implied: Self| match self.within(by) {
            Self::NONE => Self::NONE,
            _ => implied,
        };
        self | implied(
            const { Self::of(&[Read, Write, Delete, Alter]) },
            const { Self::of(&[Describe]) },
        ) | implied(
            const { Self::of(&[AlterConfigs]) },
            const { Self::of(&[DescribeConfigs]) },
        )
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }
}

/// Part of the disk format: add variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ResourceType {
    Topic = 2,
    Group,
    Cluster,
    TransactionalId,
}

impl ResourceType {
    pub const EVERY: [Self; 4] = [
        Self::Topic,
        Self::Group,
        Self::Cluster,
        Self::TransactionalId,
    ];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::EVERY.into_iter().find(|&it| it as i8 == code)
    }

    /// Its place in [`Self::EVERY`].
    pub fn index(self) -> usize {
        self as usize - Self::Topic as usize
    }

    pub fn noun(self) -> &'static str {
        ["topic", "group", "cluster", "transactional id"][self.index()]
    }

    pub fn denial(self) -> ErrorCode {
        match self {
            Self::Topic => ErrorCode::TopicAuthorizationFailed,
            Self::Group => ErrorCode::GroupAuthorizationFailed,
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
            Self::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
        }
    }

    /// The operations that Kafka reports for this type.
    pub fn operations(self) -> Operations {
        use Operation::*;
        let configs = Operations::of(&[DescribeConfigs, AlterConfigs]);
        match self {
            Self::Topic => {
                Operations::of(&[Read, Write, Create, Delete, Alter, Describe]) | configs
            }
            Self::Group => Operations::of(&[Read, Delete, Describe]) | configs,
            Self::Cluster => {
                Operations::of(&[Create, Alter, Describe, ClusterAction, IdempotentWrite]) | configs
            }
            Self::TransactionalId => Operations::of(&[Write, Describe]),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
    /// A subject of schemas. Kafka's tools know no such type, so the ACLs of a topic govern it:
    /// the one that has its name, less any `-key` or `-value`.
    Subject(&'a str),
}

impl<'a> Resource<'a> {
    /// The type and the name by which ACLs know it.
    pub fn key(self) -> (ResourceType, &'a str) {
        match self {
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Self::Subject(name) => {
                let topic = name.strip_suffix("-value").or(name.strip_suffix("-key"));
                (ResourceType::Topic, topic.unwrap_or(name))
            }
        }
    }
}
