//! Logic, shifts and bit fields.

use super::builder::Builder;
use super::integer;
use super::operands::Fit;
use crate::error::Result;
use crate::ir::{Alu, Relation};
use crate::types::Type::{self, *};

/// An operation on values of a type.
pub(super) type Typed = fn(Type) -> Alu;

/// The modifiers that combine an instruction's predicate with another.
pub(super) const LOGIC: [(&str, Typed); 3] =
    [("and", Alu::And), ("or", Alu::Or), ("xor", Alu::Xor)];
const LOGIC_TYPES: [Type; 4] = [Pred, B16, B32, B64];
const WRAP_OR_CLAMP: [(&str, bool); 2] = [("clamp", false), ("wrap", true)];

/// `and`, `or` or `xor`.
pub(super) fn logic(builder: &mut Builder<'_, '_>, operation: Typed) -> Result<()> {
    let ty = builder.modifiers.type_among(&LOGIC_TYPES)?;
    builder.simple(operation(ty), ty, &[ty; 2])
}

/// `not` or `cnot`.
pub(super) fn invert(builder: &mut Builder<'_, '_>, operation: Typed) -> Result<()> {
    let ty = builder.modifiers.type_among(&LOGIC_TYPES)?;
    let source = builder.sources(&[ty])?;
    let result = match ty {
        Pred => builder.code.negate_predicate(source[0]),
        _ => builder.code.compute(operation(ty), ty, &source),
    };
    builder.set_result(ty, result)
}

pub(super) fn lop3(builder: &mut Builder<'_, '_>) -> Result<()> {
    let logic = builder.modifiers.choice(&LOGIC[..2]);
    builder.modifiers.type_among(&[B32])?;
    builder.arity(5 + usize::from(logic.is_some()))?;
    let alu = Alu::LookUp(builder.immediate(4)? as u32);
    let sources = integer::extended_sources(builder, B32, 3)?;
    let Some(logic) = logic else {
        return builder.finish(alu, B32, &sources);
    };
    let value = builder.code.compute(alu, B32, &sources);
    let other = builder.source(5, Pred)?;
    let zero = builder.code.constant(B32, 0);
    let is_set = builder
        .code
        .compute(Alu::Compare(Relation::NotEqual, B32), Pred, &[value, zero]);
    let predicate = builder.code.compute(logic(Pred), Pred, &[is_set, other]);
    let destinations = builder.paired_destinations(B32)?;
    destinations
        .iter()
        .zip([value, predicate])
        .try_for_each(|((part, ty), value)| builder.write(part, *ty, Fit::Exact, value))
}

pub(super) fn shift(builder: &mut Builder<'_, '_>, is_left: bool) -> Result<()> {
    let ty = builder.modifiers.type_where(|ty| {
        (16..=64).contains(&ty.bits()) && (ty.is_untyped() || ty.is_integer() && !is_left)
    })?;
    let mut sources = builder.sources(&[ty, U32])?;
    if is_left {
        return builder.finish(Alu::ShiftLeft(ty), ty, &sources);
    }
    sources[0] = builder.code.extend(sources[0], ty);
    builder.finish(Alu::ShiftRight(ty), ty, &sources)
}

pub(super) fn funnel_shift(builder: &mut Builder<'_, '_>) -> Result<()> {
    let is_left = builder.modifiers.required(&[("l", true), ("r", false)])?;
    let wrap = builder.modifiers.required(&WRAP_OR_CLAMP)?;
    builder.modifiers.type_among(&[B32])?;
    builder.simple(Alu::FunnelShift(is_left, wrap), B32, &[B32; 3])
}

pub(super) fn permute(builder: &mut Builder<'_, '_>) -> Result<()> {
    // Each mode is four selectors of the ordinary kind, chosen by two bits.
    let modes: [(&str, [u16; 4]); 6] = [
        ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
        ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
        ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
        ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
        ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
        ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
    ];
    builder.modifiers.type_among(&[B32])?;
    let mut sources = builder.sources(&[B32; 3])?;
    if let Some(selectors) = builder.modifiers.choice(&modes) {
        sources[2] = builder
            .code
            .compute(Alu::ChooseSelector(selectors), B32, &sources[2..]);
    }
    builder.finish(Alu::Permute, B32, &sources)
}

/// `popc` or `clz`.
pub(super) fn count_bits(builder: &mut Builder<'_, '_>, operation: Typed) -> Result<()> {
    let ty = builder.modifiers.type_among(&[B32, B64])?;
    builder.simple(operation(ty), U32, &[ty])
}

pub(super) fn brev(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_among(&[B32, B64])?;
    builder.simple(Alu::ReverseBits(ty), ty, &[ty])
}

pub(super) fn bfind(builder: &mut Builder<'_, '_>) -> Result<()> {
    let as_shift = builder.modifiers.flag("shiftamt");
    let ty = builder.modifiers.type_among(&[U32, S32, U64, S64])?;
    builder.simple(Alu::FindHighestBit(ty, as_shift), U32, &[ty])
}

pub(super) fn fns(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.type_among(&[B32])?;
    builder.simple(Alu::FindNthBit, B32, &[B32; 3])
}

pub(super) fn bfe(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_among(&[U32, S32, U64, S64])?;
    builder.simple(Alu::ExtractField(ty), ty, &[ty, U32, U32])
}

pub(super) fn bfi(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_among(&[B32, B64])?;
    builder.simple(Alu::InsertField, ty, &[ty, ty, U32, U32])
}

pub(super) fn szext(builder: &mut Builder<'_, '_>) -> Result<()> {
    let wrap = builder.modifiers.required(&WRAP_OR_CLAMP)?;
    let ty = builder.modifiers.type_among(&[U32, S32])?;
    builder.simple(Alu::ExtendField(ty, wrap), ty, &[ty, U32])
}

pub(super) fn bmsk(builder: &mut Builder<'_, '_>) -> Result<()> {
    let wrap = builder.modifiers.required(&WRAP_OR_CLAMP)?;
    builder.modifiers.type_among(&[B32])?;
    builder.simple(Alu::FieldMask(wrap), B32, &[B32; 2])
}
