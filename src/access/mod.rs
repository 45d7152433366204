//! Who may do what, and how fast: callers, Kafka's ACLs, and quotas.
//!
//! These are plain values, kept in the catalog. The broker's operations enforce them.

mod acl;
mod acls;
mod caller;
mod quotas;
mod rights;
#[cfg(test)]
mod tests;

pub use acl::{
    ANY_CODE, Acl, AclFilter, Host, MATCH_CODE, NAME_BYTES_MAX, NameFilter, PatternType,
    Permission, Principal,
};
pub use acls::{ACL_NAMES_BYTES_MAX, ACLS_MAX, Acls};
pub use caller::{Caller, Identity};
pub use quotas::{Allowance, Direction, Entity, Party, QUOTAS_MAX, QuotaChange, Quotas, Rates};
pub use rights::{CLUSTER_NAME, Operation, Operations, Resource, ResourceType};
