//! Damaged and forged runs.

use bytes::Buf;

use super::damage::{self, Harm, Site, damaged, overwrite};
use super::image::{BYSTANDER, Files, IMAGE, StoredRun, VICTIM, open, with_disk};
use super::reading::{assert_accounts_for, fetch, finds_times, inspect, is_served_whole};
use crate::fuzz::Parser;
use crate::record::{self, Offset};
use crate::storage::run::{self, Kind, RUN_HEADER_BYTES, RunHeader};

pub const PARSERS: &[Parser] = &[
    Parser {
        check: check_damage,
        seeds: || damage::seeds(&sites(None), Harm::ALL),
    },
    Parser {
        check: check_forgery,
        seeds: || forgery_seeds(Kind::Batches),
    },
];

/// The victim's runs: all, or those of one kind.
fn runs(kind: Option<Kind>) -> impl Iterator<Item = &'static StoredRun> {
    let runs = IMAGE.runs.iter();
    runs.filter(move |run| kind.is_none_or(|kind| run.header.kind == kind))
}

pub(super) fn sites(kind: Option<Kind>) -> Vec<Site<'static>> {
    runs(kind)
        .map(|run| (&*run.path, run.positions()))
        .collect()
}

fn check_damage(input: &[u8]) -> bool {
    with_disk(damaged(&sites(None), Harm::ALL, input), async |env| {
        let store = open(&env).await.unwrap();
        assert_accounts_for(&inspect(&store, VICTIM).await, VICTIM);
        assert!(finds_times(&store, VICTIM).await.unwrap_or(true));
        let is_noticed = !is_served_whole(&store, VICTIM).await;
        assert!(is_served_whole(&store, BYSTANDER).await);
        is_noticed
    })
}

/// Forged batches are as good as any, so only their form is checked.
fn check_forgery(input: &[u8]) -> bool {
    with_disk(forged(Kind::Batches, input), async |env| {
        let store = open(&env).await.unwrap();
        inspect(&store, VICTIM).await;
        let (served, outcome) = fetch(&store, VICTIM).await;
        let headers = served.iter().flat_map(|batch| record::batches(batch));
        let bounds = headers.flat_map(|(it, _)| [it.base_offset(), it.end_offset()]);
        assert!(bounds.is_sorted(), "offsets went backwards");
        assert!(is_served_whole(&store, BYSTANDER).await);
        outcome.is_ok()
    })
}

/// The input's first byte chooses a run, and the rest is written over it, header and all.
pub(super) fn forged(kind: Kind, input: &[u8]) -> Files {
    let (mut files, runs) = (IMAGE.files.clone(), Vec::from_iter(runs(Some(kind))));
    if let [choice, bytes @ ..] = input {
        let run = runs[usize::from(*choice) % runs.len()];
        let place = &mut files.get_mut(&run.path).unwrap()[run.positions()];
        overwrite(place, bytes);
        let (header, rest) = place.split_at_mut(RUN_HEADER_BYTES);
        sealed_header(header, rest).encode(run.place, header);
    }
    files
}

/// Makes valid the CRCs of the batches in `rest`, and the checksum that `fields` have of them.
fn sealed_header(mut fields: &[u8], rest: &mut [u8]) -> RunHeader {
    let kind = [Kind::IndexPage, Kind::Batches][fields.get_u32_le() as usize % 2];
    let body_bytes = fields.get_u32_le();
    let length = rest.len().min(body_bytes as usize);
    let (body, mut position) = (&mut rest[..length], 0);
    for size in Vec::from_iter(record::batches(body).map(|it| it.1.len())) {
        record::seal(&mut body[position..position + size]);
        position += size;
    }
    RunHeader {
        kind,
        body_bytes,
        stride_bytes: fields.get_u32_le(),
        end_offset: Offset(fields.get_i64_le()),
        max_timestamp: fields.get_i64_le(),
        body_checksum: run::body_checksum(kind, body),
    }
}

pub(super) fn forgery_seeds(kind: Kind) -> Vec<Vec<u8>> {
    let seed = |(choice, run): (u8, &StoredRun)| {
        let bytes = &IMAGE.files[&run.path][run.positions()];
        [
            &[choice],
            &bytes[..RUN_HEADER_BYTES + run.header.body_bytes as usize],
        ]
        .concat()
    };
    (0..).zip(runs(Some(kind))).map(seed).collect()
}
