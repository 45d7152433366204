//! Starting and stopping the shards, from the main thread.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, RwLock, mpsc};

use futures::channel::oneshot;
use uuid::Uuid;

use super::{Event, Resources, ServeError};
use crate::broker::{Broker, Ledger, Memory, Options};
use crate::cluster::Directory;
use crate::peer;
use crate::runtime::{Mailbox, Shard, from_any_shard, mailbox, spawn_shard};
use crate::storage::{DataDir, Limits, Store};

pub struct Shards(Arc<[Mailbox]>);

/// What each shard needs to open its storage and broker.
#[derive(Clone)]
struct Plan {
    options: Arc<Options>,
    dir: DataDir,
    limits: Limits,
    lock: Arc<File>,
    mailboxes: Arc<[Mailbox]>,
    directory: Arc<RwLock<Directory>>,
    ledger: Arc<Ledger>,
    events: mpsc::Sender<Event>,
}

impl Shards {
    /// Returns once the storage is open. [`Event::Ready`] follows when clients can be served.
    pub(super) fn start(
        resources: &Resources,
        options: Arc<Options>,
        lock: File,
        peers: Option<peer::Listener>,
        events: &mpsc::Sender<Event>,
    ) -> Result<Self, ServeError> {
        let doors = resources.cores.iter().map(|_| mailbox());
        let (mailboxes, inboxes): (Vec<_>, Vec<_>) =
            doors.collect::<Result<_, _>>().map_err(ServeError::new)?;
        let disk = rustix::fs::fstatvfs(&lock).map_err(ServeError::new)?;
        let storage_bytes = Memory::storage_bytes(resources.shard_memory_bytes, peers.is_some());
        let plan = Plan {
            dir: DataDir::new(&options.data_dir),
            limits: Limits::new(
                storage_bytes,
                disk.f_blocks * disk.f_frsize,
                resources.shard_open_files,
                inboxes.len(),
            ),
            options,
            lock: Arc::new(lock),
            mailboxes: mailboxes.into(),
            directory: Arc::default(),
            ledger: Arc::default(),
            events: events.clone(),
        };
        let (report, reports) = mpsc::channel();
        let (mut tell_dirs, dirs): (Vec<_>, Vec<_>) = inboxes
            .iter()
            .map(|_| oneshot::channel::<PathBuf>())
            .unzip();
        for (index, ((inbox, dir), &core)) in inboxes
            .into_iter()
            .zip(dirs)
            .zip(&resources.cores)
            .enumerate()
        {
            // The first shard prepares the directory, and tells each shard where its journal is.
            let (plan, report, tell_dirs) =
                (plan.clone(), report.clone(), std::mem::take(&mut tell_dirs));
            let main = async move |shard: Shard| {
                drop(report.send(plan.open_shard(shard, index, tell_dirs, dir).await))
            };
            spawn_shard(format!("shard-{index}"), core, inbox, main)
                .map_err(|error| ServeError::new(format!("cannot start a shard on core {core} ({error}): raise the memlock limit (ulimit -l), or give fewer --shards")))?;
        }
        reports
            .iter()
            .take(resources.cores.len())
            .collect::<Result<(), _>>()?;

        let events = events.clone();
        plan.mailboxes[0].post(move || {
            let broker = Broker::current();
            broker.clone().spawn(async move {
                let cause = broker.run(peers, || drop(events.send(Event::Ready))).await;
                drop(events.send(Event::Failed(ServeError(cause))));
            });
        });
        Ok(Self(plan.mailboxes))
    }

    pub fn mailboxes(&self) -> Arc<[Mailbox]> {
        self.0.clone()
    }

    /// Each shard sends an event when it has stopped.
    pub(super) fn stop(&self, events: &mpsc::Sender<Event>) {
        for mailbox in self.0.iter() {
            let events = events.clone();
            mailbox.post(move || {
                let broker = Broker::current();
                broker.clone().spawn(async move {
                    let stopped = broker.stop().await.map_err(ServeError::new);
                    drop(events.send(stopped.map_or_else(Event::Failed, |()| Event::Stopped)));
                });
            });
        }
    }
}

impl Plan {
    async fn open_shard(
        self,
        shard: Shard,
        index: usize,
        tell_dirs: Vec<oneshot::Sender<PathBuf>>,
        dir: oneshot::Receiver<PathBuf>,
    ) -> Result<(), ServeError> {
        shard
            .hold_until_quiet(&*self.lock)
            .map_err(ServeError::new)?;
        if !tell_dirs.is_empty() {
            let secret = Uuid::new_v4().as_u64_pair().1;
            let dirs = self
                .dir
                .prepare(&shard.env, self.limits, secret)
                .await
                .map_err(ServeError::new)?;
            tell_dirs
                .into_iter()
                .zip(dirs)
                .for_each(|(tell, dir)| drop(tell.send(dir)));
        }
        // If there is none, the first shard has failed, and says why.
        let Ok(dir) = from_any_shard(dir).await else {
            return std::future::pending().await;
        };
        let store = Store::open(&shard.env, &self.dir, dir, self.limits)
            .await
            .map_err(ServeError::new)?;
        let broker = Broker::install(
            self.options,
            shard,
            index,
            self.mailboxes,
            self.directory,
            self.ledger,
            store.clone(),
        );
        broker.spawn(async move {
            let cause = store.failure().await;
            drop(self.events.send(Event::Failed(ServeError::new(format!(
                "{cause}; check the disk, then start the broker again"
            )))));
        });
        Ok(())
    }
}
