//! The ways in which a log is read, and what each may give.

use std::rc::Rc;

use bytes::Bytes;

use super::image::IMAGE;
use crate::record::{self, Header, Offset};
use crate::storage::error::Result;
use crate::storage::{Cursor, GroupId, Piece, StorageError, Store};

/// Reads a log from its start, as a consumer does. Gives what was served, even before an error.
pub async fn fetch(store: &Rc<Store>, group: GroupId) -> (Vec<Bytes>, Result<()>) {
    let log = store.log(group).expect("the log is known");
    let mut cursor = Cursor::new(Offset(0)..log.state().end, usize::MAX, true);
    let mut served = Vec::new();
    loop {
        let outcome = store.read(&log, &mut cursor).await;
        for slice in cursor.batches.drain(..) {
            let (count, batches) = (served.len(), record::batches(&slice));
            served.extend(batches.map(|(_, batch)| slice.slice_ref(batch)));
            assert_eq!(served[count..].concat(), slice, "part of a batch");
        }
        if outcome.is_err() || cursor.is_done() {
            assert!(served.iter().all(|batch| record::crc_matches(batch)));
            return (served, outcome);
        }
    }
}

/// Whether all of a log was served. If not, it gave a true beginning and then went offline.
pub async fn is_served_whole(store: &Rc<Store>, group: GroupId) -> bool {
    let ((served, outcome), written) = (fetch(store, group).await, &IMAGE.batches[&group]);
    assert!(written.starts_with(&served), "log {group} served wrongly");
    match outcome {
        Ok(()) => assert_eq!(served.len(), written.len(), "log {group} lost batches"),
        Err(_) => assert!(store.log(group).unwrap().check_open().is_err()),
    }
    outcome.is_ok()
}

/// Whether no look-up by time starts beyond the batch that it is for.
pub async fn finds_times(store: &Rc<Store>, group: GroupId) -> Result<bool> {
    let (log, mut is_right) = (store.log(group).unwrap(), true);
    for header in headers(group).step_by(4) {
        let found = store.seek_time(&log, header.max_timestamp(), Offset(0));
        is_right &= found.await? <= header.base_offset();
    }
    Ok(is_right)
}

/// Reads a log as the scrub and salvage do, which go on past damage.
pub async fn inspect(store: &Store, group: GroupId) -> Vec<Piece> {
    let (log, mut pieces) = (store.log(group).unwrap(), Vec::new());
    let keep = |piece| {
        pieces.push(piece);
        Ok::<_, StorageError>(())
    };
    store.visit(&log, Offset(0), keep).await.unwrap();
    pieces
}

/// Each batch that was written is among `pieces`, in order, or else its loss is.
pub fn assert_accounts_for(pieces: &[Piece], group: GroupId) {
    let is_lost = |batch: &&Bytes| {
        let offset = Header::parse(batch).unwrap().base_offset();
        let covers = |it: &Piece| matches!(it, Piece::Lost(it) if it.offsets.contains(&offset));
        pieces.iter().any(covers)
    };
    let sound = pieces.iter().filter_map(|piece| match piece {
        Piece::Sound(batch) => Some(batch),
        Piece::Lost(_) => None,
    });
    assert!(sound.eq(IMAGE.batches[&group].iter().filter(|it| !is_lost(it))));
}

fn headers(group: GroupId) -> impl Iterator<Item = Header<'static>> {
    let batches = IMAGE.batches[&group].iter();
    batches.map(|batch| Header::parse(batch).unwrap())
}
