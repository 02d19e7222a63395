//! The fields of [`Alu`](super::Alu) operations, and how each is printed.

use std::cmp::Ordering;
use std::fmt;

use crate::num::Rounding;
use crate::types::Type;

/// A comparison of integers. Lowering swaps the sources to express the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// Any comparison, as the set of outcomes for which it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcomes(u8);

impl Outcomes {
    pub(crate) const LESS: Self = Self(1);
    pub(crate) const EQUAL: Self = Self(2);
    pub(crate) const GREATER: Self = Self(4);
    /// Either source is a NaN.
    pub(crate) const UNORDERED: Self = Self(8);

    pub(crate) const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn contains(self, outcome: Self) -> bool {
        self.0 & outcome.0 != 0
    }

    /// Whether the comparison holds for sources in this order.
    pub(crate) fn accepts(self, order: Option<Ordering>) -> bool {
        self.contains(match order {
            Some(Ordering::Less) => Self::LESS,
            Some(Ordering::Equal) => Self::EQUAL,
            Some(Ordering::Greater) => Self::GREATER,
            None => Self::UNORDERED,
        })
    }
}

/// A floating-point operation that is rounded correctly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Fused,
    Divide,
    Reciprocal,
    Root,
}

/// The modifiers of floating-point arithmetic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FloatMode {
    pub ty: Type,
    pub rounding: Rounding,
    pub flush: bool,
    pub saturate: bool,
    pub relu: bool,
}

/// The modifiers of a floating-point `min` or `max`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MinMaxMode {
    pub ty: Type,
    pub is_max: bool,
    pub flush: bool,
    /// `.NaN`: a NaN beats a number.
    pub keeps_nan: bool,
    pub xor_sign: bool,
    pub absolute: bool,
    /// The number of sources, 2 or 3.
    pub count: usize,
}

/// What `testp` asks of a float.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FloatClass {
    Finite,
    Infinite,
    Number,
    NotANumber,
    Normal,
    Subnormal,
}

/// A function that a GPU only approximates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approximation {
    ReciprocalRoot,
    Exp2,
    Log2,
    Sine,
    Cosine,
    Tanh,
}

/// A conversion of one number, in which a packed type stands for one of its parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    pub to: Type,
    pub from: Type,
    pub rounding: Rounding,
    /// Whether a float is rounded to a whole number.
    pub whole: bool,
    pub flush: bool,
    pub saturate: bool,
    pub relu: bool,
    pub finite: bool,
}

/// Where in a matrix in memory each lane's element lies. Every layout is linear in the lane's
/// group of four and in its place within that group, so three lanes describe it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ElementLayout {
    /// The line and the offset in it of the elements of lanes 0, 1 and 4.
    pub first: [u32; 2],
    pub next: [u32; 2],
    pub below: [u32; 2],
    pub element_bits: u32,
}

/// A video instruction: an integer operation on selected bytes and half-words.
#[derive(Clone, Debug)]
pub(crate) struct Video {
    pub operation: VideoOperation,
    /// Whether the result and the two sources are signed.
    pub signed: [bool; 3],
    pub saturate: bool,
    pub form: VideoForm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VideoOperation {
    Add,
    Subtract,
    AbsoluteDifference,
    Min,
    Max,
    Average,
    Multiply,
    Compare(Outcomes),
    ShiftLeft { wrap: bool },
    ShiftRight { wrap: bool },
}

#[derive(Clone, Debug)]
pub(crate) enum VideoForm {
    /// One operation. Its result is combined with `c` by `secondary`, or else put into `c`.
    Scalar {
        to: Field,
        sources: [Field; 2],
        secondary: Option<VideoOperation>,
    },
    /// `vmad`.
    MultiplyAdd {
        sources: [Field; 2],
        negates_product: bool,
        negates_addend: bool,
        plus_one: bool,
        shift: u32,
    },
    /// Two or four operations at once, on fields chosen from both sources together.
    Packed {
        bits: u32,
        /// The indices of the fields that get a result.
        written: Vec<u32>,
        /// For each field of the result, the index of the field that is each of its sources.
        sources: [Vec<u32>; 2],
        /// Whether the results are added to `c`, rather than put into it.
        accumulates: bool,
    },
}

/// Some bits of a register.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub shift: u32,
    pub bits: u32,
}

impl Field {
    pub(crate) const WORD: Self = Self::nth(0, 32);

    pub(crate) const fn nth(index: u32, bits: u32) -> Self {
        Self {
            shift: index * bits,
            bits,
        }
    }
}

/// A field of an operation, which is printed after the operation's name.
pub(super) trait Modifier {
    /// `name` is the name of the field.
    fn write(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

impl Modifier for Type {
    fn write(&self, _: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl Modifier for bool {
    fn write(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self { write!(f, ".{name}") } else { Ok(()) }
    }
}

impl Modifier for Outcomes {
    fn write(&self, _: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.contains(Self::LESS).write("less", f)?;
        self.contains(Self::EQUAL).write("equal", f)?;
        self.contains(Self::GREATER).write("greater", f)?;
        self.contains(Self::UNORDERED).write("unordered", f)
    }
}

macro_rules! printed_as_debug {
    ($($ty:ty),*) => {$(
        impl Modifier for $ty {
            fn write(&self, _: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, ".{self:?}")
            }
        }
    )*};
}

printed_as_debug! {
    u32, u64, [u16; 4], Approximation, Arithmetic, Conversion, ElementLayout, FloatClass, FloatMode,
    MinMaxMode, Relation, Rounding, Box<Video>
}
