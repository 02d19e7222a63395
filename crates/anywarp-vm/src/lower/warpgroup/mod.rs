//! `wgmma` and `setmaxnreg`, the instructions of a warpgroup.

mod addresses;
mod registers;

pub(super) use addresses::pack_shared;
pub(super) use registers::mark_register_uses;

use super::builder::Builder;
use super::matrix::{self, element_type, parse_shape};
use super::operands::Fit;
use crate::error::Result;
use crate::ir::{Op, Regs, SharedOperand, WarpgroupOp, WarpgroupOrder, WarpgroupProduct};
use crate::num::matrix::{BAND, Element, Fragment, Product};
use crate::num::{Format, Rounding};
use crate::syntax::Operand;
use crate::types::Type::*;

/// The rows of the result that one warp computes.
const WARP_ROWS: usize = 16;
/// The bits that a row of A stores, whatever its type.
const ROW_BITS: usize = 256;

pub(super) fn wgmma(builder: &mut Builder<'_, '_>) -> Result<()> {
    if !builder.globals.has_warpgroups {
        return Err(builder.error("needs `.target sm_90a`"));
    }
    builder.modifiers.hints(&["sync", "aligned"]);
    let operations = ["mma_async", "fence", "commit_group", "wait_group"];
    let operations = operations.map(|name| (name, name));
    let order = match builder.modifiers.required(&operations)? {
        "mma_async" => return multiply(builder),
        "fence" => WarpgroupOrder::Fence,
        "commit_group" => WarpgroupOrder::Commit,
        _ => WarpgroupOrder::Wait(builder.immediate(0)? as u32),
    };
    builder.arity(matches!(order, WarpgroupOrder::Wait(_)).into())?;
    builder.code.converge();
    emit(builder, WarpgroupOp::Order(order));
    Ok(())
}

/// Every thread here has all the registers that it needs, so this only checks the count.
pub(super) fn setmaxnreg(builder: &mut Builder<'_, '_>) -> Result<()> {
    builder.modifiers.hints(&["sync", "aligned"]);
    builder.modifiers.required(&[("inc", ()), ("dec", ())])?;
    builder.modifiers.type_among(&[U32])?;
    builder.arity(1)?;
    let count = builder.immediate(0)?;
    if !((24..=256).contains(&count) && count.is_multiple_of(8)) {
        return Err(builder.error("the count must be a multiple of 8 from 24 to 256"));
    }
    Ok(())
}

fn emit(builder: &mut Builder<'_, '_>, operation: WarpgroupOp) {
    builder.code.emit(Op::Warpgroup(operation), &[], &[]);
}

/// What the modifiers of a `wgmma.mma_async` say.
struct Form {
    /// N, and K of the dense matrices.
    columns: usize,
    depth: usize,
    d: Element,
    a: Element,
    b: Element,
    is_sparse: bool,
}

impl Form {
    fn parse(builder: &mut Builder<'_, '_>) -> Result<Self> {
        let Some([64, columns, depth]) = builder.modifiers.consume(parse_shape) else {
            return Err(builder.error("needs a shape `.m64nNkK`"));
        };
        let form = Self {
            columns,
            depth,
            d: element_type(builder)?,
            a: element_type(builder)?,
            b: element_type(builder)?,
            is_sparse: builder.modifiers.flag("sp"),
        };
        if !form.has_valid_types() {
            return Err(builder.error("these element types do not go together"));
        }
        let needed = (ROW_BITS / form.a.bits() as usize) << u32::from(form.is_sparse);
        if depth != needed {
            return Err(builder.error(format!("K must be {needed} for these types")));
        }
        if !((8..=256).contains(&columns) && columns.is_multiple_of(8)) {
            return Err(builder.error("N must be a multiple of 8 from 8 to 256"));
        }
        if form.d.is_integer() && columns > 24 && !columns.is_multiple_of(16) {
            return Err(builder.error("for integers, N must be 8, 24 or a multiple of 16"));
        }
        if form.a.bits() == 1 {
            builder.modifiers.required(&[("and", ())])?;
            builder.modifiers.required(&[("popc", ())])?;
        }
        Ok(form)
    }

