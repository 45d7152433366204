//! All ACLs, arranged so that a check costs a few hash look-ups however many there are.
//!
//! They are filed by user, host and name. What is left of each is one bit, so a check gathers
//! every operation at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::acl::WILDCARD;
use super::{
    Acl, AclFilter, Caller, Host, Identity, NameFilter, Operation, Operations, PatternType,
    Permission, Principal, Resource, ResourceType,
};
use crate::error::{ErrorCode, Refusal};

pub const ACLS_MAX: usize = 50_000;
/// For the names of users and resources in all ACLs together.
pub const ACL_NAMES_BYTES_MAX: usize = 4 << 20;

/// A clone shares each user's part until that changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    by_user: FxHashMap<Arc<str>, Arc<FxHashMap<Host, Patterns>>>,
    count: usize,
    names_bytes: usize,
}

/// The ACLs of one user at one host.
#[derive(Clone, Debug, Default, PartialEq)]
struct Patterns {
    literal: Names,
    prefixed: Names,
    /// How many prefixed ACLs there are of each length: no other prefix is worth looking up.
    prefix_lengths: BTreeMap<usize, usize>,
}

/// For each name, a ruling by type of resource.
type Names = FxHashMap<Arc<str>, [Ruling; ResourceType::EVERY.len()]>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Ruling {
    allowed: Operations,
    denied: Operations,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    /// What the caller may do to the resource: whatever some ACL allows and none denies.
    pub fn permitted(&self, caller: &Caller, resource: Resource) -> Operations {
        if caller.is_above_acls() {
            return Operations::EVERY;
        }
        let ((resource_type, name), mut sum) = (resource.key(), Ruling::default());
        for patterns in self.patterns_of(caller) {
            let lengths = patterns.prefix_lengths.keys();
            let prefixes = lengths
                .take_while(|&&length| length <= name.len())
                .filter_map(|&length| patterns.prefixed.get(name.get(..length)?));
            let literals = [name, WILDCARD].map(|name| patterns.literal.get(name));
            for rulings in prefixes.chain(literals.into_iter().flatten()) {
                let ruling = rulings[resource_type.index()];
                sum.allowed = sum.allowed | ruling.allowed;
                sum.denied = sum.denied | ruling.denied;
            }
        }
        let allowed = sum.allowed.expanded().with_implied();
        allowed.without(sum.denied.expanded())
    }

    pub fn allows(&self, caller: &Caller, operation: Operation, resource: Resource) -> bool {
        self.permitted(caller, resource).contains(operation)
    }

    /// Whether there is, or could be, a topic that the caller may write.
    pub fn allows_some_write(&self, caller: &Caller) -> bool {
        // An ACL's own name stands for all that it covers: a denial that covers it covers them.
        let mut names = self
            .patterns_of(caller)
            .flat_map(|it| it.literal.keys().chain(it.prefixed.keys()));
        caller.is_above_acls()
            || names.any(|name| {
                let longer = format!("{name}\0");
                [&**name, &longer]
                    .into_iter()
                    .any(|name| self.allows(caller, Operation::Write, Resource::Topic(name)))
            })
    }

    fn patterns_of<'a>(&'a self, caller: &Caller) -> impl Iterator<Item = &'a Patterns> + use<'a> {
        let users = match &caller.identity {
            Identity::User(name) => [&**name, WILDCARD].map(|name| self.by_user.get(name)),
            _ => [None, None],
        };
        let hosts = [Host::Any, Host::Address(caller.address.ip())];
        (users.into_iter().flatten())
            .flat_map(move |by_host| hosts.map(|host| by_host.get(&host)))
            .flatten()
    }

    /// The ACLs that pass the filter, in order.
    pub fn matching(&self, filter: &AclFilter) -> Vec<Acl> {
        let (mut found, user) = (Vec::new(), filter.principal.as_ref().map(|it| &it.0));
        let name = match &filter.name {
            Some(NameFilter::Exactly(name)) => Some(name),
            _ => None,
        };
        for (user, by_host) in one_or_all(&self.by_user, user) {
            for (&host, patterns) in by_host.iter() {
                let acls = patterns.acls(user, host, name);
                found.extend(acls.filter(|acl| filter.matches(acl)));
            }
        }
        found.sort_unstable();
        found
    }

    /// Adding one that is there already changes nothing.
    pub fn add(&mut self, acl: &Acl) -> Result<(), Refusal> {
        acl.check()?;
        if self.contains(acl) {
            return Ok(());
        }
        if self.count >= ACLS_MAX || self.names_bytes + acl.names_bytes() > ACL_NAMES_BYTES_MAX {
            let cause = format!(
                "a cluster may have at most {ACLS_MAX} ACLs, with {} MiB of names: remove some, or grant by prefix",
                ACL_NAMES_BYTES_MAX >> 20
            );
            return Err(Refusal::new(ErrorCode::PolicyViolation, cause));
        }
        let by_host = Arc::make_mut(self.by_user.entry(acl.principal.0.clone()).or_default());
        let patterns = by_host.entry(acl.host).or_default();
        let rulings = patterns.names_mut(acl.pattern_type).entry(acl.name.clone());
        let operations = rulings.or_default()[acl.resource_type.index()].side(acl.permission);
        *operations = *operations | Operations::of(&[acl.operation]);
        if acl.pattern_type == PatternType::Prefixed {
            *patterns.prefix_lengths.entry(acl.name.len()).or_default() += 1;
        }
        self.count += 1;
        self.names_bytes += acl.names_bytes();
        Ok(())
    }

    /// Returns what it removed.
    pub fn remove(&mut self, filter: &AclFilter) -> Vec<Acl> {
        let removed = self.matching(filter);
        removed.iter().for_each(|acl| self.take_out(acl));
        removed
    }

    /// Takes out an ACL that is there, and leaves nothing empty behind.
    fn take_out(&mut self, acl: &Acl) {
        let by_host = Arc::make_mut(self.by_user.get_mut(&acl.principal.0).expect("filed"));
        let patterns = by_host.get_mut(&acl.host).expect("filed");
        let names = patterns.names_mut(acl.pattern_type);
        let rulings = names.get_mut(&acl.name).expect("filed");
        let operations = rulings[acl.resource_type.index()].side(acl.permission);
        *operations = operations.without(Operations::of(&[acl.operation]));
        if rulings.iter().all(|it| *it == Ruling::default()) {
            names.remove(&acl.name);
        }
        if acl.pattern_type == PatternType::Prefixed
            && let Some(count @ 2..) = patterns.prefix_lengths.remove(&acl.name.len())
        {
            patterns.prefix_lengths.insert(acl.name.len(), count - 1);
        }
        if patterns.literal.is_empty() && patterns.prefixed.is_empty() {
            by_host.remove(&acl.host);
        }
        if by_host.is_empty() {
            self.by_user.remove(&acl.principal.0);
        }
        self.count -= 1;
        self.names_bytes -= acl.names_bytes();
    }

    fn contains(&self, acl: &Acl) -> bool {
        let by_host = self.by_user.get(&acl.principal.0);
        let patterns = by_host.and_then(|it| it.get(&acl.host));
        let rulings = patterns.and_then(|it| it.names(acl.pattern_type).get(&acl.name));
        rulings.is_some_and(|it| it[acl.resource_type.index()].has(acl.permission, acl.operation))
    }
}

