//! Reads an input as a list of things that go wrong with a disk.

use std::ops::Range;
use std::path::Path;

use super::image::{Files, IMAGE};

const SECTOR_BYTES: usize = 512;

/// A part of a file that may be damaged.
pub type Site<'a> = (&'a Path, Range<usize>);

#[derive(Clone, Copy)]
pub enum Harm {
    Flip,
    Zero,
    /// Bytes that belong at another site are written here.
    Misdirect,
    /// The file ends here.
    Cut,
}

impl Harm {
    pub const ALL: &[Self] = &[Self::Flip, Self::Zero, Self::Misdirect, Self::Cut];
}

/// Each five bytes of `input` choose a harm, a site, a position in it and an argument.
pub fn damaged(sites: &[Site], harms: &[Harm], input: &[u8]) -> Files {
    let mut files = IMAGE.files.clone();
    let site = |choice: u8| &sites[usize::from(choice) % sites.len()];
    for &[harm, choice, high, low, argument] in input.as_chunks().0.iter().take(16) {
        let (path, positions) = site(choice);
        let skipped = usize::from(u16::from_be_bytes([high, low])) % positions.len();
        let (file, start) = (files.get_mut(*path).unwrap(), positions.start + skipped);
        let end = positions.end.min(file.len());
        let Some(rest @ [_, ..]) = file.get_mut(start..end) else {
            continue;
        };
        match harms[usize::from(harm) % harms.len()] {
            Harm::Flip => rest[0] ^= argument,
            Harm::Zero => overwrite(rest, &[0; SECTOR_BYTES][..2 * usize::from(argument)]),
            Harm::Misdirect => {
                let (path, positions) = site(argument);
                overwrite(rest, &IMAGE.files[*path][positions.clone()]);
            }
            Harm::Cut => file.truncate(start),
        }
    }
    files
}

/// Each harm at the start of each site, and further in.
pub fn seeds(sites: &[Site], harms: &[Harm]) -> Vec<Vec<u8>> {
    let seed = |number: usize| {
        let (harm, site) = (number % harms.len(), number / 2 % sites.len());
        vec![harm as u8, site as u8, 0, (number % 3 * 35) as u8, 1]
    };
    (0..2 * sites.len().max(harms.len())).map(seed).collect()
}

/// Copies as much as fits.
pub fn overwrite(place: &mut [u8], bytes: &[u8]) {
    let length = place.len().min(bytes.len());
    place[..length].copy_from_slice(&bytes[..length]);
}
