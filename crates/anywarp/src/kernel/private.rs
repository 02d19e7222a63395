//! What `#[gpu_kernel]` expands to. Nothing here is stable.

#![allow(missing_docs)]

use std::fmt::Display;

use super::{Grid, Integer, Parameter, Plain, device_only};
use crate::{Args, Error, Result, Slice, SliceMut, Stream};

pub use super::compiled::{Body, Compiled};
pub use super::parameter::Stored;
pub use super::shape::{Shape, confirm_shape};
pub use anywarp_macros::resume;

impl Compiled {
    /// # Safety
    ///
    /// The arguments must be those of the signature that the PTX was compiled from.
    #[inline]
    pub unsafe fn launch(
        &'static self,
        stream: &Stream,
        grid: Grid,
        Arguments(args): &mut Arguments<'_>,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.launch_with(stream, grid, args) }
    }
}

#[derive(Default)]
pub struct Arguments<'a>(pub(super) Args<'a>);

impl<'a> Arguments<'a> {
    #[inline]
    pub fn value(&mut self, value: impl crate::Pod) {
        self.0.value(value);
    }

    /// A slice in a variant that its enum does not have.
    #[inline]
    pub fn absent_slice(&mut self) {
        self.0.value(0u64).value(0usize);
    }

    #[inline]
    pub fn reads<T: Plain>(&mut self, slice: Slice<'a, T>) {
        self.0.pointer(slice).value(slice.len()).reads(slice);
    }

    #[inline]
    pub fn writes<T: Plain>(&mut self, slice: SliceMut<'a, T>) {
        self.0.pointer(&slice).value(slice.len()).writes(slice);
    }
}

/// The bound on the type of the `N`th field of a user's struct or enum. With plain `Parameter`, rustc
/// could not choose between the bounds of two fields that differ only in their lifetimes.
pub trait Field<const N: usize>: Sized {
    type HostArg;
    const SHAPE: Shape;

    fn push<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>);
}

impl<T: Parameter, const N: usize> Field<N> for T {
    type HostArg = T::HostArg;
    const SHAPE: Shape = T::PARAMETER_SHAPE;

    #[inline]
    fn push<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
        T::push_argument(arg, args);
    }
}

/// A parameter that holds no slice, so that the host passes it as it is.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "a struct or an enum needs `#[gpu]`, and so do the types of its fields"
)]
pub trait Value: Sized {
    const SHAPE: Shape;

    fn push<'a>(arg: Option<&'a mut Self>, args: &mut Arguments<'a>);
}

#[diagnostic::do_not_recommend]
impl<T: Parameter<HostArg = T>> Value for T {
    const SHAPE: Shape = T::PARAMETER_SHAPE;

    #[inline]
    fn push<'a>(arg: Option<&'a mut Self>, args: &mut Arguments<'a>) {
        T::push_argument(arg, args);
    }
}

#[cold]
pub fn unlisted(kernel: &'static str, asked: &[&dyn Display], listed: &'static str) -> Error {
    let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
    Error::NoSuchInstance {
        kernel,
        asked: format!("<{}>", asked.join(", ")),
        listed,
    }
}

/// A negative count becomes zero.
#[inline]
pub(super) fn count(value: impl Integer) -> u64 {
    value.max(super::Number::ZERO).cast()
}

/// A count that does not fit becomes `u32::MAX`, so that the launch fails instead of wrapping.
#[inline]
pub fn saturated(value: impl Integer) -> u32 {
    count(value).try_into().unwrap_or(u32::MAX)
}

#[inline]
pub fn blocks(count: impl Integer) -> Grid {
    Grid::new(saturated(count))
}

/// Gives the grid the attribute's dynamic shared memory, unless it has its own.
#[inline]
pub fn or_shared(grid: Grid, bytes: impl FnOnce() -> u32) -> Grid {
    grid.shared(grid.shared_bytes.unwrap_or_else(bytes))
}

#[track_caller]
pub fn shared<'a, T: ?Sized>() -> &'a mut T {
    device_only("shared_mem!")
}

/// A negative index becomes one that is out of bounds.
#[inline]
pub fn index(index: impl Index) -> usize {
    index.to_usize()
}

#[diagnostic::on_unimplemented(message = "`{Self}` cannot be an index; use an integer")]
pub trait Index {
    fn to_usize(self) -> usize;
}

/// Checks the type that rustc gives a literal, without changing inference as a suffix would.
#[inline]
pub const fn inferred<Expected, T: Literal<Inferred = Expected>>(literal: T) -> T {
    literal
}

pub trait Literal {
    type Inferred;
}

macro_rules! literals {
    (integers: $($integer:ty)*, floats: $($float:ty)*) => {
        $(impl Literal for $float { type Inferred = Self; })*
        $(impl Literal for $integer { type Inferred = Self; })*
        $(impl Index for $integer {
            #[inline]
            fn to_usize(self) -> usize {
                self as usize
            }
        })*
    };
}

literals!(integers: u8 i8 u16 i16 u32 i32 u64 i64 usize isize, floats: f32 f64);

/// Checks that a name means our builtin, and not an item that the macro cannot see.
#[inline]
pub const fn builtin<F: Copy>(written: F, _the_only_one_gpu_code_can_call: F) -> F {
    written
}
