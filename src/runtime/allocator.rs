//! The allocator that the broker is tuned for.

pub use mimalloc::MiMalloc as Allocator;

/// `mi_option_purge_delay` in mimalloc.h, whose numbering is stable.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const NEVER: std::ffi::c_long = -1;

/// Keeps freed memory for reuse. Every checkpoint frees what the next one needs again, and
/// faulting it back in costs more than the writes. The budget bounds what is ever taken.
pub fn keep_freed_memory() {
    // SAFETY: this sets an integer. Call it before the shards start: it is not atomic.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, NEVER) };
}
