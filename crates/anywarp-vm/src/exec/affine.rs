//! Values that are linear in a thread's coordinates, and the instructions that keep them so.
//!
//! Sums and products hold modulo the register's width. Anything that depends on magnitude first
//! proves that the value does not wrap anywhere in the rectangle around the active lanes.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::link::Operands;
use super::mask::WARP;
use super::registers::Registers;
use super::row::{Lane, Row};
use super::shape::{Rectangle, Shape};
use crate::ir::{AffineRule, Relation};
use crate::simd::{Simd, inlined};
use crate::types::Type;

/// `base + dx * x + dy * y`, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Affine {
    pub base: u64,
    pub dx: u64,
    pub dy: u64,
}

/// An affine value over a rectangle, in true integers.
#[derive(Clone, Copy)]
pub(crate) struct Exact {
    /// The value at the rectangle's first lane.
    pub first: i64,
    pub dx: i64,
    pub dy: i64,
    pub least: i64,
    pub most: i64,
}

impl Affine {
    #[inline(always)]
    pub(crate) const fn uniform(base: u64) -> Self {
        Self { base, dx: 0, dy: 0 }
    }

    #[inline(always)]
    pub(crate) fn at(self, x: u32, y: u32) -> u64 {
        let along = self.dx.wrapping_mul(x.into());
        self.base
            .wrapping_add(along)
            .wrapping_add(self.dy.wrapping_mul(y.into()))
    }

    #[inline(always)]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            base: self.base.wrapping_add(other.base),
            dx: self.dx.wrapping_add(other.dx),
            dy: self.dy.wrapping_add(other.dy),
        }
    }

    #[inline(always)]
    fn times(self, factor: u64) -> Self {
        Self {
            base: self.base.wrapping_mul(factor),
            dx: self.dx.wrapping_mul(factor),
            dy: self.dy.wrapping_mul(factor),
        }
    }

    #[inline(always)]
    fn constant(self) -> Option<u64> {
        (self.dx | self.dy == 0).then_some(self.base)
    }

    #[inline(always)]
    fn product(self, other: Self) -> Option<Self> {
        match other.constant() {
            Some(factor) => Some(self.times(factor)),
            None => Some(other.times(self.constant()?)),
        }
    }

    /// Reads the value as an integer type, if it never wraps within `area` and is not huge.
    #[inline(always)]
    pub(crate) fn exact(self, wide: bool, signed: bool, area: Rectangle) -> Option<Exact> {
        let first = self.at(area.x, area.y);
        let (first, floor, ceiling) = match (wide, signed) {
            (false, false) => (i64::from(first as u32), 0, u32::MAX.into()),
            (false, true) => (i64::from(first as i32), i32::MIN.into(), i32::MAX.into()),
            (true, false) => (first as i64, 0, i64::MAX),
            (true, true) => (first as i64, i64::MIN, i64::MAX),
        };
        let dx = i64::from(self.dx as i32);
        let dy = i64::from(self.dy as i32);
        if wide && (dx as u64, dy as u64) != (self.dx, self.dy) {
            return None;
        }
        let across = dx * i64::from(area.width - 1);
        let down = dy * i64::from(area.height - 1);
        let least = first.checked_add(across.min(0) + down.min(0))?;
        let most = first.checked_add(across.max(0) + down.max(0))?;
        (floor <= least && most <= ceiling).then_some(Exact {
            first,
            dx,
            dy,
            least,
            most,
        })
    }

    /// Writes out the value of each lane in some warps.
    #[inline(always)]
    pub(crate) fn expand(
        self,
        row: &mut Row,
        wide: bool,
        shape: &Shape,
        warps: Range<usize>,
        simd: Simd,
    ) {
        if wide {
            self.expand_as::<u64>(row, shape, warps, simd)
        } else {
            self.expand_as::<u32>(row, shape, warps, simd)
        }
    }

    #[inline(always)]
    fn expand_as<T: Lane>(self, row: &mut Row, shape: &Shape, warps: Range<usize>, simd: Simd) {
        simd.run(
            &mut row.view_mut::<[T; WARP]>()[warps.clone()],
            #[inline(always)]
            move |_, out| {
                if let Some(value) = self.constant() {
                    return out.fill([T::truncate(value); WARP]);
                }
                if !shape.has_like_warps {
                    let x = shape.x[warps.clone()].as_flattened();
                    let y = shape.y[warps].as_flattened();
                    for (value, (&x, &y)) in out.as_flattened_mut().iter_mut().zip(x.iter().zip(y))
                    {
                        *value = T::truncate(self.at(x, y));
                    }
                    return;
                }
                let slopes = Self { base: 0, ..self };
                let mut steps = [T::zeroed(); WARP];
                for (step, (&x, &y)) in steps.iter_mut().zip(shape.x[0].iter().zip(&shape.y[0])) {
                    *step = T::truncate(slopes.at(x, y));
                }
                for (out, warp) in out.iter_mut().zip(warps) {
                    let first = self.at(shape.x[warp][0], shape.y[warp][0]);
                    for lane in 0..WARP {
                        out[lane] = T::truncate(first.wrapping_add(steps[lane].into()));
                    }
                    // Or the compiler vectorises across warps, with scatter instructions.
                    compiler_fence(Ordering::SeqCst);
                }
            },
        );
    }
}

