//! Tests that run `leat serve` as a real process. They share one binary, since each costs a link.

#![cfg(feature = "cli")]

mod broker;
mod client;
mod native;
mod proxy;
