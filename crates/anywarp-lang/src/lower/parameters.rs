//! A kernel's parameters, which PTX takes as a flat list of scalars.

use super::memory::stored_as;
use super::value::{Memory, Place, Value};
use crate::ir::{self, Builder, Opcode, Operand, ParameterType, Space};
use crate::parameter::Parameter;
use crate::scalar::Scalar;
use crate::ty::Type;

/// Loads the parameters in order, and lists the scalars that they take.
pub(super) struct ParameterLoader<'b> {
    builder: &'b mut Builder,
    /// The space of a `&[T]`.
    read_only: Space,
    scalars: Vec<ParameterType>,
}

impl<'b> ParameterLoader<'b> {
    pub(super) fn new(builder: &'b mut Builder, read_only: Space) -> Self {
        Self {
            builder,
            read_only,
            scalars: Vec::new(),
        }
    }

    pub(super) fn into_scalars(self) -> Vec<ParameterType> {
        self.scalars
    }

    pub(super) fn load(&mut self, param: &Parameter) -> Value {
        match param {
            Parameter::Value(ty) => self.value(ty),
            Parameter::Slice { element, writable } => self.slice(element, *writable),
            Parameter::Table { element, writable } => {
                self.slice(&Type::Slice(element.clone().into()).reference(), *writable)
            }
            Parameter::Array(element, len) => {
                Vec::from_iter((0..*len).map(|_| self.load(element))).into()
            }
            Parameter::TensorMap(_) => self.tensor_map().into(),
            Parameter::Record(parts) => Vec::from_iter(parts.iter().map(|it| self.load(it))).into(),
        }
    }

    fn slice(&mut self, element: &Type, writable: bool) -> Value {
        let generic = self.scalar(Scalar::U64);
        let address = self
            .builder
            .pure(Opcode::GenericToGlobal, Scalar::U64, &[generic]);
        let len = self.scalar(Scalar::Usize);
        let space = if writable {
            Space::Global
        } else {
            self.read_only
        };
        host_slice(self.builder, space, element, [address, len])
    }

    fn value(&mut self, ty: &Type) -> Value {
        match ty {
            Type::Scalar(scalar) => self.scalar(*scalar).into(),
            _ if let Some((element, len)) = ty.as_array() => {
                Vec::from_iter((0..len).map(|_| self.value(element))).into()
            }
            _ => Vec::from_iter(ty.fields().into_iter().flatten().map(|it| self.value(it))).into(),
        }
    }

    /// A copy reads a map where it is, so the kernel takes only its address.
    fn tensor_map(&mut self) -> Operand {
        let opcode = Opcode::TensorMapAddress(self.scalars.len());
        self.scalars.push(ParameterType::TensorMap);
        self.builder.pure(opcode, Scalar::U64, &[])
    }

    fn scalar(&mut self, ty: Scalar) -> Operand {
        let opcode = Opcode::LoadParameter(self.scalars.len(), ir::memory_type(ty));
        self.scalars.push(ParameterType::Scalar(ty));
        let loaded = self.builder.emit(opcode, &[stored_as(ty)], &[])[0];
        self.builder.cast(loaded, ty)
    }
}

/// A slice as the host gives it, in a parameter or in a table of slices.
fn host_slice(
    builder: &mut Builder,
    space: Space,
    element: &Type,
    [address, len]: [Operand; 2],
) -> Value {
    builder.learn(len, Scalar::Isize.max(), 0);
    Place::Memory(Memory {
        space,
        address,
        ty: element.clone(),
        len: Some(len),
    })
    .into()
}

/// The bytes of an entry in a table of slices, which is the only memory that holds references.
pub(super) const TABLE_ENTRY_BYTES: u64 = 16;

/// Loads an entry of such a table. Its slices are in the same space as it is.
pub(super) fn load_table_entry(builder: &mut Builder, entry: &Memory, element: &Type) -> Value {
    let opcode = Opcode::Load {
        space: entry.space,
        ty: ir::memory_type(Scalar::U64),
        count: 2,
    };
    let loaded = builder.emit(opcode, &[Scalar::U64, Scalar::Usize], &[entry.address]);
    let address = builder.pure(Opcode::GenericToGlobal, Scalar::U64, &[loaded[0]]);
    host_slice(builder, entry.space, element, [address, loaded[1]])
}
