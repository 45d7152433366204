//! Leat: a message broker with Kafka's model on a shard-per-core engine, and its client.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod client;
pub mod error;
pub mod native;
pub mod record;
