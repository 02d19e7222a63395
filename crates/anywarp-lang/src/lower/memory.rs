//! Shared, local and constant memory, and loads and stores of whole values.

use super::allocator::{LOCAL_MEMORY_IS_FULL, MAX_LOCAL_BYTES};
use super::value::{Memory, Origin, Place, Value};
use super::{LowerResult, Lowerer};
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

impl Lowerer<'_, '_> {
    fn layout(&self, ty: &Type) -> LowerResult<Layout> {
        ty.layout().ok_or_else(|| {
            self.unsupported(
                "GPU code cannot keep references or closures in memory; keep values or indices",
            )
        })
    }

    pub(super) fn check_array_size(&self, ty: &Type, len: u64) -> LowerResult<()> {
        if ty.layout().map_or(0, |layout| layout.size).max(len) > MAX_LOCAL_BYTES {
            return Err(self.unsupported(LOCAL_MEMORY_IS_FULL));
        }
        Ok(())
    }

    /// `shared_mem!` and `dynamic_shared_mem!`, whose type is a reference.
    pub(super) fn shared(&mut self, id: ExprId, ty: &Type) -> LowerResult<Place> {
        let Type::Ref(target) = ty else {
            return Err(self.ill_typed());
        };
        let origin = self.origin(id);
        let memory = match &**target {
            Type::Slice(element) => self.dynamic_shared(origin, element)?,
            array => self.allocate(origin, Space::Shared, array)?,
        };
        self.allocator
            .check_dynamic_shared()
            .map_err(|message| self.unsupported(message))?;
        Ok(Place::Memory(memory))
    }

    fn dynamic_shared(&mut self, origin: Origin, element: &Type) -> LowerResult<Memory> {
        let path = self.path_to(origin);
        self.allocator
            .claim_dynamic_shared(path)
            .map_err(|message| self.unsupported(message))?;
        let size = self.layout(element)?.size.max(1);
        let bytes = self.builder.pure(
            Opcode::ReadSpecial(SpecialRegister::DynamicSharedBytes),
            Scalar::U32,
            &[],
        );
        self.builder.learn(bytes, Scalar::I32.max(), 0);
        let len = self.builder.with_constant(Div, bytes, size);
        let len = Some(self.builder.cast(len, Scalar::Usize));
        let address = self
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
        &mut self,
        origin: Origin,
        space: Space,
        ty: &Type,
    ) -> LowerResult<Memory> {
        let path = self.path_to(origin);
        let bytes = self.layout(ty)?.size;
        let address = self
            .allocator
            .array(&mut self.builder, path, space, bytes)
            .map_err(|message| self.unsupported(message))?;
        Ok(Memory::new(space, address, ty))
    }

    /// A constant's place in global memory.
    pub(super) fn table(&mut self, value: &Value, ty: &Type) -> LowerResult<Memory> {
        let mut contents = Vec::new();
        self.serialise(value, ty, &mut contents)?;
        let address = self.allocator.constant(&mut self.builder, contents);
        Ok(Memory::new(self.read_only(), address, ty))
    }

    fn serialise(&self, value: &Value, ty: &Type, bytes: &mut Vec<u8>) -> LowerResult<()> {
        let Layout { size, align } = self.layout(ty)?;
        let start = bytes.len().next_multiple_of(align as usize);
        bytes.resize(start, 0);
        match value {
            Value::Scalar(Operand::Constant(number)) => bytes.extend(number.bits.to_le_bytes()),
            Value::Aggregate(parts) => {
                for (position, part) in parts.iter().enumerate() {
                    self.serialise(
                        part,
                        ty.part(position).ok_or_else(|| self.ill_typed())?,
                        bytes,
                    )?;
                }
            }
            Value::Absent => {}
            _ => return Err(self.ill_typed()),
        }
        bytes.resize(start + size as usize, 0);
        Ok(())
    }

    /// The address of an element whose index is known not to be negative.
    pub(super) fn element_address(
        &mut self,
        memory: &Memory,
        index: Operand,
    ) -> LowerResult<Operand> {
        let size = self.layout(&memory.ty)?.size;
        let offset = if memory.space == Space::Shared {
            let index = self.builder.cast(index, Scalar::U32);
            self.builder.with_constant(Mul, index, size)
        } else {
            let index = self.builder.cast(index, index.ty().unsigned());
            let index = self.builder.cast(index, Scalar::U64);
            self.builder.wide_product(index, size)
        };
        Ok(self.builder.arithmetic(Add, memory.address, offset))
    }

