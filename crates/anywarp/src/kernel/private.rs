//! What `#[gpu_kernel]` expands to. Nothing here is stable.

#![allow(missing_docs)]

use super::{Grid, Integer, Plain, device_only};
use crate::{Args, Result, Slice, SliceMut, Stream};

pub use super::compiled::{Body, Compiled};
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
pub struct Arguments<'a>(Args<'a>);

impl<'a> Arguments<'a> {
    #[inline]
    pub fn value(&mut self, value: impl Plain) {
        value.push_onto(&mut self.0);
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
