//! Kafka's protocol, translated to and from the broker's typed operations.
//!
//! Each API has a file of its own and a line in the table in [`api`].

mod acls;
mod administer;
mod alter_configs;
pub mod api;
mod api_versions;
pub mod codec;
mod connection;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod elect_leaders;
mod fetch;
mod fetch_session;
mod groups;
mod list_offsets;
mod metadata;
pub mod mirroring;
pub mod monitor;
mod offset_for_leader_epoch;
pub mod private;
mod produce;
mod quotas;
mod reassignments;
mod sasl;
mod session;
mod start_up;
mod transactions;
mod translate;
mod users;
mod write_txn_markers;

pub use api::frame_bytes_max;
pub use codec::Close;
pub use connection::serve;
pub use sasl::log_in;
pub use session::Session;
