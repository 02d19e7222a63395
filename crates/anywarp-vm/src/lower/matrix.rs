//! `mma`, `wmma` and the instructions that move 8x8 matrices.
//!
//! Memory is reached through ordinary loads and stores, so that it is checked like any other. Only
//! the exchange between lanes is an operation of its own.

use super::builder::Builder;
use super::operands::Fit;
use crate::error::Result;
use crate::ir::{Access, Alu, ElementLayout, MatrixOp, Op, Reg, Regs, Relation, Special};
use crate::num::matrix::{Element, Fragment, Product, Sparsity};
use crate::num::{Format, Rounding};
use crate::types::Type::{self, *};

/// The modifiers of a sparse `mma`.
pub(super) const SPARSE: &[&str] = &["sp", "sp::ordered_metadata"];
const LAYOUTS: [(&str, bool); 2] = [("row", true), ("col", false)];

/// Which operand of a product a fragment is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Matrix {
    A,
    B,
    Sum,
}

fn register_type(element: Element) -> Type {
    if element.bits() == 64 { B64 } else { B32 }
}

/// The fragment that an operand has, if its shape divides into tiles. B is transposed.
fn fragment(operand: Matrix, element: Element, [m, n, k]: [usize; 3]) -> Option<Fragment> {
    let run = element.per_register();
    let fits = match operand {
        Matrix::Sum => matches!(
            element,
            Element::Float(Format::F16 | Format::F32 | Format::F64)
                | Element::Integer { bits: 32, .. }
        ),
        _ => k.is_multiple_of(4 * run) && k <= 16 * run,
    };
    fits.then(|| match operand {
        Matrix::Sum if n == 32 => Fragment::tiled(element, [n, m], 2, true).transposed(),
        Matrix::Sum => Fragment::tiled(element, [m, n], 2, true),
        Matrix::A if m == 32 => tall(element, k),
        Matrix::B if n == 32 => tall(element, k),
        Matrix::A => Fragment::tiled(element, [m, k], run, true),
        Matrix::B => Fragment::tiled(element, [n, k], run, false),
    })
}

/// 32 rows, as two fragments of 16.
fn tall(element: Element, depth: usize) -> Fragment {
    let half = Fragment::tiled(element, [16, depth], element.per_register(), true).places;
    Fragment::new(element, 2 * half.len(), |lane, index| {
        let (row, column) = half[index % half.len()][lane];
        (usize::from(row) + index / half.len() * 16, column.into())
    })
}

/// A fragment of Volta's `m8n8k4`, in which each pair of four lanes has a product of its own.
fn volta_fragment(operand: Matrix, element: Element, is_row_major: bool) -> Fragment {
    Fragment::new(
        element,
        if operand == Matrix::Sum { 8 } else { 4 },
        |lane, index| {
            let (row, column) = match operand {
                Matrix::Sum if element != Element::F16 => {
                    (lane & 1 | index & 2, index & 5 | lane & 2)
                }
                Matrix::Sum => (lane % 4, index),
                _ if is_row_major == (operand == Matrix::A) => (lane % 4, index),
                _ => (index, lane % 4),
            };
            (lane / 4 % 4 * 8 + lane / 16 * 4 + row, column)
        },
    )
}

/// Reads a modifier such as `m16n8k16`.
pub(super) fn parse_shape(modifier: &str) -> Option<[usize; 3]> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

fn matrix_shape(builder: &mut Builder<'_, '_>) -> Result<[usize; 3]> {
    let shape = builder.modifiers.consume(parse_shape);
    let is_known = |shape: &[usize; 3]| {
        matches!(
            shape,
            [8, 8 | 32, 4..=256] | [16, 8 | 16, 4..=256] | [32, 8, 16]
        )
    };
    shape
        .filter(is_known)
        .ok_or_else(|| builder.error("a supported shape is missing"))
}

pub(super) fn element_type(builder: &mut Builder<'_, '_>) -> Result<Element> {
    builder
        .modifiers
        .consume(Element::named)
        .ok_or_else(|| builder.error("a supported element type is missing"))
}

fn checked_fragment(
    builder: &Builder<'_, '_>,
    operand: Matrix,
    element: Element,
    shape: [usize; 3],
) -> Result<Fragment> {
    fragment(operand, element, shape)
        .ok_or_else(|| builder.error("this shape does not take this type"))
}

/// Emits an operation on whole warps.
fn warpwide(builder: &mut Builder<'_, '_>, sources: &[Reg], results: &[Reg], operation: MatrixOp) {
    builder.code.converge();
    builder
        .code
        .emit(Op::Warpwide(Box::new(operation)), results, sources);
}

