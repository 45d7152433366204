//! Chooses brokers for replicas: live ones, in distinct racks, and then the least loaded.
//!
//! Load is counted within the topic first, since a topic's partitions tend to be equally busy,
//! then on the shard that the group would land on, and then over all topics.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Catalog, Directory, NodeId, Registration, Roster};
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

/// The two things that are spread evenly.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duty {
    Holding,
    Leading,
}

/// How many groups have each [`Duty`].
#[derive(Clone, Default)]
pub(super) struct Load {
    pub in_all: [usize; 2],
    pub in_topic: [usize; 2],
    in_topic_by_shard: BTreeMap<usize, [usize; 2]>,
}

pub(super) struct Candidate<'a> {
    registration: &'a Registration,
    pub is_up: bool,
    pub load: Load,
}

/// Remembers its own choices, so that one placer spreads many topics.
pub struct Placer<'a> {
    roster: &'a Roster,
    pub(super) candidates: BTreeMap<NodeId, Candidate<'a>>,
    next_group: GroupId,
}

impl<'a> Placer<'a> {
    /// A placer that knows the load of every partition.
    pub fn new(catalog: &'a Catalog, directory: &Directory) -> Self {
        let mut placer = Self::over(catalog, directory, std::iter::empty());
        for (&node, candidate) in &mut placer.candidates {
            let tally = catalog.roster().tally(node);
            candidate.load.in_all[Duty::Holding as usize] = tally.wanted;
            candidate.load.in_all[Duty::Leading as usize] = tally.preferred;
        }
        placer
    }

    /// A placer that knows the load of `groups` alone.
    pub(super) fn over(
        catalog: &'a Catalog,
        directory: &Directory,
        groups: impl Iterator<Item = GroupId>,
    ) -> Self {
        let roster = catalog.roster();
        let candidates = roster.active().map(|registration| {
            let node = registration.node_id;
            let (is_up, load) = (directory.is_up(node), Load::default());
            (
                node,
                Candidate {
                    registration,
                    is_up,
                    load,
                },
            )
        });
        let mut placer = Self {
            roster,
            candidates: candidates.collect(),
            next_group: catalog.next_group(),
        };
        for placement in groups.filter_map(|group| roster.placement(group)) {
            for (node, duty) in duties(&placement.voters()) {
                let candidate = placer.candidates.entry(node);
                candidate.and_modify(|it| it.load.in_all[duty as usize] += 1);
            }
        }
        placer
    }

    /// The brokers of `count` new partitions, for a topic that has `existing` ones.
    pub fn lay_out(
        &mut self,
        existing: &[GroupId],
        count: usize,
        factor: usize,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        self.check_factor(factor)?;
        self.turn_to(existing);
        let groups = (self.next_group.0..).take(count).map(GroupId);
        self.next_group.0 += count as u64;
        Ok(groups.map(|it| self.resize(it, &[], factor)).collect())
    }

    /// The brokers of a topic's partitions once each has `factor` replicas.
    pub fn refactor(
        &mut self,
        groups: &[GroupId],
        factor: usize,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        self.check_factor(factor)?;
        self.turn_to(groups);
        let resized = groups.iter().map(|&group| {
            let voters = self.roster.placement(group).map(|it| it.voters());
            self.resize(group, &voters.unwrap_or_default(), factor)
        });
        Ok(resized.collect())
    }

    fn check_factor(&self, factor: usize) -> Result<(), Refusal> {
        let brokers = self.candidates.len();
        let up = self.candidates.values().filter(|it| it.is_up).count();
        let cause = if !(1..=brokers).contains(&factor) {
            format!("the replication factor must be from 1 to the number of brokers, {brokers}")
        } else if up <= factor / 2 {
            format!("{factor} replicas need a majority of their brokers up, not {up}")
        } else {
            return Ok(());
        };
        Err(Refusal::new(ErrorCode::InvalidReplicationFactor, cause))
    }

