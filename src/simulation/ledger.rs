//! What one partition's clients have sent, been promised and seen (invariant 1).
//!
//! An acknowledgement and a read count alike: either fixes a batch at an offset for ever.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::{Kind, Label, SimulatedDisk, World};
use crate::error::Refusal;
use crate::partition::{Fetched, Isolation, OffsetQuery, Partition, Portion};
use crate::record::{self, BatchBuilder, Compression, Header, Offset, Sequence};
use crate::runtime::BLOCK_BYTES;
use crate::storage::GroupId;

/// The broker sets a batch's offset and epoch, which lie before this byte.
const STAMP_END: usize = 16;

pub struct Ledger {
    pub world: Rc<World>,
    pub group: GroupId,
    /// The disk that must keep a durable copy of each fixed batch, if there is only one.
    guard: Option<Rc<SimulatedDisk>>,
    sent: RefCell<BTreeMap<Label, Bytes>>,
    fixed: RefCell<BTreeMap<Offset, Label>>,
    /// By producer id, and then in the order of sending.
    offsets: RefCell<BTreeMap<(i64, Label), Offset>>,
    /// Records below this offset may be gone.
    may_start: Cell<Offset>,
    /// Records below this offset must be gone.
    pub must_start: Cell<Offset>,
}

impl Ledger {
    pub fn new(world: &Rc<World>, group: GroupId, guard: Option<&Rc<SimulatedDisk>>) -> Rc<Self> {
        Rc::new(Self {
            world: world.clone(),
            group,
            guard: guard.cloned(),
            sent: RefCell::default(),
            fixed: RefCell::default(),
            offsets: RefCell::default(),
            may_start: Cell::default(),
            must_start: Cell::default(),
        })
    }

    /// A batch unlike any other, of about `bytes`. Timestamps rise, but not steadily.
    pub fn new_batch(&self, sequence: Sequence, record_count: i32, bytes: usize) -> Bytes {
        let label = Label((self.group.0 as u32) << 16 | self.sent.borrow().len() as u32);
        let timestamp = self.world.clock.unix_ms() - self.world.number(..20) as i64;
        let mut builder = BatchBuilder::with_capacity(bytes);
        builder.push(timestamp, None, Some(&label.to_bytes()), &[]);
        for _ in 1..record_count {
            let filler = vec![b'.'; bytes / (record_count as usize - 1)];
            builder.push(timestamp, None, Some(&filler), &[]);
        }
        let batch = builder.finish(Compression::None, sequence);
        self.sent.borrow_mut().insert(label, batch.clone());
        batch
    }

    pub fn label_of(batch: &[u8]) -> Label {
        let labels = Label::find_all(batch);
        labels.first().expect("a batch that was sent").1
    }

    /// Notes that a client was told of `batch` at `offset`.
    pub fn fix(&self, batch: &[u8], offset: Offset) {
        let (label, group) = (Self::label_of(batch), self.group);
        assert!(
            self.sent.borrow()[&label][STAMP_END..] == batch[STAMP_END..],
            "log {group} changed the batch at {offset}"
        );
        if let Some(earlier) = self.fixed.borrow_mut().insert(offset, label) {
            return assert_eq!(earlier, label, "log {group} lost the batch at {offset}");
        }
        let producer = Header::parse(batch).unwrap().producer_id();
        let mut offsets = self.offsets.borrow_mut();
        let earlier = offsets.insert((producer, label), offset);
        assert_eq!(earlier, None, "log {group} repeats a batch at {offset}");
        let own = offsets.range((producer, Label(0))..=(producer, Label(u32::MAX)));
        assert!(
            producer < 0 || own.map(|(_, offset)| offset).is_sorted(),
            "log {group} has a batch out of order at {offset}"
        );
        if let Some(disk) = self.guard.as_ref()
            && offset >= self.may_start.get()
        {
            disk.guarded.borrow_mut().insert(label);
            let is_segment = |(path, _): &(PathBuf, _)| Kind::of(path) == Kind::Segment;
            if batch.len() > BLOCK_BYTES && disk.copies(label).iter().all(is_segment) {
                self.world.reach("a large batch skipped the journal");
            }
        }
    }

    /// Where the fixed batches end.
    pub fn end(&self) -> Offset {
        self.spans().last().map_or(Offset(0), |last| last.end)
    }

    /// Lets the records below `offset` go.
    pub fn release_below(&self, offset: Offset) {
        self.may_start.update(|start| start.max(offset));
        if let Some(disk) = &self.guard {
            for (_, label) in self.fixed.borrow().range(..offset) {
                disk.guarded.borrow_mut().remove(label);
            }
        }
    }

    /// The latest timestamp among the records that a log starting at `start` has lost unasked.
    pub fn latest_dropped(&self, start: Offset) -> Option<i64> {
        let kept = self.may_start.get();
        let dropped = self.spans().into_iter();
        let dropped = dropped.filter(|span| kept < start && span.end > kept && span.start < start);
        dropped.map(|span| span.timestamp).max()
    }

    /// Checks that a read from `offset` has neither gaps nor surprises.
    pub fn check_read(&self, mut offset: Offset, fetched: &Fetched) {
        let group = self.group;
        for (header, batch) in fetched.batches.iter().flat_map(|it| record::batches(it)) {
            assert!(
                (header.base_offset()..header.end_offset()).contains(&offset),
                "log {group} gave the batch at {} for offset {offset}",
                header.base_offset()
            );
            self.fix(batch, header.base_offset());
            offset = header.end_offset();
        }
        assert_eq!(offset, fetched.next_offset, "log {group} skipped records");
        assert!(offset <= fetched.high_watermark);
    }

    /// Checks the whole of an idle partition that is up to date. An error is its refusal to read.
    pub async fn audit(&self, partition: &Partition) -> Result<(), Refusal> {
        let (group, start) = (self.group, partition.log_start());
        let (end, promised_end) = (partition.high_watermark(), self.end());
        assert!(
            end >= promised_end,
            "log {group} lost records {end}..{promised_end}"
        );
        assert!(
            (self.must_start.get()..=self.may_start.get()).contains(&start),
            "log {group} starts at {start}"
        );
        let mut offset = start;
        while offset < end {
            let max_bytes = self.world.size(..16 << 10);
            let fetched = partition.read(offset, Portion::up_to(max_bytes)).await?;
            self.check_read(offset, &fetched);
            offset = fetched.next_offset;
        }
        let mut spans = self.spans();
        spans.retain(|span| span.end > start);
        if !spans.is_empty() {
            let time = self.world.pick(&spans).timestamp + self.world.number(..2) as i64;
            let first = spans.iter().find(|span| span.timestamp >= time);
            let found = partition
                .find_offset(OffsetQuery::Time(time), Isolation::ReadUncommitted)
                .await?;
            if partition.log_start() != start {
                // A repair has taken over its peer's later start.
                return Box::pin(self.audit(partition)).await;
            }
            assert_eq!(
                found.map(|found| found.offset),
                first.map(|span| span.start.max(start)),
                "log {group} at time {time}"
            );
        }
        Ok(())
    }

    fn spans(&self) -> Vec<Span> {
        let sent = self.sent.borrow();
        let span = |(start, label): (&Offset, &Label)| {
            let header = Header::parse(&sent[label]).unwrap();
            Span {
                start: *start,
                end: *start + header.offset_count(),
                timestamp: header.max_timestamp(),
            }
        };
        self.fixed.borrow().iter().map(span).collect()
    }
}

/// A fixed batch.
#[derive(Clone)]
struct Span {
    start: Offset,
    end: Offset,
    timestamp: i64,
}
