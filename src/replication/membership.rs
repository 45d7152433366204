//! Moving a group's membership to what is wanted, one replica at a time.

use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfChangeV2};
use smallvec::SmallVec;

use super::member::Member;
use crate::storage::{Membership, Payload, ReplicaId};

#[derive(Debug, PartialEq)]
enum Step {
    Change(Membership),
    /// The leader has to go, and cannot remove itself.
    HandOver,
}

/// The next step from `current` to `wanted`, if one can be taken now. Voters are added before any
/// live one is removed, and only once they are in sync, so no step costs the group its majority.
fn next_step(
    current: &Membership,
    wanted: &Membership,
    leader: ReplicaId,
    is_in_sync: impl Fn(ReplicaId) -> bool,
) -> Option<Step> {
    let moved = |id: ReplicaId, votes: Option<bool>| {
        let mut next = Membership {
            revision: wanted.revision,
            ..current.clone()
        };
        next.voters.retain(|other| *other != id);
        next.learners.retain(|other| *other != id);
        match votes {
            Some(true) => next.voters.push(id),
            Some(false) => next.learners.push(id),
            None => {}
        }
        Some(Step::Change(next))
    };
    if let Some(unwanted) = current.learners.iter().find(|id| !wanted.contains(**id)) {
        return moved(*unwanted, None);
    }
    let without_voter = |id: ReplicaId| {
        let staying = current
            .voters
            .iter()
            .filter(|it| **it != id && is_in_sync(**it));
        let keeps_majority = 2 * staying.count() >= current.voters.len();
        moved(id, wanted.contains(id).then_some(false)).filter(|_| keeps_majority)
    };
    // One whose broker has a new incarnation is gone for good, and only makes majorities harder.
    let is_reborn = |id: &&ReplicaId| {
        **id != leader
            && wanted
                .members()
                .any(|it| it != **id && it.node() == id.node())
    };
    if let Some(step) = current
        .voters
        .iter()
        .filter(is_reborn)
        .find_map(|id| without_voter(*id))
    {
        return Some(step);
    }
    if let Some(new) = wanted.members().find(|id| !current.contains(*id)) {
        return moved(new, Some(false));
    }
    let mut awaited = wanted
        .voters
        .iter()
        .filter(|id| !current.voters.contains(id))
        .peekable();
    if awaited.peek().is_some() {
        return moved(*awaited.find(|id| is_in_sync(**id))?, Some(true));
    }
    let surplus = current
        .voters
        .iter()
        .copied()
        .filter(|id| !wanted.voters.contains(id));
    // Those that are of no use go first, and the leader last.
    match surplus.min_by_key(|id| (*id == leader, is_in_sync(*id))) {
        None => (current != wanted).then(|| Step::Change(wanted.clone())),
        Some(id) if id == leader => Some(Step::HandOver),
        Some(id) => without_voter(id),
    }
}

impl Member {
    pub fn want(&mut self, wanted: Membership) {
        self.wanted = Some(wanted);
        // A follower wakes too: its leader may be the replica that is being replaced.
        self.wake();
    }

    /// The voters, the most preferred first.
    pub fn preference(&self) -> SmallVec<[ReplicaId; 5]> {
        let mut voters = SmallVec::from_slice(&self.log.state().membership.voters);
        if let Some(wanted) = self.goal() {
            let place = |id: &ReplicaId| wanted.voters.iter().position(|it| it == id);
            voters.sort_by_key(|id| place(id).unwrap_or(usize::MAX));
        }
        voters
    }

    pub fn preferred(&self) -> Option<ReplicaId> {
        self.goal()?.voters.first().copied()
    }

    /// The wanted revision, once a majority of its voters durably know that it is committed.
    /// Until then, one that restarts may still need the vote of a replica that has been removed.
    pub fn settled(&self) -> Option<u64> {
        let (lead, wanted) = (self.lead.as_ref()?, self.goal()?);
        let is_known =
            self.raft.raft_log.applied > lead.changed_at && !self.raft.has_pending_conf();
        (is_known && self.log.state().membership == *wanted).then_some(wanted.revision)
    }