    fn has_valid_types(&self) -> bool {
        use Element::{Float, Integer};
        match (self.d, self.a, self.b) {
            (Float(Format::F16 | Format::F32), Float(a), Float(b)) if a.bits() == 8 => {
                b.bits() == 8
            }
            (Float(Format::F16), Float(Format::F16), b)
            | (Float(Format::F32), Float(Format::F16 | Format::BF16 | Format::TF32), b) => {
                self.a == b
            }
            (Integer { bits: 32, .. }, Integer { bits: a, .. }, Integer { bits: b, .. }) => {
                a == b && (a == 8 || a == 1 && !self.is_sparse)
            }
            _ => false,
        }
    }

    /// The columns that A stores.
    fn stored(&self) -> usize {
        self.depth >> u32::from(self.is_sparse)
    }
}

/// An operand that must be one of two constants. Says whether it is the second.
fn choice(builder: &mut Builder<'_, '_>, index: usize, values: [i32; 2]) -> Result<bool> {
    let value = builder.immediate(index)? as i32;
    let [first, second] = values;
    if !values.contains(&value) {
        let number = index + 1;
        return Err(builder.error(format!("operand {number} must be {first} or {second}")));
    }
    Ok(value == second)
}

/// Lowers `d, a, b-desc, {metadata, selector,} scale-d {, scale-a, scale-b {{, trans-a}, trans-b}}`.
fn multiply(builder: &mut Builder<'_, '_>) -> Result<()> {
    let form = Form::parse(builder)?;
    let a_is_shared = match builder.operand(1)? {
        Operand::Number(_) => true,
        _ => builder.all_parts(1)?.len() == 1,
    };
    let scale_d = if form.is_sparse { 5 } else { 3 };
    let has_signs = !form.d.is_integer();
    let may_transpose = form.a.bits() == 16;
    let may_transpose_a = may_transpose && a_is_shared;
    let options = 2 * usize::from(has_signs) + usize::from(may_transpose);
    let count = scale_d + 1 + options + usize::from(may_transpose_a);
    builder.arity(count)?;
    let negate = has_signs
        && choice(builder, scale_d + 1, [1, -1])? != choice(builder, scale_d + 2, [1, -1])?;
    let a = SharedOperand {
        bands: WARP_ROWS / BAND,
        depth: 2,
        transposed: may_transpose_a && choice(builder, count - 2, [0, 1])?,
    };
    let b = SharedOperand {
        bands: form.columns / BAND,
        depth: a.depth << u32::from(form.is_sparse),
        transposed: may_transpose && choice(builder, count - 1, [0, 1])?,
    };
    let run = form.a.per_register();
    let sums = || Fragment::tiled(form.d, [WARP_ROWS, form.columns], 2, true);
    let sparsity = form
        .is_sparse
        .then(|| matrix::sparsity(builder, form.a, form.stored(), 4));
    let product = Product {
        a: Fragment::tiled(form.a, [WARP_ROWS, form.stored()], run, !a_is_shared),
        b: Fragment::tiled(form.b, [form.columns, form.depth], run, false),
        c: sums(),
        d: sums(),
        shape: [WARP_ROWS, form.columns, form.depth],
        is_batched: false,
        sparsity: sparsity.transpose()?,
        negate,
        xor: false,
        saturate: form.a.bits() == 8 && !has_signs && builder.modifiers.flag("satfinite"),
        rounding: Rounding::Nearest,
    };

    let mut sources = Regs::new();
    sources.push(builder.source(scale_d, Pred)?);
    sources.push(builder.source(2, B64)?);
    if a_is_shared {
        sources.push(builder.source(1, B64)?);
    } else {
        sources.extend(builder.read_vector(1, product.a.words(), B32, Fit::Exact)?);
    }
    sources.extend(builder.read_vector(0, product.d.words(), B32, Fit::Exact)?);
    if form.is_sparse {
        sources.push(builder.source(3, B32)?);
    }
    let destinations = builder.vector_destinations(0, product.d.words(), B32)?;
    let multiply = WarpgroupOp::Multiply(Box::new(WarpgroupProduct {
        product,
        a: a_is_shared.then_some(a),
        b,
        tracked_a: Vec::new(),
        tracked_accumulators: Vec::new(),
    }));
    builder.summary.has_descriptors = true;
    builder.code.converge();
    emit(builder, WarpgroupOp::Converge);
    builder.emit_into(Op::Warpgroup(multiply), &destinations, Fit::Exact, &sources)
}
