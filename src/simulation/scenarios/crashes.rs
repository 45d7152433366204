//! Power cuts, `kill -9`, failing calls and a full disk, at any step (invariants 1 and 4).

use std::future::pending;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join, join_all};

use super::lone::{Lone, Served};
use crate::error::Refusal;
use crate::runtime::{AlignedBuf, Disk, Opening};
use crate::simulation::{Kind, Omission, Reached, World, for_each_seed};

const LIVES: usize = 6;

/// Runs a broker through several lives that end badly, and then through a calm one.
async fn crash_repeatedly(world: Rc<World>, omission: Option<Omission>) -> Rc<Lone> {
    let lone = Lone::new(&world);
    let (node, disk) = (&lone.node, &lone.node.disk);
    disk.omission.set(omission);
    for _ in 0..LIVES {
        if world.one_in(4) {
            lone.shard_count.set(world.size(1..=3));
        }
        disk.errors.set(0);
        disk.error_odds.set(world.one_in(4).then_some(150));
        node.process().spawn(live(lone.clone()));
        if world.one_in(5) {
            node.process().spawn(fill_disk_for_a_while(lone.clone()));
        }
        let steps = world.number(..world.pick(&[60, 250, 900]));
        let (crash, limit) = (disk.after_steps(steps), Duration::from_secs(1));
        world.clock.timeout(limit, crash).await;
        match world.one_in(2) {
            true => node.kill(),
            false => node.cut_power(),
        }
        disk.is_full.set(false);
        let journals = disk.paths(Kind::Journal);
        let generation = |path: &PathBuf| path.ancestors().nth(2).map(PathBuf::from);
        if journals.first().map(generation) != journals.last().map(generation) {
            world.reach("a change of shard count was interrupted");
        }
    }
    disk.error_odds.set(None);
    lone.life(live_calmly).await;
    lone
}

async fn fill_disk_for_a_while(lone: Rc<Lone>) {
    let (world, disk) = (&lone.node.world, &lone.node.disk);
    disk.after_steps(world.number(..300)).await;
    disk.is_full.set(true);
    world.pause(Duration::from_millis(150)).await;
    disk.is_full.set(false);
}

async fn live(lone: Rc<Lone>) {
    let (world, disk) = (&lone.node.world, &lone.node.disk);
    let (shards, served) = match lone.start().await {
        Ok(started) => started,
        Err(error) => {
            let is_full = error.io_kind() == Some(std::io::ErrorKind::StorageFull);
            assert!(is_full || disk.errors.get() > 0, "no start: {error}");
            return lone.node.process().kill();
        }
    };
    let excuse = |outcome: Result<(), Refusal>| {
        if let Err(refusal) = outcome {
            let is_deleted = refusal.message.contains("deleted");
            assert!(is_deleted || disk.errors.get() > 0, "{refusal}");
        }
    };
    let use_partition = async |served: &Served| {
        if world.one_in(2) {
            excuse(served.audit().await);
        }
        let replace = async {
            world.pause(Duration::from_millis(60)).await;
            let successor = world
                .one_in(10)
                .then(|| lone.replace(&shards, served))?
                .await;
            excuse(lone.exercise(&shards, &successor, 8).await);
            Some(successor)
        };
        let (outcome, successor) = join(lone.exercise(&shards, served, 12), replace).await;
        excuse(outcome);
        successor
    };
    let _successors = join_all(served.iter().map(use_partition)).await;
    for host in &shards.0 {
        excuse(host.store.close().await.map_err(Refusal::from));
    }
    world.reach("the broker stopped cleanly");
    pending().await
}

/// Everything promised is there, the partitions work, and the deleted ones leave no files.
async fn live_calmly(lone: Rc<Lone>) {
    let (shards, served) = lone.start().await.unwrap();
    for served in &served {
        served.audit().await.unwrap();
        for producer in &served.clients.producers {
            let partition = served.ready().await.unwrap();
            producer.produce(partition).await.unwrap();
        }
        served.audit().await.unwrap();
    }
    lone.node.world.clock.sleep(Duration::from_secs(1)).await;
    for group in shards.0[0].store.groups_with_files().unwrap() {
        let is_live = served.iter().any(|it| it.clients.ledger.group == group);
        assert!(is_live, "deleted log {group} still has files");
    }
}

#[test]
fn whatever_was_acknowledged_or_read_survives_every_crash() {
    let reached = for_each_seed(200, async |world| _ = crash_repeatedly(world, None).await);
    reached.assert_all(&[
        "a write was torn",
        "a change to a directory was forgotten",
        "a call failed with EIO",
        "a call failed with ENOSPC",
        "a failed journal stopped the process",
        "is offline: cannot write",
        "waiting for room",
        "writes are refused",
        "the broker stopped cleanly",
        "a repeat was recognised",
        "a journal file was recycled",
        "a segment file was reused",
        "a change of shard count was interrupted",
        "a large batch skipped the journal",
        "a log rolled",
        "write Checkpoint",
        "read Segment",
        "remove Segment",
        "remove Generation",
        "records were deleted",
        "records expired by size",
        "records expired by time",
    ]);
}

#[test]
fn leaving_out_any_kind_of_sync_is_noticed() {
    use Kind::*;
    let writes = [Journal, Segment, Checkpoint, Layout].map(Omission::Write);
    let names = [
        Journal, Segment, Checkpoint, Layout, Logs, Log, Shards, Generation, Shard,
    ];
    let omissions = writes.into_iter().chain(names.map(Omission::Name));
    for omission in omissions.chain([Omission::Recovery]) {
        let failure = (0..2000).find_map(|seed| {
            let run = |omission| {
                let scenario = async move |world| _ = crash_repeatedly(world, omission).await;
                World::run(seed, &Reached::default(), scenario)
            };
            let failure = run(Some(omission)).err()?;
            assert_eq!(run(None), Ok(()), "seed {seed} fails with every sync");
            Some(format!("seed {seed}: {failure}"))
        });
        let failure = failure.unwrap_or_else(|| panic!("{omission:?} went unnoticed"));
        println!("{omission:?} is noticed by {failure}");
    }
}

#[test]
fn the_disk_notices_a_write_over_the_only_copy_of_a_record() {
    let outcome = World::run(0, &Reached::default(), async |world| {
        let lone = crash_repeatedly(world, None).await;
        let disk = &lone.node.disk;
        let kinds = [Kind::Segment, Kind::Journal, Kind::Checkpoint];
        for path in kinds.into_iter().flat_map(|kind| disk.paths(kind)) {
            let mut zeros = AlignedBuf::with_capacity(0);
            zeros.extend_with_zeros(disk.contents(&path).len());
            let file = disk.open(&path, Opening::Existing).await.unwrap();
            file.write(0, zeros.freeze()).await.unwrap();
        }
    });
    assert!(outcome.unwrap_err().contains("held the only durable copy"));
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| {
        let outcome = World::run(seed, &Reached::default(), async |world| {
            let lone = crash_repeatedly(world.clone(), None).await;
            let disk = &lone.node.disk;
            let journals = disk.paths(Kind::Journal);
            let journals: Vec<_> = journals.iter().map(|path| disk.contents(path)).collect();
            (world.clock.now(), journals)
        });
        outcome.unwrap()
    };
    assert!(run(1) == run(1) && run(1) != run(2));
}
