//! Kafka's `range` assignor, which the leader of a classic group runs for all of its members.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Cuts each topic into consecutive runs for its subscribers, taken in the order given. The first
/// ones get any extra partitions. The result has an entry for each subscription.
pub fn assign<'a, T: Ord>(
    subscriptions: &[BTreeSet<T>],
    partition_counts: &'a BTreeMap<T, i32>,
) -> Vec<Vec<(&'a T, Range<i32>)>> {
    let mut shares = vec![Vec::new(); subscriptions.len()];
    for (topic, &count) in partition_counts {
        let members = 0..subscriptions.len();
        let readers: Vec<_> = members
            .filter(|&member| subscriptions[member].contains(topic))
            .collect();
        let reader_count = readers.len() as i32;
        let start = |rank: i32| rank * (count / reader_count) + rank.min(count % reader_count);
        for (rank, member) in (0..count).zip(readers) {
            shares[member].push((topic, start(rank)..start(rank + 1)));
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_first_members_get_the_extra_partitions_and_spare_members_none() {
        let counts = BTreeMap::from([("few", 2), ("many", 7)]);
        let shares = assign(&vec![BTreeSet::from(["few", "many"]); 3], &counts);
        assert_eq!(shares[0], [(&"few", 0..1), (&"many", 0..3)]);
        assert_eq!(shares[1], [(&"few", 1..2), (&"many", 3..5)]);
        assert_eq!(shares[2], [(&"many", 5..7)]);
    }

    proptest! {
        #[test]
        fn each_wanted_partition_goes_to_one_of_its_subscribers(
            subscriptions in vec(btree_set(0..5u8, 0..5), 0..8),
            counts in btree_map(0..5u8, 0..20i32, 0..5),
        ) {
            let mut given: BTreeMap<u8, Vec<i32>> = BTreeMap::new();
            for (share, wanted) in assign(&subscriptions, &counts).into_iter().zip(&subscriptions) {
                for (topic, partitions) in share {
                    prop_assert!(wanted.contains(topic));
                    given.entry(*topic).or_default().extend(partitions);
                }
            }
            for (topic, &count) in &counts {
                let is_wanted = subscriptions.iter().any(|wanted| wanted.contains(topic));
                let expected = Vec::from_iter(0..if is_wanted { count } else { 0 });
                prop_assert_eq!(given.remove(topic).unwrap_or_default(), expected);
            }
        }
    }
}
