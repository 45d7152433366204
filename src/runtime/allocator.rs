//! The allocator that the broker is tuned for.

use std::ffi::{c_int, c_long, c_void};

pub use mimalloc::MiMalloc as Allocator;

/// `mi_option_purge_delay` in mimalloc.h, whose numbering is stable.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const NEVER: c_long = -1;

/// mimalloc reserves address space in arenas, numbered from 1, and deals it out in segments.
const FIRST_ARENA: c_int = 1;
const SEGMENT_BYTES: usize = 32 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

unsafe extern "C" {
    /// In mimalloc.h, but not in its Rust bindings. The size is 0 if there is no such arena.
    fn mi_arena_area(arena: c_int, size: &mut usize) -> *mut c_void;
}

/// Keeps freed memory for reuse. Every checkpoint frees what the next one needs again, and
/// faulting it back in costs more than the writes. The budget bounds what is ever taken.
pub fn keep_freed_memory() {
    // SAFETY: this sets an aligned integer, and the allocator is right with either value.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, NEVER) };
}

/// Each thread gets a segment of its own, for which mimalloc asks for huge pages, so a thread that
/// allocates a few bytes would hold 2 MiB. This puts the start of each segment on small pages, and
/// all of the main thread's. Call it just after the first allocation, which reserves the arena.
pub fn spare_huge_pages() {
    let mut arena_bytes = 0;
    // SAFETY: this only reads the arena's bounds.
    let arena = unsafe { mi_arena_area(FIRST_ARENA, &mut arena_bytes) };
    for offset in (0..arena_bytes).step_by(SEGMENT_BYTES) {
        let bytes = match offset {
            0 => SEGMENT_BYTES,
            _ => HUGE_PAGE_BYTES,
        };
        // SAFETY: the advice changes no contents. A kernel without huge pages refuses it.
        unsafe {
            libc::madvise(
                arena.wrapping_byte_add(offset),
                bytes,
                libc::MADV_NOHUGEPAGE,
            )
        };
    }
}
