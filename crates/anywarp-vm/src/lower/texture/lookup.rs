//! `tex` and `tld4`.

use super::{GEOMETRIES, Geometry, Target, for_each_texel_size, read_padded, zeroed};
use crate::error::Result;
use crate::ir::{Alu, Conversion, Lookup, Op, Reg, TextureOp};
use crate::lower::builder::Builder;
use crate::lower::emitter::Emitter;
use crate::lower::operands::{Fit, Part};
use crate::num::Rounding;
use crate::syntax::Operand;
use crate::types::Type::{self, *};

/// How a lookup chooses its mipmap level.
#[derive(Clone, Copy)]
enum Mipmap {
    Base,
    Level,
    Gradients,
}

pub(in crate::lower) fn tex(builder: &mut Builder<'_, '_>) -> Result<()> {
    let mipmap = builder.modifiers.choice(&[
        ("base", Mipmap::Base),
        ("level", Mipmap::Level),
        ("grad", Mipmap::Gradients),
    ]);
    lower(builder, mipmap.unwrap_or(Mipmap::Base), None)
}

pub(in crate::lower) fn tld4(builder: &mut Builder<'_, '_>) -> Result<()> {
    let channels = [("r", 0), ("g", 1), ("b", 2), ("a", 3)];
    let channel = builder.modifiers.required(&channels)?;
    lower(builder, Mipmap::Base, Some(channel))
}

fn lower(builder: &mut Builder<'_, '_>, mipmap: Mipmap, gathers: Option<u8>) -> Result<()> {
    let geometry = builder.modifiers.required(&GEOMETRIES)?;
    let result = match gathers {
        Some(_) => builder.modifiers.type_among(&[U32, S32, F32])?,
        None => builder.modifiers.type_among(&[U32, S32, F32, F16, F16x2])?,
    };
    let vector = if result == F16x2 { "v2" } else { "v4" };
    builder.modifiers.required(&[(vector, ())])?;
    let coordinate = builder.modifiers.type_among(&[S32, F32])?;
    let lookup = Lookup {
        has_integer_coordinates: coordinate == S32,
        gives_halves: matches!(result, F16 | F16x2),
        has_level: !matches!(mipmap, Mipmap::Base),
        gathers,
    };
    let target = Target::read(builder, 1, geometry, coordinate)?;
    let zero = builder.code.constant(U32, 0);
    let (level, operands) = match mipmap {
        Mipmap::Base => (zero, 2),
        Mipmap::Level => (explicit_level(builder, coordinate)?, 3),
        Mipmap::Gradients => (level_from_gradients(builder, &target, geometry)?, 4),
    };
    let offsets = match &builder.operands[operands..] {
        [] => [zero; 4],
        [offsets @ Operand::Vector(_)] => read_padded(builder, offsets, geometry.axes, |_| S32)?,
        _ => {
            let message = "comparisons with depth textures are not supported";
            return Err(builder.error(message).unsupported());
        }
    };
    let sums = emit_taps(&mut builder.code, lookup, &target, &offsets[..3], level);
    let channels = sums.map(|sum| builder.code.resize(sum, false, false));
    write_results(builder, result, &channels)
}

/// The level of detail as a float. It is given in the type of the coordinates.
fn explicit_level(builder: &mut Builder<'_, '_>, ty: Type) -> Result<Reg> {
    let level = builder.source(2, ty)?;
    if ty == F32 {
        return Ok(level);
    }
    let conversion = Conversion {
        to: F32,
        from: S32,
        rounding: Rounding::Nearest,
        whole: false,
        flush: false,
        saturate: false,
        relu: false,
        finite: false,
    };
    Ok(builder
        .code
        .compute(Alu::SoftConvert(conversion), F32, &[level]))
}

fn level_from_gradients(
    builder: &mut Builder<'_, '_>,
    target: &Target,
    geometry: Geometry,
) -> Result<Reg> {
    let mut sources = vec![target.handle];
    sources.extend(target.coordinates);
    for index in [2, 3] {
        let gradient = read_padded(builder, builder.operand(index)?, geometry.axes, |_| F32)?;
        sources.extend(&gradient[..3]);
    }
    let step = Op::Texture(TextureOp::LevelOfDetail);
    Ok(builder.code.value(step, F32, &sources))
}

/// Emits the loop over a lookup's taps, and returns its sums.
fn emit_taps(
    code: &mut Emitter,
    lookup: Lookup,
    target: &Target,
    offsets: &[Reg],
    level: Reg,
) -> [Reg; 4] {
    let [tap] = zeroed(code, U32);
    let sums: [Reg; 4] = zeroed(code, B64);
    let next = code.new_label();
    let done = code.new_label();
    code.place(next);

    let results = [U64, U32, F32, Pred].map(|ty| code.temporary(ty));
    let [address, size_class, weight, has_next] = results;
    let first = [target.handle, tap, target.layer];
    let sources = [&first, &target.coordinates, offsets, &[level]].concat();
    code.emit(Op::Texture(TextureOp::Tap(lookup)), &results, &sources);

    let words: [Reg; 4] = zeroed(code, B32);
    for_each_texel_size(code, size_class, |code, access, count| {
        code.emit(Op::Load(access), &words[..count], &[address]);
    });
    let sources = [[target.handle, tap, size_class, weight], words, sums].concat();
    code.emit(Op::Texture(TextureOp::Blend(lookup)), &sums, &sources);

    let following = code.add_constant(tap, U32, 1);
    code.assign(tap, following);
    code.emit(Op::Branch([next, done]), &[], &[has_next]);
    code.place(done);
    sums
}

fn write_results(builder: &mut Builder<'_, '_>, ty: Type, channels: &[Reg; 4]) -> Result<()> {
    let values: Vec<_> = match ty {
        F16x2 => (channels.chunks(2))
            .map(|pair| builder.code.pack(pair, B16))
            .collect(),
        _ => channels.to_vec(),
    };
    let parts = builder.parts_of(builder.operand(0)?);
    if parts.len() != values.len() {
        return Err(builder.error(format!("operand 1 must have {} parts", values.len())));
    }
    for (part, value) in parts.iter().zip(values) {
        builder.write(part, ty, Fit::Exact, value)?;
    }
    // No array is sparse, so every texel is resident.
    if let Operand::VectorAndPredicate(_, name) = builder.operand(0)? {
        let is_resident = builder.code.constant(Pred, 1);
        let predicate = Part::Operand(Operand::Name(name, 0));
        builder.write(&predicate, Pred, Fit::Exact, is_resident)?;
    }
    Ok(())
}
