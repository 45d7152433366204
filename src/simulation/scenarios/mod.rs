//! The tests that run in the simulated world.

mod compaction;
mod crashes;
mod damage;
mod groups;
mod lone;
mod memory;
