//! `cvt`, between any two numeric types.

use super::builder::Builder;
use super::operands::{Fit, Part};
use crate::error::Result;
use crate::ir::{Alu, Conversion, Reg};
use crate::num::Rounding;
use crate::num::fast::Small;
use crate::types::Type::{self, *};

const TO_WHOLE: [(&str, Rounding); 4] = [
    ("rni", Rounding::Nearest),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

fn is_pair(ty: Type) -> bool {
    matches!(ty, F16x2 | Bf16x2 | E4m3x2 | E5m2x2)
}

pub(super) fn cvt(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.modifiers.flag("pack") {
        return cvt_pack(builder);
    }
    let to = builder
        .modifiers
        .type_where(|ty| ty.is_integer() || ty.is_float())?;
    let from = builder
        .modifiers
        .type_where(|ty| ty.is_integer() || ty.is_float())?;
    let result = if to.is_integer() && from.is_integer() {
        convert_integer(builder, to, from)?
    } else {
        convert_float(builder, to, from)?
    };
    builder.write(
        &Part::Operand(builder.operand(0)?.clone()),
        to,
        Fit::OrWider,
        result,
    )
}

fn convert_integer(builder: &mut Builder<'_, '_>, to: Type, from: Type) -> Result<Reg> {
    builder.arity(2)?;
    let mut value = builder.read_operand(builder.operand(1)?, from, Fit::OrWider)?;
    if builder.modifiers.flag("sat") {
        return Ok(builder
            .code
            .compute(Alu::SaturateInteger(to, from), to, &[value]));
    }
    if to.bits() > from.bits() {
        value = builder.code.extend(value, from);
    }
    value = builder.code.resize(value, to.is_wide(), from.is_signed());
    let destination = builder.destination(
        &Part::Operand(builder.operand(0)?.clone()),
        to,
        Fit::OrWider,
    )?;
    let has_spare_bits = destination.is_some_and(|place| place.ty.bits() > to.bits());
    Ok(if has_spare_bits {
        builder.code.extend(value, to)
    } else {
        value
    })
}

fn convert_float(builder: &mut Builder<'_, '_>, to: Type, from: Type) -> Result<Reg> {
    let whole = if from.is_float() {
        builder.modifiers.choice(&TO_WHOLE)
    } else {
        None
    };
    let rounding = match whole {
        None if to.is_integer() => {
            return Err(builder.error("needs one of .rni, .rzi, .rmi, .rpi"));
        }
        None if to == Tf32 && builder.modifiers.flag("rna") => Some(Rounding::NearestAway),
        None => builder.modifiers.rounding(),
        whole => whole,
    };
    let conversion = Conversion {
        to,
        from,
        rounding: rounding.unwrap_or(Rounding::Nearest),
        whole: whole.is_some(),
        flush: builder.modifiers.flag("ftz"),
        saturate: builder.modifiers.flag("sat"),
        relu: to.is_float() && builder.modifiers.flag("relu"),
        finite: to.is_float() && builder.modifiers.flag("satfinite"),
    };
    let takes_two = is_pair(to) && from == F32;
    builder.arity(2 + usize::from(takes_two))?;
    let first = builder.read_operand(builder.operand(1)?, from, Fit::OrWider)?;
    let parts = match (is_pair(to), is_pair(from)) {
        (false, false) => return Ok(convert_one(builder, conversion, first)),
        (true, true) => [first, builder.code.field(first, U32, from.bits() / 2)],
        _ if takes_two => [builder.source(2, from)?, first],
        _ => return Err(builder.error(format!("cannot convert {from} to {to}"))),
    };
    let parts = parts.map(|part| convert_one(builder, conversion, part));
    let packed = builder
        .code
        .pack(&parts, if to.bits() == 16 { B8 } else { B16 });
    Ok(builder.code.extend(packed, to))
}

fn convert_one(builder: &mut Builder<'_, '_>, conversion: Conversion, value: Reg) -> Reg {
    let Conversion {
        to, from, flush, ..
    } = conversion;
    if Small::of(from).is_some() && Small::of(to).is_some() && !conversion.whole {
        // An `f32` holds any small format exactly.
        let single = Conversion {
            to: F32,
            flush: false,
            saturate: false,
            relu: false,
            finite: false,
            ..conversion
        };
        let value = convert_one(builder, single, value);
        return convert_one(
            builder,
            Conversion {
                from: F32,
                ..conversion
            },
            value,
        );
    }
    let Some(alu) = on_host(conversion) else {
        return builder
            .code
            .compute(Alu::SoftConvert(conversion), to, &[value]);
    };
    let value = if from.is_integer() {
        builder.code.extend(value, from)
    } else {
        builder.code.flushed(value, flush && from == F32)
    };
    let result = match alu {
        Alu::CopySingle if conversion.saturate => value,
        alu => builder.code.compute(alu, to, &[value]),
    };
    let result = builder
        .code
        .flushed(result, flush && to == F32 && from != F32);
    if conversion.saturate && to == F32 {
        builder.code.compute(Alu::Saturate, F32, &[result])
    } else {
        result
    }
}

/// Saturates two integers and packs them below what is left of a third.
fn cvt_pack(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.required(&[("sat", ())])?;
    let widths = [
        ("u16", (16, false)),
        ("s16", (16, true)),
        ("u8", (8, false)),
        ("s8", (8, true)),
        ("u4", (4, false)),
        ("s4", (4, true)),
        ("u2", (2, false)),
        ("s2", (2, true)),
    ];
    let (bits, signed) = builder.modifiers.required(&widths)?;
    builder.modifiers.type_among(&[S32])?;
    if bits < 16 {
        builder.modifiers.type_among(&[B32])?;
    }
    builder.simple(
        Alu::PackSaturated(bits, signed),
        U32,
        &[S32; 3][..2 + usize::from(bits < 16)],
    )
}

/// The operation for a usual conversion, before `.ftz` and `.sat`.
fn on_host(conversion: Conversion) -> Option<Alu> {
    let Conversion {
        to,
        from,
        rounding,
        whole,
        flush,
        saturate,
        relu,
        finite,
    } = conversion;
    if relu || finite && Small::of(to).is_none() || saturate && to.is_float() && to != F32 {
        return None;
    }
    let is_narrow_integer = |ty: Type| ty.is_integer() && !ty.is_wide();
    Some(match (to, from) {
        (F32, F32) if whole => Alu::RoundSingle(rounding),
        (F64, F64) if whole => Alu::RoundDouble(rounding),
        (_, F32) if is_narrow_integer(to) => Alu::SingleToInteger(to, rounding),
        (_, F64) if is_narrow_integer(to) => Alu::DoubleToInteger(to, rounding),
        _ if whole => return None,
        (F32, F32) if flush => Alu::CanonicalSingle,
        (F32, F32) => Alu::CopySingle,
        (F64, F32) => Alu::SingleToDouble,
        (F32, _) if Small::of(from).is_some() => Alu::WidenFloat(from),
        (F32, Bf16) if flush => return None,
        (F32, Bf16) => Alu::WidenFloat(from),
        (F64, S32 | U32) => Alu::IntegerToDouble(from),
        (Tf32, F32) if rounding == Rounding::NearestAway => Alu::SingleToTf32,
        (F32, _) if rounding != Rounding::Nearest && (from == F64 || is_narrow_integer(from)) => {
            Alu::DirectedToSingle(from, rounding)
        }
        _ if rounding != Rounding::Nearest => return None,
        (F32, F64) => Alu::DoubleToSingle,
        (F32, _) if is_narrow_integer(from) => Alu::IntegerToSingle(from),
        (_, F32) if Small::of(to).is_some() || matches!(to, Bf16 | Bf16x2) => {
            Alu::NarrowFloat(to, finite)
        }
        _ => return None,
    })
}
