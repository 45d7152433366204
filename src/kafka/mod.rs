//! Kafka's protocol, translated to and from the broker's typed operations.

pub mod codec;