/// The same, with the `count` parts of the first operand as the results.
fn warpwide_into_first(
    builder: &mut Builder<'_, '_>,
    sources: &[Reg],
    count: usize,
    operation: MatrixOp,
) -> Result<()> {
    let results = builder.vector_destinations(0, count, B32)?;
    builder.code.converge();
    builder.emit_into(
        Op::Warpwide(Box::new(operation)),
        &results,
        Fit::Exact,
        sources,
    )
}

fn temporaries(builder: &mut Builder<'_, '_>, count: usize, ty: Type) -> Regs {
    (0..count).map(|_| builder.code.temporary(ty)).collect()
}

fn write_vector(builder: &mut Builder<'_, '_>, values: &[Reg], ty: Type) -> Result<()> {
    let parts = builder.parts(0, values.len())?;
    parts
        .iter()
        .zip(values)
        .try_for_each(|(part, &value)| builder.write(part, ty, Fit::Exact, value))
}

pub(super) fn wmma(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&["sync", "aligned"]);
    match builder.modifiers.required(&[
        ("load", Some(false)),
        ("store", Some(true)),
        ("mma", None),
    ])? {
        Some(stores) => move_fragment(builder, stores),
        None => mma(builder, true),
    }
}

pub(super) fn mma(builder: &mut Builder<'_, '_>, is_wmma: bool) -> Result<()> {
    let is_sparse = !is_wmma && SPARSE.iter().any(|name| builder.modifiers.flag(name));
    builder.arity(if is_sparse { 6 } else { 4 })?;
    builder.modifiers.hints(&["sync", "aligned", "popc", "and"]);
    let shape @ [m, n, k] = matrix_shape(builder)?;
    let layouts = [
        builder.modifiers.required(&LAYOUTS)?,
        builder.modifiers.required(&LAYOUTS)?,
    ];
    let d = element_type(builder)?;
    let second = element_type(builder)?;
    let (a, b, c) = match builder.modifiers.consume(Element::named) {
        Some(b) => (second, b, element_type(builder)?),
        None if is_wmma => (Element::F16, Element::F16, second),
        None => return Err(builder.error("needs four element types")),
    };
    let is_volta = !is_wmma && shape == [8, 8, 4] && (a, b) == (Element::F16, Element::F16);
    if !(is_wmma || is_volta || layouts == [true, false]) {
        return Err(builder.error("this shape is only `.row.col`"));
    }
    let stored_bits = k / 2 * a.bits() as usize;
    if is_sparse
        && !([m, n] == [16, 8] && (4..=32).contains(&a.bits()) && matches!(stored_bits, 128 | 256))
    {
        return Err(builder.error("no sparse product has this shape and type"));
    }
    if a.bits() != b.bits() || (a == Element::F64) != (d == Element::F64) {
        return Err(builder.error("these element types do not go together"));
    }
    let sparsity = is_sparse
        .then(|| sparsity(builder, a, k / 2, 5))
        .transpose()?;
    let describe = |operand, element, layout| match operand {
        Matrix::A if is_sparse => checked_fragment(builder, operand, element, [m, n, k / 2]),
        Matrix::A | Matrix::B if is_volta => Ok(volta_fragment(operand, element, layout)),
        Matrix::Sum if is_volta => checked_fragment(builder, operand, element, shape)
            .map(|_| volta_fragment(operand, element, layout)),
        _ => checked_fragment(builder, operand, element, shape),
    };
    let mut product = Product {
        a: describe(Matrix::A, a, layouts[0])?,
        b: describe(Matrix::B, b, layouts[1])?,
        c: describe(Matrix::Sum, c, true)?,
        d: describe(Matrix::Sum, d, true)?,
        shape,
        is_batched: is_volta,
        sparsity,
        negate: false,
        xor: a.bits() == 1 && builder.modifiers.flag("xor"),
        saturate: d.is_integer() && builder.modifiers.flag("satfinite"),
        rounding: if a.bits() == 64 {
            builder.modifiers.rounding()
        } else {
            None
        }
        .unwrap_or(Rounding::Nearest),
    };
    let mut sources = [
        read_fragment(builder, 2, &product.b, is_wmma)?,
        read_fragment(builder, 1, &product.a, is_wmma)?,
        read_fragment(builder, 3, &product.c, false)?,
    ];
    if n == 32 {
        // Hardware computes the wide shape as the transpose of the tall one.
        sources.swap(0, 1);
        std::mem::swap(&mut product.a, &mut product.b);
        product.c = product.c.transposed();
        product.d = product.d.transposed();
        product.shape = [n, m, k];
    }
    let mut sources = sources.concat();
    if is_sparse {
        sources.push(builder.source(4, B32)?);
    }
    let words = product.d.words();
    let operation = MatrixOp::Multiply(Box::new(product));
    if d != Element::F64 {
        return warpwide_into_first(builder, &sources, words, operation);
    }
    let halves = temporaries(builder, words, B32);
    warpwide(builder, &sources, &halves, operation);
    let results: Regs = halves
        .chunks(2)
        .map(|pair| builder.code.pack(pair, B32))
        .collect();
    write_vector(builder, &results, B64)
}