impl Exact {
    #[inline(always)]
    fn to_affine(self, area: Rectangle) -> Affine {
        let slopes = Affine {
            base: 0,
            dx: self.dx as u64,
            dy: self.dy as u64,
        };
        Affine {
            base: (self.first as u64).wrapping_sub(slopes.at(area.x, area.y)),
            ..slopes
        }
    }
}

impl Registers<'_> {
    /// Sets the destination if the result is affine, given that no source is varying.
    #[inline(always)]
    pub(crate) fn apply_rule(&mut self, rule: AffineRule, operands: &Operands) -> bool {
        match rule {
            AffineRule::None => false,
            AffineRule::Add => self.derive(operands, |_| AffineRule::Add, rule),
            AffineRule::Compare(..) => self.derive(
                operands,
                |rule| {
                    if let AffineRule::Compare(..) = rule {
                        rule
                    } else {
                        AffineRule::None
                    }
                },
                rule,
            ),
            _ => self.derive(operands, |rule| rule, rule),
        }
    }

    /// `narrow` returns the rule. For the commonest rules it tells the compiler which variant that
    /// is, so that each gets its own short copy of this function.
    #[inline(never)]
    fn derive(
        &mut self,
        operands: &Operands,
        narrow: impl Fn(AffineRule) -> AffineRule,
        rule: AffineRule,
    ) -> bool {
        let [a, b, c, _] = operands.src;
        let Some(form) = narrow(rule).apply(
            self[a].form(),
            self[b].form(),
            || self[c].form(),
            self.bounds,
        ) else {
            return false;
        };
        self.set_affine(operands.dst, form);
        true
    }
}