    pub(super) fn part_in_memory(
        &mut self,
        memory: &Memory,
        position: usize,
    ) -> LowerResult<Memory> {
        let (offset, ty) = match &memory.ty {
            element if memory.len.is_some() => {
                (self.layout(element)?.size * position as u64, element)
            }
            ty if let Some(fields) = ty.fields()
                && position < fields.len() =>
            {
                let (offsets, _) = Type::field_offsets(fields).ok_or_else(|| self.ill_typed())?;
                (offsets[position], &fields[position])
            }
            _ => return Err(self.ill_typed()),
        };
        Ok(Memory::new(
            memory.space,
            self.builder.with_constant(Add, memory.address, offset),
            ty,
        ))
    }

    pub(super) fn load(&mut self, memory: &Memory) -> LowerResult {
        let parts = match (&memory.ty, memory.len) {
            (&Type::Scalar(ty), None) => {
                let opcode = Opcode::Load {
                    space: memory.space,
                    ty: ir::memory_type(ty),
                    count: 1,
                };
                let loaded = self
                    .builder
                    .emit(opcode, &[stored_as(ty)], &[memory.address])[0];
                return Ok(self.builder.cast(loaded, ty).into());
            }
            (ty, None) if let Some(fields) = ty.fields() => fields.len(),
            (_, Some(Operand::Constant(len))) if len.bits <= MAX_LOCAL_BYTES => len.bits as usize,
            _ => {
                return Err(self.unsupported(
                    "GPU code cannot use a whole slice as a value; loop over its elements",
                ));
            }
        };
        let load_part = |position| {
            self.part_in_memory(memory, position)
                .and_then(|part| self.load(&part))
        };
        (0..parts)
            .map(load_part)
            .collect::<LowerResult<Vec<_>>>()
            .map(Value::from)
    }

    /// rustc refuses such a write too, but a launch's safety should not rest on its agreeing with us.
    pub(super) fn require_writable(&self, memory: &Memory) -> LowerResult<()> {
        if memory.space == Space::ReadOnly {
            let message = "this writes to a `&[T]` parameter or to a constant";
            return Err(Error::ill_typed(self.site.span, message).into());
        }
        Ok(())
    }

    pub(super) fn store(&mut self, memory: &Memory, value: &Value) -> LowerResult<()> {
        self.require_writable(memory)?;
        match value {
            Value::Undefined | Value::Absent => Ok(()),
            Value::Scalar(operand) => {
                let operand = self.builder.cast(*operand, stored_as(operand.ty()));
                let opcode = Opcode::Store {
                    space: memory.space,
                    ty: ir::memory_type(operand.ty()),
                    count: 1,
                };
                self.builder.emit(opcode, &[], &[memory.address, operand]);
                Ok(())
            }
            Value::Aggregate(parts)
                if memory.len.is_some()
                    && parts.len() > MAX_UNROLLED_FILL
                    && parts.iter().all(|part| *part == parts[0]) =>
            {
                self.fill(memory, &parts[0], parts.len() as u64)
            }
            Value::Aggregate(parts) => parts.iter().enumerate().try_for_each(|(position, part)| {
                let memory = self.part_in_memory(memory, position)?;
                self.store(&memory, part)
            }),
            Value::Ref(_) | Value::Closure(_) | Value::Iterator(_) => Err(self.ill_typed()),
        }
    }

    fn fill(&mut self, memory: &Memory, value: &Value, count: u64) -> LowerResult<()> {
        let entry = self.builder.current();
        let index = self.builder.fresh(Scalar::U32);
        self.builder
            .move_on_exit(entry, index, Operand::integer(Scalar::U32, 0));
        let header = self.builder.join(&[entry]);
        let address = self.element_address(memory, index)?;
        self.store(&Memory::new(memory.space, address, &memory.ty), value)?;

        let next = self.builder.with_constant(Add, index, 1);
        let more = self
            .builder
            .compare(Comparison::Lt, next, Operand::integer(Scalar::U32, count));
        let done = self
            .builder
            .fork(more.register().ok_or_else(|| self.ill_typed())?);
        let latch = self.builder.current();
        self.builder.move_on_exit(latch, index, next);
        self.builder.close(latch, Exit::Jump(header));
        self.builder.join(&[done]);
        Ok(())
    }
}
