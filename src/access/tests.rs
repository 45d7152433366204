//! The indexed ACLs against a plain list, and the order of quotas.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::cluster::{Catalog, Command};
use crate::error::ErrorCode;

const HOSTS: [&str; 3] = ["*", "10.0.0.1", "::1"];

fn acl(permission: Permission, operation: Operation, name: &str) -> Acl {
    let (name, pattern_type) = match name.strip_suffix("..") {
        Some(prefix) => (prefix, PatternType::Prefixed),
        None => (name, PatternType::Literal),
    };
    Acl {
        resource_type: ResourceType::Topic,
        name: name.into(),
        pattern_type,
        principal: Principal("ann".into()),
        host: Host::Any,
        operation,
        permission,
    }
}

fn ann() -> Caller {
    Caller::user("ann", "[::ffff:10.0.0.1]:5".parse().unwrap())
}

prop_compose! {
    fn any_acl()(
        resource_type in select(&[ResourceType::Topic, ResourceType::Group][..]),
        name in "[aé]{1,2}|\\*",
        pattern_type in select(&PatternType::EVERY[..]),
        user in select(&["ann", "bob", "*"][..]),
        host in select(&HOSTS[..]),
        operation in select(&Operation::EVERY[..]),
        is_allowed in prop::bool::weighted(0.8),
    ) -> Acl {
        Acl {
            resource_type,
            name: name.into(),
            pattern_type,
            principal: Principal(user.into()),
            host: host.parse().unwrap(),
            operation,
            permission: if is_allowed { Permission::Allow } else { Permission::Deny },
        }
    }
}

prop_compose! {
    fn any_filter()(like in any_acl(), given: [bool; 6], is_exact: bool) -> AclFilter {
        let name = if is_exact { NameFilter::Exactly } else { NameFilter::Covering };
        AclFilter {
            resource_type: given[0].then_some(like.resource_type),
            name: given[1].then_some(name(like.name)),
            pattern_type: given[2].then_some(like.pattern_type),
            principal: given[3].then_some(like.principal),
            host: given[4].then_some(like.host),
            operation: given[5].then_some(like.operation),
            permission: None,
        }
    }
}

/// Kafka's rule for [`ann`] and a topic, one ACL at a time.
fn list_allows(list: &BTreeSet<Acl>, asked: Operation, topic: &str) -> bool {
    use Operation::*;
    let says = |permission, operations: &[Operation]| {
        list.iter().any(|it| {
            (it.resource_type, it.permission) == (ResourceType::Topic, permission)
                && it.covers(topic)
                && &*it.principal.0 != "bob"
                && it.host.to_string() != "::1"
                && operations.contains(&it.operation)
        })
    };
    let implying: &[_] = match asked {
        Describe => &[Read, Write, Delete, Alter],
        DescribeConfigs => &[AlterConfigs],
        _ => &[],
    };
    !says(Permission::Deny, &[All, asked])
        && (says(Permission::Allow, &[All, asked]) || says(Permission::Allow, implying))
}

proptest! {
    #[test]
    fn the_index_agrees_with_a_list_and_survives_a_snapshot(
        added in prop::collection::vec(any_acl(), 0..60),
        filters in prop::collection::vec(any_filter(), 0..3),
        topic in "[aé]{1,3}",
    ) {
        let (mut catalog, mut list) = (Catalog::default(), BTreeSet::new());
        for acl in added {
            catalog.apply(Command::CreateAcl(acl.clone()))?;
            list.insert(acl);
        }
        for filter in filters {
            let expected = Vec::from_iter(list.extract_if(.., |it| filter.matches(it)));
            let removed = catalog.apply(Command::DeleteAcls(filter))?;
            prop_assert_eq!(removed, crate::cluster::Outcome::DeletedAcls(expected));
        }
        prop_assert_eq!(&Catalog::decode(&catalog.encode())?, &catalog);
        let (acls, resource) = (catalog.acls(), Resource::Topic(&topic));
        prop_assert!(acls.matching(&AclFilter::default()).iter().eq(&list));
        for &operation in &Operation::EVERY[1..] {
            let expected = list_allows(&list, operation, &topic);
            prop_assert_eq!(acls.allows(&ann(), operation, resource), expected, "{:?}", operation);
        }
        let address: SocketAddr = ann().address;
        prop_assert_eq!(acls.permitted(&Caller::stranger(address), resource), Operations::NONE);
        prop_assert_eq!(acls.permitted(&Caller::administrator("ann", address), resource), Operations::EVERY);
    }
}

#[test]
fn some_topic_is_writable_unless_denials_cover_all_that_is_allowed() {
    for (allowed, denied, expected) in [
        ("a", "b", true),
        ("a", "a", false),
        ("a", "*", false),
        ("ab", "a..", false),
        ("a..", "a", true),
        ("a..", "ab..", true),
        ("ab..", "a..", false),
        ("*", "a..", true),
        ("*", "*", false),
    ] {
        let mut acls = Acls::default();
        acls.add(&acl(Permission::Allow, Operation::Write, allowed))
            .unwrap();
        acls.add(&acl(Permission::Deny, Operation::All, denied))
            .unwrap();
        assert_eq!(
            acls.allows_some_write(&ann()),
            expected,
            "{allowed} less {denied}"
        );
    }
}

#[test]
fn acls_past_the_limits_are_refused_until_some_are_removed() {
    for name_bytes in [8, NAME_BYTES_MAX] {
        let numbered = |number: usize| {
            acl(
                Permission::Allow,
                Operation::Read,
                &format!("{number:0name_bytes$}"),
            )
        };
        let mut acls = Acls::default();
        let count = (0..)
            .take_while(|&it| acls.add(&numbered(it)).is_ok())
            .count();
        assert_eq!(
            count,
            ACLS_MAX.min(ACL_NAMES_BYTES_MAX / (name_bytes + "ann".len()))
        );
        assert_eq!(
            acls.add(&numbered(count)).unwrap_err().code,
            ErrorCode::PolicyViolation
        );
        assert_eq!(acls.add(&numbered(0)), Ok(()));
        acls.remove(&AclFilter {
            name: Some(NameFilter::Exactly(numbered(0).name)),
            ..AclFilter::default()
        });
        assert_eq!(acls.add(&numbered(count)), Ok(()));
    }
}

#[test]
fn the_most_specific_quota_applies_and_says_who_shares_it() {
    let (user, client) = (("user", Some("ann")), ("client-id", Some("app")));
    let (any_user, any_client) = (("user", None), ("client-id", None));
    let least_specific_first: [&[_]; 8] = [
        &[any_client],
        &[client],
        &[any_user],
        &[any_user, any_client],
        &[any_user, client],
        &[user],
        &[user, any_client],
        &[user, client],
    ];
    let mut catalog = Catalog::default();
    for (rate, parts) in (1u64..).zip(least_specific_first) {
        let entity = Entity::from_parts(parts.iter().copied()).unwrap();
        let expected = Allowance {
            user: entity.user.as_ref().map(|_| "ann".into()),
            client: entity.client.as_ref().map(|_| "app".into()),
            direction: Direction::Produce,
            bytes_per_second: rate.try_into().unwrap(),
        };
        let rates = vec![(Direction::Produce, Some(expected.bytes_per_second))];
        catalog
            .apply(Command::AlterQuota(QuotaChange { entity, rates }))
            .unwrap();
        let allowance = |direction| catalog.quotas().allowance("ann", "app", direction);
        assert_eq!(Direction::EVERY.map(allowance), [Some(expected), None]);
    }
    assert_eq!(Catalog::decode(&catalog.encode()), Ok(catalog));
}
