//! Typed requests that one broker has another carry out, or carries out itself.

use std::rc::Rc;

use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Broker;
use crate::cluster::NodeId;
use crate::error::{ErrorCode, Refusal};
use crate::storage::GroupId;

/// Access has been checked by the broker that sends it.
pub(super) trait Errand: Into<AnyErrand> + Send + 'static {
    type Output: Serialize + DeserializeOwned + Send + 'static;

    /// Starts on any shard of the broker that was asked, which may have lost the lead by then.
    async fn run(self, broker: Rc<Broker>) -> Result<Self::Output, Refusal>;
}

macro_rules! errands {
    ($($variant:ident($errand:ty),)*) => {
        /// Part of the peer protocol: add variants only at the end.
        #[derive(Serialize, Deserialize)]
        pub(super) enum AnyErrand {
            $($variant($errand),)*
        }

        #[cfg(any(test, feature = "fuzz"))]
        pub(crate) const ERRAND_OUTPUT_PARSERS: &[crate::fuzz::Parser] =
            &[$(crate::fuzz::serialized::<<$errand as Errand>::Output>(),)*];

        $(impl From<$errand> for AnyErrand {
            fn from(errand: $errand) -> Self {
                Self::$variant(errand)
            }
        })*

        impl AnyErrand {
            /// Yields the encoded output. The futures are boxed, as one errand may send another.
            pub async fn run(self, broker: Rc<Broker>) -> Result<Vec<u8>, Refusal> {
                let encoded = match self {
                    $(Self::$variant(it) => postcard::to_stdvec(&it.run(broker).boxed_local().await?),)*
                };
                Ok(encoded.expect("writing to memory"))
            }
        }
    };
}

errands! {
    Enrol(super::transaction_errands::Enrol),
    Conclude(super::transaction_errands::Conclude),
    MeasureLag(super::monitoring::MeasureLag),
    SchemaEnd(super::schemas::AskEnd),
    SchemaPiece(super::schemas::AskPiece),
    SchemaWrite(super::schemas::Write),
    Seal(super::mirroring::Seal),
    CatchUp(super::mirroring::CatchUp),
}

impl Broker {
    /// Fails with `NotLeaderOrFollower` if no leader is known, and otherwise as [`Self::ask_broker`].
    pub(super) async fn ask_leader<E: Errand>(
        self: &Rc<Self>,
        group: GroupId,
        errand: E,
    ) -> Result<E::Output, Refusal> {
        let leaderless = || Refusal::new(ErrorCode::NotLeaderOrFollower, "the log has no leader");
        let leader = self.directory().leader(group).ok_or_else(leaderless)?;
        self.ask_broker(leader, errand).await
    }

    /// Fails with `NotLeaderOrFollower` if nothing was sent, and with `RequestTimedOut` if the
    /// errand may or may not have been run.
    pub(super) async fn ask_broker<E: Errand>(
        self: &Rc<Self>,
        node: NodeId,
        errand: E,
    ) -> Result<E::Output, Refusal> {
        if node == self.options.node_id {
            return errand.run(self.clone()).await;
        }
        let output = self.send_errand(node, errand.into()).await?;
        postcard::from_bytes(&output).map_err(|error| {
            let cause = format!("cannot read the answer of broker {node}: {error}");
            Refusal::new(ErrorCode::RequestTimedOut, cause)
        })
    }
}
