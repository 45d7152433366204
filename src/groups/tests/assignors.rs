//! Properties of the assignors.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use uuid::Uuid;

use crate::groups::assignor::Problem;
use crate::groups::{Assignor, Partitions};

/// Topics go by their index in `counts`. `previous` may be shorter or longer than `wants`.
fn assign(
    assignor: Assignor,
    counts: &[i32],
    wants: &[BTreeSet<usize>],
    previous: &[Partitions],
) -> Vec<Partitions> {
    let id = |&topic: &usize| Uuid::from_u128(topic as u128);
    let topics: BTreeMap<_, _> = wants
        .iter()
        .flatten()
        .map(|topic| (id(topic), counts[*topic]))
        .collect();
    let different = Vec::from_iter(BTreeSet::from_iter(wants));
    let subscriptions: Vec<_> = different
        .iter()
        .map(|it| it.iter().map(id).collect())
        .collect();
    let nothing = Partitions::new();
    let previous = previous.iter().chain(std::iter::repeat(&nothing));
    let members: Vec<_> = wants
        .iter()
        .map(|it| different.binary_search(&it).unwrap())
        .zip(previous)
        .collect();
    let shares = assignor.assign(&Problem {
        topics: &topics,
        subscriptions: &subscriptions,
        members: &members,
    });

    let all: Partitions = shares.iter().flatten().copied().collect();
    assert_eq!(
        all.len(),
        shares.iter().map(Partitions::len).sum::<usize>(),
        "a partition has two owners"
    );
    assert_eq!(
        all.len(),
        topics.values().sum::<i32>() as usize,
        "a partition has no owner"
    );
    for (share, (subscription, _)) in shares.iter().zip(members) {
        let wanted = &subscriptions[subscription];
        assert!(
            share
                .iter()
                .all(|at| wanted.contains(&at.topic) && at.partition < topics[&at.topic])
        );
    }
    shares
}

fn any_wants() -> impl Strategy<Value = Vec<BTreeSet<usize>>> {
    vec(btree_set(0..4usize, 0..4), 1..8)
}

proptest! {
    #[test]
    fn uniform_leaves_no_partition_that_a_much_lighter_member_could_take(
        counts in vec(1..20, 4), before in any_wants(), after in any_wants(),
    ) {
        let previous = assign(Assignor::Range, &counts, &before, &[]);
        let shares = assign(Assignor::Uniform, &counts, &after, &previous);
        for (light, wants) in shares.iter().zip(&after) {
            let heavy = shares.iter().filter(|share| share.len() > light.len() + 1);
            prop_assert!(heavy.flatten().all(|at| !wants.contains(&(at.topic.as_u128() as usize))));
        }
        prop_assert_eq!(assign(Assignor::Uniform, &counts, &after, &shares), shares);
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_needs_or_a_leaver_had(counts in vec(1..40, 4), members in 1..12usize) {
        let wants = vec![BTreeSet::from_iter(0..4); members + 1];
        let few = assign(Assignor::Uniform, &counts, &wants[1..], &[]);
        let more = assign(Assignor::Uniform, &counts, &wants, &few);
        prop_assert!(few.iter().zip(&more).all(|(old, new)| new.is_subset(old)));
        prop_assert_eq!(more[members].len(), counts.iter().sum::<i32>() as usize / (members + 1));
        let fewer = assign(Assignor::Uniform, &counts, &wants[1..], &more);
        prop_assert!(more.iter().zip(&fewer).all(|(old, new)| old.is_subset(new)));
    }

    #[test]
    fn range_gives_a_member_the_same_run_of_each_like_topic(count in 1..40, members in 1..12usize) {
        let wants = vec![BTreeSet::from([0, 1]); members];
        for share in assign(Assignor::Range, &[count, count], &wants, &[]) {
            let indexes: Vec<i32> = share.iter().map(|at| at.partition).collect();
            let (first, second) = indexes.split_at(indexes.len() / 2);
            prop_assert_eq!(first, second);
            prop_assert!(first.windows(2).all(|pair| pair[0] + 1 == pair[1]));
            prop_assert!(first.len().abs_diff(count as usize / members) <= 1);
        }
    }
}
