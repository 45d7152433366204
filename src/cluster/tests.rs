//! The controller, the roster and the directory, on a cluster in which every move succeeds.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use uuid::Uuid;

use super::controller::MOVES_MAX;
use super::*;
use crate::error::{ErrorCode, Refusal};
use crate::storage::{GroupId, ReplicaId};

impl Registration {
    pub fn example(node_id: NodeId) -> Self {
        Self {
            node_id,
            disk_id: Uuid::from_u128(node_id as u128),
            host: "localhost".into(),
            port: 9092,
            peer_address: None,
            rack: None,
            shard_count: 3,
        }
    }
}

impl Catalog {
    /// A cluster of broker 1 alone.
    pub fn lone() -> Self {
        let (mut catalog, cluster_id) = (Self::default(), "test".into());
        let founder = Registration::example(1);
        catalog
            .apply(Command::Found {
                cluster_id,
                founder,
            })
            .unwrap();
        catalog
    }
}

impl Layout {
    /// `count` partitions on broker 1.
    pub fn lone(count: i32) -> Self {
        Self {
            policy: Policy::Counted,
            partitions: vec![vec![1]; count.max(0) as usize],
        }
    }
}

struct Cluster {
    catalog: Catalog,
    down: BTreeSet<NodeId>,
}

impl Cluster {
    fn of(brokers: NodeId) -> Self {
        let mut cluster = Self {
            catalog: Catalog::lone(),
            down: BTreeSet::new(),
        };
        (2..=brokers).for_each(|node| cluster.register(Registration::example(node)));
        cluster.come_to_rest();
        cluster
    }

    fn change(&mut self, change: Change) -> Result<(), Refusal> {
        self.catalog.apply(Command::Roster(change)).map(drop)
    }

    fn register(&mut self, registration: Registration) {
        self.change(Change::Register(registration)).unwrap();
    }

    fn drain(&mut self, node: NodeId) -> Result<(), Refusal> {
        self.change(Change::SetDraining {
            node,
            is_draining: true,
        })
    }

    fn directory(&self) -> Directory {
        let (mut directory, roster) = (Directory::default(), self.catalog.roster());
        for &node in roster.members().keys().filter(|it| !self.down.contains(it)) {
            directory.hear(node, []);
        }
        for (group, placement) in roster.placements() {
            if let Some(leader) = placement.holders().find(|&it| directory.is_up(it)) {
                directory.hear(leader, [(group, claim(leader, 1))]);
            }
        }
        directory
    }

    fn create(&mut self, count: usize, factor: usize, policy: Policy) -> Vec<GroupId> {
        let mut placer = Placer::new(&self.catalog, &self.directory());
        let partitions = placer.lay_out(&[], count, factor).unwrap();
        let name = self.catalog.topics().count().to_string();
        let create = Command::CreateTopic {
            name: name.clone(),
            id: Uuid::new_v4(),
            layout: Layout { policy, partitions },
            settings: Vec::new(),
        };
        self.catalog.apply(create).unwrap();
        self.catalog.topic(&name).unwrap().partitions.clone()
    }

    /// Runs the controller until it wants nothing. Returns how many partition replicas it copied.
    fn come_to_rest(&mut self) -> usize {
        let mut copies = 0;
        for _ in 0..200 {
            let placements = self.catalog.roster().placements();
            let done = placements.map(|(group, it)| Change::Settle {
                group,
                revision: it.wanted.revision,
            });
            for change in done.collect::<Vec<_>>() {
                self.change(change).unwrap();
            }
            let moves = next_moves(&self.catalog, &self.directory());
            if moves.is_empty() {
                return copies;
            }
            for change in moves {
                if let Change::Move { group, voters, .. } = &change
                    && *group >= FIRST_PARTITION_GROUP
                {
                    copies += voters
                        .iter()
                        .filter(|it| !self.voters(*group).contains(it))
                        .count();
                }
                self.change(change).unwrap();
            }
            assert!(
                self.partitions()
                    .iter()
                    .filter(|&&it| self.placement(it).is_moving())
                    .count()
                    <= MOVES_MAX
            );
        }
        panic!("the controller never rests");
    }

    fn placement(&self, group: GroupId) -> &Placement {
        self.catalog.placement(group).unwrap()
    }

    fn voters(&self, group: GroupId) -> Vec<NodeId> {
        self.placement(group).voters()
    }

    fn partitions(&self) -> Vec<GroupId> {
        self.catalog
            .topics()
            .flat_map(|it| it.partitions.clone())
            .collect()
    }

    /// How often each active broker is among the first `depth` voters of `groups`.
    fn shares(&self, groups: &[GroupId], depth: usize) -> Vec<usize> {
        let share = |node| {
            groups
                .iter()
                .filter(|&&it| self.voters(it).iter().take(depth).any(|&it| it == node))
                .count()
        };
        self.catalog
            .roster()
            .active()
            .map(|it| share(it.node_id))
            .collect()
    }
}