/// Reads an operand as 32-bit registers.
fn read_fragment(
    builder: &mut Builder<'_, '_>,
    index: usize,
    fragment: &Fragment,
    is_wmma_factor: bool,
) -> Result<Vec<Reg>> {
    let count = if is_wmma_factor {
        wmma_registers(fragment)
    } else {
        fragment.registers()
    };
    let ty = register_type(fragment.element);
    let registers = builder.read_vector(index, count, ty, Fit::Exact)?;
    let registers = &registers[..fragment.registers()];
    if ty == B32 {
        return Ok(registers.to_vec());
    }
    let halves = registers.iter().flat_map(|&double| {
        [0, 32].map(|shift| {
            builder
                .code
                .compute(Alu::ShiftAndTruncate(shift), B32, &[double])
        })
    });
    Ok(halves.collect())
}

/// The sparsity of an A that stores this many columns. Its selector is operand `index`.
pub(super) fn sparsity(
    builder: &mut Builder<'_, '_>,
    element: Element,
    stored: usize,
    index: usize,
) -> Result<Sparsity> {
    let selector = builder.immediate(index)?;
    Sparsity::new(element, stored, selector).map_err(|selectors| {
        builder.error(format!("the sparsity selector must be below {selectors}"))
    })
}

/// `wmma.load` and `wmma.store`.
fn move_fragment(builder: &mut Builder<'_, '_>, stores: bool) -> Result<()> {
    let operands: &[_] = if stores {
        &[("d", Matrix::Sum)]
    } else {
        &[("a", Matrix::A), ("b", Matrix::B), ("c", Matrix::Sum)]
    };
    let operand = builder.modifiers.required(operands)?;
    let is_row_major = builder.modifiers.required(&LAYOUTS)?;
    let shape @ [m, n, k] = matrix_shape(builder)?;
    let element = element_type(builder)?;
    let fragment = checked_fragment(builder, operand, element, shape)?;
    // Whether the fragment's rows are lines in memory, remembering that B's is transposed.
    let rows_are_lines = is_row_major != (operand == Matrix::B);
    let size = match operand {
        Matrix::A => [m, k],
        Matrix::B => [n, k],
        Matrix::Sum => [m, n],
    };
    let has_stride = builder.operands.len() > 2;
    builder.arity(2 + usize::from(has_stride))?;
    let stride = if has_stride {
        builder.source(2, U32)?
    } else {
        builder
            .code
            .constant(U32, size[usize::from(rows_are_lines)] as u64)
    };
    let ty = register_type(element);
    let count = element.per_register();
    let places = if rows_are_lines {
        fragment.places.clone()
    } else {
        fragment.transposed().places
    };
    // A register whose elements adjoin in memory is moved whole.
    let is_whole = count == 1 || places[1][0].0 == places[0][0].0;
    let piece = match element.bits() {
        _ if is_whole => ty,
        8 => B8,
        16 => B16,
        _ => return Err(builder.error("elements under 8 bits cannot have this layout")),
    };
    let mut access = Access::plain(builder.modifiers.space(), piece);
    let base = builder.address(usize::from(!stores), &mut access)?;
    let sources = [
        builder.code.resize(base, true, false),
        stride,
        builder.code.value(Op::Special(Special::Lane), U32, &[]),
    ];
    builder.code.sync_warp();
    let places = places.iter().step_by(if is_whole { count } else { 1 });
    let addresses: Vec<_> = places
        .map(|places| element_address(builder, places, element.bits(), sources))
        .collect();
    let addresses = addresses.chunks(if is_whole { 1 } else { count });
    if stores {
        let values = builder.read_vector(1, fragment.registers(), ty, Fit::Exact)?;
        for (addresses, value) in addresses.zip(values) {
            for (&address, index) in addresses.iter().zip(0..) {
                let piece = builder.code.field(value, ty, index * piece.bits());
                builder.code.emit(Op::Store(access), &[], &[address, piece]);
            }
        }
        builder.code.sync_warp();
        return Ok(());
    }
    let mut values = Regs::new();
    for addresses in addresses {
        let pieces: Regs = addresses
            .iter()
            .map(|&address| builder.code.value(Op::Load(access), piece, &[address]))
            .collect();
        values.push(builder.code.pack(&pieces, piece));
    }
    builder.code.sync_warp();
    let count = if operand == Matrix::Sum {
        values.len()
    } else {
        wmma_registers(&fragment)
    };
    write_vector(
        builder,
        &values.iter().copied().cycle().take(count).collect::<Regs>(),
        ty,
    )
}

