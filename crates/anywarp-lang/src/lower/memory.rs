//! Shared, local and constant memory, and loads and stores of whole values.

use super::LowerResult;
use super::allocator::{LOCAL_MEMORY_IS_FULL, MAX_LOCAL_BYTES};
use super::context::Lowerer;
use super::emitter::Emitter;
use super::parameters::{TABLE_ENTRY_BYTES, load_table_entry};
use super::structs::WideStruct;
use super::value::{Memory, Origin, Place, Value};
use crate::error::Error;
use crate::hir::ExprId;
use crate::ir::{self, Exit, Opcode, Operand, Space, SpecialRegister, SymbolId};
use crate::scalar::Arithmetic::{Add, Div, Mul};
use crate::scalar::{Comparison, Scalar};
use crate::ty::{Layout, Type};

/// A longer array of equal elements is stored by a loop.
const MAX_UNROLLED_FILL: usize = 64;

/// The type of the register that a scalar is loaded into.
pub(super) fn stored_as(ty: Scalar) -> Scalar {
    if ty == Scalar::Bool { Scalar::U8 } else { ty }
}

fn layout_of(emitter: &Emitter, ty: &Type) -> LowerResult<Layout> {
    ty.layout().ok_or_else(|| {
        emitter.unsupported(
            "GPU code cannot keep references or closures in memory; keep values or indices",
        )
    })
}

/// The distance between the elements of an array or a slice that is already in memory.
fn stride_of(emitter: &Emitter, element: &Type) -> LowerResult<u64> {
    match element.slice_element() {
        Some(_) => Ok(TABLE_ENTRY_BYTES),
        None => layout_of(emitter, element).map(|layout| layout.size),
    }
}

pub(super) fn check_array_size(emitter: &Emitter, ty: &Type, len: u64) -> LowerResult<()> {
    if ty.layout().map_or(0, |layout| layout.size).max(len) > MAX_LOCAL_BYTES {
        return Err(emitter.unsupported(LOCAL_MEMORY_IS_FULL));
    }
    Ok(())
}

/// `shared_mem!` and `dynamic_shared_mem!`, whose type is a reference.
pub(super) fn lower_shared(lowerer: &mut Lowerer, id: ExprId, ty: &Type) -> LowerResult<Place> {
    let Type::Ref(target) = ty else {
        return Err(lowerer.ill_typed());
    };
    let origin = lowerer.origin(id);
    let memory = match &**target {
        Type::Slice(element) => dynamic_shared(&mut lowerer.emitter, origin, element)?,
        array => allocate(&mut lowerer.emitter, origin, Space::Shared, array)?,
    };
    lowerer
        .emitter
        .allocator
        .check_dynamic_shared()
        .map_err(|message| lowerer.unsupported(message))?;
    Ok(Place::Memory(memory))
}

fn dynamic_shared(emitter: &mut Emitter, origin: Origin, element: &Type) -> LowerResult<Memory> {
    let path = emitter.path_to(origin);
    emitter
        .allocator
        .claim_dynamic_shared(path)
        .map_err(|message| emitter.unsupported(message))?;
    let Layout { size, align } = layout_of(emitter, element)?;
    emitter.builder.align_dynamic_shared(align);
    let bytes = emitter.builder.pure(
        Opcode::ReadSpecial(SpecialRegister::DynamicSharedBytes),
        Scalar::U32,
        &[],
    );
    emitter.builder.learn(bytes, Scalar::I32.max(), 0);
    let len = emitter.builder.with_constant(Div, bytes, size.max(1));
    let len = Some(emitter.builder.cast(len, Scalar::Usize));
    let address = emitter
        .builder
        .address_of(SymbolId::DynamicShared, Scalar::U32);
    Ok(Memory {
        space: Space::Shared,
        address,
        ty: element.clone(),
        len,
    })
}

/// Shared or local memory for `origin`, the same each time that a loop comes by.
pub(super) fn allocate(
    emitter: &mut Emitter,
    origin: Origin,
    space: Space,
    ty: &Type,
) -> LowerResult<Memory> {
    let path = emitter.path_to(origin);
    let layout = layout_of(emitter, ty)?;
    let address = emitter
        .allocator
        .array(&mut emitter.builder, path, space, layout)
        .map_err(|message| emitter.unsupported(message))?;
    Ok(Memory::new(space, address, ty))
}

/// A constant's place in global memory.
pub(super) fn constant_in_memory(
    emitter: &mut Emitter,
    value: &Value,
    ty: &Type,
) -> LowerResult<Memory> {
    let mut contents = Vec::new();
    serialise(emitter, value, ty, &mut contents)?;
    let address = emitter.allocator.constant(&mut emitter.builder, contents);
    Ok(Memory::new(emitter.read_only(), address, ty))
}

fn serialise(emitter: &Emitter, value: &Value, ty: &Type, bytes: &mut Vec<u8>) -> LowerResult<()> {
    let Layout { size, align } = layout_of(emitter, ty)?;
    let start = bytes.len().next_multiple_of(align as usize);
    bytes.resize(start, 0);
    match value {
        Value::Scalar(Operand::Constant(number)) => bytes.extend(number.bits.to_le_bytes()),
        Value::Aggregate(parts) => {
            for (position, part) in parts.iter().enumerate() {
                serialise(
                    emitter,
                    part,
                    ty.part(position).ok_or_else(|| emitter.ill_typed())?,
                    bytes,
                )?;
            }
        }
        Value::Absent => {}
        _ => return Err(emitter.ill_typed()),
    }
    bytes.resize(start + size as usize, 0);
    Ok(())
}

