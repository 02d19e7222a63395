//! The kinds of parameter in a [`Kernel`](crate::Kernel)'s signature.
//!
//! | kind | in CUDA C++ | argument | `accepts` sees |
//! |---|---|---|---|
//! | a number or `bool` | the same | itself | itself |
//! | [`Value<T>`] | a struct, by value | `T` | `T` |
//! | [`In<T>`] | `const T*` | `&Buffer<T>` or a slice | its length |
//! | [`Out<T>`] | `T*` | `&mut Buffer<T>` or a mutable slice | its length |
//! | [`InSlice<T>`], [`OutSlice<T>`] | the pointer, then a `size_t` | as above | its length |
//! | [`Aligned<P, N>`] | a pointer `P` that must be aligned to `N` bytes | as for `P` | its length |
//! | [`Optional<P>`] | a pointer `P` that may be null | `Some(..)`, `None` or [`Null`] | its length, or `None` |
//! | [`Alarm`] | the two values of [`Stream::alarm`] | the messages | how many there are |

use std::marker::PhantomData;

use bytemuck::Pod;

use super::Args;
pub use super::pointer::{Aligned, Null, Optional, Pointer};
use crate::{Element, Result, Slice, SliceMut, Stream};

/// A pointer to elements that the kernel only reads.
#[derive(Debug)]
pub struct In<T>(PhantomData<fn() -> T>);

/// A pointer to elements that the kernel writes, and may read.
#[derive(Debug)]
pub struct Out<T>(PhantomData<fn() -> T>);

/// An [`In`], followed by its length.
#[derive(Debug)]
pub struct InSlice<T>(PhantomData<fn() -> T>);

/// An [`Out`], followed by its length.
#[derive(Debug)]
pub struct OutSlice<T>(PhantomData<fn() -> T>);

/// Plain data, by value.
#[derive(Debug)]
pub struct Value<T>(PhantomData<fn() -> T>);

/// The means for a kernel to report a failure.
#[derive(Debug)]
pub struct Alarm(());

/// A kind of parameter, or a tuple of them.
pub trait Signature {
    /// What the kernel's declaration is shown of the arguments.
    type Seen;
}

/// What can be passed for `S`.
///
/// # Safety
///
/// `push` must add exactly the parameters that `S` describes, declare the memory behind them, and
/// describe them truthfully. It must hold an exclusive borrow of what is written.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be passed to a kernel as `{S}`")]
pub unsafe trait Arguments<'a, S: Signature> {
    /// Adds the arguments to `args`, for a launch on `stream`.
    fn push(self, stream: &Stream, args: &mut Args<'a>) -> Result<S::Seen>;
}

impl<T> Signature for In<T> {
    type Seen = usize;
}

// SAFETY: it adds the slice's own address, and gives its own length.
unsafe impl<'a, T: Element, A: Into<Slice<'a, T>>> Arguments<'a, In<T>> for A {
    #[inline]
    fn push(self, _: &Stream, args: &mut Args<'a>) -> Result<usize> {
        let slice = self.into();
        args.pointer(slice).reads(slice);
        Ok(slice.len())
    }
}

impl<T> Signature for Out<T> {
    type Seen = usize;
}

// SAFETY: as for `In`, and a `SliceMut` is exclusive.
unsafe impl<'a, T: Element, A: Into<SliceMut<'a, T>>> Arguments<'a, Out<T>> for A {
    #[inline]
    fn push(self, _: &Stream, args: &mut Args<'a>) -> Result<usize> {
        let slice = Slice::from(self.into());
        args.pointer(slice).writes(slice);
        Ok(slice.len())
    }
}

macro_rules! with_length {
    ($($kind:ident is $pointer:ident),*) => {$(
        impl<T> Signature for $kind<T> {
            type Seen = usize;
        }

        // SAFETY: it adds the pointer, and then the length that came with it.
        unsafe impl<'a, T, A: Arguments<'a, $pointer<T>>> Arguments<'a, $kind<T>> for A {
            #[inline]
            fn push(self, stream: &Stream, args: &mut Args<'a>) -> Result<usize> {
                let len = Arguments::<$pointer<T>>::push(self, stream, args)?;
                args.value(len as u64);
                Ok(len)
            }
        }
    )*};
}

with_length!(InSlice is In, OutSlice is Out);

impl<T> Signature for Value<T> {
    type Seen = T;
}

// SAFETY: it adds the value that it gives.
unsafe impl<'a, T: Pod> Arguments<'a, Value<T>> for T {
    #[inline]
    fn push(self, _: &Stream, args: &mut Args<'a>) -> Result<T> {
        args.value(self);
        Ok(self)
    }
}

impl Signature for Alarm {
    type Seen = usize;
}

// SAFETY: it adds this table, and gives its length.
unsafe impl<'a> Arguments<'a, Alarm> for &'static [&'static str] {
    #[inline]
    fn push(self, stream: &Stream, args: &mut Args<'a>) -> Result<usize> {
        args.alarm(stream, self)?;
        Ok(self.len())
    }
}

macro_rules! scalars {
    ($($scalar:ty $(as $bits:ty)?),*) => {$(
        impl Signature for $scalar {
            type Seen = Self;
        }

        // SAFETY: it adds the value that it gives.
        unsafe impl<'a> Arguments<'a, $scalar> for $scalar {
            #[inline]
            fn push(self, _: &Stream, args: &mut Args<'a>) -> Result<Self> {
                args.value(self $(as $bits)?);
                Ok(self)
            }
        }
    )*};
}

scalars!(
    u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64, bool as u8
);

macro_rules! tuples {
    () => {};
    ($first:ident: $First:ident, $($rest:ident: $Rest:ident,)*) => {
        tuples!(@one $first: $First, $($rest: $Rest,)*);
        tuples!($($rest: $Rest,)*);
    };
    (@one $($kind:ident: $argument:ident,)*) => {
        impl<$($kind: Signature),*> Signature for ($($kind,)*) {
            type Seen = ($($kind::Seen,)*);
        }

        // SAFETY: each element keeps the promise for its own kind, in order.
        #[allow(non_snake_case, unused_variables, reason = "bindings are named as their types")]
        unsafe impl<'a, $($kind: Signature, $argument: Arguments<'a, $kind>),*>
            Arguments<'a, ($($kind,)*)> for ($($argument,)*)
        {
            #[inline]
            fn push(self, stream: &Stream, args: &mut Args<'a>) -> Result<($($kind::Seen,)*)> {
                let ($($argument,)*) = self;
                Ok(($($argument.push(stream, args)?,)*))
            }
        }
    };
}

tuples!(@one);
tuples! {
    S0: A0, S1: A1, S2: A2, S3: A3, S4: A4, S5: A5, S6: A6, S7: A7,
    S8: A8, S9: A9, S10: A10, S11: A11, S12: A12, S13: A13, S14: A14, S15: A15,
    S16: A16, S17: A17, S18: A18, S19: A19, S20: A20, S21: A21, S22: A22, S23: A23,
    S24: A24, S25: A25, S26: A26, S27: A27, S28: A28, S29: A29, S30: A30, S31: A31,
}
