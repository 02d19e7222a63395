//! Places: variables, fields, checked elements and subslices, and reading and writing them.

use std::rc::Rc;

use super::context::Lowerer;
use super::emitter::Emitter;
use super::expr::{lower_bounds, lower_expr, lower_scalar};
use super::iterator::{Adapter, Kind};
use super::memory::{allocate, constant_in_memory, element_address, load, part_in_memory, store};
use super::value::{Memory, Origin, Place, Value};
use super::variables::VariableId;
use super::{LowerResult, Stop};
use crate::hir::{Body, Bounds, ExprId, ExprKind, LocalId};
use crate::ir::{Details, Operand, Space};
use crate::scalar::{Arithmetic, Comparison, Scalar};
use crate::ty::Type;

const OUT_OF_BOUNDS: &str = "index out of bounds";

/// The place that an expression names, or a temporary that holds its value.
pub(super) fn lower_place(lowerer: &mut Lowerer, id: ExprId, mutable: bool) -> LowerResult<Place> {
    lowerer.at(id, |lowerer, expr| match &expr.kind {
        ExprKind::Local(local) => lowerer.local(*local),
        ExprKind::Deref(reference) => lower_referent(lowerer, *reference),
        ExprKind::Field(base, position) => {
            let base = lower_place(lowerer, *base, mutable)?;
            part_of(&mut lowerer.emitter, &base, *position)
        }
        ExprKind::Index {
            base,
            index,
            checked,
        } => {
            let (base, index) = lower_indexed(lowerer, *base, *index, *checked, mutable)?;
            element_at(&mut lowerer.emitter, &base, index)
        }
        ExprKind::Subslice {
            base,
            bounds,
            checked,
        } => {
            let base = lower_place(lowerer, *base, mutable)?;
            lower_subslice(lowerer, base, *bounds, *checked)
        }
        _ => {
            let value = lower_expr(lowerer, id)?;
            if mutable || !value.is_constant() {
                let origin = lowerer.origin(id);
                return declare_variable(&mut lowerer.emitter, origin, &expr.ty, value);
            }
            let constant = Place::Constant(value, expr.ty.clone());
            if lowerer.emitter.plan.has_uniform_references() && expr.ty.layout().is_some() {
                return in_memory(&mut lowerer.emitter, &constant).map(Place::Memory);
            }
            Ok(constant)
        }
    })
}

/// Evaluates both sides of `base[index]`.
pub(super) fn lower_indexed(
    lowerer: &mut Lowerer,
    base: ExprId,
    index: ExprId,
    checked: bool,
    mutable: bool,
) -> LowerResult<(Place, Operand)> {
    let base = lower_place(lowerer, base, mutable)?;
    let index = lower_scalar(lowerer, index)?;
    if checked {
        let len = len_of(&mut lowerer.emitter, &base)?;
        let in_bounds = compare_index(&mut lowerer.emitter, Comparison::Lt, index, len)?;
        lowerer
            .emitter
            .check_index(in_bounds, OUT_OF_BOUNDS, index, len)?;
    }
    Ok((base, index))
}

fn lower_referent(lowerer: &mut Lowerer, reference: ExprId) -> LowerResult<Place> {
    match lower_expr(lowerer, reference)? {
        Value::Ref(place) => Ok((*place).clone()),
        _ => Err(lowerer.ill_typed()),
    }
}

/// Makes a variable that the source names. A table that would need memory in each thread, but never
/// changes, becomes a constant that all threads share.
pub(super) fn declare_local(
    emitter: &mut Emitter,
    body: &Rc<Body>,
    local: LocalId,
    value: Value,
) -> LowerResult<Place> {
    let origin = Origin::Local(Rc::as_ptr(body), local);
    let ty = &body.locals[local].ty;
    let is_table = emitter.plan.is_in_memory(origin) && value.is_constant() && !body.changes(local);
    if is_table && emitter.plan.share_table() {
        return Ok(Place::Constant(value, ty.clone()));
    }
    declare_variable(emitter, origin, ty, value)
}

