//! Two hints to the machine that client and broker share, and that no safe crate offers.
#![allow(unsafe_code)]

mod prefetch;
mod wake_mark;

#[cfg(feature = "server")]
pub use prefetch::prefetch;
pub use prefetch::prefetch_ahead;
pub use wake_mark::WakeMark;
