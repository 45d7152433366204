//! Building a journal commit, and searching a segment's index.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use leat::record::{Compression, Offset};
use leat::storage::internals::{Change, CommitBuilder, Key, Mark, Point, last_point};
use leat::storage::{Entry, GroupId, Payload, Vote};

use crate::record::{build, values};

pub fn benchmarks(criterion: &mut Criterion) {
    commit(criterion);
    index(criterion);
}

/// One batch for each log, from the first byte to the checksum and the padding.
fn commit(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("commit");
    for (log_count, record_count) in [(1, 1), (256, 1), (16, 150)] {
        let batch = build(&values(record_count, 100), Compression::None);
        let batch_bytes = log_count * batch.len();
        let change = Change::Append {
            vote: Vote::default(),
            first_index: 1,
            entries: vec![Entry {
                term: 1,
                offset: Offset(0),
                payload: Payload::Batch(batch),
            }],
        };
        let logs: Vec<_> = (0..log_count).map(|id| (GroupId(id as u64), 1)).collect();
        group.throughput(Throughput::Bytes(batch_bytes as u64));
        group.bench_function(format!("{log_count}x{record_count}"), |bencher| {
            bencher.iter(|| {
                let mut commit = CommitBuilder::new(&logs, batch_bytes);
                for (log, version) in &logs {
                    commit.push(*log, version + 1, &change);
                }
                commit.finish(black_box(1), Mark::START)
            });
        });
    }
}

/// A 1 GiB segment has a point every 128 KiB. A look-up finds the page, then the point in it.
fn index(criterion: &mut Criterion) {
    const POINTS: i64 = 8192;
    const PAGE_POINTS: usize = 128;
    const RECORDS_PER_POINT: i64 = 1000;
    let point = |number: i64| Point {
        position: number as u64 * (128 << 10),
        offset: Offset(number * RECORDS_PER_POINT),
        timestamp_before: number * RECORDS_PER_POINT,
    };
    let points: Vec<_> = (0..POINTS).map(point).collect();
    let pages: Vec<_> = points.chunks(PAGE_POINTS).map(|it| (it[0], it)).collect();
    let by_offset: fn(i64) -> Key = |offset| Key::Offset(Offset(offset));
    for (name, key) in [("index/offset", by_offset), ("index/time", Key::Time)] {
        let mut random = fastrand::Rng::with_seed(0);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                let key = key(random.i64(0..POINTS * RECORDS_PER_POINT));
                let (_, page) = pages[last_point(&pages, |(first, _)| key.is_past(first))];
                page[last_point(page, |point| key.is_past(point))].position
            });
        });
    }
}
