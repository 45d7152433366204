//! Criterion benchmarks of the code that runs for every record or request, a module for each area.

mod access;
mod kafka;
mod native;
mod record;
mod storage;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

criterion::criterion_group!(
    hot_paths,
    record::benchmarks,
    access::benchmarks,
    kafka::benchmarks,
    native::benchmarks,
    storage::benchmarks
);
criterion::criterion_main!(hot_paths);
