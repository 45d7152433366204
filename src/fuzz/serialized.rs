//! Types that travel or are stored in postcard's format: whatever decodes survives a round trip.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Parser;

const GUESSES: usize = 20_000;

pub const fn serialized<T: Serialize + DeserializeOwned>() -> Parser {
    Parser {
        check: check::<T>,
        seeds: seeds::<T>,
    }
}

/// A number has several spellings, so the first rewriting may change the bytes, and no later one.
fn check<T: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let Some(written) = rewritten::<T>(input) else {
        return false;
    };
    assert_eq!(rewritten::<T>(&written), Some(written));
    true
}

fn rewritten<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
    let value: T = postcard::from_bytes(bytes).ok()?;
    Some(postcard::to_stdvec(&value).expect("what was read can be written"))
}

/// Small bytes often decode, as variants, lengths and numbers alike, and 16 starts a UUID. So
/// guessing finds a type's variants, also those added later. One is kept for each opening.
fn seeds<T: Serialize + DeserializeOwned>() -> Vec<Vec<u8>> {
    let (mut random, mut found) = (fastrand::Rng::with_seed(0), BTreeMap::new());
    for _ in 0..GUESSES {
        let byte = |at| match at {
            ..3 => random.u8(..=16) >> random.u8(..4),
            _ => [0, 0, 1, 1, 1, 2, 3, 16][random.usize(..8)],
        };
        if let Some(seed) = rewritten::<T>(&Vec::from_iter((0..96).map(byte))) {
            found.insert(seed[..seed.len().min(2)].to_vec(), seed);
        }
    }
    found.into_values().collect()
}
