//! What becomes of bytes that have the right checksum and make no sense.

use super::image::{BYSTANDER, Files, IMAGE, VICTIM, open, with_disk};
use super::journal::{commit_body, forged_commit};
use super::reading::{fetch, is_served_whole};
use super::segment::{forged, forgery_seeds};
use crate::record::Offset;
use crate::storage::run::{Kind, RUN_HEADER_BYTES};
use crate::storage::state::Change;

/// Why the victim cannot be read, if it cannot. The other log must be unharmed.
fn complaint(files: Files) -> Option<String> {
    with_disk(files, async |env| {
        let store = open(&env).await.unwrap();
        assert!(is_served_whole(&store, BYSTANDER).await);
        let is_whole = is_served_whole(&store, VICTIM).await;
        assert_eq!(is_whole, fetch(&store, VICTIM).await.1.is_ok());
        let log = store.log(VICTIM).unwrap();
        log.check_open().err().map(|error| error.to_string())
    })
}

/// The first run of its kind, with `bytes` at `position`.
fn forged_at(kind: Kind, position: usize, bytes: &[u8]) -> Files {
    let mut input = forgery_seeds(kind).swap_remove(0);
    input[1 + position..][..bytes.len()].copy_from_slice(bytes);
    forged(kind, &input)
}

#[test]
fn a_commit_that_cannot_be_read_refuses_the_start_and_does_not_pass_for_torn() {
    let outcome = with_disk(forged_commit(&[0, 0xff]), async |env| {
        open(&env).await.err()
    });
    let message = outcome.unwrap().to_string();
    assert!(message.contains(".journal is damaged at byte"), "{message}");
    assert!(message.contains("its checksum is right"), "{message}");
}

#[test]
fn a_change_that_does_not_fit_takes_only_its_own_log_offline() {
    let append = |first_index| Change::Append {
        vote: IMAGE.victim.vote,
        first_index,
        entries: Vec::new(),
    };
    let compact = Change::Compact {
        replaced: vec![77],
        end: Offset(i64::MAX),
        segments: Vec::new(),
        cleaned: Default::default(),
    };
    let next_index = IMAGE.victim.last_index() + 1;
    let complaint = |change| complaint(forged_commit(&commit_body(change)));
    assert_eq!(complaint(append(next_index)), None);
    for change in [append(next_index + 1), append(1), compact] {
        assert!(complaint(change).unwrap().contains("does not fit this log"));
    }
}

#[test]
fn a_run_that_contradicts_itself_is_damage() {
    let (kind, body_bytes, stride_bytes, end_offset) = (0, 4, 8, 12);
    let base_offset = RUN_HEADER_BYTES;
    assert_eq!(complaint(forged_at(Kind::Batches, kind, &[1])), None);
    for (position, bytes) in [
        (kind, &[2][..]),
        (body_bytes, &[9, 0]),
        (stride_bytes, &[0, 0]),
        (end_offset, &[0]),
        (base_offset, &i64::MAX.to_be_bytes()),
    ] {
        let message = complaint(forged_at(Kind::Batches, position, bytes)).unwrap();
        assert!(message.contains("is damaged at byte 0"), "{message}");
    }
}

#[test]
fn an_index_page_that_is_unreadable_empty_or_out_of_place_is_rebuilt() {
    let (count, first_position) = (RUN_HEADER_BYTES, RUN_HEADER_BYTES + 1);
    for (position, byte) in [(count, 0x7f), (count, 0), (first_position, 0x7f)] {
        let files = forged_at(Kind::IndexPage, position, &[byte]);
        assert_eq!(complaint(files), None);
    }
}
