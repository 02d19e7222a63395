//! Turns a function on one thread's values into an instruction on a group.
//!
//! [`unary`], [`binary`] and [`ternary`] compile a vector loop for each function and instruction
//! set, and are for what kernels spend their time on. [`per_lane`] compiles nothing new.

use std::marker::PhantomData;

use super::link::Operands;
use super::mask::{Bits, WARP};
use super::registers::{Register, Registers, kind};
use super::row::{Lane, Row};
use crate::ir::AffineRule;
use crate::simd::Simd;

/// An instruction whose result depends only on its sources in the same lane.
pub(crate) struct Compute {
    rule: AffineRule,
    routine: Routine,
}

/// The code of an operation.
pub(super) enum Routine {
    Vector(Box<dyn Vectorised>),
    PerLane(Box<LaneFunction>),
}

type LaneFunction = dyn Fn([u64; 4]) -> u64 + Send + Sync;

impl Compute {
    /// `rule` is a shortcut for vector routines. One that runs lane by lane never takes it.
    pub(super) fn new(rule: AffineRule, routine: Routine) -> Self {
        Self { rule, routine }
    }

    /// Whether it runs as a vector loop, rather than lane by lane.
    pub(super) fn is_vectorised(&self) -> bool {
        matches!(self.routine, Routine::Vector(_))
    }

    #[inline(always)]
    pub(crate) fn run(&self, registers: &mut Registers<'_>, operands: &Operands) {
        let function = match &self.routine {
            Routine::Vector(function) => function,
            Routine::PerLane(function) => return run_per_lane(function, registers, operands),
        };
        let [a, b, c, _] = operands.src;
        let kinds = registers[a].kind | registers[b].kind | registers[c].kind;
        if kinds == kind::UNIFORM {
            let result = function.once(registers[a].base, registers[b].base, registers[c].base);
            return registers.set_uniform(operands.dst, result);
        }
        if kinds & kind::AFFINE != 0 {
            if kinds == kind::AFFINE && registers.apply_rule(self.rule, operands) {
                return;
            }
            fill_affine(registers, operands);
        }
        let Registers {
            file,
            spare,
            active,
            ..
        } = registers;
        let a = &file[a.index()];
        let b = &file[b.index()];
        let c = &file[c.index()];
        let holds_value = |source: &Register| source.kind == kind::UNIFORM || source.row.exists();
        assert!(spare.exists() && holds_value(a) && holds_value(b) && holds_value(c));
        // SAFETY: the rows exist, and every row of a block has room for all of its warps.
        unsafe { function.on_rows(spare, active.warps(), a, b, c) };
        registers.commit(operands.dst);
    }
}

/// A type that the low bits of a lane can be read as. `()` stands for an absent source.
pub(super) trait Scalar: Copy + 'static {
    type Lane: Lane;

    fn from_lane(lane: Self::Lane) -> Self;
    fn to_lane(self) -> Self::Lane;
}

macro_rules! scalar {
    ($($ty:ty: $lane:ty, $from:expr, $to:expr;)*) => {$(
        impl Scalar for $ty {
            type Lane = $lane;

            #[inline(always)]
            fn from_lane(lane: $lane) -> Self {
                $from(lane)
            }

            #[inline(always)]
            fn to_lane(self) -> $lane {
                $to(self)
            }
        }
    )*};
}

scalar! {
    bool: u32, |lane| lane != 0, u32::from;
    u32: u32, u32::from, u32::from;
    i32: u32, u32::cast_signed, i32::cast_unsigned;
    f32: u32, f32::from_bits, f32::to_bits;
    u64: u64, u64::from, u64::from;
    i64: u64, u64::cast_signed, i64::cast_unsigned;
    f64: u64, f64::from_bits, f64::to_bits;
}

impl Scalar for () {
    type Lane = u32;

    #[inline(always)]
    fn from_lane(_: u32) {}

    #[inline(always)]
    fn to_lane(self) -> u32 {
        0
    }
}

pub(super) fn unary<A: Scalar, R: Scalar>(
    function: impl Fn(A) -> R + Copy + Send + Sync + 'static,
) -> Routine {
    ternary(
        #[inline(always)]
        move |a, (), ()| function(a),
    )
}

pub(super) fn binary<A: Scalar, B: Scalar, R: Scalar>(
    function: impl Fn(A, B) -> R + Copy + Send + Sync + 'static,
) -> Routine {
    ternary(
        #[inline(always)]
        move |a, b, ()| function(a, b),
    )
}

pub(super) fn ternary<A: Scalar, B: Scalar, C: Scalar, R: Scalar>(
    function: impl Fn(A, B, C) -> R + Copy + Send + Sync + 'static,
) -> Routine {
    let function = Loop {
        function,
        simd: Simd::detect(),
        sources: PhantomData,
    };
    Routine::Vector(Box::new(function))
}

