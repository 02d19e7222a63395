//! Chooses vector instructions at run time.
//!
//! Loops are written once, in portable Rust over whole warps. [`Simd::run`] has the compiler build
//! each again for every instruction set. Results never depend on the choice.

use std::sync::LazyLock;

use bytemuck::Pod;

/// Lanes in a warp, and also the most warps in a block.
pub(crate) const WARP: usize = 32;

/// The positions of the set bits of a word, lowest first.
#[derive(Clone, Copy)]
pub(crate) struct Bits(pub u32);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let position = self.0.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(position as usize)
    }
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Simd {
    /// The best set, capped by `ANYWARP_CPU_SIMD` (`portable` or `avx2`) so that each can be tested.
    pub(crate) fn detect() -> Self {
        static BEST: LazyLock<Level> =
            LazyLock::new(|| match std::env::var("ANYWARP_CPU_SIMD").as_deref() {
                #[cfg(target_arch = "x86_64")]
                Ok("avx2") if x86::has_avx2() => Level::Avx2,
                Ok("portable") => Level::Portable,
                #[cfg(target_arch = "x86_64")]
                _ if x86::has_avx512() => Level::Avx512,
                #[cfg(target_arch = "x86_64")]
                _ if x86::has_avx2() => Level::Avx2,
                _ => Level::Portable,
            });
        Self(*BEST)
    }

    /// Calls `body`, compiled for this instruction set; mark it `#[inline(always)]`.
    ///
    /// What it writes goes through `out`: as a parameter, that is known to alias nothing.
    #[inline(always)]
    pub(crate) fn run<T: ?Sized, R>(self, out: &mut T, body: impl FnOnce(Self, &mut T) -> R) -> R {
        // With no optimisation nothing is vectorised, so three copies would only lengthen the build.
        if cfg!(unoptimised) {
            return portable(out, body);
        }
        match self.0 {
            Level::Portable => portable(out, body),
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::avx2(out, body) },
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::avx512(out, body) },
        }
    }

    /// One bit for each lane that is not zero. Compilers do not find the instructions for this.
    #[inline(always)]
    pub(crate) fn pack(self, lanes: &[u32; WARP]) -> u32 {
        match self.0 {
            Level::Portable => {
                (0..WARP).fold(0, |bits, lane| bits | u32::from(lanes[lane] != 0) << lane)
            }
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::pack_avx2(lanes) },
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::pack_avx512(lanes) },
        }
    }

    /// Whether `mul_add` is an instruction, and not a slow call.
    #[inline(always)]
    pub(crate) fn has_fma(self) -> bool {
        !matches!(self.0, Level::Portable) || cfg!(target_arch = "aarch64")
    }

    /// Whether the vector registers have room for 64 doubles, and some to spare.
    #[inline(always)]
    pub(crate) fn has_large_registers(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => true,
            _ => false,
        }
    }

    /// Gives each lane the value of the lane that `order` names.
    #[inline(always)]
    pub(crate) fn permute(self, lanes: &[u32; WARP], order: &[u32; WARP]) -> [u32; WARP] {
        match self.0 {
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::permute_avx512(lanes, order) },
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::permute_avx2(lanes, order) },
            Level::Portable => {
                let mut result = [0; WARP];
                for lane in 0..WARP {
                    result[lane] = lanes[order[lane] as usize % WARP];
                }
                result
            }
        }
    }

    /// Widens the `f16` in the low bits of each lane, if this set has an instruction for that. The
    /// bits of a NaN are not a GPU's.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub(crate) fn widen_halves(self, lanes: &[u32; WARP]) -> Option<[f32; WARP]> {
        match self.0 {
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => Some(unsafe { x86::widen_halves_avx512(lanes) }),
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => Some(unsafe { x86::widen_halves_avx2(lanes) }),
            Level::Portable => None,
        }
    }

    /// Copies the lanes of `from` whose bits are set. Compilers make a poor job of this too.
    #[inline(always)]
    pub(crate) fn blend<T: Pod>(self, into: &mut [T; WARP], from: &[T; WARP], bits: u32) {
        match self.0 {
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 if matches!(size_of::<T>(), 4 | 8) => unsafe {
                x86::blend_avx2(into, from, bits)
            },
            // SAFETY: `detect` found these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if matches!(size_of::<T>(), 4 | 8) => unsafe {
                x86::blend_avx512(into, from, bits)
            },
            _ if bits == u32::MAX => *into = *from,
            _ => Bits(bits).for_each(|lane| into[lane] = from[lane]),
        }
    }

    /// Writes the lanes of `from` whose bits are set, and touches no other memory.
    ///
    /// # Safety
    ///
    /// The elements of `to` that have those indices must be valid for writes.
    #[inline(always)]
    pub(crate) unsafe fn store_masked<T: Pod>(self, to: *mut T, from: &[T; WARP], bits: u32) {
        match self.0 {
            // SAFETY: `detect` found these features, and the rest is the caller's promise.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if matches!(size_of::<T>(), 4 | 8) => unsafe {
                x86::store_masked_avx512(to, from, bits)
            },
            // SAFETY: the caller's promise.
            _ if bits == u32::MAX => unsafe { to.cast::<[T; WARP]>().write_unaligned(*from) },
            _ => {
                for lane in Bits(bits) {
                    // SAFETY: the caller's promise.
                    unsafe { to.wrapping_add(lane).write_unaligned(from[lane]) };
                }
            }
        }
    }
}

