//! Floating-point arithmetic.
//!
//! The usual modes become operations that the host has, and every other becomes `SoftFloat`.

use super::builder::Builder;
use crate::error::Result;
use crate::ir::{Alu, Approximation, Arithmetic, FloatClass, FloatMode, MinMaxMode, Reg, Regs};
use crate::num::{Format, Rounding, each_part};
use crate::types::Type::{self, *};

pub(super) const FLOATS: [Type; 6] = [F32, F64, F16, F16x2, Bf16, Bf16x2];

pub(super) fn arithmetic(builder: &mut Builder<'_, '_>, operation: Arithmetic) -> Result<()> {
    use Arithmetic::{Divide, Fused, Reciprocal, Root};
    let is_division = matches!(operation, Divide | Reciprocal | Root);
    let ty = builder
        .modifiers
        .type_among(if is_division { &FLOATS[..2] } else { &FLOATS })?;
    let narrow = narrow_sources(builder, operation, ty)?;
    // The correctly rounded result is within the error that `.approx` and `.full` allow.
    let is_approximate =
        is_division && (builder.modifiers.flag("approx") || builder.modifiers.flag("full"));
    let rounding = if is_approximate {
        None
    } else {
        builder.modifiers.rounding()
    }
    .unwrap_or(Rounding::Nearest);
    let flush = (ty != F64 || is_approximate) && narrow.is_none() && builder.modifiers.flag("ftz");
    let saturate = ty != F64 && !is_division && builder.modifiers.flag("sat");
    let relu = operation == Fused && !matches!(ty, F32 | F64) && builder.modifiers.flag("relu");
    let arity = match operation {
        Reciprocal | Root => 1,
        Fused => 3,
        _ => 2,
    };
    let mut types = [ty; 3];
    types[..arity - 1].fill(narrow.unwrap_or(ty));
    let mut sources = builder.sources(&types[..arity])?;
    if let Some(narrow) = narrow {
        for source in &mut sources[..arity - 1] {
            *source = builder
                .code
                .compute(Alu::WidenFloat(narrow), F32, &[*source]);
        }
    }
    if (operation, ty) == (Divide, F32) && builder.modifiers.instruction().contains(".approx") {
        sources[1] = builder
            .code
            .compute(Alu::OverflowDivisor, F32, &sources[1..]);
    }
    let on_host = match (ty, rounding, flush) {
        (F32, Rounding::Nearest, _) | (F64, Rounding::Nearest, false) => {
            Alu::Float(operation, ty, flush)
        }
        (F32, ..) | (F64, _, false) => {
            let operation = match operation {
                Divide | Root => operation,
                Reciprocal => {
                    sources.insert(0, builder.code.constant(ty, Format::of(ty).one()));
                    Divide
                }
                _ => {
                    sources = as_fused(builder, operation, ty, rounding, &sources);
                    Fused
                }
            };
            Alu::Directed(operation, ty, rounding, flush)
        }
        (F16 | F16x2 | Bf16 | Bf16x2, Rounding::Nearest, false) if !saturate && !relu => {
            let sources = as_fused(builder, operation, ty, rounding, &sources);
            let shifts = (0..ty.bits()).step_by(16);
            let parts: Regs = shifts
                .map(|shift| {
                    builder
                        .code
                        .compute(Alu::FusedHalves(ty, shift), U32, &sources)
                })
                .collect();
            let result = builder.code.pack(&parts, B16);
            return builder.set_result(ty, result);
        }
        _ => {
            let mode = FloatMode {
                ty,
                rounding,
                flush,
                saturate,
                relu,
            };
            return builder.finish(Alu::SoftFloat(operation, mode), ty, &sources);
        }
    };
    let result = builder.code.compute(on_host, ty, &sources);
    let result = if saturate {
        builder.code.compute(Alu::Saturate, F32, &[result])
    } else {
        result
    };
    builder.set_result(ty, result)
}

