//! What expressions evaluate to while lowering.
//!
//! Aggregates, references, closures and iterators exist only here. The emitted code sees scalars.

use std::rc::Rc;

use super::closure::Closure;
use super::iterator::Tag;
use super::variables::VariableId;
use crate::hir::{Body, ExprId, LocalId};
use crate::ir::{Operand, Space};
use crate::ty::Type;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    /// A variable that is not yet assigned on every path, and that rustc lets nobody read.
    Undefined,
    /// The fields of a variant that the enum is known not to have.
    Absent,
    Scalar(Operand),
    /// A tuple, an array, or the parts of a struct, an enum, a closure or an iterator.
    Aggregate(Rc<Vec<Value>>),
    Ref(Rc<Place>),
    /// The first part of a closure. The second holds what it has captured.
    Closure(Rc<Closure>),
    /// The first part of an iterator. The others are its state.
    Iterator(Rc<Tag>),
}

/// Something that can be read, written or borrowed.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    /// Part of a variable held in registers: the positions to follow through its aggregates.
    Variable(VariableId, Vec<usize>),
    /// A constant, which is put in memory only if it is indexed at run time.
    Constant(Value, Type),
    Memory(Memory),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Memory {
    pub(super) space: Space,
    pub(super) address: Operand,
    /// The type of the contents or, if there is a length, of each element.
    pub(super) ty: Type,
    /// Arrays and slices differ only in whether this is a constant.
    pub(super) len: Option<Operand>,
}

/// A node of a body. It stays the same when lowering starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Local(*const Body, LocalId),
    Expr(*const Body, ExprId),
    /// Tells apart the values from one node that are alive at once, by their variables' slots.
    Slot(usize),
}

impl Memory {
    pub(super) fn new(space: Space, address: Operand, ty: &Type) -> Self {
        let (ty, len) = match ty.as_array() {
            Some((element, len)) => (element, Some(Operand::usize(len))),
            None => (ty, None),
        };
        Self {
            space,
            address,
            ty: ty.clone(),
            len,
        }
    }

    /// Whether they differ only in what a register can hold.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.space == other.space
            && self.ty == other.ty
            && self.len.is_some() == other.len.is_some()
    }
}

impl Value {
    pub(super) fn unit() -> Self {
        Vec::new().into()
    }

    /// The scalars in it, including the addresses and lengths of references.
    pub(super) fn operands(&self) -> Vec<Operand> {
        let mut operands = Vec::new();
        self.map_operands(&mut |operand| {
            operands.push(operand);
            operand
        });
        operands
    }

    pub(super) fn map_operands(&self, map: &mut impl FnMut(Operand) -> Operand) -> Self {
        match self {
            Self::Scalar(operand) => Self::Scalar(map(*operand)),
            Self::Aggregate(parts) => parts
                .iter()
                .map(|part| part.map_operands(map))
                .collect::<Vec<_>>()
                .into(),
            Self::Ref(place) if let Place::Memory(memory) = &**place => {
                let address = map(memory.address);
                let len = memory.len.map(map);
                Place::Memory(Memory {
                    address,
                    len,
                    ..memory.clone()
                })
                .into()
            }
            _ => self.clone(),
        }
    }

    /// Finds parts that differ in more than their operands, so that no register can choose one.
    pub(super) fn mismatch<'v>(&'v self, other: &'v Self) -> Option<[&'v Self; 2]> {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) if a.ty() == b.ty() => None,
            (Self::Aggregate(a), Self::Aggregate(b)) if a.len() == b.len() => {
                a.iter().zip(b.iter()).find_map(|(a, b)| a.mismatch(b))
            }
            (Self::Ref(a), Self::Ref(b))
                if let (Place::Memory(a), Place::Memory(b)) = (&**a, &**b)
                    && a.is_like(b) =>
            {
                None
            }
            _ => (self != other).then_some([self, other]),
        }
    }

    /// Whether it needs no code at all.
    pub(super) fn is_constant(&self) -> bool {
        match self {
            Self::Undefined | Self::Closure(_) | Self::Iterator(_) => false,
            Self::Absent => true,
            Self::Scalar(operand) => operand.constant().is_some(),
            Self::Aggregate(parts) => parts.iter().all(Self::is_constant),
            Self::Ref(place) => matches!(**place, Place::Constant(..)),
        }
    }

    /// Whether it is, or holds, a value that passes the test.
    pub(super) fn holds(&self, test: fn(&Self) -> bool) -> bool {
        match self {
            Self::Aggregate(parts) => parts.iter().any(|part| part.holds(test)),
            _ => test(self),
        }
    }

    /// Gives each absent part the shape that it has in `other`, so that registers can choose
    /// between the two. Nothing reads the stand-ins.
    pub(super) fn shaped_like(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Absent, _) => other.map_operands(&mut |operand| match operand {
                Operand::Register(_, ty) => Operand::integer(ty, 0),
                constant => constant,
            }),
            (Self::Aggregate(parts), Self::Aggregate(others))
                if parts.len() == others.len() && self.holds(|part| *part == Self::Absent) =>
            {
                let pairs = parts.iter().zip(others.iter());
                Self::Aggregate(Rc::new(
                    pairs.map(|(part, other)| part.shaped_like(other)).collect(),
                ))
            }
            _ => self.clone(),
        }
    }

    pub(super) fn part(&self, position: usize) -> Option<&Self> {
        match self {
            Self::Aggregate(parts) => parts.get(position),
            _ => None,
        }
    }

    pub(super) fn part_mut(&mut self, position: usize) -> Option<&mut Self> {
        match self {
            Self::Aggregate(parts) => Rc::make_mut(parts).get_mut(position),
            _ => None,
        }
    }
}

impl From<Operand> for Value {
    fn from(operand: Operand) -> Self {
        Self::Scalar(operand)
    }
}

impl From<Vec<Value>> for Value {
    fn from(parts: Vec<Value>) -> Self {
        Self::Aggregate(parts.into())
    }
}

impl From<Place> for Value {
    fn from(place: Place) -> Self {
        Self::Ref(place.into())
    }
}
