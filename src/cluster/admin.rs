//! The administration that Kafka has no call for. Every request is answered with the status.

use serde::{Deserialize, Serialize};

use super::NodeId;

/// Part of the wire format: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminRequest {
    Status,
    /// Starts moving every replica off a broker. It is done when the broker has none.
    Drain {
        node: NodeId,
    },
    /// Lets a drained broker hold replicas again.
    Undrain {
        node: NodeId,
    },
    /// Forgets a broker that is drained or down.
    Remove {
        node: NodeId,
    },
    SetReplicationFactor {
        topic: String,
        factor: i16,
    },
}

/// The cluster as one broker sees it. The counts of groups include the cluster's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub cluster_id: String,
    pub controller: Option<NodeId>,
    pub brokers: Vec<BrokerStatus>,
    pub partitions: usize,
    pub leaderless: usize,
    pub under_replicated: usize,
    /// Groups whose replicas are not yet where they are wanted.
    pub moving: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub node_id: NodeId,
    pub host: String,
    pub port: u16,
    pub peer_address: Option<String>,
    pub rack: Option<String>,
    pub is_up: bool,
    pub is_draining: bool,
    /// Whether it is draining and nothing depends on it any longer.
    pub is_drained: bool,
    /// Of partitions.
    pub replicas: usize,
    /// Of partitions.
    pub leaders: usize,
}
