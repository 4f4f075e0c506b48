//! Hints that bring memory into the cache before it is needed.
//!
//! A batch is written on one core and read on another, so each of its lines is a cache miss.

pub(crate) const LINE: usize = 64;

/// Any address will do, also one outside every allocation.
#[inline(always)]
#[allow(unsafe_code, unused_unsafe, reason = "docs/performance.md has the gain")]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction reads and writes nothing and cannot fault, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