/// Makes a variable or a temporary.
pub(super) fn declare_variable(
    emitter: &mut Emitter,
    origin: Origin,
    ty: &Type,
    value: Value,
) -> LowerResult<Place> {
    if emitter.plan.is_in_memory(origin) {
        let memory = allocate(emitter, origin, Space::Local, ty)?;
        store(emitter, &memory, &value)?;
        return Ok(Place::Memory(memory));
    }
    let id = emitter.variables.declare(origin, value);
    Ok(Place::Variable(id, Vec::new()))
}

/// The contents of a place that is not in memory.
pub(super) fn peek_place(emitter: &mut Emitter, place: &Place) -> LowerResult<Option<Value>> {
    let value = match place {
        Place::Memory(_) => return Ok(None),
        Place::Constant(value, _) => Some(value),
        Place::Variable(id, path) => {
            check_alive(emitter, id)?;
            path.iter()
                .try_fold(&emitter.variables[id.slot], |value, &position| {
                    value.part(position)
                })
        }
    };
    value.cloned().map(Some).ok_or_else(|| emitter.ill_typed())
}

/// A temporary can outlive the block that made it, as in `let r = { &mut [0; 4] }`.
fn check_alive(emitter: &mut Emitter, id: &VariableId) -> LowerResult<()> {
    if emitter.variables.is_alive(id) {
        Ok(())
    } else {
        Err(spill(emitter, id))
    }
}

fn spill(emitter: &mut Emitter, id: &VariableId) -> Stop {
    if emitter.plan.put_in_memory(id.origin) {
        Stop::Restart
    } else {
        emitter.ill_typed()
    }
}

pub(super) fn read_place(emitter: &mut Emitter, place: &Place) -> LowerResult {
    match place {
        Place::Memory(memory) => load(emitter, memory),
        _ => peek_place(emitter, place)?.ok_or_else(|| emitter.ill_typed()),
    }
}

pub(super) fn write_place(emitter: &mut Emitter, place: &Place, value: Value) -> LowerResult<()> {
    match place {
        Place::Memory(memory) => store(emitter, memory, &value),
        Place::Constant(..) => Err(emitter.ill_typed()),
        Place::Variable(id, path) => {
            check_alive(emitter, id)?;
            let whole = &mut emitter.variables[id.slot];
            let part = path
                .iter()
                .try_fold(whole, |value, &position| value.part_mut(position));
            part.map(|part| *part = value)
                .ok_or_else(|| emitter.ill_typed())
        }
    }
}

/// Gives a place an address.
pub(super) fn in_memory(emitter: &mut Emitter, place: &Place) -> LowerResult<Memory> {
    match place {
        Place::Memory(memory) => Ok(memory.clone()),
        Place::Constant(value, ty) => constant_in_memory(emitter, value, ty),
        Place::Variable(id, _) => Err(spill(emitter, id)),
    }
}

pub(super) fn len_of(emitter: &mut Emitter, place: &Place) -> LowerResult<Operand> {
    match (place, peek_place(emitter, place)?) {
        (Place::Memory(Memory { len: Some(len), .. }), _) => Ok(*len),
        (_, Some(Value::Aggregate(parts))) => Ok(Operand::usize(parts.len() as u64)),
        _ => Err(emitter.ill_typed()),
    }
}

/// A field, or an array's element.
pub(super) fn part_of(emitter: &mut Emitter, place: &Place, position: usize) -> LowerResult<Place> {
    match place {
        Place::Memory(memory) => part_in_memory(emitter, memory, position).map(Place::Memory),
        Place::Variable(id, path) => Ok(Place::Variable(
            *id,
            [path.as_slice(), &[position]].concat(),
        )),
        Place::Constant(value, ty) => {
            let (value, ty) = value
                .part(position)
                .zip(ty.part(position))
                .ok_or_else(|| emitter.ill_typed())?;
            Ok(Place::Constant(value.clone(), ty.clone()))
        }
    }
}

/// The element at an index that is in bounds.
pub(super) fn element_at(
    emitter: &mut Emitter,
    place: &Place,
    index: Operand,
) -> LowerResult<Place> {
    if let Some(position) = index.constant()
        && len_of(emitter, place)?
            .constant()
            .is_some_and(|len| position < len)
    {
        if let Place::Variable(..) = place {
            emitter.count_register_indexing();
        }
        return part_of(emitter, place, position as usize);
    }
    let memory = in_memory(emitter, place)?;
    let address = element_address(emitter, &memory, index)?;
    Ok(Place::Memory(Memory::new(
        memory.space,
        address,
        &memory.ty,
    )))
}

