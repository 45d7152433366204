//! Pinned shards and what they run on: disk, sockets, clock, memory and cross-core queues.
//!
//! This is the only importer of glommio and `io-uring`, and with `sys` the only home of `unsafe`.
#![allow(unsafe_code)]

mod allocator;
mod budget;
mod buffer;
mod clock;
mod condition;
mod direct;
mod disk;
mod load;
mod mailbox;
mod polling;
mod ring;
mod shard;
mod slice;
mod socket;
mod syncing;
mod tls;

use std::rc::Rc;

use futures::future::LocalBoxFuture;

pub use allocator::{Allocator, keep_freed_memory, spare_huge_pages};
pub use budget::{Budget, Charge, Lease, Meter};
pub use buffer::{AlignedBuf, BLOCK_BYTES};
pub use clock::Clock;
pub use condition::Condition;
pub use disk::{Disk, DiskFile, DiskSpace, Opening, Pending};
pub use mailbox::{Inbox, Mailbox, Signal, from_any_shard, mailbox};
pub use shard::{Shard, check_io_uring, spawn_shard};
pub use slice::give_way_to_kernel_workers;
pub use socket::{Socket, ZeroCopy, skip_sent};
pub use tls::{TLS_SESSION_BYTES, Tls};

/// All that storage and replication know of the world, so that a simulation can supply it.
#[derive(Clone)]
pub struct Env {
    pub disk: Rc<dyn Disk>,
    pub clock: Rc<Clock>,
    /// Queues a task. It never runs it before returning.
    pub spawner: Rc<dyn Fn(LocalBoxFuture<'static, ()>)>,
}

impl Env {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        (self.spawner)(Box::pin(task));
    }
}
