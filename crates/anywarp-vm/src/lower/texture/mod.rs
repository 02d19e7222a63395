//! Texture and surface instructions, on objects.
//!
//! Each becomes [`TextureOp`]s around ordinary accesses to global memory. A lookup is this loop:
//!
//! ```text
//! do {
//!     address, size, weight, has_next = Tap(handle, tap, coordinates)
//!     words = switch size { load 0, 1, 2, 4, 8 or 16 bytes from address }
//!     sums = Blend(handle, tap, size, weight, words, sums)
//!     tap += 1
//! } while has_next
//! ```

mod lookup;
mod surface;

pub(super) use lookup::{tex, tld4};
pub(super) use surface::{suld, sured, sust};

use super::builder::Builder;
use super::emitter::Emitter;
use super::operands::Fit;
use crate::error::Result;
use crate::ir::{Access, Op, Reg, TextureOp, TextureQuery};
use crate::syntax::Operand;
use crate::types::Space;
use crate::types::Type::{self, *};

#[derive(Clone, Copy)]
struct Geometry {
    axes: usize,
    /// Whether a layer comes before the coordinates.
    is_layered: bool,
}

impl Geometry {
    const fn new(axes: usize, is_layered: bool) -> Self {
        Self { axes, is_layered }
    }
}

/// Surfaces have all but the last two.
const GEOMETRIES: [(&str, Geometry); 7] = [
    ("1d", Geometry::new(1, false)),
    ("2d", Geometry::new(2, false)),
    ("3d", Geometry::new(3, false)),
    ("a1d", Geometry::new(1, true)),
    ("a2d", Geometry::new(2, true)),
    ("cube", Geometry::new(3, false)),
    ("acube", Geometry::new(3, true)),
];

/// The operand `[handle, {layer, x, y, z}]`. What it lacks is zero.
struct Target {
    handle: Reg,
    layer: Reg,
    coordinates: [Reg; 3],
}

impl Target {
    fn read(
        builder: &mut Builder<'_, '_>,
        index: usize,
        geometry: Geometry,
        ty: Type,
    ) -> Result<Self> {
        let Operand::Indexed(Some(name), 0, rest) = builder.operand(index)? else {
            return Err(builder.error("needs an object and its coordinates, in brackets"));
        };
        let [vector] = rest.as_slice() else {
            let message = "separate samplers are not supported";
            return Err(builder.error(message).unsupported());
        };
        let handle = builder.read(&Operand::Name(name, 0), U64)?;
        let first = usize::from(geometry.is_layered);
        let parts = read_padded(builder, vector, first + geometry.axes, |index| {
            if index < first { U32 } else { ty }
        })?;
        Ok(Self {
            handle,
            layer: match geometry.is_layered {
                true => parts[0],
                false => builder.code.constant(U32, 0),
            },
            coordinates: std::array::from_fn(|axis| parts[first + axis]),
        })
    }
}

/// The first `count` parts of a vector, and then zeros. A vector of three has a fourth part, unused.
fn read_padded<'a>(
    builder: &mut Builder<'_, 'a>,
    vector: &Operand<'a>,
    count: usize,
    type_of: impl Fn(usize) -> Type,
) -> Result<[Reg; 4]> {
    let parts = builder.parts_of(vector);
    if !(count..=4).contains(&parts.len()) {
        let needed = count.next_power_of_two();
        let found = parts.len();
        return Err(builder.error(format!("a vector must have {needed} parts, not {found}")));
    }
    let mut values = [builder.code.constant(U32, 0); 4];
    for (index, part) in parts.iter().take(count).enumerate() {
        values[index] = builder.read_part(part, type_of(index), Fit::Exact)?;
    }
    Ok(values)
}

/// New registers that hold zero.
fn zeroed<const N: usize>(code: &mut Emitter, ty: Type) -> [Reg; N] {
    let zero = code.constant(ty, 0);
    std::array::from_fn(|_| code.value(Op::Move, ty, &[zero]))
}

/// Emits a switch on a size class. `access` emits an arm, given the number of words that it moves.
fn for_each_texel_size(
    code: &mut Emitter,
    size_class: Reg,
    access: impl Fn(&mut Emitter, Access, usize),
) {
    let sizes = [(U8, 1), (U16, 1), (B32, 1), (B32, 2), (B32, 4)];
    let done = code.new_label();
    let arms = sizes.map(|_| code.new_label());
    let targets = [done].into_iter().chain(arms).collect();
    code.emit(Op::Switch(targets), &[], &[size_class]);
    for (arm, (element, count)) in arms.into_iter().zip(sizes) {
        code.place(arm);
        access(code, Access::vector(Space::Global, element, count), count);
        code.emit(Op::Jump(done), &[], &[]);
    }
    code.place(done);
}

/// `txq` and `suq`.
pub(super) fn query(builder: &mut Builder<'_, '_>) -> Result<()> {
    let has_level = builder.modifiers.flag("level");
    let sizes = [
        ("width", TextureQuery::Width),
        ("height", TextureQuery::Height),
        ("depth", TextureQuery::Depth),
    ];
    let Some(query) = builder.modifiers.choice(&sizes) else {
        let rule = "only an object's width, height and depth can be asked for, as on an H100";
        return Err(builder.error(rule));
    };
    let ty = builder.modifiers.type_among(&[B32])?;
    builder.arity(2 + usize::from(has_level))?;
    let &Operand::Address(Some(name), 0) = builder.operand(1)? else {
        return Err(builder.error("operand 2 must be an object in brackets"));
    };
    let handle = builder.read(&Operand::Name(name, 0), U64)?;
    let level = match has_level {
        true => builder.source(2, S32)?,
        false => builder.code.constant(S32, 0),
    };
    let step = Op::Texture(TextureOp::Query(query));
    let answer = builder.code.value(step, ty, &[handle, level]);
    builder.set_result(ty, answer)
}