fn claim(leader: NodeId, term: u64) -> Option<Claim> {
    Some(Claim {
        leader,
        term,
        in_sync: vec![leader],
    })
}

fn gap(shares: &[usize]) -> usize {
    shares.iter().max().unwrap() - shares.iter().min().unwrap()
}

#[test]
fn internal_logs_and_default_topics_grow_with_the_cluster() {
    let mut cluster = Cluster::of(1);
    let automatic = cluster.create(1, 1, Policy::Automatic)[0];
    let counted = cluster.create(1, 1, Policy::Counted)[0];
    for (node, sizes) in [
        (2, [1, 1, 1, 1]),
        (3, [3, 3, 3, 1]),
        (4, [3, 3, 3, 1]),
        (5, [5, 5, 3, 1]),
        (6, [5, 5, 3, 1]),
    ] {
        cluster.register(Registration::example(node));
        cluster.come_to_rest();
        let groups = [METADATA_GROUP, GroupId(1), automatic, counted];
        assert_eq!(
            groups.map(|it| cluster.voters(it).len()),
            sizes,
            "{node} brokers"
        );
        assert!((1..=node).all(|it| cluster.placement(METADATA_GROUP).replica_on(it).is_some()));
    }
}

#[test]
fn a_fourth_broker_gets_its_share_of_each_topic_and_nothing_else_is_copied() {
    let mut cluster = Cluster::of(3);
    let topics = [120, 12].map(|count| cluster.create(count, 3, Policy::Counted));
    cluster.register(Registration::example(4));
    assert_eq!(cluster.come_to_rest(), 99);
    for topic in topics {
        assert!(gap(&cluster.shares(&topic, 3)) <= 1);
        assert!(gap(&cluster.shares(&topic, 1)) <= 2);
    }
}

#[test]
fn leaders_are_spread_over_the_shards_of_each_broker() {
    let mut cluster = Cluster::of(3);
    let mut counts = BTreeMap::<_, usize>::new();
    for group in cluster.create(90, 3, Policy::Counted) {
        *counts
            .entry((cluster.voters(group)[0], group.shard(3)))
            .or_default() += 1;
    }
    let counts: Vec<_> = counts.into_values().collect();
    assert!(counts.len() == 9 && gap(&counts) <= 2, "{counts:?}");
}

#[test]
fn a_broker_that_is_down_keeps_its_replicas_until_it_is_removed() {
    let mut cluster = Cluster::of(4);
    let topic = cluster.create(8, 3, Policy::Pinned);
    cluster.down.insert(2);
    assert_eq!(cluster.come_to_rest(), 0);
    cluster.change(Change::Remove { node: 2 }).unwrap();
    assert_eq!(cluster.come_to_rest(), 6);
    assert_eq!(cluster.shares(&topic, 3), [8, 8, 8]);
    let comeback = cluster.change(Change::Register(Registration::example(2)));
    assert_eq!(comeback.unwrap_err().code, ErrorCode::StaleBrokerEpoch);
}

#[test]
fn a_broker_that_replicas_depend_on_cannot_leave() {
    let mut cluster = Cluster::of(3);
    let lone = cluster.create(1, 1, Policy::Counted)[0];
    let node = cluster.voters(lone)[0];
    assert!(cluster.change(Change::Remove { node }).is_err());
    cluster.create(1, 3, Policy::Counted);
    assert!(cluster.drain(node).is_err());
}

#[test]
fn a_wiped_disk_founds_nothing_again() {
    let mut cluster = Cluster::of(3);
    cluster.create(3, 1, Policy::Counted);
    cluster.create(3, 3, Policy::Counted);
    let before = cluster.catalog.clone();
    cluster.register(Registration {
        disk_id: Uuid::max(),
        ..Registration::example(1)
    });
    for (group, old) in before.roster().placements() {
        let new = cluster.placement(group);
        assert_eq!(new.voters(), old.voters());
        if let Some(replica) = new.replica_on(1) {
            assert!(!before.roster().has_issued(replica));
            assert!(new.founding(replica).voters.is_empty());
        }
    }
}

#[test]
fn a_replica_is_kept_until_the_latest_move_has_settled() {
    let mut cluster = Cluster::of(3);
    let group = cluster.create(1, 1, Policy::Pinned)[0];
    let home = cluster.voters(group)[0];
    for step in [0, 1] {
        let (voters, policy) = (vec![(home + step) % 3 + 1], Policy::Pinned);
        cluster
            .change(Change::Assign {
                group,
                voters,
                policy,
            })
            .unwrap();
    }
    for (revision, holders) in [(1, 3), (2, 1)] {
        cluster.change(Change::Settle { group, revision }).unwrap();
        assert_eq!(cluster.placement(group).holders().count(), holders);
    }
}

