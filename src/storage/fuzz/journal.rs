//! Damaged and forged commits and checkpoints.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::damage::{self, Harm, Site, damaged, overwrite};
use super::image::{BYSTANDER, Files, IMAGE, SHARD_DIR, VICTIM, data_dir, open, with_disk};
use super::reading::{fetch, is_served_whole};
use crate::fuzz::{Parser, serialized};
use crate::runtime::BLOCK_BYTES;
use crate::simulation::{Kind, LIMITS};
use crate::storage::checkpoint::CheckpointFile;
use crate::storage::journal::Touched;
use crate::storage::listing::head_and_items;
use crate::storage::segment::{Chunk, Segment};
use crate::storage::state::Change;
use crate::storage::{EntryId, GroupId, Snapshot, StorageError, Store, sealed_file};

pub const PARSERS: &[Parser] = &[
    Parser {
        check: check_damage,
        seeds: || damage::seeds(&SITES, Harm::ALL),
    },
    Parser {
        check: check_forged_commit,
        seeds: commit_seeds,
    },
    Parser {
        check: check_forged_checkpoint,
        seeds: checkpoint_seeds,
    },
    serialized::<Change>(),
];

/// Where a commit has its checksum, its file's tag, its sequence number and its length.
const CHECKSUM: Range<usize> = 0..8;
const TAG: Range<usize> = 8..16;
const SEQUENCE: Range<usize> = 16..24;
const LENGTH: Range<usize> = 24..28;

/// Each copy of the checkpoint, and each block of the journal.
static SITES: LazyLock<Vec<Site>> = LazyLock::new(|| {
    let checkpoints = files(Kind::Checkpoint).map(|(path, bytes)| (path, 0..bytes.len()));
    checkpoints.chain(journal_blocks()).collect()
});

/// The last commit: an empty one, which vouches for the one before.
static SEAL: LazyLock<Site> = LazyLock::new(|| {
    let sequence =
        |(path, block): &Site| (&IMAGE.files[*path][block.clone()][SEQUENCE]).get_u64_le();
    journal_blocks().max_by_key(sequence).unwrap()
});

fn files(kind: Kind) -> impl Iterator<Item = (&'static Path, &'static Vec<u8>)> {
    let files = IMAGE.files.iter().map(|(path, bytes)| (&**path, bytes));
    files.filter(move |(path, _)| Kind::of(path) == kind)
}

/// Each of the image's commits takes one.
fn journal_blocks() -> impl Iterator<Item = Site<'static>> {
    files(Kind::Journal).flat_map(|(path, bytes)| {
        let starts = (0..bytes.len()).step_by(BLOCK_BYTES);
        starts.map(move |start| (path, start..start + BLOCK_BYTES))
    })
}

/// Damage is found, unless it reaches the end of the journal, where it looks like a torn write.
fn check_damage(input: &[u8]) -> bool {
    let (files, (path, seal)) = (damaged(&SITES, Harm::ALL, input), &*SEAL);
    let is_sealed = files[*path].get(seal.clone()) == IMAGE.files[*path].get(seal.clone());
    with_disk(files, async move |env| {
        let store = match open(&env).await {
            Ok(store) => store,
            Err(error) => return is_refused(error),
        };
        let mut is_noticed = false;
        for (group, written) in &IMAGE.batches {
            match is_sealed {
                true => is_noticed |= !is_served_whole(&store, *group).await,
                false => assert!(written.starts_with(&fetch(&store, *group).await.0)),
            }
        }
        is_noticed
    })
}

fn is_refused(error: StorageError) -> bool {
    assert!(matches!(error, StorageError::Damaged { .. }), "{error}");
    true
}