    /// Takes a step if one is due. Returns whether another may follow without any news.
    pub fn move_membership(&mut self) -> bool {
        if self.raft.has_pending_conf() {
            return true;
        }
        let Some(wanted) = self.goal() else {
            return false;
        };
        let step = next_step(&self.log.state().membership, wanted, self.id(), |id| {
            self.is_in_sync(id)
        });
        match step {
            None => false,
            Some(Step::HandOver) => {
                let voters = wanted.voters.clone();
                self.hand_over(|id| voters.contains(&id))
            }
            Some(Step::Change(next)) => {
                self.raft.pending_conf_index = self.propose(Payload::Members(next.into())).index;
                true
            }
        }
    }

    /// Shows Raft the membership that has just been applied.
    pub fn adopt_membership(&mut self) {
        let membership = self.log.state().membership.clone();
        let known = self.raft.prs().iter().map(|(id, _)| ReplicaId(*id));
        let gone: Vec<_> = known.filter(|id| !membership.contains(*id)).collect();
        // A follower may be several changes behind, and Raft takes them singly.
        for (ids, change_type) in [
            (&membership.voters, ConfChangeType::AddNode),
            (&membership.learners, ConfChangeType::AddLearnerNode),
            (&gone, ConfChangeType::RemoveNode),
        ] {
            for id in ids {
                let single = ConfChangeSingle {
                    change_type,
                    node_id: id.0,
                    ..Default::default()
                };
                let change = ConfChangeV2 {
                    changes: vec![single].into(),
                    ..Default::default()
                };
                self.raft
                    .apply_conf_change(&change)
                    .expect("a change of one replica");
            }
        }
        self.list_followers();
        self.has_news = true;
        if let Some(lead) = &mut self.lead {
            lead.changed_at = self.raft.raft_log.last_index();
            if membership.members().count() == 1 {
                self.log.stop_holding();
            }
            // Whoever stores this entry stores the commit index with it.
            self.propose(Payload::Blank);
            self.wake();
        }
    }

    /// What is wanted, unless the group has already acted on a later decision.
    fn goal(&self) -> Option<&Membership> {
        let revision = self.log.state().membership.revision;
        let is_sound = |it: &&Membership| it.revision >= revision && !it.voters.is_empty();
        self.wanted.as_ref().filter(is_sound)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;

    fn membership(revision: u64) -> impl Strategy<Value = Membership> {
        let ids = subsequence((1..8).map(ReplicaId).collect::<Vec<_>>(), 1..6).prop_shuffle();
        (ids, 1..6usize).prop_map(move |(mut voters, count)| {
            let learners = voters.split_off(count.min(voters.len()));
            Membership {
                revision,
                voters,
                learners,
            }
        })
    }

    proptest! {
        #[test]
        fn any_membership_is_reached_by_single_voters_and_never_by_way_of_fewer(
            mut current in membership(1),
            wanted in membership(2),
        ) {
            let (mut leader, least) = (current.voters[0], current.voters.len().min(wanted.voters.len()));
            for _ in 0..20 {
                match next_step(&current, &wanted, leader, |_| true) {
                    None => break,
                    Some(Step::HandOver) => leader = wanted.voters[0],
                    Some(Step::Change(next)) => {
                        let votes = |it: &Membership, id| it.voters.contains(&ReplicaId(id));
                        let changed = (1..8).filter(|id| votes(&current, *id) != votes(&next, *id));
                        prop_assert!(changed.count() <= 1);
                        prop_assert!(next.voters.contains(&leader) && next.voters.len() >= least);
                        current = next;
                    }
                }
            }
            prop_assert_eq!(current, wanted);
        }
    }

    #[test]
    fn a_voter_stays_while_the_others_in_sync_are_no_majority_without_it() {
        let of = |ids: &[u64]| Membership {
            voters: ids.iter().copied().map(ReplicaId).collect(),
            ..Membership::default()
        };
        let step = |lagging: u64| {
            next_step(&of(&[1, 2, 3]), &of(&[1, 2]), ReplicaId(1), |id| {
                id.0 != lagging
            })
        };
        assert_eq!(step(2), None);
        assert_eq!(step(3), Some(Step::Change(of(&[1, 2]))));
    }
}
