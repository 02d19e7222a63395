//! A kernel with a declared signature, which is safe to launch.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use super::param::{Arguments, Signature};
use super::{Args, Entry, Module};
use crate::{Dims, Error, Result, Stream};

/// A kernel from PTX, with the signature `S`: a tuple of the kinds in [`param`](crate::param).
///
/// Declaring one is `unsafe`. Launching it is not.
///
/// ```
/// use anywarp_runtime::param::{In, Out};
/// use anywarp_runtime::{Kernel, Module};
///
/// # const PTX: &str = "";
/// static BLAS: Module = Module::new("blas", &[PTX]);
///
/// // SAFETY: saxpy(float a, const float* x, float* y, unsigned n) touches only x[..n] and y[..n].
/// static SAXPY: Kernel<(f32, In<f32>, Out<f32>, u32)> = unsafe {
///     Kernel::declare(&BLAS, "saxpy", |_, (_, x, y, n)| n as usize <= x.min(y))
/// };
/// ```
// `Seen` is a parameter only so that the compiler can infer the closure's types from a `static`'s.
pub struct Kernel<'m, S: Signature, Seen = <S as Signature>::Seen> {
    entry: Entry<'m>,
    accepts: fn(Dims, Seen) -> bool,
    declared: &'static Location<'static>,
    signature: PhantomData<fn(S)>,
}

impl<'m, S: Signature<Seen = Seen>, Seen> Kernel<'m, S, Seen> {
    /// Declares a kernel's signature, and the launches that are safe.
    ///
    /// `accepts` sees each launch's shape and arguments, with each buffer as its length. A launch
    /// that it refuses is an error, and runs nothing.
    ///
    /// # Safety
    ///
    /// The kernel must take the parameters that `S` describes. In every launch that `accepts`
    /// allows, and whatever its buffers hold, it must stay within them, write only those declared
    /// as written, and touch no other memory but its own.
    #[track_caller]
    pub const unsafe fn declare(
        module: &'m Module,
        name: &'m str,
        accepts: fn(Dims, Seen) -> bool,
    ) -> Self {
        Self {
            entry: Entry::new(module, name),
            accepts,
            declared: Location::caller(),
            signature: PhantomData,
        }
    }

    /// The kernel without its signature. Loading that compiles it ahead of the first launch.
    pub fn entry(&self) -> Entry<'m> {
        self.entry
    }

    /// Queues the kernel on a stream, or on a device's own.
    #[inline]
    pub fn launch<'a>(
        &self,
        on: &impl AsRef<Stream>,
        dims: Dims,
        arguments: impl Arguments<'a, S>,
    ) -> Result<()> {
        let stream = on.as_ref();
        let mut args = Args::new();
        if !(self.accepts)(dims, arguments.push(stream, &mut args)?) {
            return Err(Error::Contract {
                kernel: self.entry.name.to_owned(),
                declared: self.declared,
            });
        }
        // SAFETY: the arguments have the declared kinds, the declaration accepts them, and what
        // is written came as an exclusive borrow.
        unsafe { self.entry.load(stream)?.launch(stream, dims, &args) }
    }
}

impl<S: Signature> fmt::Debug for Kernel<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.entry.name)
    }
}
