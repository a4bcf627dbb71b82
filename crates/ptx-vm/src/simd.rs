//! Compiles a loop for the vector instructions that the CPU turns out to have.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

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

/// Eight words: one vector.
pub type Vector = [u32; 8];

/// The rearrangements that the compiler does not vectorize by itself.
#[cfg(target_arch = "x86_64")]
impl Simd {
    /// Of eight items of four words each, the first words, the second words, and so on.
    #[inline(always)]
    pub fn transpose(self, items: [[u32; 4]; 8]) -> [Vector; 4] {
        let items: [x86::__m128i; 8] = bytemuck::cast(items);
        // SAFETY: `detect` found AVX2.
        bytemuck::cast(unsafe {
            let [a, b, c, d] = [
                x86::_mm256_set_m128i(items[4], items[0]),
                x86::_mm256_set_m128i(items[5], items[1]),
                x86::_mm256_set_m128i(items[6], items[2]),
                x86::_mm256_set_m128i(items[7], items[3]),
            ];
            let (ab_low, ab_high) =
                (x86::_mm256_unpacklo_epi32(a, b), x86::_mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) =
                (x86::_mm256_unpacklo_epi32(c, d), x86::_mm256_unpackhi_epi32(c, d));
            [
                x86::_mm256_unpacklo_epi64(ab_low, cd_low),
                x86::_mm256_unpackhi_epi64(ab_low, cd_low),
                x86::_mm256_unpacklo_epi64(ab_high, cd_high),
                x86::_mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        })
    }

    /// The words at `positions`, each modulo 8.
    #[inline(always)]
    pub fn permute(self, words: Vector, positions: Vector) -> Vector {
        // SAFETY: `detect` found AVX2.
        bytemuck::cast(unsafe {
            x86::_mm256_permutevar8x32_epi32(bytemuck::cast(words), bytemuck::cast(positions))
        })
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Simd {
    #[inline(always)]
    pub fn transpose(self, items: [[u32; 4]; 8]) -> [Vector; 4] {
        std::array::from_fn(|word| items.map(|item| item[word]))
    }

    #[inline(always)]
    pub fn permute(self, words: Vector, positions: Vector) -> Vector {
        positions.map(|position| words[position as usize % 8])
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
        x86::_mm_prefetch::<{ x86::_MM_HINT_T1 }>(_address.cast());
    }
}
