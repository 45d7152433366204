//! What a mirror asks of the cluster that it copies to.

use std::collections::BTreeMap;

use uuid::Uuid;

pub use crate::broker::{CopyPartition, Stretch, Tip};
use crate::client::{Client, Line, Result};
pub use crate::cluster::{Mirroring, Origin};
use crate::error::Refusal;
use crate::kafka::mirroring::{AppendCopies, BeginCopy, FindTips, ListCopies, Promote, Tips};

impl Client {
    /// The topics that are, or were, copies, by their ids.
    pub(crate) async fn copies(&self) -> Result<BTreeMap<Uuid, Mirroring>> {
        Ok(self.ask_privately(ListCopies).await?.into_iter().collect())
    }

    /// Makes a topic a copy, to which only a mirror may write.
    pub(crate) async fn begin_copy(&self, topic_id: Uuid, origin: Origin) -> Result<()> {
        self.ask_privately(BeginCopy { topic_id, origin }).await
    }

    /// Hands a copy over to producers. Counts the open transactions that this aborted, once for
    /// each partition.
    pub(crate) async fn promote_copy(&self, topic_id: Uuid) -> Result<usize> {
        self.ask_privately(Promote { topic_id }).await
    }
}

impl Line {
    pub const TIPS_MAX: usize = FindTips::PARTITIONS_MAX;

    /// How far the copies that this broker leads have got, for up to [`Self::TIPS_MAX`] of them.
    pub async fn find_tips(&mut self, partitions: Vec<CopyPartition>) -> Result<Tips> {
        self.send_privately(FindTips(partitions), 0)?;
        self.receive_privately::<FindTips>().await
    }

    /// Queues an append of each stretch, given with the size of its batches. The caller then
    /// [pushes](Self::push) those, in the same order.
    pub fn send_append(&mut self, stretches: Vec<(Stretch, usize)>) -> Result<()> {
        let batch_bytes = stretches.iter().map(|(_, bytes)| bytes).sum();
        self.send_privately(AppendCopies(stretches), batch_bytes)
    }

    /// The outcome of each stretch of the oldest append. It is safe to cancel.
    pub async fn receive_appended(&mut self) -> Result<Vec<std::result::Result<(), Refusal>>> {
        self.receive_privately::<AppendCopies>().await
    }
}
