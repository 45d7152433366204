//! A group of three through a bad network and power cuts: truncation, and snapshots.

use std::rc::Rc;
use std::time::Duration;

use super::trio::{IDS, Member, Trio};
use crate::simulation::{World, for_each_seed};

const UPSETS: usize = 6;
const POLL: Duration = Duration::from_millis(20);

async fn suffer_and_recover(world: Rc<World>) {
    let trio = Trio::new(&world);
    IDS.into_iter().for_each(|id| trio.start(id, 1));
    for _ in 0..UPSETS {
        let network = &trio.network;
        network
            .fault_odds
            .set(world.pick(&[None, Some(50), Some(12)]));
        let duration = Duration::from_millis(world.number(100..400));
        world.clock.sleep(duration).await;
        let leader = trio.leader().filter(|_| !world.one_in(3));
        let victim = leader.map_or(world.pick(&IDS), |leader| leader.id);
        match world.number(..6) {
            0..3 => network.isolated.set(Some(victim)),
            3 => network.isolated.set(None),
            4 => crash(&trio, victim).await,
            _ => {
                // The returning member is soon truncated, or sent a snapshot.
                let returning = network.isolated.take().unwrap_or(victim);
                crash(&trio, returning).await;
                for id in IDS.into_iter().filter(|_| world.one_in(3)) {
                    crash(&trio, id).await;
                }
            }
        }
    }
    trio.network.isolated.set(None);
    trio.network.fault_odds.set(None);
    trio.has_clients.set(false);
    world.clock.sleep(Duration::from_millis(500)).await;
    check_agreement(&trio).await;
}

/// Ends a member's process at some step of its disk's work, and starts another.
async fn crash(trio: &Rc<Trio>, id: u64) {
    let (world, node) = (&trio.world, trio.node(id));
    let step = node.disk.after_steps(world.number(..60));
    world.clock.timeout(Duration::from_millis(100), step).await;
    match world.one_in(3) {
        true => node.kill(),
        false => node.cut_power(),
    }
    trio.start(id, world.pick(&[1, 1, 1, 2]));
}

/// The group takes writes again, and every member comes to hold all that was promised.
async fn check_agreement(trio: &Rc<Trio>) {
    for producer in &trio.producers {
        loop {
            let (leader, producer) = (wait_for(trio, || trio.leader()).await, producer.clone());
            let process = leader.process.clone();
            let produced = process.run(async move { producer.produce(&leader.partition).await });
            if produced.await.unwrap().is_ok() {
                break;
            }
        }
    }
    for id in IDS {
        let applied = |member: &Member| member.partition.replica.log.applied_index();
        let caught_up = || {
            let last_index = trio.leader()?.partition.replica.log.state().last_index();
            trio.member(id)
                .filter(|member| applied(member) == last_index)
        };
        let (member, ledger) = (wait_for(trio, caught_up).await, trio.ledger.clone());
        let process = member.process.clone();
        let audit = process.run(async move { ledger.audit(&member.partition).await });
        audit.await.unwrap().unwrap();
    }
}

async fn wait_for<T>(trio: &Trio, attempt: impl Fn() -> Option<T>) -> T {
    loop {
        trio.world.clock.sleep(POLL).await;
        if let Some(value) = attempt() {
            return value;
        }
    }
}

#[test]
fn three_members_agree_on_all_that_was_promised_after_truncations_and_snapshots() {
    for_each_seed(100, suffer_and_recover).assert_all(&[
        "a journalled entry was truncated",
        "a placed entry was truncated",
        "a snapshot was installed",
        "a repeat was recognised",
        "a write was torn",
    ]);
}
