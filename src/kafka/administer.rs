//! Administer: the private API for the cluster's status, and for moving brokers' replicas.

use super::Session;
use super::private::{Private, PrivateHandler};
use crate::cluster::{AdminRequest, ClusterStatus};
use crate::error::Refusal;

impl Private for AdminRequest {
    const KEY: i16 = 21_000;
    type Answer = ClusterStatus;
}

impl PrivateHandler for AdminRequest {
    async fn answer(self, session: &Session) -> Result<ClusterStatus, Refusal> {
        session.broker.administer(&session.caller, self).await
    }
}
