//! Building, checking and reading record batches.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput};
use leat::record::{
    BatchBuilder, Compression, INFLATED_BYTES_MAX, Rules, Sequence, check, records,
};

const RULES: Rules = Rules {
    max_batch_bytes: usize::MAX,
    require_keys: false,
    append_time_ms: None,
    timestamps: 0..=i64::MAX,
};

/// `count` values of `bytes` random hexadecimal digits, which compress to about half at best.
pub fn values(count: usize, bytes: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = || (0..bytes).map(|_| random.digit(16) as u8).collect();
    (0..count).map(|_| value()).collect()
}

pub fn build(values: &[Vec<u8>], compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::with_capacity(64 + values.len() * (values[0].len() + 16));
    for value in values {
        builder.push(1_700_000_000_000, None, Some(value), &[]);
    }
    builder.finish(compression, Sequence::NONE)
}

pub fn benchmarks(criterion: &mut Criterion) {
    let plain = [(1, 100), (1000, 1000)].map(|shape| (shape, Compression::None));
    let every_codec = Compression::ALL.map(|codec| ((1000, 100), codec));
    for ((count, bytes), codec) in plain.into_iter().chain(every_codec) {
        let values = values(count, bytes);
        let batch = build(&values, codec);
        let mut group = criterion.benchmark_group(format!("record/{count}x{bytes}B/{codec}"));
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function("build", |bencher| {
            bencher.iter(|| build(black_box(&values), codec));
        });
        group.bench_function("check", |bencher| {
            bencher.iter(|| {
                check(batch.clone(), black_box(&RULES), &mut {
                    INFLATED_BYTES_MAX
                })
                .unwrap()
            });
        });
        group.bench_function("read", |bencher| {
            let mut scratch = Vec::new();
            bencher.iter(|| {
                for record in records(black_box(&batch), &mut scratch).unwrap() {
                    black_box(record.unwrap().value);
                }
            });
        });
    }
}
