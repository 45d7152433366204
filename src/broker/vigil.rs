//! What a reader keeps between fetches, so that each looks only at the partitions that have news.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::cluster::Catalog;
use crate::partition::Bell;

/// Every partition is read this often, for the news that rings no bell: a later start of its log.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The reader numbers its partitions with *slots*, from 0, and says when what it wants of one changes.
#[derive(Debug, Default)]
pub struct Vigil {
    bell: Arc<Bell>,
    /// Under another, a slot may be another partition, or a forbidden one.
    catalog: Weak<Catalog>,
    sweep_at: Duration,
    /// The slot that the next fetch starts with, so that a size limit starves none.
    pub(super) first: usize,
}

impl Vigil {
    pub fn stir(&self, slot: usize) {
        self.bell.stir(slot);
    }

    pub fn stir_all(&mut self) {
        self.sweep_at = Duration::ZERO;
    }

    /// The bell for a fetch of `slot_count` slots.
    pub(super) fn bell(
        &mut self,
        slot_count: usize,
        catalog: &Arc<Catalog>,
        now: Duration,
    ) -> Arc<Bell> {
        if now >= self.sweep_at
            || !self.bell.has_room(slot_count)
            || self.catalog.as_ptr() != Arc::as_ptr(catalog)
        {
            self.bell = Arc::new(Bell::new(slot_count));
            (self.catalog, self.sweep_at) = (Arc::downgrade(catalog), now + SWEEP_INTERVAL);
        }
        self.bell.clone()
    }
}
