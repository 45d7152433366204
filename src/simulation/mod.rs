//! A seeded world in which the real storage, replication, partition and coordinator code runs.
//!
//! One thread, one virtual clock and one random generator drive everything, so a seed replays
//! exactly. A scenario is an async function that [`for_each_seed`] gives a [`World`]. It boots
//! [`Node`]s, has clients use them, and keeps what they were promised in a [`Ledger`].

// The fuzz targets use only the world and the disk.
#![cfg_attr(not(test), allow(dead_code, unused_imports))]

mod clients;
#[cfg(test)]
mod cluster;
mod disk;
mod ledger;
mod network;
mod node;
mod process;
mod reached;
#[cfg(test)]
mod scenarios;
mod world;

pub use disk::{Kind, Label, Omission, SimulatedDisk};
pub use ledger::Ledger;
pub use network::Network;
pub use node::{LIMITS, Node, Shards};
pub use process::Process;
pub use reached::Reached;
pub use world::{World, for_each_seed};
