//! A bound on work that no load on the machine disturbs: the bytes that it allocates, in all.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// For buffers and tables that do not depend on the input.
const FIXED_BYTES: usize = 256 << 10;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: both calls go to the system's allocator unchanged, and the counter allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        // SAFETY: the caller has promised what this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs `work`, which may allocate the bytes that `allowance` gives for its result.
#[track_caller]
pub fn sized_by<T>(work: impl FnOnce() -> T, allowance: impl FnOnce(&T) -> usize) -> T {
    let before = ALLOCATED.get();
    let result = work();
    let spent = ALLOCATED.get().wrapping_sub(before);
    let allowed = FIXED_BYTES + allowance(&result);
    assert!(spent <= allowed, "{spent} bytes were allocated, and {allowed} should do");
    result
}

/// Runs `work`, which may allocate a kilobyte for each byte of `input`.
#[track_caller]
pub fn linear<T>(input: &[u8], work: impl FnOnce() -> T) -> T {
    sized_by(work, |_| input.len() << 10)
}
