//! A broker's copy of the registry, and the one thread that writes it.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, mpsc};
use std::time::{Duration, Instant};

use futures::channel::oneshot;

use super::SchemaAccess;
use crate::access::Caller;
use crate::broker::access::Access;
use crate::cluster::Catalog;
use crate::runtime::from_any_shard;
use crate::schema::{Document, Piece, SchemaId, View};

/// How long a schema may still be served by id after its permanent deletion.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Many times what the deepest schema takes, even unoptimised.
const WORKER_STACK_BYTES: usize = 16 << 20;
const POISON: &str = "a panic ends the process";

/// No shard ever waits for the view's lock. The worker is its only writer and its only slow
/// reader, so a look-up by id waits for one piece of the log at most.
#[derive(Default)]
pub struct SchemaCache {
    view: RwLock<View>,
    catalog: Mutex<Arc<Catalog>>,
    refreshed_at: Mutex<Option<Instant>>,
}

impl SchemaCache {
    /// Answers on the calling thread. `None` means that only the leader can tell.
    pub fn schema(&self, caller: &Caller, id: SchemaId) -> Option<Document> {
        self.view().is_whole().then_some(())?;
        self.read(caller, |access| access.schema(id)).ok()
    }

    /// True once in each interval, for a caller who then has the broker refresh it.
    pub fn claim_refresh(&self) -> bool {
        let (now, mut last) = (Instant::now(), self.refreshed_at.lock().expect(POISON));
        let is_due = last.is_none_or(|last| now - last >= REFRESH_INTERVAL);
        if is_due {
            *last = Some(now);
        }
        is_due
    }

    pub(super) fn read<T>(&self, caller: &Caller, read: impl FnOnce(SchemaAccess) -> T) -> T {
        let catalog = self.catalog.lock().expect(POISON).clone();
        read(SchemaAccess {
            registry: &self.view().registry,
            access: Access::new(catalog, caller),
        })
    }

    pub(super) fn note_catalog(&self, catalog: &Arc<Catalog>) {
        *self.catalog.lock().expect(POISON) = catalog.clone();
    }

    pub(super) fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read().expect(POISON)
    }

    pub(super) fn absorb(&self, piece: &Piece) {
        self.view.write().expect(POISON).absorb(piece);
    }
}

type Job = Box<dyn FnOnce(&SchemaCache) + Send>;

#[derive(Default)]
pub(super) struct Worker {
    pub cache: Arc<SchemaCache>,
    /// The thread starts with the first job.
    jobs: OnceCell<mpsc::Sender<Job>>,
}

impl Worker {
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&SchemaCache) -> T + Send + 'static,
    ) -> T {
        let (reply, outcome) = oneshot::channel();
        let job = move |cache: &SchemaCache| {
            if !reply.is_canceled() {
                let _ = reply.send(job(cache));
            }
        };
        let jobs = self.jobs.get_or_init(|| self.start());
        jobs.send(Box::new(job)).expect(POISON);
        from_any_shard(outcome).await.expect(POISON)
    }

    fn start(&self) -> mpsc::Sender<Job> {
        let (cache, (sender, jobs)) = (self.cache.clone(), mpsc::channel::<Job>());
        let thread = std::thread::Builder::new().name("schemas".into());
        let serve = move || {
            // It would inherit the shard's one core. Failing that, it merely stays there.
            let process_cores = rustix::thread::sched_getaffinity(Some(rustix::process::getpid()));
            let _ = process_cores.and_then(|it| rustix::thread::sched_setaffinity(None, &it));
            jobs.into_iter().for_each(|job| job(&cache));
        };
        let started = thread.stack_size(WORKER_STACK_BYTES).spawn(serve);
        started.expect("a thread for the schema registry");
        sender
    }
}
