//! Types, and their layout in memory.

use std::fmt;
use std::rc::Rc;

use crate::definition::ItemId;
use crate::scalar::Scalar;

/// An item with its generic arguments.
pub(crate) type Instance = (ItemId, Vec<Type>);

/// A type, or the value of a const generic. Mutability and lifetimes are left to rustc.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Scalar(Scalar),
    Tuple(Rc<[Type]>),
    /// The element type and the length.
    Array(Rc<Type>, Rc<Type>),
    Slice(Rc<Type>),
    Ref(Rc<Type>),
    Data(Rc<Data>),
    /// Any closure or function with these parameters and this result. Its value says which.
    Function(Rc<[Type]>, Rc<Type>),
    /// Any iterator with such items.
    Iterator(Rc<Type>),
    /// The bits of a const generic or of an array's length.
    Const(u64),
    /// Not yet inferred. None is left in a finished body.
    Variable(usize),
}

/// A struct or an enum, with its generic arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Data {
    pub(crate) item: ItemId,
    pub(crate) name: Rc<str>,
    pub(crate) is_enum: bool,
    /// It stands for the type of this name in the standard library.
    pub(crate) is_standard: bool,
    /// The traits whose meaning is known, because they are derived.
    pub(crate) derives: Rc<[String]>,
    /// What `#[repr(align(N))]` asks for, or 1.
    pub(crate) least_align: u64,
    pub(crate) arguments: Vec<Type>,
    /// A struct's fields. For an enum, the index of its variant, then a tuple for each variant.
    pub(crate) parts: Vec<Type>,
}

/// Size and alignment in bytes. Sizes saturate, so that a limit refuses them later.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) size: u64,
    pub(crate) align: u64,
}

impl Type {
    pub(crate) const BOOL: Self = Self::Scalar(Scalar::Bool);
    pub(crate) const USIZE: Self = Self::Scalar(Scalar::Usize);

    pub(crate) fn unit() -> Self {
        Self::Tuple(Rc::new([]))
    }

    pub(crate) fn array(element: Self, len: Self) -> Self {
        Self::Array(element.into(), len.into())
    }

    pub(crate) fn function(params: &[Self], result: &Self) -> Self {
        Self::Function(params.into(), result.clone().into())
    }

    pub(crate) fn reference(self) -> Self {
        Self::Ref(self.into())
    }

    pub(crate) fn as_scalar(&self) -> Option<Scalar> {
        match self {
            Self::Scalar(scalar) => Some(*scalar),
            _ => None,
        }
    }

    /// The element type and length of an array.
    pub(crate) fn as_array(&self) -> Option<(&Self, u64)> {
        match self {
            Self::Array(element, len) => match **len {
                Self::Const(len) => Some((element, len)),
                _ => None,
            },
            _ => None,
        }
    }

    /// `T`, if this is `&[T]`.
    pub(crate) fn slice_element(&self) -> Option<&Self> {
        match self {
            Self::Ref(target) if let Self::Slice(element) = &**target => Some(element),
            _ => None,
        }
    }

    /// Whether host and device lay it out alike. Rust does not promise that of tuples or structs.
    pub(crate) fn is_plain(&self) -> bool {
        self.as_scalar().is_some()
            || self
                .as_array()
                .is_some_and(|(element, _)| element.is_plain())
    }

    /// The type of the items, if it is an iterator or a range.
    pub(crate) fn item(&self) -> Option<&Self> {
        match self {
            Self::Iterator(item) => Some(item),
            Self::Data(data) if data.is_standard && data.name.starts_with("Range") => {
                data.arguments.first()
            }
            _ => None,
        }
    }

    /// The parts of a tuple, a struct or an enum.
    pub(crate) fn fields(&self) -> Option<&[Self]> {
        match self {
            Self::Tuple(fields) => Some(fields),
            Self::Data(data) => Some(&data.parts),
            _ => None,
        }
    }

    /// The type of a field or an element.
    pub(crate) fn part(&self, position: usize) -> Option<&Self> {
        match self {
            Self::Array(element, _) | Self::Slice(element) => Some(element),
            _ => self.fields()?.get(position),
        }
    }

    /// The same type, with `map` applied to each that stands directly in it.
    pub(crate) fn map_inner(&self, map: &mut impl FnMut(&Self) -> Self) -> Self {
        match self {
            Self::Tuple(fields) => Self::Tuple(fields.iter().map(map).collect()),
            Self::Array(element, len) => Self::array(map(element), map(len)),
            Self::Slice(element) => Self::Slice(map(element).into()),
            Self::Ref(target) => map(target).reference(),
            Self::Data(data) => Self::Data(Rc::new(Data {
                arguments: data.arguments.iter().map(&mut *map).collect(),
                parts: data.parts.iter().map(map).collect(),
                ..Data::clone(data)
            })),
            Self::Function(params, result) => {
                Self::Function(params.iter().map(&mut *map).collect(), map(result).into())
            }
            Self::Iterator(item) => Self::Iterator(map(item).into()),
            Self::Scalar(_) | Self::Const(_) | Self::Variable(_) => self.clone(),
        }
    }

    /// `None` for types that hold references, which exist only in registers.
    pub(crate) fn layout(&self) -> Option<Layout> {
        match self {
            Self::Scalar(scalar) => Some(Layout {
                size: scalar.bytes(),
                align: scalar.bytes(),
            }),
            Self::Tuple(fields) => Some(Self::field_offsets(fields)?.1),
            Self::Data(data) => {
                let (_, Layout { size, align }) = Self::field_offsets(&data.parts)?;
                let align = align.max(data.least_align);
                let size = size.next_multiple_of(align);
                Some(Layout { size, align })
            }
            _ => {
                let (element, len) = self.as_array()?;
                let Layout { size, align } = element.layout()?;
                Some(Layout {
                    size: size.saturating_mul(len).min(1 << 48),
                    align,
                })
            }
        }
    }

    /// Lays out fields in order.
    pub(crate) fn field_offsets(fields: &[Self]) -> Option<(Vec<u64>, Layout)> {
        let mut whole = Layout { size: 0, align: 1 };
        let mut offsets = Vec::new();
        for field in fields {
            let Layout { size, align } = field.layout()?;
            let offset = whole.size.next_multiple_of(align);
            offsets.push(offset);
            whole = Layout {
                size: offset + size,
                align: whole.align.max(align),
            };
        }
        whole.size = whole.size.next_multiple_of(whole.align);
        Some((offsets, whole))
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => f.write_str(scalar.name()),
            Self::Tuple(fields) => write!(f, "({})", listed(fields)),
            Self::Data(data) if data.arguments.is_empty() => f.write_str(&data.name),
            Self::Data(data) => write!(f, "{}<{}>", data.name, listed(&data.arguments)),
            Self::Function(params, result) => write!(f, "impl Fn({}) -> {result}", listed(params)),
            Self::Iterator(item) => write!(f, "impl Iterator<Item = {item}>"),
            Self::Array(element, len) => write!(f, "[{element}; {len}]"),
            Self::Slice(element) => write!(f, "[{element}]"),
            Self::Ref(target) => write!(f, "&{target}"),
            Self::Const(value) => write!(f, "{value}"),
            Self::Variable(_) => f.write_str("_"),
        }
    }
}

fn listed(types: &[Type]) -> String {
    let names: Vec<_> = types.iter().map(Type::to_string).collect();
    names.join(", ")
}
