//! Asking for memory ahead of its use.
//!
//! Work that hops among thousands of partitions finds little of each in the CPU's caches. Misses
//! that are asked for together overlap, where one after another they would be most of the cost.

/// Beyond this the hardware sees the pattern, and goes on by itself.
const BYTES_MAX: usize = 2048;
const LINE_BYTES: usize = 64;

/// Starts loading `value` into the cache, without reading it.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    let lead = start.addr() % LINE_BYTES;
    for offset in (0..lead + size_of_val(value).min(BYTES_MAX)).step_by(LINE_BYTES) {
        prefetch_line(start.wrapping_add(offset));
    }
}

/// For a walk in small steps, which the hardware does not follow: asks for as much as the next
/// step takes, some way into what is `left`.
#[inline]
pub fn prefetch_ahead(left: &[u8], step_bytes: usize) {
    left.get(BYTES_MAX..BYTES_MAX + step_bytes)
        .into_iter()
        .for_each(prefetch);
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 has the instruction, and it faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
