//! Integer arithmetic. Narrow values are extended and then use the 32-bit loops.

use super::builder::Builder;
use crate::error::Result;
use crate::ir::{Alu, Reg, Regs};
use crate::types::Type::{self, *};

const INTEGERS: [Type; 6] = [U16, U32, U64, S16, S32, S64];
const INTEGERS_OR_PAIRS: [Type; 8] = [U16, U32, U64, S16, S32, S64, U16x2, S16x2];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Half {
    Low,
    High,
    Wide,
}

impl Half {
    /// This part of the product of two extended values.
    fn of_product(self, ty: Type) -> Alu {
        match (self, ty) {
            (Self::Wide, U32 | S32) => Alu::MultiplyWide(ty),
            (Self::Low | Self::Wide, _) => Alu::Multiply(ty),
            (Self::High, _) => Alu::MultiplyHigh(ty),
        }
    }
}

/// What a multiplication adds to its product: the difference between `mul`, `mad` and `madc`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Addend {
    None,
    Plain,
    WithCarry,
}

/// Reads `count` sources of one type, extended to 32 bits if they are narrower.
pub(super) fn extended_sources(
    builder: &mut Builder<'_, '_>,
    ty: Type,
    count: usize,
) -> Result<Regs> {
    (1..=count)
        .map(|index| {
            builder
                .source(index, ty)
                .map(|value| builder.code.extend(value, ty))
        })
        .collect()
}

pub(super) fn add(builder: &mut Builder<'_, '_>, subtracts: bool, takes_carry: bool) -> Result<()> {
    if takes_carry || builder.modifiers.has_any(&["cc"]) {
        let ty = builder.modifiers.type_among(&[U32, S32, U64, S64])?;
        let sources = builder.sources(&[ty; 2])?;
        return add_with_carry(
            builder,
            ty,
            [sources[0], sources[1]],
            subtracts,
            takes_carry,
        );
    }
    let ty = builder.modifiers.type_among(&INTEGERS_OR_PAIRS)?;
    let alu = match ty {
        U16x2 | S16x2 => Alu::AddHalves(ty, subtracts),
        S32 if subtracts && builder.modifiers.flag("sat") => Alu::SubtractSaturating,
        S32 if builder.modifiers.flag("sat") => Alu::AddSaturating,
        _ if subtracts => Alu::Subtract(ty),
        _ => Alu::Add(ty),
    };
    builder.simple(alu, ty, &[ty; 2])
}

/// A sum that may take in the carry flag and, with `.cc`, sets it. As on hardware, a difference
/// is the sum with the complement, so its flag is set when nothing is borrowed.
fn add_with_carry(
    builder: &mut Builder<'_, '_>,
    ty: Type,
    [a, b]: [Reg; 2],
    subtracts: bool,
    takes_carry: bool,
) -> Result<()> {
    let flag = builder.carry_flag();
    let carry = if takes_carry {
        flag
    } else {
        builder.code.constant(U32, subtracts.into())
    };
    let total = builder
        .code
        .compute(Alu::AddWithCarry(ty, subtracts), ty, &[a, b, carry]);
    if builder.modifiers.flag("cc") {
        let carry = builder
            .code
            .compute(Alu::CarryOut(ty, subtracts), U32, &[a, b, carry]);
        builder.code.assign(flag, carry);
    }
    builder.set_result(ty, total)
}

pub(super) fn multiply(builder: &mut Builder<'_, '_>, addend: Addend) -> Result<()> {
    let half = builder.modifiers.required(&[
        ("lo", Half::Low),
        ("hi", Half::High),
        ("wide", Half::Wide),
    ])?;
    let ty = builder
        .modifiers
        .type_where(|ty| INTEGERS.contains(&ty) && !(half == Half::Wide && ty.is_wide()))?;
    let result = match (half, ty.bits()) {
        (Half::Wide, 16) => U32,
        (Half::Wide, _) => U64,
        _ => ty,
    };
    let has_carry = addend == Addend::WithCarry
        || addend == Addend::Plain && builder.modifiers.has_any(&["cc"]);
    if addend == Addend::Plain && half == Half::Low && !has_carry {
        return builder.simple(Alu::MultiplyAdd(ty), ty, &[ty; 3]);
    }
    builder.arity(if addend == Addend::None { 3 } else { 4 })?;
    let factors = extended_sources(builder, ty, 2)?;
    let product = builder.code.compute(half.of_product(ty), result, &factors);
    if addend == Addend::None {
        return builder.set_result(result, product);
    }
    let takes_carry = addend == Addend::WithCarry;
    let addend = builder.source(3, result)?;
    if has_carry && result.bits() >= 32 {
        return add_with_carry(builder, result, [product, addend], false, takes_carry);
    }
    let saturates = (half, ty) == (Half::High, S32) && builder.modifiers.flag("sat");
    let alu = if saturates {
        Alu::AddSaturating
    } else {
        Alu::Add(result)
    };
    builder.finish(alu, result, &[product, addend])
}

pub(super) fn multiply_24(builder: &mut Builder<'_, '_>, adds: bool) -> Result<()> {
    let high = builder.modifiers.required(&[("lo", false), ("hi", true)])?;
    let ty = builder.modifiers.type_among(&[U32, S32])?;
    let saturates = adds && high && ty == S32 && builder.modifiers.flag("sat");
    builder.simple(
        Alu::Multiply24(ty, high, saturates),
        ty,
        &[ty; 3][..2 + usize::from(adds)],
    )
}

/// `div` or `rem`.
pub(super) fn divide(builder: &mut Builder<'_, '_>, operation: fn(Type) -> Alu) -> Result<()> {
    builder.arity(3)?;
    let ty = builder.modifiers.type_among(&INTEGERS)?;
    let sources = extended_sources(builder, ty, 2)?;
    builder.finish(operation(ty), ty, &sources)
}

pub(super) fn min_max(builder: &mut Builder<'_, '_>, is_max: bool) -> Result<()> {
    builder.arity(3)?;
    let ty = builder.modifiers.type_among(&INTEGERS_OR_PAIRS)?;
    let relu = matches!(ty, S32 | S16x2) && builder.modifiers.flag("relu");
    let alu = match ty {
        _ if relu || matches!(ty, U16x2 | S16x2) => Alu::GeneralMinMax(ty, is_max, relu),
        _ if is_max => Alu::Max(ty),
        _ => Alu::Min(ty),
    };
    let sources = extended_sources(builder, ty, 2)?;
    builder.finish(alu, ty, &sources)
}

pub(super) fn sign(builder: &mut Builder<'_, '_>, is_abs: bool) -> Result<()> {
    builder.arity(2)?;
    let ty = builder.modifiers.type_among(&[S16, S32, S64])?;
    let alu = if is_abs {
        Alu::Absolute(ty)
    } else {
        Alu::Negate(ty)
    };
    let sources = extended_sources(builder, ty, 1)?;
    builder.finish(alu, ty, &sources)
}

pub(super) fn sad(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_among(&INTEGERS)?;
    builder.simple(Alu::AddAbsoluteDifference(ty), ty, &[ty; 3])
}

pub(super) fn dot_product(builder: &mut Builder<'_, '_>, is_two_way: bool) -> Result<()> {
    let high = is_two_way && builder.modifiers.required(&[("lo", false), ("hi", true)])?;
    let a = builder.modifiers.type_among(&[U32, S32])?;
    let b = builder.modifiers.type_among(&[U32, S32])?;
    let alu = if is_two_way {
        Alu::DotProduct2(a, b, high)
    } else {
        Alu::DotProduct4(a, b)
    };
    builder.simple(alu, U32, &[U32; 3])
}
