//! Integer arithmetic. Narrow values are extended and then use the 32-bit loops.

use super::builder::Builder;
use crate::error::Result;
use crate::exec::{Compute, Rule, binary, per_lane, ternary, unary};
use crate::ir::{Reg, Regs};
use crate::num::fast;
use crate::types::Type::{self, *};

/// Evaluates `$body` with `$T` as the Rust type of the lanes that hold an integer type.
macro_rules! with_lane_type {
    ($ty:expr, |$T:ident| $body:expr) => {
        match ($ty.is_wide(), $ty.is_signed()) {
            (false, false) => {
                type $T = u32;
                $body
            }
            (false, true) => {
                type $T = i32;
                $body
            }
            (true, false) => {
                type $T = u64;
                $body
            }
            (true, true) => {
                type $T = i64;
                $body
            }
        }
    };
}

/// The same, for operations that ignore the sign.
macro_rules! with_unsigned_type {
    ($ty:expr, |$T:ident| $body:expr) => {
        if $ty.is_wide() {
            type $T = u64;
            $body
        } else {
            type $T = u32;
            $body
        }
    };
}

pub(super) use {with_lane_type, with_unsigned_type};

const INTEGERS: [Type; 6] = [U16, U32, U64, S16, S32, S64];
const INTEGERS_OR_PAIRS: [Type; 8] = [U16, U32, U64, S16, S32, S64, U16x2, S16x2];

/// The 32-bit or 64-bit type that an extended value has.
pub(super) fn lane_type(ty: Type) -> Type {
    [[U32, S32], [U64, S64]][usize::from(ty.is_wide())][usize::from(ty.is_signed())]
}

fn sum(ty: Type) -> Compute {
    with_unsigned_type!(ty, |T| binary(Rule::Add, T::wrapping_add))
}