/// The address of an element whose index is known not to be negative.
pub(super) fn element_address(
    emitter: &mut Emitter,
    memory: &Memory,
    index: Operand,
) -> LowerResult<Operand> {
    let size = stride_of(emitter, &memory.ty)?;
    let offset = if memory.space.address_type() == Scalar::U32 {
        let index = emitter.builder.cast(index, Scalar::U32);
        emitter.builder.with_constant(Mul, index, size)
    } else {
        let index = emitter.builder.cast(index, index.ty().unsigned());
        let index = emitter.builder.cast(index, Scalar::U64);
        emitter.builder.wide_product(index, size)
    };
    Ok(emitter.builder.arithmetic(Add, memory.address, offset))
}

pub(super) fn part_in_memory(
    emitter: &mut Emitter,
    memory: &Memory,
    position: usize,
) -> LowerResult<Memory> {
    let (offset, ty) = match &memory.ty {
        element if memory.len.is_some() => {
            (stride_of(emitter, element)? * position as u64, element)
        }
        ty if let Some(fields) = ty.fields()
            && position < fields.len() =>
        {
            let (offsets, _) = Type::field_offsets(fields).ok_or_else(|| emitter.ill_typed())?;
            (offsets[position], &fields[position])
        }
        _ => return Err(emitter.ill_typed()),
    };
    Ok(Memory::new(
        memory.space,
        emitter.builder.with_constant(Add, memory.address, offset),
        ty,
    ))
}

pub(super) fn load(emitter: &mut Emitter, memory: &Memory) -> LowerResult {
    if let Some(whole) = WideStruct::at(memory) {
        return whole
            .load(&mut emitter.builder)
            .ok_or_else(|| emitter.ill_typed());
    }
    let parts = match (&memory.ty, memory.len) {
        (&Type::Scalar(ty), None) => {
            let opcode = Opcode::Load {
                space: memory.space,
                ty: ir::memory_type(ty),
                count: 1,
            };
            let loaded = emitter
                .builder
                .emit(opcode, &[stored_as(ty)], &[memory.address])[0];
            return Ok(emitter.builder.cast(loaded, ty).into());
        }
        (ty, None) if let Some(element) = ty.slice_element() => {
            return Ok(load_table_entry(&mut emitter.builder, memory, element));
        }
        (ty, None) if let Some(fields) = ty.fields() => fields.len(),
        (_, Some(Operand::Constant(len))) if len.bits <= MAX_LOCAL_BYTES => len.bits as usize,
        _ => {
            return Err(emitter.unsupported(
                "GPU code cannot use a whole slice as a value; loop over its elements",
            ));
        }
    };
    let load_part =
        |position| part_in_memory(emitter, memory, position).and_then(|part| load(emitter, &part));
    (0..parts)
        .map(load_part)
        .collect::<LowerResult<Vec<_>>>()
        .map(Value::from)
}

/// rustc refuses such a write too, but a launch's safety should not rest on its agreeing with us.
pub(super) fn require_writable(emitter: &Emitter, memory: &Memory) -> LowerResult<()> {
    if memory.space == Space::ReadOnly {
        let message = "this writes to a `&[T]` parameter or to a constant";
        return Err(Error::ill_typed(emitter.site().span, message).into());
    }
    Ok(())
}

pub(super) fn store(emitter: &mut Emitter, memory: &Memory, value: &Value) -> LowerResult<()> {
    require_writable(emitter, memory)?;
    if WideStruct::at(memory).is_some_and(|whole| whole.store(&mut emitter.builder, value)) {
        return Ok(());
    }
    match value {
        Value::Undefined | Value::Absent => Ok(()),
        Value::Scalar(operand) => {
            let operand = emitter.builder.cast(*operand, stored_as(operand.ty()));
            let opcode = Opcode::Store {
                space: memory.space,
                ty: ir::memory_type(operand.ty()),
                count: 1,
            };
            emitter
                .builder
                .emit(opcode, &[], &[memory.address, operand]);
            Ok(())
        }
        Value::Aggregate(parts)
            if memory.len.is_some()
                && parts.len() > MAX_UNROLLED_FILL
                && parts.iter().all(|part| *part == parts[0]) =>
        {
            fill(emitter, memory, &parts[0], parts.len() as u64)
        }
        Value::Aggregate(parts) => parts.iter().enumerate().try_for_each(|(position, part)| {
            let memory = part_in_memory(emitter, memory, position)?;
            store(emitter, &memory, part)
        }),
        Value::Ref(_) => Err(emitter.unsupported(
            "GPU code cannot replace the slices in a slice of slices; index them instead",
        )),
        Value::Closure(_) | Value::Iterator(_) => Err(emitter.ill_typed()),
    }
}

fn fill(emitter: &mut Emitter, memory: &Memory, value: &Value, count: u64) -> LowerResult<()> {
    let entry = emitter.builder.current();
    let index = emitter.builder.fresh(Scalar::U32);
    emitter
        .builder
        .move_on_exit(entry, index, Operand::integer(Scalar::U32, 0));
    let header = emitter.builder.join(&[entry]);
    let address = element_address(emitter, memory, index)?;
    store(
        emitter,
        &Memory::new(memory.space, address, &memory.ty),
        value,
    )?;

    let next = emitter.builder.with_constant(Add, index, 1);
    let more = emitter
        .builder
        .compare(Comparison::Lt, next, Operand::integer(Scalar::U32, count));
    let done = emitter
        .builder
        .fork(more.register().ok_or_else(|| emitter.ill_typed())?);
    let latch = emitter.builder.current();
    emitter.builder.move_on_exit(latch, index, next);
    emitter.builder.close(latch, Exit::Jump(header));
    emitter.builder.join(&[done]);
    Ok(())
}
