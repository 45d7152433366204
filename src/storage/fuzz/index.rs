//! Damaged and forged index pages.

use super::damage::{self, Harm, Site, damaged};
use super::image::{BYSTANDER, IMAGE, VICTIM, open, with_disk};
use super::reading::{assert_accounts_for, fetch, finds_times, inspect, is_served_whole};
use super::segment::{forged, forgery_seeds, sites};
use crate::fuzz::Parser;
use crate::storage::run::Kind;

pub const PARSERS: &[Parser] = &[
    Parser {
        check: check_damage,
        seeds: || damage::seeds(&pages(), HARMS),
    },
    Parser {
        check: check_forgery,
        seeds: || forgery_seeds(Kind::IndexPage),
    },
];

/// Those that spare the batches.
const HARMS: &[Harm] = &[Harm::Flip, Harm::Zero, Harm::Misdirect];

fn pages() -> Vec<Site<'static>> {
    sites(Some(Kind::IndexPage))
}

/// Pages are rebuilt, so nothing at all may be lost.
fn check_damage(input: &[u8]) -> bool {
    let files = damaged(&pages(), HARMS, input);
    let is_changed = files != IMAGE.files;
    with_disk(files, async |env| {
        let store = open(&env).await.unwrap();
        assert!(finds_times(&store, VICTIM).await.unwrap());
        assert!(is_served_whole(&store, VICTIM).await);
        assert_accounts_for(&inspect(&store, VICTIM).await, VICTIM);
    });
    is_changed
}

/// A forged page can hide batches, as compaction does. It cannot change, repeat or reorder them.
fn check_forgery(input: &[u8]) -> bool {
    with_disk(forged(Kind::IndexPage, input), async |env| {
        let store = open(&env).await.unwrap();
        inspect(&store, VICTIM).await;
        let finds_times = finds_times(&store, VICTIM).await.unwrap_or(false);
        let (served, outcome) = fetch(&store, VICTIM).await;
        let mut written = IMAGE.batches[&VICTIM].iter();
        assert!(served.iter().all(|batch| written.any(|it| it == batch)));
        assert!(is_served_whole(&store, BYSTANDER).await);
        finds_times && outcome.is_ok()
    })
}
