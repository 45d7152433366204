//! Letting the kernel's workers, which finish disk writes, interrupt a busy thread.
//!
//! A woken task goes ahead of the running one only if its time slice is shorter. Otherwise it
//! waits for the scheduler's tick, and so does the commit. Linux heeds this from 6.12.

/// The default is at most 3 ms.
const SLICE_NS: u64 = 4_000_000;

/// Lengthens this thread's time slice, but not those of the threads and workers that it starts.
/// A thread that has been given another policy or a higher priority is left as it is.
pub fn give_way_to_kernel_workers() {
    // SAFETY: all zeros is a valid `sched_attr`.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let (this_thread, size) = (0, size_of_val(&attributes));
    let address = &raw mut attributes;
    // SAFETY: the kernel writes no more than `size` bytes there.
    let failed = unsafe { libc::syscall(libc::SYS_sched_getattr, this_thread, address, size, 0) };
    if failed == 0
        && attributes.sched_policy == libc::SCHED_OTHER as u32
        && attributes.sched_nice >= 0
    {
        attributes.sched_runtime = SLICE_NS;
        attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
        // SAFETY: the kernel only reads the structure. A refusal costs nothing but speed.
        unsafe {
            libc::syscall(
                libc::SYS_sched_setattr,
                this_thread,
                &raw const attributes,
                0,
            )
        };
    }
}
