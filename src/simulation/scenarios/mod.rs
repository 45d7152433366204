//! The tests that run in the simulated world.

mod crashes;
mod damage;
mod lone;
mod replication;
mod trio;
