//! Bringing this broker's view up to the registry's log. It needs no replica of its own.

use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use tokio::sync::MutexGuard;

use super::{AskEnd, AskPiece, SchemaCache};
use crate::broker::Broker;
use crate::cluster::SCHEMA_GROUP;
use crate::error::Refusal;
use crate::record::Offset;

/// What a look-up by id waits for a refresh, before it makes do with what is in memory.
const REFRESH_PATIENCE: Duration = Duration::from_millis(250);

impl Broker {
    /// Sets about catching up, and waits for that only briefly.
    pub async fn refresh_schemas(self: &Rc<Self>) {
        let refresh = async |broker: Rc<Self>| {
            let ((done, outcome), follower) = (oneshot::channel(), broker.clone());
            broker.spawn(async move { drop(done.send(follower.follow_schemas(false).await)) });
            broker.clock().timeout(REFRESH_PATIENCE, outcome).await;
        };
        self.on_shard(self.shard_of(SCHEMA_GROUP), refresh).await;
    }

    pub(super) async fn follow_schemas(self: &Rc<Self>, confirms: bool) -> Result<(), Refusal> {
        let end = self.ask_registry(AskEnd { confirms }).await?;
        if self.replayed_end().await < end {
            let turn = self.schemas.turn.lock().await;
            self.replay_schemas(end, &turn).await?;
        }
        Ok(())
    }

    /// Returns how far the view has got, which is at least `end`.
    pub(super) async fn replay_schemas(
        self: &Rc<Self>,
        end: Offset,
        _turn: &MutexGuard<'_, ()>,
    ) -> Result<Offset, Refusal> {
        let mut from = self.replayed_end().await;
        while from < end {
            let piece = self.ask_registry(AskPiece { from }).await?;
            let absorb = move |cache: &SchemaCache| {
                cache.absorb(&piece);
                cache.view().next()
            };
            from = self.schemas.worker.run(absorb).await;
        }
        Ok(from)
    }

    async fn replayed_end(&self) -> Offset {
        self.schemas.worker.run(|cache| cache.view().next()).await
    }
}