/// Lets a closure be marked `#[inline(always)]`, which is allowed only where it is an argument.
#[inline(always)]
pub(crate) fn inlined<F>(closure: F) -> F {
    closure
}

/// Hints that some memory will be used soon. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The same for memory that will be written, which another core may have to give up first.
#[inline(always)]
pub(crate) fn prefetch_to_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction never faults, and processors that lack it treat it as a no-op. The
    // intrinsic would emit it only for a target that promises it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[inline(never)]
fn portable<T: ?Sized, R>(out: &mut T, body: impl FnOnce(Simd, &mut T) -> R) -> R {
    body(Simd(Level::Portable), out)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Level, Pod, Simd, WARP};

    pub(super) fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt")
    }

    pub(super) fn has_avx512() -> bool {
        has_avx2()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512cd")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
    }

    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
    pub(super) fn avx2<T: ?Sized, R>(out: &mut T, body: impl FnOnce(Simd, &mut T) -> R) -> R {
        body(Simd(Level::Avx2), out)
    }

    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
    #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl")]
    pub(super) fn avx512<T: ?Sized, R>(out: &mut T, body: impl FnOnce(Simd, &mut T) -> R) -> R {
        body(Simd(Level::Avx512), out)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn pack_avx2(lanes: &[u32; WARP]) -> u32 {
        let mut zeros = 0;
        for (index, &eight) in lanes.as_chunks::<8>().0.iter().enumerate() {
            let is_zero = _mm256_cmpeq_epi32(bytemuck::cast(eight), _mm256_setzero_si256());
            zeros |= (_mm256_movemask_ps(_mm256_castsi256_ps(is_zero)) as u32) << (8 * index);
        }
        !zeros
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn permute_avx2(lanes: &[u32; WARP], order: &[u32; WARP]) -> [u32; WARP] {
        let sources: [__m256i; 4] = bytemuck::cast(*lanes);
        let mut results: [__m256i; 4] = bytemuck::cast(*order);
        for result in &mut results {
            let order = *result;
            for (index, &source) in sources.iter().enumerate() {
                let is_here = _mm256_cmpeq_epi32(
                    _mm256_srli_epi32::<3>(order),
                    _mm256_set1_epi32(index as i32),
                );
                *result = _mm256_blendv_epi8(
                    *result,
                    _mm256_permutevar8x32_epi32(source, order),
                    is_here,
                );
            }
        }
        bytemuck::cast(results)
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    pub(super) fn widen_halves_avx2(lanes: &[u32; WARP]) -> [f32; WARP] {
        let mut singles = [0.0; WARP];
        for (singles, &eight) in singles
            .as_chunks_mut::<8>()
            .0
            .iter_mut()
            .zip(lanes.as_chunks::<8>().0)
        {
            let halves = _mm256_and_si256(bytemuck::cast(eight), _mm256_set1_epi32(0xffff));
            let [low, high]: [__m128i; 2] = bytemuck::cast(halves);
            *singles = bytemuck::cast(_mm256_cvtph_ps(_mm_packus_epi32(low, high)));
        }
        singles
    }

    /// For lanes of 4 or 8 bytes.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn blend_avx2<T: Pod>(into: &mut [T; WARP], from: &[T; WARP], bits: u32) {
        let lanes = 32 / size_of::<T>();
        let selectors = if lanes == 8 {
            _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128)
        } else {
            _mm256_setr_epi32(1, 1, 2, 2, 4, 4, 8, 8)
        };
        for first in (0..WARP / lanes).map(|vector| vector * lanes) {
            let chosen = _mm256_and_si256(_mm256_set1_epi32((bits >> first) as i32), selectors);
            let into = into[first..].as_mut_ptr().cast::<__m256i>();
            let from = from[first..].as_ptr().cast::<__m256i>();
            // SAFETY: both arrays have a whole vector from `first` on.
            unsafe {
                let mask = _mm256_cmpeq_epi32(chosen, selectors);
                into.write_unaligned(_mm256_blendv_epi8(
                    into.read_unaligned(),
                    from.read_unaligned(),
                    mask,
                ));
            }
        }
    }

    /// For lanes of 4 or 8 bytes.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) fn blend_avx512<T: Pod>(into: &mut [T; WARP], from: &[T; WARP], bits: u32) {
        let lanes = 64 / size_of::<T>();
        for first in (0..WARP / lanes).map(|vector| vector * lanes) {
            let into = into[first..].as_mut_ptr().cast::<__m512i>();
            let from = from[first..].as_ptr().cast::<__m512i>();
            // SAFETY: both arrays have a whole vector from `first` on.
            unsafe {
                let old = into.read_unaligned();
                let new = from.read_unaligned();
                into.write_unaligned(if lanes == 16 {
                    _mm512_mask_blend_epi32((bits >> first) as u16, old, new)
                } else {
                    _mm512_mask_blend_epi64((bits >> first) as u8, old, new)
                });
            }
        }
    }

    /// For lanes of 4 or 8 bytes.
    ///
    /// # Safety
    ///
    /// As for [`Simd::store_masked`].
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn store_masked_avx512<T: Pod>(to: *mut T, from: &[T; WARP], bits: u32) {
        let lanes = 64 / size_of::<T>();
        for first in (0..WARP / lanes).map(|vector| vector * lanes) {
            let to = to.wrapping_add(first);
            // SAFETY: `from` has a whole vector from `first` on, and masked lanes are not accessed.
            unsafe {
                let values = from[first..].as_ptr().cast::<__m512i>().read_unaligned();
                if lanes == 16 {
                    _mm512_mask_storeu_epi32(to.cast(), (bits >> first) as u16, values);
                } else {
                    _mm512_mask_storeu_epi64(to.cast(), (bits >> first) as u8, values);
                }
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) fn permute_avx512(lanes: &[u32; WARP], order: &[u32; WARP]) -> [u32; WARP] {
        let [low, high] = vectors(lanes);
        let [first, second] = vectors(order);
        let permuted = [
            _mm512_permutex2var_epi32(low, first, high),
            _mm512_permutex2var_epi32(low, second, high),
        ];
        // SAFETY: both are 128 bytes, for which every bit pattern is valid.
        unsafe { std::mem::transmute(permuted) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) fn widen_halves_avx512(lanes: &[u32; WARP]) -> [f32; WARP] {
        let [low, high] = vectors(lanes);
        let widened = [
            _mm512_cvtph_ps(_mm512_cvtepi32_epi16(low)),
            _mm512_cvtph_ps(_mm512_cvtepi32_epi16(high)),
        ];
        // SAFETY: both are 128 bytes, for which every bit pattern is valid.
        unsafe { std::mem::transmute(widened) }
    }

    #[inline(always)]
    fn vectors(lanes: &[u32; WARP]) -> [__m512i; 2] {
        // SAFETY: both are 128 bytes, for which every bit pattern is valid.
        unsafe { std::mem::transmute(*lanes) }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub(super) fn pack_avx512(lanes: &[u32; WARP]) -> u32 {
        let [low, high] = vectors(lanes);
        u32::from(_mm512_test_epi32_mask(low, low))
            | u32::from(_mm512_test_epi32_mask(high, high)) << 16
    }
}