impl Patterns {
    fn names(&self, pattern_type: PatternType) -> &Names {
        match pattern_type {
            PatternType::Literal => &self.literal,
            PatternType::Prefixed => &self.prefixed,
        }
    }

    fn names_mut(&mut self, pattern_type: PatternType) -> &mut Names {
        match pattern_type {
            PatternType::Literal => &mut self.literal,
            PatternType::Prefixed => &mut self.prefixed,
        }
    }

    /// With a `name`, only those that are written with it.
    fn acls(
        &self,
        user: &Arc<str>,
        host: Host,
        name: Option<&Arc<str>>,
    ) -> impl Iterator<Item = Acl> {
        let names = PatternType::EVERY
            .into_iter()
            .flat_map(move |pattern_type| {
                let names = one_or_all(self.names(pattern_type), name);
                names.map(move |(name, rulings)| (pattern_type, name, rulings))
            });
        names.flat_map(move |(pattern_type, name, rulings)| {
            let rulings = ResourceType::EVERY.into_iter().zip(rulings);
            let rulings = rulings.filter(|(_, it)| **it != Ruling::default());
            rulings.flat_map(move |(resource_type, ruling)| {
                ruling.entries().map(move |(permission, operation)| Acl {
                    resource_type,
                    name: name.clone(),
                    pattern_type,
                    principal: Principal(user.clone()),
                    host,
                    operation,
                    permission,
                })
            })
        })
    }
}

/// The entry for `key`, or without one every entry.
fn one_or_all<'a, V>(
    map: &'a FxHashMap<Arc<str>, V>,
    key: Option<&Arc<str>>,
) -> impl Iterator<Item = (&'a Arc<str>, &'a V)> + use<'a, V> {
    let all = key.is_none().then(|| map.iter()).into_iter().flatten();
    all.chain(key.and_then(|key| map.get_key_value(key)))
}

impl Ruling {
    fn side(&mut self, permission: Permission) -> &mut Operations {
        match permission {
            Permission::Allow => &mut self.allowed,
            Permission::Deny => &mut self.denied,
        }
    }

    fn has(mut self, permission: Permission, operation: Operation) -> bool {
        self.side(permission).contains(operation)
    }

    fn entries(self) -> impl Iterator<Item = (Permission, Operation)> {
        let pairs = Permission::EVERY
            .into_iter()
            .flat_map(|permission| Operation::EVERY.map(|operation| (permission, operation)));
        pairs.filter(move |&(permission, operation)| self.has(permission, operation))
    }
}