#[test]
fn the_highest_term_leads_until_its_own_broker_resigns_or_is_lost() {
    let (mut directory, group) = (Directory::default(), GroupId(7));
    for (node, news, leader) in [
        (1, claim(1, 2), Some(1)),
        (2, claim(2, 1), Some(1)),
        (2, None, Some(1)),
        (1, None, None),
        (2, claim(2, 3), Some(2)),
    ] {
        directory.hear(node, [(group, news)]);
        assert_eq!(directory.leader(group), leader);
    }
    directory.lose(2, 1_000);
    assert_eq!((directory.leader(group), directory.is_up(2)), (None, false));
}

#[test]
fn a_lost_broker_stays_listed_for_a_while_and_for_as_long_as_there_is_no_controller() {
    let mut directory = Directory::default();
    directory.hear(1, [(METADATA_GROUP, claim(1, 1))]);
    directory.hear(2, []);
    directory.lose(2, 1_000);
    let listed = [1_000, 9_999, 10_000].map(|now_ms| directory.is_listed(2, now_ms));
    assert_eq!(listed, [true, true, false]);
    directory.lose(1, 10_000);
    let listed = [1, 2, 3].map(|node| directory.is_listed(node, 60_000));
    assert_eq!(listed, [true, true, false]);
}

#[test]
fn a_replica_can_be_spared_only_beside_a_leader_and_a_majority_in_sync() {
    let mut cluster = Cluster::of(3);
    for (factor, leader, in_sync, can_spare) in [
        (3, 1, vec![1, 2], true),
        (3, 1, vec![1, 3], false),
        (3, 3, vec![1, 2, 3], false),
        (2, 1, vec![1, 3], false),
    ] {
        let (group, mut directory) = (
            cluster.create(1, factor, Policy::Counted)[0],
            Directory::default(),
        );
        let placement = cluster.placement(group);
        assert!(!directory.can_spare(group, placement, 3));
        directory.hear(
            leader,
            [(
                group,
                Some(Claim {
                    leader,
                    term: 1,
                    in_sync,
                }),
            )],
        );
        assert_eq!(directory.can_spare(group, placement, 3), can_spare);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn replicas_stay_in_distinct_racks_as_brokers_are_added(brokers in 3..7, count in 1..30usize) {
        let racked = |node: NodeId| Registration { rack: Some((node % 3).to_string()), ..Registration::example(node) };
        let mut cluster = Cluster::of(1);
        (1..=brokers).for_each(|node| cluster.register(racked(node)));
        let topic = cluster.create(count, 3, Policy::Counted);
        cluster.register(racked(brokers + 1));
        cluster.come_to_rest();
        for group in topic {
            let racks: BTreeSet<_> = cluster.voters(group).iter().map(|node| node % 3).collect();
            prop_assert_eq!(racks.len(), 3);
        }
    }

    #[test]
    fn any_history_comes_to_rest_balanced_and_reuses_no_replica_id(
        steps in prop::collection::vec((0..4, 1..7, 1..20usize), 1..12),
    ) {
        let mut cluster = Cluster::of(3);
        let (mut factors, mut present, mut gone) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        for (kind, node, count) in steps {
            match kind {
                0 => cluster.register(Registration { disk_id: Uuid::new_v4(), ..Registration::example(node) }),
                1 if cluster.drain(node).is_ok() => {
                    cluster.come_to_rest();
                    prop_assert!(cluster.catalog.roster().is_drained(node));
                    cluster.change(Change::Remove { node })?;
                }
                _ => {
                    let factor = (node as usize).min(cluster.catalog.roster().active().count());
                    factors.extend(cluster.create(count, factor, Policy::Counted).into_iter().map(|it| (it, factor)));
                }
            }
            cluster.come_to_rest();
            prop_assert!(gap(&cluster.shares(&cluster.partitions(), usize::MAX)) <= 1);
            prop_assert!(factors.iter().all(|(&group, &factor)| cluster.voters(group).len() == factor));
            let placements = cluster.catalog.roster().placements();
            let now: BTreeSet<(GroupId, ReplicaId)> = placements
                .flat_map(|(group, it)| it.wanted.voters.iter().chain(&it.wanted.learners).map(move |&id| (group, id)))
                .collect();
            prop_assert!(now.is_disjoint(&gone));
            gone.extend(present.difference(&now).copied());
            present = now;
        }
    }
}

#[test]
fn a_cluster_from_before_transactions_gains_its_missing_logs_already_spread() {
    let mut cluster = Cluster::of(3);
    let change = cluster.catalog.roster().missing_own_logs().unwrap();
    cluster.change(change.clone()).unwrap();
    let founded = cluster.catalog.clone();
    assert_eq!(founded.roster().missing_own_logs(), None);
    assert!(
        OWN_LOGS
            .map(GroupId)
            .all(|it| cluster.placement(it).voters().len() == 3)
    );
    let leader = |group| cluster.placement(GroupId(group)).voters()[0];
    let leaders = Vec::from_iter(TRANSACTION_COORDINATORS.map(leader));
    assert!((1..=3).all(|node| leaders.contains(&node)));
    cluster.change(change).unwrap();
    assert_eq!(cluster.catalog, founded);
}