/// An instruction with up to four sources, which arrive zero-extended from 32 or 64 bits.
pub(super) fn per_lane(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Routine {
    Routine::PerLane(Box::new(function))
}

/// All that is compiled again for each function. There are over a hundred, so whatever is added
/// here lengthens every user's build.
pub(super) trait Vectorised: Send + Sync {
    fn once(&self, a: u64, b: u64, c: u64) -> u64;

    /// Computes all lanes of some warps.
    ///
    /// # Safety
    ///
    /// `out`, and the row of each source that is not uniform, must have room for those warps, which
    /// must be active.
    unsafe fn on_rows(&self, out: &mut Row, warps: Bits, a: &Register, b: &Register, c: &Register);
}

struct Loop<F, Sources> {
    function: F,
    simd: Simd,
    sources: PhantomData<fn(Sources)>,
}

impl<F, A, B, C, R> Vectorised for Loop<F, (A, B, C)>
where
    F: Fn(A, B, C) -> R + Copy + Send + Sync,
    A: Scalar,
    B: Scalar,
    C: Scalar,
    R: Scalar,
{
    fn once(&self, a: u64, b: u64, c: u64) -> u64 {
        (self.function)(read(a), read(b), read(c)).to_lane().into()
    }

    unsafe fn on_rows(&self, out: &mut Row, warps: Bits, a: &Register, b: &Register, c: &Register) {
        self.simd.run(
            out,
            #[inline(always)]
            move |_, out| {
                let splats = (Splat::new(a), Splat::new(b), Splat::new(c));
                let a = Source::new(a, &splats.0);
                let b = Source::new(b, &splats.1);
                let c = Source::new(c, &splats.2);
                // A copy of the function, so that what it has captured stays in registers.
                let out = out.as_mut_ptr::<[R::Lane; WARP]>();
                let function = self.function;
                for warp in warps {
                    // SAFETY: the caller's promise.
                    let (a, b, c) = unsafe { (a.warp(warp), b.warp(warp), c.warp(warp)) };
                    // Stored last, since the compiler cannot know that `out` is none of the sources.
                    let mut results = [Lane::truncate(0); WARP];
                    // Unlike a range, a counter makes no calls in a build that is not optimised.
                    let mut lane = 0;
                    while lane < WARP {
                        let a = A::from_lane(a[lane]);
                        let b = B::from_lane(b[lane]);
                        results[lane] = function(a, b, C::from_lane(c[lane])).to_lane();
                        lane += 1;
                    }
                    // SAFETY: the caller's promise.
                    unsafe { *out.add(warp) = results };
                }
            },
        );
    }
}

#[inline(always)]
fn read<T: Scalar>(value: u64) -> T {
    T::from_lane(Lane::truncate(value))
}

#[inline(never)]
fn fill_affine(registers: &mut Registers<'_>, operands: &Operands) {
    for reg in operands.src {
        if registers[reg].kind == kind::AFFINE {
            registers.fill(reg);
        }
    }
}

/// One warp of a uniform value.
#[repr(align(64))]
struct Splat<T>([T; WARP]);

impl<T: Lane> Splat<T> {
    #[inline(always)]
    fn new(register: &Register) -> Self {
        Self([T::truncate(register.base); WARP])
    }
}

/// A source's warps. A uniform one has a single warp, and a mask that maps every offset to it, so
/// that one loop serves all mixes of uniform and varying sources.
struct Source<'a, T> {
    warps: *const [T; WARP],
    offset_mask: usize,
    owner: PhantomData<&'a T>,
}

impl<'a, T: Lane> Source<'a, T> {
    #[inline(always)]
    fn new(register: &'a Register, splat: &'a Splat<T>) -> Self {
        let (warps, offset_mask) = match register.kind {
            kind::UNIFORM => (&raw const splat.0, 0),
            kind::IN_MEMORY if register.wide || size_of::<T>() == 4 => (
                std::ptr::with_exposed_provenance(register.base as usize),
                usize::MAX,
            ),
            _ => (register.row.as_ptr(), usize::MAX),
        };
        Self {
            warps,
            offset_mask,
            owner: PhantomData,
        }
    }

    /// # Safety
    ///
    /// Unless the register is uniform, its row must have room for this warp, which must be active.
    #[inline(always)]
    unsafe fn warp(&self, warp: usize) -> [T; WARP] {
        let offset = (warp * size_of::<[T; WARP]>()) & self.offset_mask;
        // SAFETY: the offset is that of a warp in the row or in memory, or else 0 in the splat.
        unsafe { self.warps.wrapping_byte_add(offset).read_unaligned() }
    }
}

#[inline(never)]
fn run_per_lane(function: &LaneFunction, registers: &mut Registers<'_>, operands: &Operands) {
    let dst = operands.dst;
    let src = &operands.src[..operands.sources.into()];
    if src.iter().all(|&reg| registers[reg].kind == kind::UNIFORM) {
        let mut values = [0; 4];
        for (value, &reg) in values.iter_mut().zip(src) {
            *value = registers.lane(reg, 0);
        }
        return registers.set_uniform(dst, function(values));
    }
    let mut sources = [[0; WARP]; 4];
    for warp in registers.active.warps() {
        for (source, &reg) in sources.iter_mut().zip(src) {
            *source = registers.warp(reg, warp);
        }
        let mut results = [0; WARP];
        for lane in Bits(registers.active.warp(warp)) {
            results[lane] = function(std::array::from_fn(|index| sources[index][lane]));
        }
        registers.stage_warp(dst, warp, &results);
    }
    registers.commit(dst);
}
