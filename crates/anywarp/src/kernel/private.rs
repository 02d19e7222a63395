//! What `#[gpu_kernel]` expands to. Nothing here is stable.

#![allow(missing_docs)]

use super::{Grid, Integer, Plain, device_only};
use crate::{Args, Dims, Entry, Module, Result, Slice, SliceMut, Stream};

/// One instance of a kernel.
pub struct Compiled {
    module: Module,
    entry: &'static str,
    ptx: &'static str,
    block: [u32; 3],
    /// The dynamic shared memory that its `shared_mem!` arrays take.
    shared_bytes: u32,
    messages: &'static [&'static str],
}

impl Compiled {
    pub const fn new(
        entry: &'static str,
        ptx: &'static [&'static str; 1],
        block: [u32; 3],
        shared_bytes: u32,
        messages: &'static [&'static str],
    ) -> Self {
        Self {
            module: Module::new(entry, ptx),
            entry,
            ptx: ptx[0],
            block,
            shared_bytes,
            messages,
        }
    }

    pub fn ptx(&self) -> &'static str {
        self.ptx
    }

    /// The fewest blocks that have this many threads.
    #[inline]
    pub fn covering(&self, threads: impl Integer) -> Grid {
        blocks(count(threads).div_ceil(self.block[0].into()))
    }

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
        let function = Entry::new(&self.module, self.entry).load_static(stream)?;
        let dims = Dims::new(grid.blocks, self.block)
            .shared(grid.shared_bytes.unwrap_or(0).max(self.shared_bytes));
        args.alarm(stream, self.messages)?;
        // SAFETY: the caller vouches for the values. The kernel checks each access against its
        // slice's length, and rustc has seen that it writes only to the mutable ones.
        unsafe { function.launch(stream, dims, args) }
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
fn count(value: impl Integer) -> u64 {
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
