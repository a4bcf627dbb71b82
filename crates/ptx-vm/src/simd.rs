//! Compiles a loop for the vector instructions that the CPU turns out to have.

/// Proof that the CPU has them: AVX2 and FMA on x86-64, and elsewhere those of the build's target.
#[derive(Clone, Copy)]
pub struct Simd(());

impl Simd {
    #[inline]
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
            return None;
        }
        Some(Self(()))
    }

    /// Only what is inlined into `work` gains, so mark it and its loops `#[inline(always)]`.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,fma")]
            fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            // SAFETY: `detect` found both features.
            unsafe { with_avx2(work) }
        }
        #[cfg(not(target_arch = "x86_64"))]
        work()
    }
}

/// [`Simd::run`], beside a second copy of `work` for older CPUs.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    match Simd::detect() {
        Some(simd) => simd.run(work),
        None => work(),
    }
}

/// Asks for a cache line ahead of its use.
#[inline(always)]
pub fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}
