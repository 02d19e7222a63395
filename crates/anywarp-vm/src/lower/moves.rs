//! Moves, packing, and conversions between address spaces.

use super::builder::Builder;
use super::operands::{Fit, Part};
use super::{cluster, memory};
use crate::error::Result;
use crate::ir::{Alu, Op, Regs};
use crate::syntax::Operand;
use crate::types::{Space, Type};

pub(super) fn mov(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(2)?;
    let (count, ty) = memory::vector_type(builder, |_| true)?;
    let to = builder.all_parts(0)?;
    let from = builder.all_parts(1)?;
    let piece = |parts: usize| match ty.bits() as usize / parts.max(1) {
        bits @ (8 | 16 | 32) if count == 1 && ty.is_untyped() && parts.is_power_of_two() => {
            Type::named(&format!("b{bits}"))
        }
        _ => None,
    };
    match (to.len(), from.len(), piece(to.len().max(from.len()))) {
        (1, 1, _) if count == 1 => {
            let value = builder.read_part(&from[0], ty, Fit::Exact)?;
            builder.write(&to[0], ty, Fit::Exact, value)
        }
        lengths if (lengths.0, lengths.1) == (count, count) => {
            // Through copies, since `{a, b}` may be given `{b, a}`.
            let values = builder.read_vector(1, count, ty, Fit::Exact)?;
            let copies: Regs = values
                .iter()
                .map(|&value| builder.code.value(Op::Move, ty, &[value]))
                .collect();
            to.iter()
                .zip(copies)
                .try_for_each(|(part, value)| builder.write(part, ty, Fit::Exact, value))
        }
        (1, parts, Some(piece)) => {
            let pieces = builder.read_vector(1, parts, piece, Fit::Exact)?;
            let value = builder.code.pack(&pieces, piece);
            builder.write(&to[0], ty, Fit::Exact, value)
        }
        (_, 1, Some(piece)) => unpack(builder, &to, piece, ty),
        _ => Err(builder.error("the operands' sizes do not match")),
    }
}

fn unpack<'a>(
    builder: &mut Builder<'_, 'a>,
    to: &[Part<'a>],
    piece: Type,
    whole: Type,
) -> Result<()> {
    let value = builder.source(1, whole)?;
    for (part, index) in to.iter().zip(0..) {
        let shift = index * piece.bits();
        let shifted = if whole.is_wide() {
            let alu = if shift == 0 {
                Alu::Truncate
            } else {
                Alu::ShiftAndTruncate(shift)
            };
            builder.code.compute(alu, piece, &[value])
        } else {
            builder.code.field(value, whole, shift)
        };
        builder.write(part, piece, Fit::Exact, shifted)?;
    }
    Ok(())
}

pub(super) fn cvta(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.arity(2)?;
    let to_space = builder.modifiers.flag("to");
    let space = named_space(builder)?;
    let ty = builder.modifiers.type_among(&[Type::U64])?;
    let (address, space) = match *builder.operand(1)? {
        // A call's parameters are really in local memory.
        Operand::Name(name, offset)
            if space == Space::Param && builder.find_register(name).is_none() =>
        {
            builder.variable_address(name, offset, ty)?
        }
        _ => (builder.source(1, ty)?, space),
    };
    let window = if to_space {
        space.window().wrapping_neg()
    } else {
        space.window()
    };
    let converted = builder.code.add_constant(address, ty, window);
    builder.set_result(ty, converted)
}

pub(super) fn isspacep(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.modifiers.flag("shared::cluster") {
        return cluster::is_cluster_shared(builder);
    }
    let space = named_space(builder)?;
    let address = builder.sources(&[Type::U64])?;
    let result = builder.code.value(Op::IsSpace(space), Type::Pred, &address);
    builder.set_result(Type::Pred, result)
}

fn named_space(builder: &mut Builder<'_, '_>) -> Result<Space> {
    match builder.modifiers.space() {
        Space::Generic => Err(builder.error("needs a state space")),
        space => Ok(space),
    }
}
