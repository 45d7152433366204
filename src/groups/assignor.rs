//! The broker's assignors, which share a group's partitions among its members.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Partitions, TopicPartition};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    /// Evens out the number of partitions per member, moving as few as it can.
    #[default]
    Uniform,
    /// Splits each topic into runs, so that a member gets the same partitions of like topics.
    Range,
}

pub(super) struct Problem<'a> {
    /// The partition count of every topic in `subscriptions`.
    pub topics: &'a BTreeMap<Uuid, i32>,
    /// The different sets of topics that members want. Most groups have just one.
    pub subscriptions: &'a [BTreeSet<Uuid>],
    /// Each member's index into `subscriptions`, and its share so far.
    pub members: &'a [(usize, &'a Partitions)],
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        let mut all = [Self::Uniform, Self::Range].into_iter();
        all.find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// A share for each member, in order. Every partition goes to exactly one subscriber.
    pub(super) fn assign(self, problem: &Problem) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(problem),
            Self::Range => range(problem),
        }
    }
}

fn partitions_of(topic: Uuid, count: i32) -> impl Iterator<Item = TopicPartition> {
    (0..count).map(move |partition| TopicPartition { topic, partition })
}

fn range(problem: &Problem) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); problem.members.len()];
    for (&topic, &count) in problem.topics {
        let wants =
            |&member: &usize| problem.subscriptions[problem.members[member].0].contains(&topic);
        let readers: Vec<usize> = (0..shares.len()).filter(wants).collect();
        let mut partitions = partitions_of(topic, count);
        for (rank, &member) in readers.iter().enumerate() {
            let count = count as usize;
            let run = count / readers.len() + usize::from(rank < count % readers.len());
            shares[member].extend(partitions.by_ref().take(run));
        }
    }
    shares
}

fn uniform(problem: &Problem) -> Vec<Partitions> {
    let mut taken = FxHashSet::default();
    let keep = |&(subscription, previous): &(usize, &Partitions)| -> Partitions {
        let wanted = |at: &TopicPartition| {
            problem.subscriptions[subscription].contains(&at.topic)
                && (0..problem.topics[&at.topic]).contains(&at.partition)
        };
        let kept = previous.iter().copied().filter(wanted);
        kept.filter(|&at| taken.insert(at)).collect()
    };
    let mut loads = Loads::new(problem, problem.members.iter().map(keep).collect());

    // Topics with few takers go first, while those members still have room.
    let mut topics: Vec<_> = problem.topics.iter().collect();
    topics
        .sort_by_cached_key(|&(&topic, _)| loads.wanting(topic).map(BTreeSet::len).sum::<usize>());
    for (&topic, &count) in topics {
        for at in partitions_of(topic, count).filter(|at| !taken.contains(at)) {
            let lightest = loads.wanting(topic).filter_map(BTreeSet::first).min();
            let &(_, member) = lightest.expect("every topic has a subscriber");
            loads.change(member, |share| share.insert(at));
        }
    }
    while loads.even_out() {}
    loads.shares
}

/// Shares in the making, with the members of each subscription ordered by how much they have.
struct Loads<'a> {
    problem: &'a Problem<'a>,
    shares: Vec<Partitions>,
    /// For each subscription, `(share size, member)`.
    ranks: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Loads<'a> {
    fn new(problem: &'a Problem, shares: Vec<Partitions>) -> Self {
        let mut ranks = vec![BTreeSet::new(); problem.subscriptions.len()];
        for (member, share) in shares.iter().enumerate() {
            ranks[problem.members[member].0].insert((share.len(), member));
        }
        Self {
            problem,
            shares,
            ranks,
        }
    }

    fn wanting(&self, topic: Uuid) -> impl Iterator<Item = &BTreeSet<(usize, usize)>> {
        let subscriptions = self.problem.subscriptions.iter().zip(&self.ranks);
        subscriptions.filter_map(move |(topics, rank)| topics.contains(&topic).then_some(rank))
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        let rank = &mut self.ranks[self.problem.members[member].0];
        let share = &mut self.shares[member];
        rank.remove(&(share.len(), member));
        assert!(change(share), "a partition has one owner");
        rank.insert((share.len(), member));
    }

    /// Moves partitions from the heaviest members down, and returns whether any moved. Each move
    /// lowers the sum of the squared share sizes, so repeating this comes to an end.
    fn even_out(&mut self) -> bool {
        let mut donors: BinaryHeap<_> = self.ranks.iter().flatten().copied().collect();
        let mut moved = false;
        while let Some((_, donor)) = donors.pop() {
            if let Some((_, taker, at)) = self.best_move(donor) {
                self.change(donor, |share| share.remove(&at));
                self.change(taker, |share| share.insert(at));
                donors.push((self.shares[donor].len(), donor));
                moved = true;
            }
        }
        moved
    }

    /// The lightest member that could take one of the donor's partitions and still have no more.
    fn best_move(&self, donor: usize) -> Option<(usize, usize, TopicPartition)> {
        let share = &self.shares[donor];
        let subscriptions = self.problem.subscriptions.iter().zip(&self.ranks);
        let moves = subscriptions.filter_map(|(topics, rank)| {
            let &(load, taker) = rank.first().filter(|(load, _)| load + 1 < share.len())?;
            // Hops from topic to topic, since a share may hold thousands of partitions of each.
            let mut at = *share.last()?;
            while !topics.contains(&at.topic) {
                at = *share
                    .range(..TopicPartition { partition: 0, ..at })
                    .next_back()?;
            }
            Some((load, taker, at))
        });
        moves.min()
    }
}
