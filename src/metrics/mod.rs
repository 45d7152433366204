//! What a broker measures about itself.
//!
//! A shard counts in plain cells of its own, with no atomic, lock or reading of the clock. Only
//! when someone asks are they gathered into [`Readings`], under the names in [`names`].

mod counters;
mod histogram;
pub mod names;
mod readings;

pub use counters::{Counter, Counters, Traffic};
pub use histogram::{Distribution, Histogram};
pub use readings::{Kind, Labels, Metric, Readings, Value};
