//! Groups of the consumer protocol with too many members for a transcript.

use std::time::Duration;

use super::world::{GROUP, World};
use crate::access::Caller;
use crate::error::{ErrorCode, Refusal};
use crate::groups::settings::GROUP_PATTERNS_MAX;
use crate::groups::*;

const MEMBERS: usize = 200;
const SECOND: Duration = Duration::from_secs(1);

/// Every heartbeat is a join, so that no test need track epochs.
fn joining(member: usize, pattern: &str) -> ConsumerHeartbeat {
    ConsumerHeartbeat {
        caller: Claimant {
            member_id: format!("m{member:03}").into(),
            ..Claimant::default()
        },
        rebalance_timeout: Some(Duration::from_secs(60)),
        pattern: Some(pattern.into()),
        owned: Some(Partitions::new()),
        ..ConsumerHeartbeat::default()
    }
}

fn send(world: &mut World, beat: ConsumerHeartbeat) -> Result<ConsumerReply, Refusal> {
    let reply = world.coordinator.consumer_heartbeat(GROUP, beat);
    world.flush();
    reply
}

/// A group that has just been joined by all its members, with two partitions for each.
fn crowd() -> World {
    let mut world = World::new(usize::MAX);
    world.set_topic("t", 2 * MEMBERS as i32);
    for member in 0..MEMBERS {
        let beat = joining(member, "t");
        world.coordinator.consumer_heartbeat(GROUP, beat).unwrap();
    }
    world.flush();
    world
}

fn describe(world: &World) -> ConsumerDescription {
    world.coordinator.describe_consumer(GROUP).unwrap()
}

fn target_sizes(world: &World) -> Vec<usize> {
    let members = describe(world).members;
    members.iter().map(|it| it.target.len()).collect()
}

#[test]
fn a_large_group_takes_many_joins_and_many_leaves_in_one_epoch_each() {
    let mut world = crowd();
    assert_eq!(
        (describe(&world).state, describe(&world).epoch),
        ("Assigning", 64)
    );
    world.wait(SECOND);
    assert_eq!(describe(&world).epoch, 65);
    assert_eq!(target_sizes(&world), [2; MEMBERS]);

    for member in 0..MEMBERS / 2 {
        let mut beat = joining(member, "t");
        beat.caller.epoch = -1;
        send(&mut world, beat).unwrap();
    }
    world.wait(SECOND);
    assert_eq!(describe(&world).epoch, 66);
    assert_eq!(target_sizes(&world), [4; MEMBERS / 2]);
}

#[test]
fn a_restart_sets_the_targets_that_were_put_off_and_no_others() {
    let mut world = crowd();
    for _ in 0..2 {
        world.restart();
        world.wait(SECOND);
        assert_eq!(describe(&world).epoch, 65);
        assert_eq!(target_sizes(&world), [2; MEMBERS]);
    }
}

#[test]
fn a_large_group_never_hands_out_what_a_member_may_not_see_or_no_longer_wants() {
    let mut world = crowd();
    let unauthorized = ConsumerHeartbeat {
        user: Some(Caller::user("ann", ([127, 0, 0, 1], 1).into())),
        ..joining(0, "t")
    };
    for beat in [unauthorized, joining(1, "other")] {
        world.wait(SECOND);
        let reply = send(&mut world, beat).unwrap();
        assert_eq!(reply.assignment, Some(Partitions::new()));
    }
}

#[test]
fn a_member_may_change_its_pattern_in_a_group_that_has_room_for_no_more() {
    let mut world = World::new(usize::MAX);
    for member in 0..GROUP_PATTERNS_MAX {
        send(&mut world, joining(member, &format!("p{member}"))).unwrap();
    }
    for (member, pattern, expected) in [
        (0, "new", None),
        (100, "p1", None),
        (101, "newer", Some(ErrorCode::GroupMaxSizeReached)),
        (1, "newer", Some(ErrorCode::GroupMaxSizeReached)),
    ] {
        let refusal = send(&mut world, joining(member, pattern)).err();
        assert_eq!(refusal.map(|it| it.code), expected, "member {member}");
    }
}
