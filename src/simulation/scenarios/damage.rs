//! Bits that flip after they were durable (invariant 5).

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Buf;
use futures::future::join_all;

use super::lone::Lone;
use crate::record::Sequence;
use crate::runtime::BLOCK_BYTES;
use crate::simulation::{Kind, Label, Ledger, World, for_each_seed};
use crate::storage::{GroupId, StorageError};

/// Long enough for all background work to end, and the last commit to be sealed.
const SETTLE: Duration = Duration::from_secs(1);

/// The logs that are offline, and why.
type Offline = Vec<(GroupId, String)>;

/// A broker that has been busy, has come to rest, and has then lost power.
async fn used_broker(world: &Rc<World>) -> Rc<Lone> {
    let lone = Lone::new(world);
    let busy = lone.life(async |lone| {
        let (shards, served) = lone.start().await.unwrap();
        let exercise = served.iter().map(|it| lone.exercise(&shards, it, 10));
        assert!(join_all(exercise).await.iter().all(Result::is_ok));
        lone.node.world.clock.sleep(SETTLE).await;
    });
    busy.await;
    lone.node.disk.guarded.take();
    lone
}

/// Starts and audits twice, with writes and a checkpoint between, which must not hide damage.
async fn examine(lone: &Rc<Lone>) -> Result<Offline, StorageError> {
    let audit = async |lone: Rc<Lone>| {
        let (shards, served) = lone.start().await?;
        let mut offline = Vec::new();
        for served in &served {
            match served.audit().await {
                Ok(()) => {
                    let producer = &served.clients.producers[0];
                    let partition = served.ready().await.unwrap();
                    producer.produce(partition).await.unwrap();
                }
                Err(refusal) => {
                    assert!(served.ready().await.is_err(), "still serving: {refusal}");
                    offline.push((served.clients.ledger.group, refusal.message.into()));
                }
            }
        }
        for host in &shards.0 {
            host.store.close().await?;
        }
        Ok(offline)
    };
    let groups = |offline: &Offline| BTreeSet::from_iter(offline.iter().map(|it| it.0));
    let (first, second) = (lone.life(audit).await?, lone.life(audit).await?);
    assert!(groups(&second).is_subset(&groups(&first)), "{second:?}");
    Ok(first)
}

/// The message must name the file, and a position shortly before the flipped bit.
#[track_caller]
fn assert_points_to(message: &str, path: &Path, flipped: usize) {
    let prefix = format!("{} is damaged at byte ", path.display());
    let position = message.strip_prefix(&prefix);
    let position = position.and_then(|rest| rest.split(':').next()?.parse::<usize>().ok());
    assert!(
        position.is_some_and(|it| (it..it + (64 << 10)).contains(&flipped)),
        "{message}, but the damage is in {path:?} at {flipped}"
    );
}

/// Flips a bit in a random file of this kind, near a byte that is not padding.
fn flip_somewhere(lone: &Lone, kind: Kind) -> Option<(PathBuf, usize)> {
    let (world, disk) = (&lone.node.world, &lone.node.disk);
    let paths = Some(disk.paths(kind)).filter(|paths| !paths.is_empty())?;
    let path = world.pick(&paths);
    let contents = disk.contents(&path);
    let mut tries = (0..200).map(|_| world.size(..contents.len()));
    let position = tries.find(|at| contents[at.saturating_sub(4)] != 0)?;
    disk.flip_bit(&path, position);
    Some((path, position))
}

/// Writes a batch to the first partition in each of `count` commits, and cuts the power after
/// `rest`. Gives that partition, and each batch's place in the journal, which has its only copy.
async fn journal_batches(
    lone: &Rc<Lone>,
    count: usize,
    rest: Duration,
    is_promised: bool,
) -> (GroupId, Vec<(PathBuf, usize)>) {
    let write = lone.life(async move |lone| {
        let (shards, served) = lone.start().await.unwrap();
        let (ledger, clock) = (&served[0].clients.ledger, &lone.node.world.clock);
        let partition = served[0].ready().await.unwrap();
        clock.sleep(SETTLE).await;
        shards.host(ledger.group).store.checkpoint().await.unwrap();
        clock.sleep(SETTLE).await;
        let mut labels = Vec::new();
        for _ in 0..count {
            let batch = ledger.new_batch(Sequence::NONE, 2, 100);
            let proposal = partition.append(batch.clone()).unwrap();
            let offset = partition.outcome(proposal).await.unwrap();
            if is_promised {
                ledger.fix(&batch, offset);
            }
            labels.push(Ledger::label_of(&batch));
        }
        clock.sleep(rest).await;
        (ledger.group, labels)
    });
    let ((group, labels), disk) = (write.await, &lone.node.disk);
    disk.guarded.take();
    let only_copy = |label: Label| <[_; 1]>::try_from(disk.copies(label)).unwrap()[0].clone();
    (group, labels.into_iter().map(only_copy).collect())
}

