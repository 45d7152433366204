//! The check that a produce or a fetch makes for each of its topics.

use std::hint::black_box;

use criterion::Criterion;
use leat::access::{
    ACLS_MAX, Acl, Acls, Caller, Host, Operation, PatternType, Permission, Principal, Resource,
    ResourceType,
};

pub fn benchmarks(criterion: &mut Criterion) {
    let caller = Caller::user("shop", ([10, 0, 0, 1], 1).into());
    for count in [10, ACLS_MAX] {
        let mut acls = Acls::default();
        for number in 0..count {
            let acl = Acl {
                resource_type: ResourceType::Topic,
                name: format!("orders.{number}").into(),
                pattern_type: PatternType::EVERY[number % 2],
                principal: Principal(["shop", "*", "other"][number % 3].into()),
                host: Host::Any,
                operation: Operation::Write,
                permission: Permission::Allow,
            };
            acls.add(&acl).unwrap();
        }
        let topic = Resource::Topic("orders.3.europe");
        criterion.bench_function(&format!("access/check/{count}"), |bencher| {
            bencher.iter(|| assert!(acls.allows(&caller, Operation::Write, black_box(topic))));
        });
    }
}
