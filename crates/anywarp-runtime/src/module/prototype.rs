//! A kernel whose parameters are known, but not yet its bounds.

use std::fmt;
use std::marker::PhantomData;

use super::param::{Arguments, Signature};
use super::{Args, Entry, Kernel, Module};
use crate::{Dims, Result, Stream};

/// A kernel that is known to have the signature `S`. `anywarp ptx` generates these from CUDA C++.
///
/// No compiler knows which launches stay in bounds. Say that once with [`Prototype::declare`], or at
/// each launch with [`Prototype::launch`]. Either way, an argument of another type does not compile:
///
/// ```compile_fail,E0277
/// # use anywarp_runtime::{Device, Dims, Prototype};
/// fn launch(kernel: &Prototype<(f32,)>, device: &Device) {
///     let _ = unsafe { kernel.launch(device, Dims::new(1, 1), (1u32,)) };
/// }
/// ```
pub struct Prototype<'m, S> {
    entry: Entry<'m>,
    signature: PhantomData<fn(S)>,
}

impl<'m, S: Signature> Prototype<'m, S> {
    /// The kernel that the PTX declares as `.entry name`.
    ///
    /// # Safety
    ///
    /// The kernel must take the parameters that `S` describes.
    pub const unsafe fn new(module: &'m Module, name: &'m str) -> Self {
        Self {
            entry: Entry::new(module, name),
            signature: PhantomData,
        }
    }

    /// Declares the launches that are safe, as [`Kernel::declare`] does.
    ///
    /// # Safety
    ///
    /// In every launch that `accepts` allows, and whatever its buffers hold, the kernel must stay
    /// within them, write only those declared as written, and touch no other memory but its own.
    #[track_caller]
    pub const unsafe fn declare(&self, accepts: fn(Dims, S::Seen) -> bool) -> Kernel<'m, S> {
        // SAFETY: `new` had the promise about the parameters, and the caller makes the rest.
        unsafe { Kernel::declare(self.entry.module, self.entry.name, accepts) }
    }

    /// Queues a kernel that cannot be declared, because its bounds depend on what its buffers hold,
    /// as a gather's do. The arguments' types are still checked, and the launch is still ordered.
    ///
    /// # Safety
    ///
    /// In this launch, the kernel must stay within its buffers, write only those declared as
    /// written, and touch no other memory but its own.
    pub unsafe fn launch<'a>(
        &self,
        on: &impl AsRef<Stream>,
        dims: Dims,
        arguments: impl Arguments<'a, S>,
    ) -> Result<()> {
        let stream = on.as_ref();
        let mut args = Args::new();
        arguments.push(stream, &mut args)?;
        // SAFETY: the arguments have the kernel's kinds, what is written came as an exclusive
        // borrow, and the caller vouches for the bounds.
        unsafe { self.entry.load(stream)?.launch(stream, dims, &args) }
    }

    /// The kernel without its signature.
    pub fn entry(&self) -> Entry<'m> {
        self.entry
    }
}

impl<S> fmt::Debug for Prototype<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prototype({})", self.entry.name)
    }
}
