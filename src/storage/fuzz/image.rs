//! The files of a store that has two logs, with batches in segments and in the journal.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;

use crate::fuzz::sample_batch;
use crate::record::Compression;
use crate::runtime::Env;
use crate::simulation::{Kind, LIMITS, Node, Reached, World};
use crate::storage::error::Result;
use crate::storage::run::{Place, RunHeader};
use crate::storage::{Append, DataDir, GroupId, Log, LogState, Payload, Store, Vote};

/// Only this log's segments are changed.
pub const VICTIM: GroupId = GroupId(1024);
pub const BYSTANDER: GroupId = GroupId(1025);
pub const SHARD_DIR: &str = "/shards/1/0";

pub static IMAGE: LazyLock<Image> = LazyLock::new(|| simulate(Image::make));

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct Image {
    pub files: Files,
    /// As they must be served.
    pub batches: BTreeMap<GroupId, Vec<Bytes>>,
    pub victim: LogState,
    /// The victim's.
    pub runs: Vec<StoredRun>,
}

pub struct StoredRun {
    pub path: PathBuf,
    pub place: Place,
    pub header: RunHeader,
}

impl StoredRun {
    /// With its padding.
    pub fn positions(&self) -> Range<usize> {
        let start = self.place.position as usize;
        start..start + self.header.stride_bytes as usize
    }
}

pub fn data_dir() -> DataDir {
    DataDir::new(Path::new("/"))
}

fn simulate<T: 'static>(work: impl AsyncFnOnce(Rc<Node>) -> T + 'static) -> T {
    let scenario = async |world| work(Node::new(&world)).await;
    World::run(0, &Reached::default(), scenario).unwrap()
}

/// Runs `work` on a disk that holds `files`.
pub fn with_disk<T: 'static>(files: Files, work: impl AsyncFnOnce(Env) -> T + 'static) -> T {
    simulate(async |node| {
        for (path, contents) in files {
            node.disk.put(&path, contents);
        }
        work(node.env()).await
    })
}

pub async fn open(env: &Env) -> Result<Rc<Store>> {
    Store::open(env, &data_dir(), SHARD_DIR.into(), LIMITS).await
}

impl Image {
    async fn make(node: Rc<Node>) -> Self {
        let shards = node.boot(1).await.unwrap();
        let store = &shards.0[0].store;
        let (victim, bystander) = (shards.log(VICTIM).await, shards.log(BYSTANDER).await);
        for counts in [1..9, 20..24, 9..10, 30..38, 2..5, 12..14, 40..44] {
            append(store, &victim, counts, true).await;
        }
        // This leaves a run in the segment that no longer counts.
        append(store, &victim, 50..52, true).await;
        let replacement = Append {
            vote: Vote::default(),
            first_index: victim.state().last_index(),
            entries: [(2, Payload::Blank)].into_iter(),
        };
        store.durable(store.append(&victim, replacement)).await;
        append(store, &bystander, 1..3, false).await;
        node.world.clock.sleep(Duration::from_secs(1)).await;
        store.checkpoint().await.unwrap();
        append(store, &victim, 60..62, true).await;
        append(store, &bystander, 3..5, false).await;
        append(store, &victim, 5..7, false).await;
        append(store, &bystander, 5..6, false).await;
        // Time for the commit that seals the last.
        node.world.clock.sleep(Duration::from_secs(1)).await;

        let kinds = [Kind::Layout, Kind::Checkpoint, Kind::Journal, Kind::Segment];
        let paths = kinds.into_iter().flat_map(|kind| node.disk.paths(kind));
        let files = paths.map(|path| (path.clone(), node.disk.contents(&path)));
        let (files, state) = (files.collect(), victim.state().clone());
        Self {
            runs: Self::runs(&files, &state),
            batches: [victim, bystander]
                .map(|log| (log.group, batches(&log)))
                .into(),
            victim: state,
            files,
        }
    }

    fn runs(files: &Files, state: &LogState) -> Vec<StoredRun> {
        let mut runs = Vec::new();
        for segment in &state.segments {
            let mut place = Place {
                group: VICTIM,
                segment: segment.id,
                position: 0,
            };
            while place.position < segment.bytes {
                let path = data_dir().segment(VICTIM, segment.id);
                let bytes = &files[&path][place.position as usize..];
                let header = RunHeader::decode(place, bytes).unwrap();
                runs.push(StoredRun {
                    path,
                    place,
                    header,
                });
                place.position += u64::from(header.stride_bytes);
            }
        }
        runs
    }
}

/// Appends a batch for each of the record `counts`, and notes nothing as applied.
async fn append(store: &Rc<Store>, log: &Rc<Log>, counts: Range<i64>, skips_journal: bool) {
    let (last_index, term) = (log.state().last_index(), 2);
    let batch = move |count| (term, Payload::Batch(sample_batch(Compression::None, count)));
    let append = Append {
        vote: Vote {
            term,
            voted_for: 0,
            commit_index: last_index,
        },
        first_index: last_index + 1,
        entries: counts.map(batch),
    };
    match skips_journal {
        true => store.append_large(log.lock().await, append).await.unwrap(),
        false => store.durable(store.append(log, append)).await,
    }
}

/// What the log was given, made anew so as not to depend on reading it.
fn batches(log: &Log) -> Vec<Bytes> {
    let state = log.state();
    assert_eq!(state.base.index, 0, "every entry is still there");
    let batches = state.entries.iter().filter_map(|entry| {
        let mut batch = Vec::from(sample_batch(
            Compression::None,
            entry.header()?.offset_count(),
        ));
        entry.stamp(&mut batch);
        Some(batch.into())
    });
    batches.collect()
}
