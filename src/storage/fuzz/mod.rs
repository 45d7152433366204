//! For the fuzzer: a small real store on the simulated disk, opened after an input has changed it.
//!
//! *Damage* is what a device can do: it must never make the store serve anything wrong.
//! A *forgery* has valid checksums, and so reaches the parsers behind them: it must end in an
//! answer or an error, and harm no other log.

mod damage;
mod image;
pub mod index;
pub mod journal;
mod reading;
pub mod segment;
#[cfg(test)]
mod tests;
