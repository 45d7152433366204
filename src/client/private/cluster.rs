//! Looking at a cluster of Leat's, and moving its replicas.

use crate::client::{Client, Result};
use crate::cluster::{AdminRequest, ClusterStatus};
use crate::kafka::monitor::Monitor;
use crate::metrics::Readings;

impl Client {
    /// One broker's view, with the brokers that are down.
    pub(crate) async fn cluster_status(&self) -> Result<ClusterStatus> {
        self.ask_privately(AdminRequest::Status).await
    }

    /// Starts moving every replica off a broker.
    pub(crate) async fn drain_broker(&self, node: i32) -> Result<()> {
        self.administer(AdminRequest::Drain { node }).await
    }

    pub(crate) async fn undrain_broker(&self, node: i32) -> Result<()> {
        self.administer(AdminRequest::Undrain { node }).await
    }

    /// Forgets a broker that is drained or down.
    pub(crate) async fn remove_broker(&self, node: i32) -> Result<()> {
        let is_listed = async || {
            let status = self.cluster_status().await;
            status.map(|status| status.brokers.iter().any(|it| it.node_id == node))
        };
        let was_listed = is_listed().await?;
        let removed = self.administer(AdminRequest::Remove { node }).await;
        // A broker that removes itself exits without answering, and the retry is refused.
        if removed.is_err() && was_listed && matches!(is_listed().await, Ok(false)) {
            return Ok(());
        }
        removed
    }

    /// The replicas move in the background.
    pub(crate) async fn set_replication_factor(&self, topic: &str, factor: i16) -> Result<()> {
        let topic = topic.into();
        let request = AdminRequest::SetReplicationFactor { topic, factor };
        self.administer(request).await
    }

    /// One attempt at the metrics of the broker at `address`.
    pub(crate) async fn readings_at(&self, address: &str) -> Result<Readings> {
        self.ask_privately_at(address, Monitor).await
    }

    async fn administer(&self, request: AdminRequest) -> Result<()> {
        self.ask_privately(request).await.map(drop)
    }
}