    /// Makes `groups` the topic within which load is counted.
    pub(super) fn turn_to(&mut self, groups: &[GroupId]) {
        for Candidate { load, .. } in self.candidates.values_mut() {
            *load = Load {
                in_all: load.in_all,
                ..Load::default()
            };
        }
        for &group in groups {
            let voters = self.roster.placement(group).map(|it| it.voters());
            for (node, duty) in duties(&voters.unwrap_or_default()) {
                let candidate = self.candidates.entry(node);
                candidate.and_modify(|it| it.count_in_topic(group, duty, 1));
            }
        }
    }

    /// `old` with `size` voters, or as many as there can be, and none on a broker that is leaving.
    pub(super) fn resize(&mut self, group: GroupId, old: &[NodeId], size: usize) -> Vec<NodeId> {
        let mut new = old.to_vec();
        new.retain(|node| self.candidates.contains_key(node));
        while new.len() > size {
            // The preferred leader stays, unless it is down.
            let cost = |&index: &usize| {
                let (node, mut others) = (new[index], new.clone());
                others.remove(index);
                let is_down = !self.candidates[&node].is_up;
                (is_down, index > 0, self.cost(group, node, &others))
            };
            new.remove((0..new.len()).max_by_key(cost).expect("it is not empty"));
        }
        while new.len() < size {
            let free = self.candidates.keys().filter(|node| !new.contains(node));
            match free.min_by_key(|&&node| self.cost(group, node, &new)) {
                Some(&node) => new.push(node),
                None => break,
            }
        }
        self.note(group, old, &new);
        new
    }

    /// Records that a group of the current topic moves from `old` to `new`.
    pub(super) fn note(&mut self, group: GroupId, old: &[NodeId], new: &[NodeId]) {
        for (voters, step) in [(new, 1), (old, -1)] {
            for (node, duty) in duties(voters) {
                if let Some(candidate) = self.candidates.get_mut(&node) {
                    add(&mut candidate.load.in_all[duty as usize], step);
                    candidate.count_in_topic(group, duty, step);
                }
            }
        }
    }

    /// How many of `others` would fail together with `node`. Brokers without a rack share none.
    pub(super) fn rack_mates(&self, node: NodeId, others: &[NodeId]) -> usize {
        let rack = |node| self.candidates.get(&node)?.registration.rack.as_deref();
        let shares = |&&other: &&NodeId| rack(node).is_some() && rack(other) == rack(node);
        others.iter().filter(shares).count()
    }

    /// How bad a choice `node` is beside `others`. With no others, it would be the leader.
    fn cost(&self, group: GroupId, node: NodeId, others: &[NodeId]) -> impl Ord + use<> {
        let candidate = &self.candidates[&node];
        let duty = if others.is_empty() {
            Duty::Leading
        } else {
            Duty::Holding
        } as usize;
        let (load, shard) = (&candidate.load, candidate.shard_of(group));
        (
            !candidate.is_up,
            self.rack_mates(node, others),
            load.in_topic[duty],
            load.in_topic_by_shard.get(&shard).map_or(0, |it| it[duty]),
            load.in_all[duty],
            // Ties fall differently for each group, so that a dead leader's work is shared out.
            xxh3_64_with_seed(&node.to_le_bytes(), group.0),
        )
    }
}

impl Candidate<'_> {
    fn shard_of(&self, group: GroupId) -> usize {
        group.shard(self.registration.shard_count.max(1))
    }

    fn count_in_topic(&mut self, group: GroupId, duty: Duty, step: isize) {
        let shard = self.shard_of(group);
        add(&mut self.load.in_topic[duty as usize], step);
        add(
            &mut self.load.in_topic_by_shard.entry(shard).or_default()[duty as usize],
            step,
        );
    }
}

fn add(count: &mut usize, step: isize) {
    *count = count.saturating_add_signed(step);
}

fn duties(voters: &[NodeId]) -> impl Iterator<Item = (NodeId, Duty)> {
    let leading = voters.first().map(|&node| (node, Duty::Leading));
    voters
        .iter()
        .map(|&node| (node, Duty::Holding))
        .chain(leading)
}
