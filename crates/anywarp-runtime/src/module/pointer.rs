//! Kinds of parameter that say more about a pointer: that it is aligned, or that it may be null.

use std::marker::PhantomData;

use super::Args;
use super::param::{Arguments, In, Out, Signature};
use crate::{Error, Result, Stream};

/// The kinds of parameter that are one pointer and nothing more.
pub trait Pointer: Signature<Seen = usize> + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}

    impl<T> Sealed for super::In<T> {}
    impl<T> Sealed for super::Out<T> {}
    impl<P, const BYTES: usize> Sealed for super::Aligned<P, BYTES> {}
}

impl<T> Pointer for In<T> {}
impl<T> Pointer for Out<T> {}
impl<P: Pointer, const BYTES: usize> Pointer for Aligned<P, BYTES> {}

/// A pointer that must be a multiple of `BYTES`, as for a kernel that loads it in vectors. A launch
/// with any other fails with [`Error::Misaligned`].
#[derive(Debug)]
pub struct Aligned<P, const BYTES: usize>(PhantomData<fn() -> P>);

impl<P: Pointer, const BYTES: usize> Signature for Aligned<P, BYTES> {
    type Seen = usize;
}

// SAFETY: it adds what `P` does, and fails unless that is aligned.
unsafe impl<'a, P: Pointer, const BYTES: usize, A: Arguments<'a, P>>
    Arguments<'a, Aligned<P, BYTES>> for A
{
    #[inline]
    fn push(self, stream: &Stream, args: &mut Args<'a>) -> Result<usize> {
        const { assert!(BYTES.is_power_of_two(), "an alignment is a power of two") };
        let len = Arguments::<P>::push(self, stream, args)?;
        let (position, address) = args.last_pointer();
        if !address.is_multiple_of(BYTES as u64) {
            return Err(Error::Misaligned {
                position,
                alignment: BYTES,
                address,
            });
        }
        Ok(len)
    }
}

/// A pointer that may be null. The declaration sees `None` exactly when it is, which includes an
/// empty buffer.
#[derive(Debug)]
pub struct Optional<P>(PhantomData<fn() -> P>);

/// A null argument for an [`Optional`] pointer. Unlike `None`, it needs no type.
#[derive(Clone, Copy, Debug)]
pub struct Null;

impl<P: Pointer> Signature for Optional<P> {
    type Seen = Option<usize>;
}

// SAFETY: it adds a null pointer, and says so.
unsafe impl<'a, P: Pointer> Arguments<'a, Optional<P>> for Null {
    #[inline]
    fn push(self, _: &Stream, args: &mut Args<'a>) -> Result<Option<usize>> {
        args.value(0u64);
        Ok(None)
    }
}

// SAFETY: it adds what `P` or `Null` does, and gives a length only for a pointer that is not null.
unsafe impl<'a, P: Pointer, A: Arguments<'a, P>> Arguments<'a, Optional<P>> for Option<A> {
    #[inline]
    fn push(self, stream: &Stream, args: &mut Args<'a>) -> Result<Option<usize>> {
        let Some(memory) = self else {
            return Arguments::<Optional<P>>::push(Null, stream, args);
        };
        let len = memory.push(stream, args)?;
        let (_, address) = args.last_pointer();
        Ok((address != 0).then_some(len))
    }
}
