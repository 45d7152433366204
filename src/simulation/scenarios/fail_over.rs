//! Three brokers on a sound network: how soon they recover, and how little they say.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;

use crate::error::{ErrorCode, Refusal};
use crate::record::{BatchBuilder, Compression, Offset, Sequence};
use crate::replication::NodeId;
use crate::simulation::cluster::Cluster;
use crate::simulation::{World, for_each_seed};
use crate::storage::GroupId;

const NODES: [NodeId; 3] = [1, 2, 3];
const FIRST: GroupId = GroupId(1024);
const SEEDS: u64 = 10;

fn groups() -> impl Iterator<Item = GroupId> {
    (FIRST.0..FIRST.0 + 12).map(GroupId)
}

/// Broker 1 leads every group, and all are at rest.
async fn resting_cluster(world: &Rc<World>) -> Rc<Cluster> {
    let cluster = Cluster::start(world, &NODES, groups(), &NODES);
    cluster
        .wait_for(|| (cluster.is_healthy() && all_are_led(&cluster, |id| id == 1)).then_some(()))
        .await;
    world.clock.sleep(Duration::from_secs(1)).await;
    cluster.frames_sent.set(0);
    cluster
}

fn all_are_led(cluster: &Cluster, is_expected: impl Fn(NodeId) -> bool) -> bool {
    groups().all(|group| cluster.leader(group).is_some_and(|it| is_expected(it.0.id)))
}

async fn write(cluster: &Cluster, node: NodeId, group: GroupId) -> Result<Offset, Refusal> {
    let partition = cluster.broker(node).unwrap().partition(group).unwrap();
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(b"value"), &[]);
    let proposal = partition.append(builder.finish(Compression::None, Sequence::NONE))?;
    partition.outcome(proposal).await
}

async fn time_until(cluster: &Cluster, holds: impl Fn() -> bool) -> Duration {
    let began = cluster.world.clock.now();
    cluster.wait_for(|| holds().then_some(())).await;
    cluster.world.clock.now() - began
}

async fn move_first_group(cluster: &Cluster, nodes: &[NodeId], voter_count: usize) {
    cluster
        .plans
        .borrow_mut()
        .get_mut(&FIRST)
        .unwrap()
        .move_to(nodes, voter_count);
    time_until(cluster, || cluster.is_healthy()).await;
}

#[test]
fn idle_groups_send_nothing_also_while_a_follower_is_dead() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        world.clock.sleep(Duration::from_secs(10)).await;
        assert_eq!(cluster.frames_sent.get(), 0);
        cluster.node(3).kill();
        write(&cluster, 1, FIRST).await.unwrap();
        world.clock.sleep(Duration::from_secs(2)).await;
        cluster.frames_sent.set(0);
        world.clock.sleep(Duration::from_secs(10)).await;
        assert_eq!(cluster.frames_sent.get(), 0);
        assert_eq!(
            cluster.leader(FIRST).unwrap().1.replica.standing().in_sync,
            [1, 2]
        );
    });
}

#[test]
fn writes_to_many_groups_share_one_frame_each_way_for_each_follower() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        let write_all = async || {
            // These are on one shard of every broker.
            let writes = groups().step_by(2).map(|group| write(&cluster, 1, group));
            join_all(writes)
                .await
                .into_iter()
                .for_each(|it| _ = it.unwrap());
        };
        // Raft may still be probing a follower that came up late, which takes one more exchange.
        write_all().await;
        world.clock.sleep(Duration::from_secs(1)).await;
        cluster.frames_sent.set(0);
        write_all().await;
        world.clock.sleep(Duration::from_millis(30)).await;
        assert!(
            cluster.frames_sent.get() <= 4,
            "{} frames",
            cluster.frames_sent.get()
        );
    });
}

#[test]
fn a_dead_leader_is_replaced_without_a_time_out_and_later_leads_again() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        cluster.node(1).cut_power();
        let outage = time_until(&cluster, || all_are_led(&cluster, |_| true)).await;
        assert!(outage < Duration::from_millis(600), "{outage:?}");
        cluster.boot(1);
        time_until(&cluster, || all_are_led(&cluster, |id| id == 1)).await;
    });
}

#[test]
fn a_broker_that_leaves_answers_its_writes_and_is_not_handed_the_lead_back() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        let hosts = cluster.broker(1).unwrap().shards.0.clone();
        let writes = join_all(groups().map(|group| write(&cluster, 1, group)));
        let (answers, _) =
            futures::join!(writes, join_all(hosts.iter().map(|it| it.hand_over_all())));
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
        let outage = time_until(&cluster, || all_are_led(&cluster, |id| id == 2)).await;
        assert!(outage < Duration::from_millis(200), "{outage:?}");
        world.clock.sleep(Duration::from_secs(10)).await;
        assert!(all_are_led(&cluster, |id| id == 2));
    });
}

#[test]
fn without_a_majority_writes_are_refused_and_then_resume_by_themselves() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        cluster.is_blind.set(world.one_in(2));
        cluster.isolate(1);
        for code in [ErrorCode::RequestTimedOut, ErrorCode::NotLeaderOrFollower] {
            assert_eq!(write(&cluster, 1, FIRST).await.unwrap_err().code, code);
        }
        cluster.network.cuts.take();
        let leader = cluster.wait_for(|| cluster.leader(FIRST)).await.0;
        write(&cluster, leader.id, FIRST).await.unwrap();
    });
}

#[test]
fn a_replica_that_lacks_what_it_acknowledged_is_found_out_and_replaced() {
    let reached = for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        cluster.rotten.set(Some(3));
        cluster.node(3).kill();
        cluster.replace_disk(3);
        cluster.boot(3);
        let is_reborn = |group| cluster.plans.borrow()[&group].wanted.revision > 1;
        time_until(&cluster, || groups().all(is_reborn) && cluster.is_healthy()).await;
    });
    reached.assert_all(&["which it had acknowledged"]);
}

#[test]
fn a_leader_with_an_old_plan_does_not_undo_a_move() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        let old = cluster.plans.borrow()[&FIRST].wanted.clone();
        move_first_group(&cluster, &[1, 2], 2).await;
        // Nobody corrects the leader from now on.
        cluster.news_delay.set(Duration::from_secs(1 << 20));
        world.clock.sleep(Duration::from_secs(1)).await;
        let replica = cluster.leader(FIRST).unwrap().1.replica.clone();
        replica.want(old);
        world.clock.sleep(Duration::from_secs(1)).await;
        assert_eq!(
            replica.log.state().membership,
            cluster.plans.borrow()[&FIRST].wanted
        );
    });
}

#[test]
fn a_sole_voter_never_reuses_a_term_that_its_learner_has_heard_of() {
    for_each_seed(SEEDS, async |world| {
        let cluster = resting_cluster(&world).await;
        move_first_group(&cluster, &[1, 2], 1).await;
        let learner = cluster
            .broker(2)
            .unwrap()
            .partition(FIRST)
            .unwrap()
            .replica
            .clone();
        for _ in 0..10 {
            let heard = learner.standing().term;
            cluster.node(1).cut_power();
            cluster.boot(1);
            let reboot = world.clock.timeout(
                Duration::from_secs(5),
                learner.until(|| learner.standing().term > heard),
            );
            assert!(reboot.await.is_some(), "term {heard} was used again");
        }
    });
}
