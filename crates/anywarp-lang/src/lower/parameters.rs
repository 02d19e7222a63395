//! A kernel's parameters, which PTX takes as a flat list of scalars.

use super::memory::stored_as;
use super::value::{Memory, Place, Value};
use crate::ir::{self, Builder, Opcode, Operand, Space};
use crate::scalar::Scalar;
use crate::ty::Type;

/// A kernel's parameter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Parameter {
    /// A scalar or an array, passed as its scalars.
    Value(Type),
    /// Passed as an address and a length.
    Slice { element: Type, writable: bool },
}

/// Loads the parameters in order, and lists the scalars that they take.
pub(super) struct ParameterLoader<'b> {
    builder: &'b mut Builder,
    /// The space of a `&[T]`.
    read_only: Space,
    scalars: Vec<Scalar>,
}

impl<'b> ParameterLoader<'b> {
    pub(super) fn new(builder: &'b mut Builder, read_only: Space) -> Self {
        Self {
            builder,
            read_only,
            scalars: Vec::new(),
        }
    }

    pub(super) fn into_scalars(self) -> Vec<Scalar> {
        self.scalars
    }

    pub(super) fn load(&mut self, param: &Parameter) -> Value {
        match param {
            Parameter::Value(ty) => self.value(ty),
            Parameter::Slice { element, writable } => {
                let generic = self.scalar(Scalar::U64);
                let address = self
                    .builder
                    .pure(Opcode::GenericToGlobal, Scalar::U64, &[generic]);
                let len = self.scalar(Scalar::Usize);
                self.builder.learn(len, Scalar::Isize.max(), 0);
                let space = if *writable {
                    Space::Global
                } else {
                    self.read_only
                };
                Place::Memory(Memory {
                    space,
                    address,
                    ty: element.clone(),
                    len: Some(len),
                })
                .into()
            }
        }
    }

    fn value(&mut self, ty: &Type) -> Value {
        if let Some(scalar) = ty.as_scalar() {
            return self.scalar(scalar).into();
        }
        let Some((element, len)) = ty.as_array() else {
            return Value::Undefined;
        };
        let elements: Vec<_> = (0..len).map(|_| self.value(element)).collect();
        elements.into()
    }

    fn scalar(&mut self, ty: Scalar) -> Operand {
        let opcode = Opcode::LoadParameter(self.scalars.len(), ir::memory_type(ty));
        self.scalars.push(ty);
        let loaded = self.builder.emit(opcode, &[stored_as(ty)], &[])[0];
        self.builder.cast(loaded, ty)
    }
}
