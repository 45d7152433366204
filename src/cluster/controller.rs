//! The controller's decisions: which replicas to move next, given the catalog and who is up.
//!
//! It keeps no state, so a new controller carries on where the last one stopped. A broker that is
//! merely down keeps its replicas. Every move made for balance narrows a gap of two or more
//! between two brokers, so balancing always comes to an end.

use super::placer::{Candidate, Duty, Placer};
use super::{
    COORDINATORS, Catalog, Change, Directory, FIRST_PARTITION_GROUP, METADATA_GROUP, NodeId,
    OWN_LOGS, Placement, Policy, Roster,
};
use crate::storage::GroupId;

/// The most partitions that the controller has moving at once.
pub(super) const MOVES_MAX: usize = 64;

/// The moves to start now. The metadata, the coordinators and the partitions are each spread by
/// themselves, as one of each is no like amount of work.
pub fn next_moves(catalog: &Catalog, directory: &Directory) -> Vec<Change> {
    let coordinators: Vec<_> = OWN_LOGS.map(GroupId).collect();
    let topics = catalog.topics().map(|topic| &topic.partitions[..]);
    let kinds: [Vec<&[GroupId]>; 3] = [
        vec![&[METADATA_GROUP]],
        coordinators.chunks(COORDINATORS.count()).collect(),
        topics.collect(),
    ];
    let plans = kinds
        .iter()
        .map(|topics| Round::plan(catalog, directory, topics));
    plans.flatten().collect()
}

struct Round<'a> {
    roster: &'a Roster,
    directory: &'a Directory,
    topics: &'a [&'a [GroupId]],
    placer: Placer<'a>,
    room: usize,
    moves: Vec<Change>,
}

impl<'a> Round<'a> {
    fn plan(
        catalog: &'a Catalog,
        directory: &'a Directory,
        topics: &'a [&'a [GroupId]],
    ) -> Vec<Change> {
        let (roster, groups) = (catalog.roster(), topics.concat());
        // Moves that wait for a dead broker must not hold up the rest.
        let is_advancing = |&&group: &&GroupId| {
            let all_up = |it: &Placement| it.voters().iter().all(|&node| directory.is_up(node));
            let placement = roster.placement(group);
            placement.is_some_and(|it| it.is_moving() && all_up(it))
                && directory.leader(group).is_some()
        };
        let mut round = Self {
            roster,
            directory,
            topics,
            room: MOVES_MAX.saturating_sub(groups.iter().filter(is_advancing).count()),
            placer: Placer::over(catalog, directory, groups.into_iter()),
            moves: Vec::new(),
        };
        round.sweep(Self::repaired);
        // Balance is judged only on a whole cluster, and on counts that no other move is changing.
        let is_whole = round.placer.candidates.values().all(|it| it.is_up);
        for duty in [Duty::Holding, Duty::Leading] {
            for topic_gap_min in [2, 1] {
                if is_whole && round.moves.is_empty() {
                    round.sweep(|round, group, it| round.balanced(group, it, duty, topic_gap_min));
                }
            }
        }
        round.moves
    }

    /// Offers each group that has a leader to `decide`, while there is room for another move.
    fn sweep(&mut self, decide: impl Fn(&mut Self, GroupId, &Placement) -> Option<Vec<NodeId>>) {
        for groups in self.topics {
            self.placer.turn_to(groups);
            for &group in *groups {
                if self.moves.len() >= self.room {
                    return;
                }
                let placement = self.roster.placement(group);
                if let Some(placement) =
                    placement.filter(|_| self.directory.leader(group).is_some())
                    && let Some(voters) = decide(self, group, placement)
                {
                    let revision = placement.wanted.revision;
                    self.moves.push(Change::Move {
                        group,
                        revision,
                        voters,
                    });
                }
            }
        }
    }

    /// Takes a group off brokers that are leaving, and grows it with the cluster.
    fn repaired(&mut self, group: GroupId, placement: &Placement) -> Option<Vec<NodeId>> {
        let (old, candidates) = (placement.voters(), &self.placer.candidates);
        let size = match (placement.policy, candidates.len()) {
            (_, 5..) if group < FIRST_PARTITION_GROUP => 5,
            (Policy::Automatic, 3..) => 3,
            (_, brokers) => old.len().min(brokers),
        };
        if size == old.len() && old.iter().all(|node| candidates.contains_key(node)) {
            return None;
        }
        let new = self.placer.resize(group, &old, size);
        if new
            .iter()
            .all(|node| old.contains(node) || self.directory.is_up(*node))
        {
            return Some(new);
        }
        self.placer.note(group, &new, &old);
        None
    }

    /// Passes a duty from a busier broker to an idler one, if that suits the topic too.
    fn balanced(
        &mut self,
        group: GroupId,
        placement: &Placement,
        duty: Duty,
        topic_gap_min: usize,
    ) -> Option<Vec<NodeId>> {
        if placement.is_moving() || placement.policy == Policy::Pinned {
            return None;
        }
        let (old, placer) = (placement.voters(), &self.placer);
        let (givers, takers_hold) = match duty {
            Duty::Holding => (old.len(), false),
            Duty::Leading => (1, true),
        };
        let takers = placer.candidates.iter();
        let takers = takers.filter(|(node, _)| old.contains(node) == takers_hold);
        let handovers = takers.flat_map(|taker| (0..givers).map(move |index| (index, taker)));
        let gain = |(index, (&taker, candidate)): (usize, (&NodeId, &Candidate))| {
            let (from, to) = (&placer.candidates.get(&old[index])?.load, &candidate.load);
            let gap = from.in_all[duty as usize].checked_sub(to.in_all[duty as usize])?;
            let topic_gap = from.in_topic[duty as usize].checked_sub(to.in_topic[duty as usize])?;
            let keeps_racks = || {
                let others = [&old[..index], &old[index + 1..]].concat();
                placer.rack_mates(taker, &others) <= placer.rack_mates(old[index], &others)
            };
            let is_better =
                gap >= 2 && topic_gap >= topic_gap_min && (takers_hold || keeps_racks());
            is_better.then_some((gap, topic_gap, index, taker))
        };
        let (_, _, index, taker) = handovers.filter_map(gain).max()?;
        let mut new = old.clone();
        match old.iter().position(|&node| node == taker) {
            Some(place) => new.swap(index, place),
            None => new[index] = taker,
        }
        self.placer.note(group, &old, &new);
        Some(new)
    }
}