/// The address of an element in each lane, from a base, a stride and the lane's number.
fn element_address(
    builder: &mut Builder<'_, '_>,
    places: &[(u8, u16); 32],
    bits: u32,
    sources: [Reg; 3],
) -> Reg {
    let at = |lane: usize| [u32::from(places[lane].0), u32::from(places[lane].1)];
    let layout = ElementLayout {
        first: at(0),
        next: at(1),
        below: at(4),
        element_bits: bits,
    };
    builder
        .code
        .compute(Alu::ElementAddress(layout), U64, &sources)
}

/// The modifiers of `ldmatrix` and `stmatrix`: the number of matrices, whether they are
/// transposed, and the access to one row.
fn small_matrices(builder: &mut Builder<'_, '_>) -> Result<(usize, bool, Access)> {
    builder.arity(2)?;
    builder.modifiers.hints(&["sync", "aligned"]);
    builder.modifiers.required(&[("m8n8", ())])?;
    builder.modifiers.type_among(&[B16])?;
    let count = builder
        .modifiers
        .required(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    Ok((
        count,
        builder.modifiers.flag("trans"),
        Access {
            size: 16,
            ..Access::plain(builder.modifiers.space(), B32)
        },
    ))
}

/// Emits an access in the lanes that give the address of a row.
fn in_row_lanes(
    builder: &mut Builder<'_, '_>,
    matrices: usize,
    access: Op,
    dst: &[Reg],
    src: &[Reg],
) -> Result<()> {
    builder.code.sync_warp();
    if matrices == 4 {
        builder.code.emit(access, dst, src);
    } else {
        let sources = [
            builder.code.value(Op::Special(Special::Lane), U32, &[]),
            builder.code.constant(U32, 8 * matrices as u64),
        ];
        let has_row = builder
            .code
            .compute(Alu::Compare(Relation::Less, U32), Pred, &sources);
        builder.only_where(has_row, true, |builder| {
            builder.code.emit(access, dst, src);
            Ok(())
        })?;
    }
    builder.code.sync_warp();
    Ok(())
}

pub(super) fn ldmatrix(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (count, transposed, mut access) = small_matrices(builder)?;
    let address = builder.address(1, &mut access)?;
    let rows = temporaries(builder, 4, B32);
    if count < 4 {
        // The lanes that load nothing must not leave these undefined.
        let zero = builder.code.constant(B32, 0);
        for &row in &rows {
            builder.code.emit(Op::Move, &[row], &[zero]);
        }
    }
    in_row_lanes(builder, count, Op::Load(access), &rows, &[address])?;
    warpwide_into_first(
        builder,
        &rows,
        count,
        MatrixOp::RowsToFragments { transposed },
    )
}

pub(super) fn stmatrix(builder: &mut Builder<'_, '_>) -> Result<()> {
    let (count, transposed, mut access) = small_matrices(builder)?;
    let matrices = builder.read_vector(1, count, B32, Fit::Exact)?;
    let mut sources = temporaries(builder, 4, B32);
    warpwide(
        builder,
        &matrices,
        &sources,
        MatrixOp::FragmentsToRows { transposed },
    );
    sources.insert(0, builder.address(0, &mut access)?);
    in_row_lanes(builder, count, Op::Store(access), &[], &sources)
}

pub(super) fn movmatrix(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder
        .modifiers
        .hints(&["sync", "aligned", "m8n8", "trans"]);
    builder.modifiers.type_among(&[B16])?;
    let source = builder.sources(&[B32])?;
    let result = builder.code.temporary(B32);
    warpwide(builder, &source, &[result], MatrixOp::Transpose);
    builder.set_result(B32, result)
}

/// Half-precision `wmma` factors always take eight registers, repeating themselves to fill them.
fn wmma_registers(factor: &Fragment) -> usize {
    if factor.element == Element::F16 {
        8
    } else {
        factor.registers()
    }
}
