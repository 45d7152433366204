//! Leat: a message broker with Kafka's model on a shard-per-core engine, and its client.

#[cfg(feature = "server")]
pub mod access;
#[cfg(feature = "server")]
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod client;
#[cfg(feature = "server")]
mod cluster;
pub mod error;
#[cfg(all(any(test, feature = "fuzz"), feature = "server"))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "server")]
mod groups;
#[cfg(feature = "server")]
pub mod http;
#[cfg(feature = "server")]
pub mod kafka;
#[cfg(feature = "server")]
pub mod link;
#[cfg(feature = "cli")]
mod loadgen;
#[cfg(feature = "server")]
pub mod metrics;
#[cfg(feature = "cli")]
mod mirror;
pub mod native;
#[cfg(feature = "server")]
pub mod partition;
#[cfg(feature = "server")]
mod peer;
pub mod record;
#[cfg(feature = "server")]
pub mod replication;
#[cfg(feature = "server")]
pub mod runtime;
#[cfg(feature = "server")]
pub mod schema;
pub mod security;
#[cfg(feature = "server")]
pub mod server;
#[cfg(all(any(test, feature = "fuzz"), feature = "server"))]
mod simulation;
#[cfg(feature = "server")]
pub mod storage;
mod sys;
#[cfg(feature = "server")]
mod transactions;
#[cfg(all(test, feature = "server"))]
mod transcript;
