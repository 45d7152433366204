//! The private APIs of `leat mirror`.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::codec::{Close, LIST_ITEMS_MAX};
use super::private::{Private, PrivateApi, PrivateHandler, decode, encode};
use super::{Session, produce};
use crate::broker::{CopyPartition, Stretch, Tip};
use crate::cluster::{Mirroring, Origin};
use crate::error::Refusal;
use crate::record;
use crate::runtime::Lease;

/// Each stretch, with the size of its batches, which follow the request in the same order.
/// Like Produce, it may be sent again before it is answered.
#[derive(Serialize, Deserialize)]
pub struct AppendCopies(pub Vec<(Stretch, usize)>);

impl Private for AppendCopies {
    const KEY: i16 = 21_001;
    type Answer = Vec<Result<(), Refusal>>;
}

pub(super) const APPEND_API: PrivateApi = PrivateApi {
    key: AppendCopies::KEY,
    frame_bytes_max: produce::API.frame_bytes_max,
    serve: |frame, session| Box::pin(async move { submit(&frame, session, None)?.await }),
};

/// As [`produce::submit`].
pub(super) fn submit(
    frame: &Bytes,
    session: &Session,
    mut lease: Option<Lease>,
) -> Result<impl Future<Output = Result<Vec<Bytes>, Close>> + use<>, Close> {
    let (correlation_id, AppendCopies(sizes), mut batches) = decode(frame)?;
    let total = (sizes.iter()).try_fold(0usize, |total, (_, bytes)| total.checked_add(*bytes));
    if total != Some(batches.len()) || sizes.len() > LIST_ITEMS_MAX {
        return Err(Close::new("a mirror's batches do not fit its request"));
    }
    if let Some(lease) = &mut lease {
        let entries = sizes.len() + record::batches(&batches).count();
        lease.resize(lease.amount() + entries * produce::ENTRY_BYTES);
    }
    let stretches = (sizes.into_iter()).map(|(it, bytes)| (it, batches.split_to(bytes)));
    let appended = session
        .broker
        .append_copies(&session.caller, stretches.collect());
    Ok(async move {
        let results = appended.await;
        drop(lease);
        Ok(encode::<AppendCopies>(correlation_id, Ok(results)))
    })
}

/// Asks for the topics that are, or were, copies.
#[derive(Serialize, Deserialize)]
pub struct ListCopies;

impl Private for ListCopies {
    const KEY: i16 = 21_002;
    type Answer = Vec<(Uuid, Mirroring)>;
}

impl PrivateHandler for ListCopies {
    async fn answer(self, session: &Session) -> Result<Self::Answer, Refusal> {
        Ok(session.broker.copies(&session.caller))
    }
}

/// Makes a topic a copy.
#[derive(Serialize, Deserialize)]
pub struct BeginCopy {
    pub topic_id: Uuid,
    pub origin: Origin,
}

impl Private for BeginCopy {
    const KEY: i16 = 21_003;
    type Answer = ();
}

impl PrivateHandler for BeginCopy {
    /// The catalog keeps the id of the cluster, which must not be huge.
    const FRAME_BYTES_MAX: usize = 1 << 10;

    async fn answer(self, session: &Session) -> Result<(), Refusal> {
        session
            .broker
            .begin_copy(&session.caller, self.topic_id, self.origin)
            .await
    }
}

/// Asks a leader how far its copies have got.
#[derive(Serialize, Deserialize)]
pub struct FindTips(pub Vec<CopyPartition>);

impl FindTips {
    /// As many as always fit in a frame.
    pub const PARTITIONS_MAX: usize = 1024;
}

#[derive(Serialize, Deserialize)]
pub struct Tips {
    pub tips: Vec<Result<Tip, Refusal>>,
    /// The limit on an [`AppendCopies`] to this broker.
    pub request_bytes_max: usize,
}

impl Private for FindTips {
    const KEY: i16 = 21_004;
    type Answer = Tips;
}

impl PrivateHandler for FindTips {
    async fn answer(self, session: &Session) -> Result<Tips, Refusal> {
        let budget_bytes = session.broker.memory().request_bytes_max();
        Ok(Tips {
            tips: session.broker.copy_tips(&session.caller, self.0).await,
            request_bytes_max: budget_bytes.min(APPEND_API.frame_bytes_max),
        })
    }
}

/// Hands a copy over to producers. The answer counts the open transactions that this aborted,
/// once for each partition.
#[derive(Serialize, Deserialize)]
pub struct Promote {
    pub topic_id: Uuid,
}

impl Private for Promote {
    const KEY: i16 = 21_005;
    type Answer = usize;
}

impl PrivateHandler for Promote {
    async fn answer(self, session: &Session) -> Result<usize, Refusal> {
        session.broker.promote(&session.caller, self.topic_id).await
    }
}
