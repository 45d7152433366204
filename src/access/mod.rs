//! Who may do what, and how fast: callers, Kafka's ACLs, and quotas.
//!
//! These are plain values, kept in the catalog. The broker's operations enforce them.

mod acl;
mod acls;
mod caller;
mod rights;

pub use acl::{Acl, AclFilter, Host, NameFilter, PatternType, Permission, Principal};
pub use acls::{ACLS_MAX, Acls};
pub use caller::{Caller, Identity};
pub use rights::{CLUSTER_NAME, Operation, Operations, Resource, ResourceType};