#[test]
fn a_flipped_bit_anywhere_is_harmless_or_takes_only_the_logs_concerned_offline() {
    let reached = for_each_seed(120, async |world| {
        let lone = used_broker(&world).await;
        let kind = world.pick(&[Kind::Segment, Kind::Journal]);
        let Some((path, position)) = flip_somewhere(&lone, kind) else {
            return;
        };
        for (group, message) in examine(&lone).await.unwrap() {
            assert_points_to(&message, &path, position);
            let shard = group.shard(lone.shard_count.get());
            let homes = [format!("/logs/{group}"), format!("/shards/1/{shard}")];
            assert!(homes.iter().any(|home| path.starts_with(home)), "{message}");
        }
    });
    reached.assert_all(&[
        "a commit is unreadable",
        "a run's header is wrong",
        "a batch's checksum is wrong",
    ]);
}

#[test]
fn damage_to_an_acknowledged_commit_is_not_mistaken_for_a_torn_write() {
    let reached = for_each_seed(20, async |world| {
        let lone = used_broker(&world).await;
        let (group, places) = journal_batches(&lone, world.size(1..=3), SETTLE, true).await;
        let (path, position) = world.pick(&places);
        lone.node.disk.flip_bit(&path, position);
        for _ in 0..2 {
            let offline = examine(&lone).await.unwrap();
            assert_eq!(Vec::from_iter(offline.iter().map(|it| it.0)), [group]);
            assert_points_to(&offline[0].1, &path, position);
        }
    });
    reached.assert_all(&["a commit is unreadable"]);
}

#[test]
fn several_unreadable_commits_in_a_row_refuse_the_start() {
    for_each_seed(10, async |world| {
        let lone = used_broker(&world).await;
        let places = journal_batches(&lone, 2, SETTLE, true).await.1;
        for (path, position) in &places {
            lone.node.disk.flip_bit(path, *position);
        }
        let message = examine(&lone).await.unwrap_err().to_string();
        assert!(message.contains("several commits in a row"), "{message}");
        assert_points_to(&message, &places[0].0, places[0].1);
    });
}

/// The documented exception.
#[test]
fn damage_to_a_last_commit_not_yet_sealed_cuts_off_that_commit_alone() {
    for_each_seed(10, async |world| {
        let lone = used_broker(&world).await;
        let (_, places) = journal_batches(&lone, 1, Duration::ZERO, false).await;
        let (path, position) = &places[0];
        lone.node.disk.flip_bit(path, *position);
        assert_eq!(examine(&lone).await.unwrap(), []);
    });
}

#[test]
fn a_damaged_copy_of_a_checkpoint_or_the_layout_is_survived_and_mended() {
    let reached = for_each_seed(20, async |world| {
        let (lone, kind) = (
            used_broker(&world).await,
            world.pick(&[Kind::Checkpoint, Kind::Layout]),
        );
        // The second flip would be fatal, had the first not been mended.
        for copy in world.pick(&[["a", "b"], ["b", "a"]]) {
            let path = lone.node.disk.paths(kind)[0].with_extension(copy);
            lone.node.disk.flip_bit(&path, world.size(..26));
            assert_eq!(examine(&lone).await.unwrap(), []);
        }
    });
    reached.assert_all(&["using the other copy"]);
}

#[test]
fn damaged_index_pages_are_rebuilt() {
    const INDEX_PAGE: u32 = 2;
    const RUN_HEADER_BYTES: usize = 44;
    let reached = for_each_seed(20, async |world| {
        let lone = used_broker(&world).await;
        let disk = &lone.node.disk;
        for path in disk.paths(Kind::Segment) {
            let (contents, mut position) = (disk.contents(&path), 0);
            while position < contents.len() {
                let mut header = &contents[position..];
                let [kind, body_bytes, stride_bytes] = [(); 3].map(|()| header.get_u32_le());
                if kind == INDEX_PAGE {
                    let length = RUN_HEADER_BYTES + body_bytes as usize;
                    disk.flip_bit(&path, position + world.size(..length));
                }
                position += match stride_bytes {
                    0 => BLOCK_BYTES,
                    _ => stride_bytes as usize,
                };
            }
        }
        assert_eq!(examine(&lone).await.unwrap(), []);
    });
    reached.assert_all(&["rebuilding it"]);
}