/// The start and the end of a range, and whether that end is included.
fn lower_range(lowerer: &mut Lowerer, bounds: Bounds) -> LowerResult<([Option<Operand>; 2], bool)> {
    let value = match bounds {
        Bounds::Written(range) => return Ok((lower_bounds(lowerer, &range)?, range.inclusive)),
        Bounds::Value(range) => lower_expr(lowerer, range)?,
    };
    match (
        Adapter::of(&value).map(|it| it.kind),
        value.operands().as_slice(),
    ) {
        (Some(Kind::Endless), &[start]) => Ok(([Some(start), None], false)),
        (Some(Kind::Range), &[start, end]) => Ok(([Some(start), Some(end)], false)),
        (Some(Kind::Inclusive), &[start, end, is_exhausted]) => {
            let builder = &mut lowerer.emitter.builder;
            let consumed = builder.cast(is_exhausted, start.ty());
            let start = builder.arithmetic(Arithmetic::Add, start, consumed);
            Ok(([Some(start), Some(end)], true))
        }
        _ => Err(lowerer.ill_typed()),
    }
}

fn lower_subslice(
    lowerer: &mut Lowerer,
    base: Place,
    bounds: Bounds,
    checked: bool,
) -> LowerResult<Place> {
    let ([start, end], inclusive) = lower_range(lowerer, bounds)?;
    if start.is_none() && end.is_none() {
        return Ok(base);
    }
    let start = start.unwrap_or(Operand::usize(0));
    let len = len_of(&mut lowerer.emitter, &base)?;
    if checked && let Some(end) = end {
        let op = if inclusive {
            Comparison::Lt
        } else {
            Comparison::Le
        };
        let in_bounds = compare_index(&mut lowerer.emitter, op, end, len)?;
        lowerer
            .emitter
            .check_index(in_bounds, "range end out of bounds", end, len)?;
    }
    let end = end.map_or(len, |end| lowerer.emitter.builder.cast(end, Scalar::Usize));
    let end = lowerer
        .emitter
        .builder
        .with_constant(Arithmetic::Add, end, u8::from(inclusive));
    if checked {
        let in_order = compare_index(&mut lowerer.emitter, Comparison::Le, start, end)?;
        let message = "range starts after its end";
        lowerer
            .emitter
            .check_showing(in_order, message, Details::Range, &[start, end])?;
    }
    elements_between(&mut lowerer.emitter, &base, start, end)
}

/// The elements of a range that is in bounds. `end` is a `usize`.
pub(super) fn elements_between(
    emitter: &mut Emitter,
    base: &Place,
    start: Operand,
    end: Operand,
) -> LowerResult<Place> {
    let memory = in_memory(emitter, base)?;
    let len = len_of(emitter, base)?;
    let address = element_address(emitter, &memory, start)?;
    let start = emitter.builder.cast(start, Scalar::Usize);
    // The ends are in order, so if both have 32 bits, so does the length. Loops then count in those.
    let builder = &mut emitter.builder;
    let (end, start) = builder
        .narrowed(end)
        .zip(builder.narrowed(start))
        .unwrap_or((end, start));
    let new_len = builder.arithmetic(Arithmetic::Sub, end, start);
    let new_len = builder.cast(new_len, Scalar::Usize);
    let new_len = emitter.builder.at_most(new_len, emitter.builder.max(len));
    Ok(Place::Memory(Memory {
        address,
        len: Some(new_len),
        ..memory
    }))
}

/// Compares an index of any integer type with a `usize`. A negative one counts as huge.
fn compare_index(
    emitter: &mut Emitter,
    op: Comparison,
    index: Operand,
    limit: Operand,
) -> LowerResult<Operand> {
    if !index.ty().is_integer() {
        return Err(emitter.ill_typed());
    }
    let fits_a_word = index.ty().bytes() < 8 && emitter.builder.max(limit) <= Scalar::I32.max();
    let ty = if fits_a_word {
        Scalar::U32
    } else {
        Scalar::Usize
    };
    let index = emitter.builder.cast(index, ty);
    let limit = emitter.builder.cast(limit, ty);
    Ok(emitter.builder.compare(op, index, limit))
}