/// Makes `body` that of the last commit.
pub(super) fn forged_commit(body: &[u8]) -> Files {
    let (mut files, (path, seal)) = (IMAGE.files.clone(), &*SEAL);
    let file = files.get_mut(*path).unwrap();
    let mut commit = [&file[seal.clone()][..LENGTH.end], body].concat();
    let (tag, length) = ((&commit[TAG]).get_u64_le(), commit.len() as u32);
    commit[LENGTH].copy_from_slice(&length.to_le_bytes());
    let checksum = xxh3_64_with_seed(&commit[CHECKSUM.end..], tag ^ seal.start as u64);
    commit[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    overwrite(&mut file[seal.start..], &commit);
    files
}

/// The commit is replayed, and a log that it leaves alone is read.
fn check_forged_commit(body: &[u8]) -> bool {
    let (_, changes): (Touched, Vec<(GroupId, u64, Change)>) =
        head_and_items(body).unwrap_or_default();
    let spares_bystander = changes.iter().all(|it| it.0 != BYSTANDER);
    with_disk(forged_commit(body), async move |env| {
        match Store::recover(&env, &data_dir(), SHARD_DIR.into(), LIMITS).await {
            Ok(store) if spares_bystander => assert!(is_served_whole(&store, BYSTANDER).await),
            Ok(_) => {}
            Err(error) => return !is_refused(error),
        }
        true
    })
}

/// Each kind of change, as the victim's next.
fn commit_seeds() -> Vec<Vec<u8>> {
    let state = &IMAGE.victim;
    let (first, last) = (&state.segments[0], state.segments.last().unwrap());
    let (vote, index) = (state.vote, state.last_index());
    let append = |first_index| Change::Append {
        vote,
        first_index,
        entries: Vec::from_iter(state.entries.back().cloned()),
    };
    let chunk = Chunk {
        segment: last.id,
        start: last.end,
        end: state.end,
        positions: last.bytes..last.bytes + BLOCK_BYTES as u64,
        max_timestamp: last.max_timestamp,
        written_ms: last.written_ms,
        points: last.points.clone(),
        page: first.pages.first().copied(),
    };
    let snapshot = Snapshot {
        last: EntryId { index, term: 2 },
        membership: state.membership.clone(),
        start: state.start,
        end: state.end,
        purged_below: state.start,
        machine: "machine".into(),
    };
    let segments = vec![Segment::empty(state.next_segment, first.start, 0)];
    let changes = [
        Change::Create(state.id, state.membership.clone()),
        append(index + 1),
        append(index),
        Change::Place {
            chunk,
            through_index: index,
        },
        Change::Install {
            vote,
            snapshot,
            keep_below: first.end,
            segments: segments.clone(),
        },
        Change::Expire { start: first.end },
        Change::Delete,
        Change::Compact {
            replaced: vec![first.id],
            end: first.end,
            segments,
            cleaned: Default::default(),
        },
    ];
    changes.map(commit_body).into()
}

pub(super) fn commit_body(change: Change) -> Vec<u8> {
    let version = IMAGE.victim.version + 1;
    postcard::to_stdvec(&(Touched::new(), VICTIM, version, change)).unwrap()
}

/// The input is the body of both copies. Whatever is read from it survives being saved again.
fn check_forged_checkpoint(body: &[u8]) -> bool {
    let mut contents = sealed_file::begin();
    contents.extend_from_slice(body);
    let Some(saved) = resaved(&sealed_file::seal(contents)) else {
        return false;
    };
    assert_eq!(resaved(&saved), Some(saved));
    true
}

fn resaved(checkpoint: &[u8]) -> Option<Vec<u8>> {
    let copies = files(Kind::Checkpoint).map(|(path, _)| (path.into(), checkpoint.into()));
    with_disk(copies.collect(), async |env| {
        let read = CheckpointFile::read(&*env.disk, Path::new(SHARD_DIR)).await;
        let (preamble, states) = read.map_err(is_refused).ok()?;
        let mut file = CheckpointFile::new(&preamble);
        states.iter().for_each(|it| file.push(it.0, &it.1));
        Some(file.seal().into())
    })
}

fn checkpoint_seeds() -> Vec<Vec<u8>> {
    with_disk(IMAGE.files.clone(), async |env| {
        let stem = CheckpointFile::stem(Path::new(SHARD_DIR));
        let body = sealed_file::read(&*env.disk, &stem).await.unwrap();
        vec![body.unwrap().into()]
    })
}