/// In a mixed-precision form, such as `add.f32.f16`, the type of every source but the last.
fn narrow_sources(
    builder: &mut Builder<'_, '_>,
    operation: Arithmetic,
    ty: Type,
) -> Result<Option<Type>> {
    let may_mix = matches!(operation, Arithmetic::Add | Arithmetic::Subtract)
        || builder.modifiers.opcode() == "fma";
    if ty != F32 || !may_mix {
        return Ok(None);
    }
    let narrow = builder.modifiers.choice(&[("f16", F16), ("bf16", Bf16)]);
    let sm = builder.globals.sm;
    if narrow.is_some() && sm < 100 {
        return Err(builder.error(format!("needs `.target sm_100` or higher, not sm_{sm}")));
    }
    Ok(narrow)
}

/// The sources of a fused multiply-add that gives exactly this sum or product.
fn as_fused(
    builder: &mut Builder<'_, '_>,
    operation: Arithmetic,
    ty: Type,
    rounding: Rounding,
    sources: &[Reg],
) -> Regs {
    let mut constant = |bits: fn(Format) -> u64| {
        builder
            .code
            .constant(ty, each_part(ty, [0; 3], |format, _| bits(format)))
    };
    Regs::from_slice(&match operation {
        Arithmetic::Add => [sources[1], constant(Format::one), sources[0]],
        Arithmetic::Subtract => [
            sources[1],
            constant(|format| format.one() | format.sign()),
            sources[0],
        ],
        // Add the zero that leaves the sign of any other zero alone.
        Arithmetic::Multiply if rounding == Rounding::Down => {
            [sources[0], sources[1], constant(|_| 0)]
        }
        Arithmetic::Multiply => [sources[0], sources[1], constant(Format::sign)],
        _ => [sources[0], sources[1], sources[2]],
    })
}

pub(super) fn min_max(builder: &mut Builder<'_, '_>, is_max: bool) -> Result<()> {
    let ty = builder.modifiers.type_among(&FLOATS)?;
    let count = if ty == F32 && builder.operands.len() == 4 {
        3
    } else {
        2
    };
    let mode = MinMaxMode {
        ty,
        is_max,
        flush: ty != F64 && builder.modifiers.flag("ftz"),
        keeps_nan: builder.modifiers.flag("NaN"),
        xor_sign: builder.modifiers.flag("xorsign"),
        absolute: builder.modifiers.flag("abs"),
        count,
    };
    builder.simple(Alu::FloatMinMax(mode), ty, &[ty; 3][..count])
}

pub(super) fn sign(builder: &mut Builder<'_, '_>, is_abs: bool) -> Result<()> {
    let ty = builder.modifiers.type_among(&FLOATS)?;
    let flush = ty != F64 && builder.modifiers.flag("ftz");
    builder.simple(Alu::FloatSign(ty, is_abs, flush), ty, &[ty])
}

pub(super) fn copysign(builder: &mut Builder<'_, '_>) -> Result<()> {
    let ty = builder.modifiers.type_among(&[F32, F64])?;
    builder.simple(Alu::CopySign(ty), ty, &[ty; 2])
}

pub(super) fn testp(builder: &mut Builder<'_, '_>) -> Result<()> {
    let class = builder.modifiers.required(&[
        ("finite", FloatClass::Finite),
        ("infinite", FloatClass::Infinite),
        ("number", FloatClass::Number),
        ("notanumber", FloatClass::NotANumber),
        ("normal", FloatClass::Normal),
        ("subnormal", FloatClass::Subnormal),
    ])?;
    let ty = builder.modifiers.type_among(&[F32, F64])?;
    builder.simple(Alu::TestFloat(class, ty), Pred, &[ty])
}

pub(super) fn approximate(builder: &mut Builder<'_, '_>, function: Approximation) -> Result<()> {
    use Approximation::{Exp2, ReciprocalRoot, Tanh};
    let types: &[Type] = match function {
        ReciprocalRoot => &[F32, F64],
        Exp2 | Tanh => &[F32, F16, F16x2, Bf16, Bf16x2],
        _ => &[F32],
    };
    builder.modifiers.hints(&["approx"]);
    let ty = builder.modifiers.type_among(types)?;
    let flush = builder.modifiers.flag("ftz");
    if ty != F32 || matches!(function, ReciprocalRoot | Exp2) {
        return builder.simple(Alu::Approximate(function, ty, flush), ty, &[ty]);
    }
    // The others are subnormal only where their argument is, so flushing that is enough.
    let source = builder.sources(&[F32])?[0];
    let source = builder.code.flushed(source, flush);
    builder.finish(Alu::Approximate(function, F32, false), F32, &[source])
}
