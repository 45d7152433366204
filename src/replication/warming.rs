//! Loading the memory of many replicas at once, before each is worked on.

use super::{Machine, Replica};
use crate::sys::prefetch;

/// The memory of this many replicas fits a core's own cache.
pub const WARM_COUNT: usize = 64;

/// Each pass asks for what the one before has found the addresses of.
pub fn warm<'a, M: Machine + ?Sized>(replicas: impl Iterator<Item = &'a Replica<M>> + Clone) {
    replicas.clone().for_each(prefetch);
    for replica in replicas.clone() {
        let member = replica.member.borrow();
        prefetch(&*replica.log);
        member.lead.as_deref().into_iter().for_each(prefetch);
        prefetch(&member.raft.raft_log.unstable.entries[..]);
    }
    for replica in replicas {
        let state = replica.log.state();
        state.entries.back().into_iter().for_each(prefetch);
    }
}