/// Applies an operation to both 16-bit halves.
fn on_pairs(ty: Type, operation: impl Fn(i128, i128) -> i128 + Send + Sync + 'static) -> Compute {
    let half = if ty.is_signed() { S16 } else { U16 };
    per_lane(move |[a, b, ..]| {
        let part = |shift| {
            u64::from(operation(half.integer(a >> shift), half.integer(b >> shift)) as u16) << shift
        };
        part(0) | part(16)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Half {
    Low,
    High,
    Wide,
}

impl Builder<'_, '_> {
    /// Reads `count` sources of one type, extended to 32 bits if they are narrower.
    pub(super) fn extended_sources(&mut self, ty: Type, count: usize) -> Result<Regs> {
        (1..=count)
            .map(|index| self.source(index, ty).map(|value| self.extend(value, ty)))
            .collect()
    }

    pub(super) fn add_constant(&mut self, value: Reg, ty: Type, constant: u64) -> Reg {
        match self.slot(value).constant {
            _ if constant == 0 => value,
            Some(value) => self.constant(ty, value.wrapping_add(constant)),
            None => {
                let constant = self.constant(ty, constant);
                self.compute(sum(ty), ty, &[value, constant])
            }
        }
    }

    pub(super) fn add(&mut self, opcode: &str) -> Result<()> {
        let (subtracts, takes_carry) = (opcode.starts_with("sub"), opcode.ends_with('c'));
        let sign = if subtracts { -1 } else { 1 };
        if takes_carry || self.modifiers.contains(&"cc") {
            let ty = self.type_among(&[U32, S32, U64, S64])?;
            let sources = self.sources(&[ty; 2])?;
            return self.add_with_carry(ty, [sources[0], sources[1]], subtracts, takes_carry);
        }
        let ty = self.type_among(&INTEGERS_OR_PAIRS)?;
        let compute = match ty {
            U16x2 | S16x2 => on_pairs(ty, move |a, b| a + sign * b),
            S32 if self.flag("sat") => per_lane(move |[a, b, ..]| {
                S32.saturate(S32.integer(a) + sign * S32.integer(b)) as u64
            }),
            _ if subtracts => with_unsigned_type!(ty, |T| binary(Rule::Subtract, T::wrapping_sub)),
            _ => sum(ty),
        };
        self.simple(compute, ty, &[ty; 2])
    }

    /// A sum that may take in the carry flag and, with `.cc`, sets it. As on hardware, a difference
    /// is the sum with the complement, so its flag is set when nothing is borrowed.
    fn add_with_carry(
        &mut self,
        ty: Type,
        [a, b]: [Reg; 2],
        subtracts: bool,
        takes_carry: bool,
    ) -> Result<()> {
        let flag = self.carry.unwrap_or_else(|| self.temporary(U32));
        self.carry = Some(flag);
        let carry = if takes_carry {
            flag
        } else {
            self.constant(U32, subtracts.into())
        };
        let (total, carries) = with_unsigned_type!(ty, |T| {
            let complement = if subtracts { T::MAX } else { 0 };
            let add = move |a: T, b: T, carry: bool| a.carrying_add(b ^ complement, carry);
            (
                ternary(Rule::None, move |a, b, carry| add(a, b, carry).0),
                ternary(Rule::None, move |a, b, carry| add(a, b, carry).1),
            )
        });
        let total = self.compute(total, ty, &[a, b, carry]);
        if self.flag("cc") {
            let carry = self.compute(carries, U32, &[a, b, carry]);
            self.assign(flag, carry);
        }
        self.set_result(ty, total)
    }

    pub(super) fn multiply(&mut self, opcode: &str) -> Result<()> {
        let half = self.required(&[("lo", Half::Low), ("hi", Half::High), ("wide", Half::Wide)])?;
        let ty =
            self.type_where(|ty| INTEGERS.contains(&ty) && !(half == Half::Wide && ty.is_wide()))?;
        let result = match (half, ty.bits()) {
            (Half::Wide, 16) => U32,
            (Half::Wide, _) => U64,
            _ => ty,
        };
        let has_carry = opcode == "madc" || opcode == "mad" && self.modifiers.contains(&"cc");
        if opcode == "mad" && half == Half::Low && !has_carry {
            return self.simple(low_multiply_add(ty), ty, &[ty; 3]);
        }
        self.arity(if opcode == "mul" { 3 } else { 4 })?;
        let factors = self.extended_sources(ty, 2)?;
        let product = self.compute(product(half, ty), result, &factors);
        if opcode == "mul" {
            return self.set_result(result, product);
        }
        let addend = self.source(3, result)?;
        if has_carry && result.bits() >= 32 {
            return self.add_with_carry(result, [product, addend], false, opcode == "madc");
        }
        let saturates = (half, ty) == (Half::High, S32) && self.flag("sat");
        let compute = if saturates {
            binary(Rule::None, i32::saturating_add)
        } else {
            sum(result)
        };
        self.finish(compute, result, &[product, addend])
    }

    pub(super) fn multiply_24(&mut self, adds: bool) -> Result<()> {
        let shift = self.required(&[("lo", 0), ("hi", 16)])?;
        let ty = self.type_among(&[U32, S32])?;
        let saturates = adds && shift == 16 && ty == S32 && self.flag("sat");
        let compute = per_lane(move |[a, b, c, _]| {
            let product = ((ty.integer(a << 8) >> 8) * (ty.integer(b << 8) >> 8)) >> shift;
            let total = ty.integer(product as u64) + ty.integer(c);
            (if saturates { ty.saturate(total) } else { total }) as u64
        });
        self.simple(compute, ty, &[ty; 3][..2 + usize::from(adds)])
    }

    /// PTX leaves a zero divisor to the machine; an H100 gives all ones, for `rem` too.
    pub(super) fn divide(&mut self, remainder: bool) -> Result<()> {
        self.arity(3)?;
        let ty = self.type_among(&INTEGERS)?;
        let lanes = lane_type(ty);
        // A double holds any 32-bit quotient closely enough to truncate, and its division vectorises.
        let quotient = |a: f64, b: f64| fast::low_bits((a / b).trunc());
        let result = move |a: u32, b: u32, quotient: u32| match b {
            0 => u32::MAX,
            _ if remainder => a.wrapping_sub(quotient.wrapping_mul(b)),
            _ => quotient,
        };
        let rule = if remainder {
            Rule::Remainder(lanes)
        } else {
            Rule::Divide(lanes)
        };
        let compute = match (lanes, remainder) {
            (U32, _) => binary(rule, move |a: u32, b: u32| {
                result(a, b, quotient(a.into(), b.into()))
            }),
            (S32, _) => binary(rule, move |a: i32, b: i32| {
                result(a as u32, b as u32, quotient(a.into(), b.into()))
            }),
            (_, false) => per_lane(move |[a, b, ..]| {
                if b == 0 {
                    u64::MAX
                } else {
                    (ty.integer(a) / ty.integer(b)) as u64
                }
            }),
            (_, true) => per_lane(move |[a, b, ..]| {
                if b == 0 {
                    u64::MAX
                } else {
                    (ty.integer(a) % ty.integer(b)) as u64
                }
            }),
        };
        let sources = self.extended_sources(ty, 2)?;
        self.finish(compute, ty, &sources)
    }

    pub(super) fn min_max(&mut self, is_max: bool) -> Result<()> {
        self.arity(3)?;
        let ty = self.type_among(&INTEGERS_OR_PAIRS)?;
        let floor = if matches!(ty, S32 | S16x2) && self.flag("relu") {
            0
        } else {
            i128::MIN
        };
        let pick = move |a: i128, b: i128| floor.max(if is_max { a.max(b) } else { a.min(b) });
        let compute = match ty {
            U16x2 | S16x2 => on_pairs(ty, pick),
            _ if floor == 0 => {
                per_lane(move |[a, b, ..]| pick(ty.integer(a), ty.integer(b)) as u64)
            }
            _ if is_max => with_lane_type!(ty, |T| binary(Rule::Max(lane_type(ty)), T::max)),
            _ => with_lane_type!(ty, |T| binary(Rule::Min(lane_type(ty)), T::min)),
        };
        let sources = self.extended_sources(ty, 2)?;
        self.finish(compute, ty, &sources)
    }

    pub(super) fn sign(&mut self, is_abs: bool) -> Result<()> {
        self.arity(2)?;
        let ty = self.type_among(&[S16, S32, S64])?;
        let compute = match (is_abs, ty) {
            (true, S64) => unary(Rule::None, i64::wrapping_abs),
            (true, _) => unary(Rule::None, i32::wrapping_abs),
            (false, _) => with_unsigned_type!(ty, |T| unary(Rule::Negate, T::wrapping_neg)),
        };
        let sources = self.extended_sources(ty, 1)?;
        self.finish(compute, ty, &sources)
    }

    pub(super) fn sad(&mut self) -> Result<()> {
        let ty = self.type_among(&INTEGERS)?;
        let compute = per_lane(move |[a, b, c, _]| {
            c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64)
        });
        self.simple(compute, ty, &[ty; 3])
    }

    pub(super) fn dot_product(&mut self, is_two_way: bool) -> Result<()> {
        let first_byte = if is_two_way {
            self.required(&[("lo", 0), ("hi", 2)])?
        } else {
            0
        };
        let signed = [
            self.type_among(&[U32, S32])? == S32,
            self.type_among(&[U32, S32])? == S32,
        ];
        // The field of `bits` at `index`, extended by its sign if asked.
        let field = |word: u32, index: u32, bits: u32, signed: bool| {
            let top = word << (32 - bits * (index + 1));
            if signed {
                (top as i32 >> (32 - bits)) as u32
            } else {
                top >> (32 - bits)
            }
        };
        let dot = move |terms: u32, a: u32, b: u32, c: u32| {
            let term = |index| {
                field(a, index, 32 / terms, signed[0]).wrapping_mul(field(
                    b,
                    first_byte + index,
                    8,
                    signed[1],
                ))
            };
            (0..terms).map(term).fold(c, u32::wrapping_add)
        };
        let compute = if is_two_way {
            per_lane(move |[a, b, c, _]| dot(2, a as u32, b as u32, c as u32).into())
        } else {
            ternary(Rule::None, move |a, b, c| dot(4, a, b, c))
        };
        self.simple(compute, U32, &[U32; 3])
    }
}

fn low_multiply_add(ty: Type) -> Compute {
    with_unsigned_type!(ty, |T| ternary(Rule::MultiplyAdd, |a: T, b: T, c: T| a
        .wrapping_mul(b)
        .wrapping_add(c)))
}

/// The instruction that adds a third source to a product of this kind, if there is one.
pub(super) fn multiply_add(product: Rule, wide: bool) -> Option<Compute> {
    Some(match product {
        Rule::Multiply => low_multiply_add(if wide { U64 } else { U32 }),
        Rule::MultiplyWide(U32) => ternary(Rule::MultiplyWideAdd(U32), |a: u32, b: u32, c: u64| {
            c.wrapping_add(u64::from(a) * u64::from(b))
        }),
        Rule::MultiplyWide(_) => ternary(Rule::MultiplyWideAdd(S32), |a: i32, b: i32, c: i64| {
            c.wrapping_add(i64::from(a) * i64::from(b))
        }),
        _ => return None,
    })
}

/// Part of the product of two extended values.
fn product(half: Half, ty: Type) -> Compute {
    match (half, ty) {
        (Half::Wide, U32) => binary(Rule::MultiplyWide(U32), |a: u32, b: u32| {
            u64::from(a) * u64::from(b)
        }),
        (Half::Wide, S32) => binary(Rule::MultiplyWide(S32), |a: i32, b: i32| {
            i64::from(a) * i64::from(b)
        }),
        (Half::Low | Half::Wide, _) => {
            with_unsigned_type!(ty, |T| binary(Rule::Multiply, T::wrapping_mul))
        }
        (Half::High, U32) => binary(Rule::None, |a: u32, b: u32| {
            ((u64::from(a) * u64::from(b)) >> 32) as u32
        }),
        (Half::High, S32) => binary(Rule::None, |a: i32, b: i32| {
            ((i64::from(a) * i64::from(b)) >> 32) as i32
        }),
        (Half::High, U64) => binary(Rule::None, |a: u64, b: u64| a.carrying_mul(b, 0).1),
        (Half::High, S64) => {
            per_lane(|[a, b, ..]| ((S64.integer(a) * S64.integer(b)) >> 64) as u64)
        }
        (Half::High, _) => binary(Rule::None, |a: u32, b: u32| a.wrapping_mul(b) >> 16),
    }
}
