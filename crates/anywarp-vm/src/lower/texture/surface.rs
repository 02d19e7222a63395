//! `suld`, `sust` and `sured`.

use super::{GEOMETRIES, Target, for_each_texel_size, zeroed};
use crate::error::Result;
use crate::ir::{
    Access, Alu, Boundary, MemoryOrder, Op, Reg, Regs, Relation, Scope, SurfaceAccess, TextureOp,
    TextureQuery, Update,
};
use crate::lower::builder::Builder;
use crate::lower::emitter::Emitter;
use crate::lower::memory::{UPDATES, vector_type};
use crate::lower::operands::Fit;
use crate::types::Space;
use crate::types::Type::{self, *};

/// Where an access goes.
struct Located {
    handle: Reg,
    address: Reg,
    /// Zero if the access is left out.
    size_class: Reg,
}

impl Located {
    /// Consumes the geometry and the boundary, and reads the surface operand at `index`.
    fn new(
        builder: &mut Builder<'_, '_>,
        index: usize,
        size: Option<u8>,
        counts_texels: bool,
    ) -> Result<Self> {
        builder.arity(2)?;
        builder
            .modifiers
            .hints(&["ca", "cg", "cs", "cv", "wb", "wt"]);
        let geometry = builder.modifiers.required(&GEOMETRIES[..5])?;
        let boundary = builder.modifiers.choice(&[
            ("trap", Boundary::Trap),
            ("clamp", Boundary::Clamp),
            ("zero", Boundary::Zero),
        ]);
        let access = SurfaceAccess {
            size,
            counts_texels,
            boundary: boundary.unwrap_or(Boundary::Trap),
        };
        let target = Target::read(builder, index, geometry, S32)?;
        let code = &mut builder.code;
        let located = Self {
            handle: target.handle,
            address: code.temporary(U64),
            size_class: code.temporary(U32),
        };
        let [x, y, z] = target.coordinates;
        code.emit(
            Op::Texture(TextureOp::Surface(access)),
            &[located.address, located.size_class],
            &[target.handle, target.layer, x, y, z],
        );
        Ok(located)
    }
}

/// Emits code that runs only where `value` stands in a relation to zero.
fn when(code: &mut Emitter, value: Reg, relation: Relation, body: impl FnOnce(&mut Emitter)) {
    let zero = code.constant(U32, 0);
    let holds = code.compute(Alu::Compare(relation, U32), Pred, &[value, zero]);
    let then = code.new_label();
    let done = code.new_label();
    code.emit(Op::Branch([then, done]), &[], &[holds]);
    code.place(then);
    body(code);
    code.place(done);
}

/// The access of an unformatted load or store, and its number of elements.
fn unformatted(builder: &mut Builder<'_, '_>) -> Result<(Access, usize)> {
    builder.modifiers.required(&[("b", ())])?;
    let (count, element) = vector_type(builder, |ty| matches!(ty, B8 | B16 | B32 | B64))?;
    if count > 4 || count * element.bytes() > 16 {
        return Err(builder.error("moves up to four elements, of 16 bytes in all"));
    }
    Ok((Access::vector(Space::Global, element, count), count))
}

pub(in crate::lower) fn suld(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (access, count) = unformatted(builder)?;
    let at = Located::new(builder, 1, Some(access.size), false)?;
    let code = &mut builder.code;
    let values: Regs = (0..count)
        .flat_map(|_| zeroed::<1>(code, access.element))
        .collect();
    when(code, at.size_class, Relation::NotEqual, |code| {
        code.emit(Op::Load(access), &values, &[at.address]);
    });
    for (part, value) in builder.parts(0, count)?.iter().zip(values) {
        builder.write(part, access.element, Fit::OrWider, value)?;
    }
    Ok(())
}

pub(in crate::lower) fn sust(builder: &mut Builder<'_, '_>) -> Result<()> {
    if builder.modifiers.flag("p") {
        return store_formatted(builder);
    }
    let (access, count) = unformatted(builder)?;
    let at = Located::new(builder, 0, Some(access.size), false)?;
    let mut sources = builder.read_vector(1, count, access.element, Fit::OrWider)?;
    sources.insert(0, at.address);
    let code = &mut builder.code;
    when(code, at.size_class, Relation::NotEqual, |code| {
        code.emit(Op::Store(access), &[], &sources);
    });
    Ok(())
}

/// `sust.p`, which converts channels to the surface's format.
fn store_formatted(builder: &mut Builder<'_, '_>) -> Result<()> {
    let vectors = [("v2", 2), ("v4", 4)];
    let count = builder.modifiers.choice(&vectors).unwrap_or(1);
    let ty = builder.modifiers.type_among(&[B32])?;
    let at = Located::new(builder, 0, None, true)?;
    let mut sources = builder.read_vector(1, count, ty, Fit::Exact)?;
    sources.insert(0, at.handle);
    let code = &mut builder.code;
    sources.resize(5, code.constant(B32, 0));
    let words = [B32; 4].map(|ty| code.temporary(ty));
    code.emit(Op::Texture(TextureOp::Encode), &words, &sources);
    for_each_texel_size(code, at.size_class, |code, access, count| {
        let sources = [&[at.address], &words[..count]].concat();
        code.emit(Op::Store(access), &[], &sources);
    });
    Ok(())
}

pub(in crate::lower) fn sured(builder: &mut Builder<'_, '_>) -> Result<()> {
    let is_formatted = builder.modifiers.required(&[("b", false), ("p", true)])?;
    let update = builder.modifiers.required(&UPDATES[..6])?;
    let ty = builder
        .modifiers
        .type_among(&[U32, S32, B32, U64, S64, B64])?;
    let at = Located::new(builder, 0, Some(ty.bytes() as u8), is_formatted)?;
    let value = builder.read_vector(1, 1, ty, Fit::Exact)?[0];
    let reduce = |code: &mut Emitter, element: Type| {
        let access = Access {
            order: MemoryOrder::Relaxed,
            scope: Scope::Device,
            ..Access::plain(Space::Global, element)
        };
        code.emit(Op::Atomic(access, update), &[], &[at.address, value]);
    };
    let code = &mut builder.code;
    when(code, at.size_class, Relation::NotEqual, |code| {
        if !(is_formatted && matches!(update, Update::Min | Update::Max)) {
            return reduce(code, ty);
        }
        let [signed, unsigned] = if ty.is_wide() { [S64, U64] } else { [S32, U32] };
        let query = Op::Texture(TextureOp::Query(TextureQuery::IsSigned));
        let level = code.constant(U32, 0);
        let is_signed = code.value(query, U32, &[at.handle, level]);
        when(code, is_signed, Relation::NotEqual, |code| {
            reduce(code, signed)
        });
        when(code, is_signed, Relation::Equal, |code| {
            reduce(code, unsigned)
        });
    });
    Ok(())
}
