//! The load generator behind `leat bench`, for any broker that speaks Kafka's protocol.
//!
//! [`Options`] from flags and files resolve to a [`Workload`]. [`Bench::run`] spreads its producers
//! and consumers over pinned threads and merges what they measured into an outcome, which
//! [`report`] turns into text, files and a page. Searches and sweeps are series of such runs.

mod clock;
mod consumers;
mod crew;
mod ledger;
mod machine;
mod meter;
mod openmessaging;
mod options;
mod outcome;
mod payload;
mod producers;
pub mod report;
mod run;
mod schedule;
mod search;
mod sweep;
mod timeline;
mod topics;
mod values;
mod worker;
mod workload;

pub use options::Options;
pub use run::{Bench, Progress};
pub use sweep::Grid;
pub use values::Span;
pub use workload::Workload;
