//! The data directory: its paths, its first start, and changing the number of shards.
//!
//! Segments are named by group, so only journals and checkpoints belong to a shard. A new shard
//! count gets a new *generation* of them, written beside the old one. The layout file then
//! switches over in one step, so an interrupted change simply starts again.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checkpoint::{CheckpointFile, Preamble};
use super::error::{Attempt, Result, StorageError};
use super::journal::{FileRing, Mark};
use super::{Entry, GroupId, Limits, LogState, Store, sealed_file};
use crate::runtime::{Disk, Env};

#[derive(Clone, Debug)]
pub struct DataDir(Arc<Path>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Layout {
    generation: u64,
    shard_count: usize,
}

impl DataDir {
    pub fn new(root: &Path) -> Self {
        Self(root.into())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(super) fn log(&self, group: GroupId) -> PathBuf {
        self.logs().join(group.to_string())
    }

    pub(super) fn segment(&self, group: GroupId, id: u32) -> PathBuf {
        self.log(group).join(format!("{id:08}.segment"))
    }

    pub(super) fn segment_id(file_name: &str) -> Option<u32> {
        file_name.strip_suffix(".segment")?.parse().ok()
    }

    fn shards(&self) -> PathBuf {
        self.0.join("shards")
    }

    fn generation(&self, layout: Layout) -> PathBuf {
        self.shards().join(layout.generation.to_string())
    }

    fn shard_dirs(&self, layout: Layout) -> Vec<PathBuf> {
        let generation = self.generation(layout);
        (0..layout.shard_count)
            .map(|shard| generation.join(shard.to_string()))
            .collect()
    }

    /// Readies the directory for `limits.shard_count` shards, and gives each one's directory.
    /// `secret` must be unguessable.
    pub async fn prepare(&self, env: &Env, limits: Limits, secret: u64) -> Result<Vec<PathBuf>> {
        let (disk, stem) = (&*env.disk, self.layout_stem());
        disk.sync_dir(&self.0).await.trying_to("sync", &self.0)?;
        let mut layout = match self.layout(disk).await? {
            Some(layout) => layout,
            None => self.check_unused(disk, &stem)?,
        };
        if layout.shard_count != limits.shard_count {
            let old = layout;
            layout = Layout {
                generation: old.generation + 1,
                shard_count: limits.shard_count,
            };
            self.write_generation(env, old, layout, limits, secret)
                .await?;
            let contents =
                postcard::to_io(&layout, sealed_file::begin()).expect("writing to memory");
            sealed_file::write(disk, &stem, &sealed_file::seal(contents)).await?;
        }
        // `logs` is made last, so its presence shows that there was a layout.
        disk.create_dir(&self.logs())
            .await
            .trying_to("create", &self.logs())?;
        disk.sync_dir(&self.0).await.trying_to("sync", &self.0)?;
        self.remove_generation(
            disk,
            Layout {
                generation: layout.generation - 1,
                ..layout
            },
        )
        .await?;
        Ok(self.shard_dirs(layout))
    }

    /// Every shard's storage as a start would find it, with nothing running on it.
    pub async fn open_at_rest(&self, env: &Env, limits: Limits) -> Result<Vec<Rc<Store>>> {
        let layout = self.layout(&*env.disk).await?.ok_or_else(|| {
            let dir = self.0.display();
            StorageError::Unusable(format!("{dir} has no layout.a: name a broker's --data-dir"))
        })?;
        let mut stores = Vec::new();
        for shard_dir in self.shard_dirs(layout) {
            stores.push(Store::recover(env, self, shard_dir, limits).await?);
        }
        Ok(stores)
    }

    /// For each sealed file, what is wrong with its two copies. A start mends one from the other.
    pub async fn check_sealed_files(&self, disk: &dyn Disk) -> Result<Vec<Vec<StorageError>>> {
        let shard_dirs = self.shard_dirs(self.layout(disk).await?.unwrap_or_default());
        let checkpoints = shard_dirs.iter().map(|dir| CheckpointFile::stem(dir));
        let mut faults = Vec::new();
        for stem in checkpoints.chain([self.layout_stem(), self.identity_stem()]) {
            faults.push(sealed_file::faults(disk, &stem).await);
        }
        Ok(faults)
    }

    pub fn identity_stem(&self) -> PathBuf {
        self.0.join("identity")
    }

    fn layout_stem(&self) -> PathBuf {
        self.0.join("layout")
    }

    async fn layout(&self, disk: &dyn Disk) -> Result<Option<Layout>> {
        sealed_file::read_value(disk, &self.layout_stem()).await
    }

    fn check_unused(&self, disk: &dyn Disk, stem: &Path) -> Result<Layout> {
        let names = disk.list(&self.0).trying_to("list", &self.0)?;
        if names.iter().any(|name| name == "logs") {
            return Err(StorageError::Unusable(format!(
                "{} holds logs but no {}.a: restore that file, or choose another --data-dir",
                self.0.display(),
                stem.display()
            )));
        }
        Ok(Layout::default())
    }

    async fn write_generation(
        &self,
        env: &Env,
        old: Layout,
        new: Layout,
        limits: Limits,
        secret: u64,
    ) -> Result<()> {
        let disk = &*env.disk;
        let preamble = Preamble {
            secret,
            replay_from: Mark::START,
            preserved_files: Vec::new(),
        };
        let mut files: Vec<_> = (0..new.shard_count)
            .map(|_| CheckpointFile::new(&preamble))
            .collect();
        for shard_dir in self.shard_dirs(old) {
            let store = Store::recover(
                env,
                self,
                shard_dir,
                Limits {
                    tail_cache_bytes: 0,
                    ..limits
                },
            )
            .await?;
            hand_over(&store, |group, state| files[group.shard(new.shard_count)].push(group, state)).await.map_err(|error| match error {
                StorageError::Closed(why) => StorageError::Unusable(format!(
                    "cannot change the number of shards while a log is offline ({why}): start with --shards {}",
                    old.shard_count
                )),
                other => other,
            })?;
        }
        self.remove_generation(disk, new).await?;
        let parents = [self.shards(), self.generation(new)];
        for dir in parents.iter().chain(&self.shard_dirs(new)) {
            disk.create_dir(dir).await.trying_to("create", dir)?;
        }
        for (shard_dir, file) in self.shard_dirs(new).iter().zip(files) {
            FileRing::create(disk, shard_dir, limits.journal_file_bytes).await?;
            sealed_file::write(disk, &CheckpointFile::stem(shard_dir), &file.seal()).await?;
        }
        for dir in parents.iter().map(PathBuf::as_path).chain([self.root()]) {
            disk.sync_dir(dir).await.trying_to("sync", dir)?;
        }
        Ok(())
    }

    async fn remove_generation(&self, disk: &dyn Disk, layout: Layout) -> Result<()> {
        let generation = self.generation(layout);
        let Ok(shards) = disk.list(&generation) else {
            return Ok(());
        };
        for shard_dir in shards.iter().map(|shard| generation.join(shard)) {
            for name in disk.list(&shard_dir).trying_to("list", &shard_dir)? {
                let path = shard_dir.join(name);
                disk.remove_file(&path).await.trying_to("remove", &path)?;
            }
            disk.remove_dir(&shard_dir)
                .await
                .trying_to("remove", &shard_dir)?;
        }
        disk.remove_dir(&generation)
            .await
            .trying_to("remove", &generation)
    }
}

/// Places every batch of a retiring shard, and shows `save` each log's state.
///
/// The old journal hears nothing of this, so the old generation stays as it was.
async fn hand_over(store: &Rc<Store>, mut save: impl FnMut(GroupId, &LogState)) -> Result<()> {
    for group in store.groups() {
        let log = store.log(group).expect("just listed");
        let last_index = log.state().last_index();
        store.place(&log.lock().await, last_index, |_| ()).await?;
        log.state
            .borrow_mut()
            .entries
            .iter_mut()
            .for_each(Entry::abridge);
        save(group, &log.state());
    }
    Ok(())
}
