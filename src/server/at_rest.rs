//! Opening a data directory that no broker is running on, for the offline commands.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;

use super::{ServeError, data_dir, machine};
use crate::broker::stored_catalog;
use crate::cluster::{Catalog, METADATA_GROUP};
use crate::runtime::{Env, Shard, mailbox, spawn_shard};
use crate::storage::{DataDir, Limits, Store};

/// Nothing is cached, so this only sizes reads and writes.
const NOMINAL_MEMORY_BYTES: usize = 128 << 20;
const OPEN_FILES_PER_SHARD: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

pub struct AtRest {
    pub env: Env,
    pub dir: DataDir,
    /// One for each shard.
    pub stores: Vec<Rc<Store>>,
    /// Empty if the metadata is damaged from its start.
    pub catalog: Catalog,
}

/// Runs `work` on a shard of its own, while the lock keeps brokers out of `dir`.
pub fn at_rest<T: Send + 'static>(
    dir: &Path,
    access: Access,
    work: impl AsyncFnOnce(AtRest) -> T + Send + 'static,
) -> Result<T, ServeError> {
    let shown = dir.display();
    let lock = File::open(dir.join("lock")).map_err(|error| {
        ServeError::new(format!(
            "cannot read {shown} as a data directory ({error}): name a broker's --data-dir, as a user who may read it"
        ))
    })?;
    let owner = lock.metadata().map_err(ServeError::new)?.uid();
    if access == Access::Write && owner != rustix::process::geteuid().as_raw() {
        return Err(ServeError::new(format!(
            "{shown} belongs to user {owner}, whose broker could not open the new files: run this as that user"
        )));
    }
    if !data_dir::take_lock(&lock).map_err(ServeError::new)? {
        let cause = format!("{shown} is in use: stop its broker first");
        return Err(ServeError::new(cause));
    }
    machine::require_io_uring()?;
    let (dir, (report, outcome)) = (DataDir::new(dir), mpsc::channel());
    let main = async move |shard: Shard| {
        let run = async {
            shard.hold_until_quiet(&lock).map_err(ServeError::new)?;
            let env = match access {
                Access::Read => shard.read_only_env(),
                Access::Write => shard.env.clone(),
            };
            Ok(work(AtRest::open(env, dir).await?).await)
        };
        drop(report.send(run.await));
    };
    let (_mailbox, inbox) = mailbox().map_err(ServeError::new)?;
    let core = rustix::thread::sched_getcpu();
    spawn_shard("at-rest".into(), core, inbox, main).map_err(ServeError::new)?;
    outcome.recv().map_err(ServeError::new)?
}

impl AtRest {
    async fn open(env: Env, dir: DataDir) -> Result<Self, ServeError> {
        let disk_bytes = env
            .disk
            .space(dir.root())
            .map_err(ServeError::new)?
            .total_bytes;
        let limits = Limits::new(NOMINAL_MEMORY_BYTES, disk_bytes, OPEN_FILES_PER_SHARD, 1);
        let stores = dir.open_at_rest(&env, limits).await;
        let stores = stores.map_err(ServeError::new)?;
        let metadata = stores.iter().find_map(|store| store.log(METADATA_GROUP));
        Ok(Self {
            catalog: metadata.as_deref().map(stored_catalog).unwrap_or_default(),
            env,
            dir,
            stores,
        })
    }
}
