//! Asks the processor to start loading memory that will soon be read.

const LINE: usize = 64;

/// It reads nothing, so any address will do.
#[inline(always)]
pub fn prefetch(start: usize, bytes: usize) {
    for offset in (0..bytes).step_by(LINE) {
        line(std::ptr::without_provenance(start.wrapping_add(offset)));
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
#[inline(always)]
fn line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: the `cfg` above guarantees SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse")))]
fn line(_: *const i8) {}