impl AffineRule {
    #[inline(always)]
    fn apply(
        self,
        a: Affine,
        b: Affine,
        c: impl Fn() -> Affine,
        area: Rectangle,
    ) -> Option<Affine> {
        let exact = inlined(
            #[inline(always)]
            |form: Affine, ty: Type| form.exact(ty.is_wide(), ty.is_signed(), area),
        );
        let shift = |ty: Type| {
            b.constant()
                .map(|amount| amount as u32)
                .filter(|&amount| amount < ty.bits())
        };
        let truth = |holds: bool| Affine::uniform(holds.into());
        match self {
            Self::None => None,
            Self::Add => Some(a.plus(b)),
            Self::Subtract => Some(a.plus(b.times(u64::MAX))),
            Self::Negate => Some(a.times(u64::MAX)),
            Self::Not => Some(a.times(u64::MAX).plus(Affine::uniform(u64::MAX))),
            Self::Multiply => a.product(b),
            Self::MultiplyAdd => Some(a.product(b)?.plus(c())),
            Self::MultiplyWide(ty) | Self::MultiplyWideAdd(ty) => {
                let widened = |constant: u64| ty.integer(constant) as u64;
                let product = match b.constant() {
                    Some(factor) => exact(a, ty)?.to_affine(area).times(widened(factor)),
                    None => exact(b, ty)?.to_affine(area).times(widened(a.constant()?)),
                };
                Some(if self == Self::MultiplyWide(ty) {
                    product
                } else {
                    product.plus(c())
                })
            }
            Self::ShiftLeft(ty) => Some(a.times(1 << shift(ty)?)),
            Self::ShiftRight(ty) => {
                let shift = shift(ty)?;
                quotient(exact(a, ty)?, area, |value| {
                    (value >> shift, value & !(-1 << shift))
                })
            }
            Self::Divide(ty) | Self::Remainder(ty) => {
                let dividend = exact(a, ty).filter(|dividend| dividend.least >= 0)?;
                let divisor = i64::try_from(ty.integer(b.constant()?))
                    .ok()
                    .filter(|&divisor| divisor > 0)?;
                let whole = quotient(dividend, area, |value| (value / divisor, value % divisor))?;
                let is_quotient = matches!(self, Self::Divide(_));
                Some(if is_quotient {
                    whole
                } else {
                    a.plus(whole.times(divisor.wrapping_neg() as u64))
                })
            }
            Self::And(ty) => masked(exact(a, ty)?, b.constant()?, area),
            Self::Or(ty) => {
                let (varying, bits) = if b.constant().is_some() {
                    (a, b)
                } else {
                    (b, a)
                };
                let common = masked(exact(varying, ty)?, bits.constant()?, area)?;
                Some(a.plus(b).plus(common.times(u64::MAX)))
            }
            Self::Extend(ty) => Some(exact(a, ty)?.to_affine(area)),
            Self::Truncate => Some(a),
            Self::Select => Some(if c().constant()? as u32 != 0 { a } else { b }),
            Self::Min(ty) | Self::Max(ty) => {
                let first_is_less = decide(Relation::LessOrEqual, exact(a, ty)?, exact(b, ty)?)?;
                Some(if first_is_less == matches!(self, Self::Min(_)) {
                    a
                } else {
                    b
                })
            }
            Self::Compare(relation, ty) => {
                decide(relation, exact(a, ty)?, exact(b, ty)?).map(truth)
            }
        }
    }
}

/// The outcome of a comparison, if it is the same in every lane.
#[inline(always)]
fn decide(relation: Relation, a: Exact, b: Exact) -> Option<bool> {
    let apart = a.most < b.least || b.most < a.least;
    let (always, never) = match relation {
        Relation::Equal => (false, apart),
        Relation::NotEqual => (apart, false),
        Relation::Less => (a.most < b.least, a.least >= b.most),
        Relation::LessOrEqual => (a.most <= b.least, a.least > b.most),
    };
    (always || never).then_some(always)
}

/// Division rounded down, if it is affine: either every lane agrees, or the slopes divide evenly.
/// `divide` gives a quotient and a remainder.
#[inline(always)]
fn quotient(value: Exact, area: Rectangle, divide: impl Fn(i64) -> (i64, i64)) -> Option<Affine> {
    let least = divide(value.least).0;
    if least == divide(value.most).0 {
        return Some(Affine::uniform(least as u64));
    }
    let ((dx, 0), (dy, 0)) = (divide(value.dx), divide(value.dy)) else {
        return None;
    };
    Some(
        Exact {
            first: divide(value.first).0,
            dx,
            dy,
            ..value
        }
        .to_affine(area),
    )
}

/// `value & mask`, if the mask keeps all of the bits that vary, or none of them.
#[inline(always)]
fn masked(value: Exact, mask: u64, area: Rectangle) -> Option<Affine> {
    let up_to_highest = u64::MAX.unbounded_shr((value.least ^ value.most).leading_zeros());
    let varying = up_to_highest & u64::MAX.unbounded_shl((value.dx | value.dy).trailing_zeros());
    let first = value.first & mask as i64;
    if varying & mask == 0 {
        return Some(Affine::uniform(first as u64));
    }
    (varying & !mask == 0).then(|| Exact { first, ..value }.to_affine(area))
}
