//! Changing a group's protocol while it runs, so that an application can switch one process at
//! a time. A group follows the consumer protocol for as long as any member speaks it.

use super::classic::{self, ClassicChange, ClassicState, Phase};
use super::consumer::{ConsumerChange, ConsumerProfile, ConsumerState, Holding};
use super::embedded::{self, CONSUMER_PROTOCOL_TYPE};
use super::group::{Change, Group, Membership};
use super::step::Step;
use super::{Name, Partitions};
use crate::error::{ErrorCode, Refusal};

fn record(group: &mut Group, step: &mut Step, changes: impl IntoIterator<Item = Change>) {
    for change in changes {
        group.apply(&change);
        step.log(&change);
    }
    group.start_timers(step);
}

/// Turns a classic group into one that the broker assigns. Its members keep what they own.
pub fn upgrade(group: &mut Group, step: &mut Step) -> Result<(), Refusal> {
    let Membership::Classic(classic) = &mut group.membership else {
        return Ok(());
    };
    let epoch = classic.state.generation;
    let mut changes = vec![ConsumerChange::State(ConsumerState {
        epoch,
        emptied_at_ms: classic.state.emptied_at_ms,
        ..ConsumerState::default()
    })];
    let consumers = *classic.state.protocol_type == *CONSUMER_PROTOCOL_TYPE;
    for (id, member) in &classic.members {
        let guest = as_guest(step, id, member, epoch).filter(|_| consumers);
        changes.extend(guest.ok_or_else(|| {
            let why = "this classic group cannot change protocol while it has members, \
                       since they are not plain consumers";
            Refusal::new(ErrorCode::GroupIdNotFound, why)
        })?);
    }
    classic.unpark_all(step, ErrorCode::RebalanceInProgress);
    record(group, step, changes.into_iter().map(Change::Consumer));
    Ok(())
}

fn as_guest(
    step: &Step,
    id: &Name,
    member: &classic::Member,
    epoch: i32,
) -> Option<[ConsumerChange; 3]> {
    let profile = &member.profile;
    let declared = embedded::read_subscription(step.catalog, &profile.protocols[0].metadata)?;
    let assigned: Partitions = embedded::read_assignment(step.catalog, &member.assignment)?;
    // A cooperative member may still be giving up what its leader last took from it.
    let revoking = declared.owned.difference(&assigned);
    let holding = Holding {
        epoch,
        previous_epoch: epoch,
        assigned: assigned.iter().map(|&at| (at, epoch)).collect(),
        revoking: revoking.map(|&at| (at, epoch)).collect(),
    };
    let profile = ConsumerProfile::of_guest(profile.clone(), &declared);
    Some([
        ConsumerChange::Member(id.clone(), Box::new(profile)),
        ConsumerChange::Holding(id.clone(), holding),
        ConsumerChange::Target(id.clone(), assigned),
    ])
}

/// Turns a group of nothing but guests back into a classic one, which then rebalances.
pub fn downgrade_if_all_classic(group: &mut Group, step: &mut Step) {
    let Membership::Consumer(consumer) = &group.membership else {
        return;
    };
    let members = &consumer.members;
    if members.is_empty() || members.values().any(|it| it.profile.classic.is_none()) {
        return;
    }
    // Guests that were up to date are then told to rejoin, not that they have lost everything.
    let newest_epoch = members.values().map(|it| it.holding.epoch).max();
    let mut changes = vec![ClassicChange::State(ClassicState {
        phase: Phase::Preparing,
        generation: newest_epoch.unwrap_or_default(),
        protocol_type: CONSUMER_PROTOCOL_TYPE.into(),
        ..ClassicState::default()
    })];
    for (id, member) in members {
        let profile = member.profile.classic.clone().expect("all are guests");
        let held: Partitions = member.holding.partitions().collect();
        let assignment = embedded::write_assignment(step.catalog, held.into_iter());
        changes.push(ClassicChange::Member(id.clone(), profile));
        changes.push(ClassicChange::Assignment(id.clone(), assignment));
    }
    record(group, step, changes.into_iter().map(Change::Classic));
}

/// Hands an empty group of the consumer protocol, with its offsets, to classic members.
pub fn downgrade_if_empty(group: &mut Group, step: &mut Step) {
    if matches!(group.membership, Membership::Consumer(_)) && group.is_empty() {
        let state = ClassicState {
            emptied_at_ms: group.emptied_at_ms(),
            ..ClassicState::default()
        };
        record(group, step, [Change::Classic(ClassicChange::State(state))]);
    }
}
