//! The tests that run in the simulated world.

mod aborts;
mod compaction;
mod crashes;
mod damage;
mod fail_over;
mod groups;
mod lone;
mod memory;
mod placing;
mod replication;
mod reuse;
mod transactions;
