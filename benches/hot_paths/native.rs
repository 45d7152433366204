//! Decoding the native protocol's produce requests.

use bytes::Bytes;
use criterion::Criterion;
use leat::native::{Append, Encoder, Handle, LENGTH_BYTES, Request};
use leat::record::Compression;

use crate::record::{build, values};

pub fn benchmarks(criterion: &mut Criterion) {
    let batch = build(&values(1, 100), Compression::None);
    for partition_count in [1, 64] {
        let appends = (0..partition_count).map(|handle| Append {
            handle: Handle(handle),
            batch: batch.clone(),
        });
        let appends = appends.collect();
        let mut encoder = Encoder::new();
        Request::Produce { id: 1, appends }.encode(&mut encoder);
        let frame = Bytes::from(encoder.take().concat()).slice(LENGTH_BYTES..);
        criterion.bench_function(&format!("native/decode/{partition_count}"), |bencher| {
            bencher.iter(|| Request::decode(frame.clone()).unwrap());
        });
    }
}
