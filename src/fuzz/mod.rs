//! What the fuzzer checks of each parser, and the inputs that it starts from.
//!
//! `fuzz/` makes a program of each [`Target`], and `scripts/fuzz` runs them. The checks of
//! private formats are in a `fuzz` module beside the format.

mod avro;
mod kafka;
mod native;
mod record;
mod scram;
mod serialized;

use std::path::Path;
use std::{fs, io};

pub(crate) use self::record::sample_batch;
pub(crate) use self::serialized::serialized;
use crate::{broker, peer, replication, storage};

pub const NATIVE_FRAME: Target = Target(&[native::PARSERS]);
pub const RECORD_BATCH: Target = Target(&[record::PARSERS]);
pub const PEER_MESSAGE: Target = Target(&[
    replication::fuzz::PARSERS,
    peer::fuzz::PARSERS,
    broker::TALK_PARSERS,
    broker::ERRAND_OUTPUT_PARSERS,
]);
pub const JOURNAL: Target = Target(&[storage::fuzz::journal::PARSERS]);
pub const SEGMENT: Target = Target(&[storage::fuzz::segment::PARSERS]);
pub const INDEX: Target = Target(&[storage::fuzz::index::PARSERS]);
pub const SMALL_PARSERS: Target = Target(&[kafka::PARSERS, scram::PARSERS, avro::PARSERS]);

pub(crate) struct Parser {
    /// Panics if a property fails. Says whether the input got far enough to test it.
    pub check: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Parsers that share a corpus. An input's first byte chooses one.
pub struct Target(&'static [&'static [Parser]]);

impl Target {
    pub fn check(&self, input: &[u8]) {
        if let [choice, input @ ..] = input
            && let Some(parser) = self.parsers().nth(usize::from(*choice))
        {
            (parser.check)(input);
        }
    }

    pub fn write_seeds(&self, corpus: &Path) -> io::Result<()> {
        for (choice, parser) in (0..).zip(self.parsers()) {
            for (number, seed) in (parser.seeds)().into_iter().enumerate() {
                let path = corpus.join(format!("seed-{choice}-{number}"));
                fs::write(path, [vec![choice], seed].concat())?;
            }
        }
        Ok(())
    }

    fn parsers(&self) -> impl Iterator<Item = &Parser> {
        self.0.iter().copied().flatten()
    }
}

#[test]
fn every_property_is_reached_by_its_seeds_and_holds_near_them() {
    let targets = [
        NATIVE_FRAME,
        RECORD_BATCH,
        PEER_MESSAGE,
        JOURNAL,
        SEGMENT,
        INDEX,
        SMALL_PARSERS,
    ];
    let mut random = fastrand::Rng::with_seed(0);
    for (number, parser) in targets.iter().flat_map(Target::parsers).enumerate() {
        let mut is_reached = false;
        for mut seed in (parser.seeds)() {
            is_reached |= (parser.check)(&seed);
            if let Some(at) = random.choice(0..seed.len()) {
                seed[at] = random.u8(..);
                (parser.check)(&seed);
            }
        }
        assert!(
            is_reached,
            "no seed reaches the property of parser {number}"
        );
    }
}
