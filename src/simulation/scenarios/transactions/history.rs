//! What producers were told and readers were shown, and what that says of each transaction.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use uuid::Uuid;

use super::GROUP_LOG;
use super::site::Site;
use crate::error::ErrorCode;
use crate::groups::TopicPartition;
use crate::partition::Portion;
use crate::record::{self, AbortFilter, Offset};
use crate::runtime::Condition;
use crate::storage::GroupId;

/// The partition for which offsets are committed.
pub const POSITION: TopicPartition = TopicPartition {
    topic: Uuid::from_u128(1),
    partition: 0,
};

/// Transactions go by their numbers.
#[derive(Default)]
pub struct History {
    /// The logs of those whose writes were all acknowledged.
    written: RefCell<BTreeMap<u64, Vec<GroupId>>>,
    /// Only these may be seen.
    commit_asked: RefCell<BTreeSet<u64>>,
    /// These must be seen whole in the end: their commit was acknowledged, or part of them read.
    committed: RefCell<BTreeSet<u64>>,
    changed: Condition,
}

/// What a reader of committed data finds in a log.
pub struct View {
    pub numbers: Vec<u64>,
    pub has_open_transaction: bool,
}

impl History {
    pub fn note_written(&self, number: u64, logs: Vec<GroupId>) {
        self.written.borrow_mut().insert(number, logs);
    }

    pub fn note_commit_asked(&self, number: u64) {
        self.commit_asked.borrow_mut().insert(number);
        self.changed.notify();
    }

    pub fn note_committed(&self, number: u64) {
        self.committed.borrow_mut().insert(number);
    }

    /// Waits until some producer asks to commit.
    pub async fn next_commit(&self) {
        let count = || self.commit_asked.borrow().len();
        let before = count();
        self.changed.until(|| count() > before).await;
    }

    pub fn note_read(&self, log: GroupId, view: &View) {
        for &number in &view.numbers {
            let may_be_seen = self.commit_asked.borrow().contains(&number);
            assert!(may_be_seen, "aborted read: {number} in log {log}");
            self.note_committed(number);
        }
    }

    /// Judges the last view of a log, once the last of every log has been noted.
    pub fn audit(&self, log: GroupId, mut view: View) {
        let (written, committed) = (self.written.borrow(), self.committed.borrow());
        let expected = committed.iter().filter(|it| written[it].contains(&log));
        view.numbers.sort_unstable();
        assert_eq!(
            view.numbers,
            Vec::from_iter(expected.copied()),
            "torn transaction in log {log}"
        );
        assert!(
            !view.has_open_transaction,
            "hanging transaction in log {log}"
        );
    }
}

pub async fn read(site: Rc<Site>, log: GroupId) -> Result<View, ErrorCode> {
    match log {
        GROUP_LOG => read_offsets(site).await,
        _ => read_records(site, log).await,
    }
}

async fn read_offsets(site: Rc<Site>) -> Result<View, ErrorCode> {
    let view = site.groups.ask(&site, |coordinator| {
        let names = Vec::from_iter(coordinator.list().into_iter().map(|it| it.name));
        let offsets = names
            .iter()
            .flat_map(|it| coordinator.offsets(it, None, None).unwrap());
        View {
            numbers: offsets.map(|(_, it)| it.offset as u64).collect(),
            has_open_transaction: names.iter().any(|it| !coordinator.unstable(it).is_empty()),
        }
    });
    view.await
}

async fn read_records(site: Rc<Site>, log: GroupId) -> Result<View, ErrorCode> {
    let (partition, mut offset) = (site.partition(log), Offset(0));
    let (mut numbers, mut scratch) = (Vec::new(), Vec::new());
    loop {
        let fetched = partition
            .read_committed(offset, Portion::up_to(2 << 10))
            .await;
        let fetched = fetched.map_err(|it| it.code)?;
        let mut filter = AbortFilter::new(fetched.aborted);
        for (header, batch) in fetched.batches.iter().flat_map(|it| record::batches(it)) {
            if !filter.is_aborted(header, batch) && !header.is_control() {
                for record in record::records(batch, &mut scratch).unwrap() {
                    let value = record.unwrap().value.unwrap();
                    numbers.push(u64::from_be_bytes(value.try_into().unwrap()));
                }
            }
        }
        if std::mem::replace(&mut offset, fetched.next_offset) == offset {
            return Ok(View {
                numbers,
                has_open_transaction: offset < fetched.high_watermark,
            });
        }
    }
}
