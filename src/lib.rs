//! Leat: a message broker with Kafka's model on a shard-per-core engine, and its client.

pub mod client;
pub mod error;
pub mod record;
