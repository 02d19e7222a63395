//! What a kernel can take, and what the host passes for it.
//!
//! PTX takes a flat list of scalars. A struct is passed field by field, so its layout does not
//! matter. An enum is passed as the index of its variant, and then the fields of every variant,
//! with zeros for those that it does not have. A slice is an address and a length.

use std::marker::PhantomData;
use std::ops::Range;

use super::private::Arguments;
use super::shape::Shape;
use super::{bf16, f8e4m3, f8e5m2, f16};
use crate::Element;
use anywarp_runtime::{Readable, Writable};

/// A type that a kernel's parameter can have.
///
/// | in the kernel | the host passes |
/// |---|---|
/// | a number or `bool` | the same |
/// | `&[T]`, `&mut [T]` | a reference to a buffer, or to a slice of one |
/// | an array, a tuple or an `Option` | the same, of what is passed for each part |
/// | a `#[gpu]` struct or enum | the same or, if it holds slices, its [`Arg`] |
///
/// A whole parameter can also be a slice of slices, for which the host passes a
/// [`SliceTable`](super::SliceTable).
///
/// # Safety
///
/// Only anywarp and its macros may implement it: the safe launchers trust what it adds to a launch.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "it takes numbers, slices, `#[gpu]` structs and enums, and arrays, tuples and `Option`s of those"
)]
pub unsafe trait Parameter: Sized {
    /// What the host passes for it. [`Arg`] is a shorter name.
    type HostArg;

    #[doc(hidden)]
    const PARAMETER_SHAPE: Shape;

    /// Adds its scalars to a launch. `None` stands for a field of an absent variant.
    #[doc(hidden)]
    fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>);
}

/// What the host passes for a parameter of type `T`.
///
/// For a struct or an enum that holds slices, it is a type with the same fields and variants, in
/// which each slice is a reference to device memory. Write its literal through this name:
///
/// ```
/// use anywarp::prelude::*;
///
/// #[gpu_kernel]
/// mod kernels {
///     pub struct Matrix<'a> {
///         pub data: &'a [f32],
///         pub columns: usize,
///     }
///
///     #[gpu_kernel(block_size = 1, blocks = m.data.len() / m.columns)]
///     pub fn row_sums(m: Matrix<'_>, sums: &mut [f32]) {
///         let row = block_idx_x() as usize;
///         sums[row] = m.data[row * m.columns..][..m.columns].iter().sum();
///     }
/// }
///
/// # fn main() -> anywarp::Result<()> {
/// let device = Device::auto()?;
/// let data = device.alloc_from(&[1.0, 2.0, 3.0, 4.0])?;
/// let mut sums = device.alloc_zeros(2)?;
/// let matrix = Arg::<kernels::Matrix> { data: &data, columns: 2 };
/// kernels::row_sums::launch(&device, matrix, &mut sums)?;
/// assert_eq!(sums.to_host()?, [3.0, 7.0]);
/// # Ok(())
/// # }
/// ```
pub type Arg<T> = <T as Parameter>::HostArg;

/// What the slices that a kernel takes can hold: a number, a `bool`, an array, or a `#[gpu]` struct
/// with `#[repr(C)]` that is an [`Element`].
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a slice of `{Self}`",
    note = "a struct needs `#[gpu]`, `#[repr(C)]`, and bytemuck's `#[derive(Pod, Zeroable)]`"
)]
pub trait Plain: Element + Stored + Parameter<HostArg = Self> {}

#[diagnostic::do_not_recommend]
impl<T: Element + Stored + Parameter<HostArg = T>> Plain for T {}

/// # Safety
///
/// `HOST_LAYOUT` must describe the type's bytes.
pub unsafe trait Stored: Sized {
    #[doc(hidden)]
    const HOST_LAYOUT: Shape;
}

macro_rules! scalars {
    ($($ty:ident $(as $bits:ty)?),*) => {$(
        // SAFETY: it adds the one scalar that its shape names.
        unsafe impl Parameter for $ty {
            type HostArg = Self;
            const PARAMETER_SHAPE: Shape = Shape::scalar(stringify!($ty));

            #[inline]
            fn push_argument(arg: Option<&mut Self>, args: &mut Arguments<'_>) {
                args.value(arg.copied().unwrap_or_default() $(as $bits)?);
            }
        }

        // SAFETY: it is that scalar.
        unsafe impl Stored for $ty {
            const HOST_LAYOUT: Shape = Self::PARAMETER_SHAPE;
        }
    )*};
}

scalars!(u8, i8, u16, i16, u32, i32, u64, i64, usize, isize);
scalars!(f8e4m3, f8e5m2, f16, bf16, f32, f64, bool as u8);

// SAFETY: it adds each element in order.
unsafe impl<T: Parameter, const N: usize> Parameter for [T; N] {
    type HostArg = [T::HostArg; N];
    const PARAMETER_SHAPE: Shape = T::PARAMETER_SHAPE.array(N);

    #[inline]
    fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
        let mut elements = arg.into_iter().flatten();
        (0..N).for_each(|_| T::push_argument(elements.next(), args));
    }
}

// SAFETY: an array's elements follow one another.
unsafe impl<T: Stored, const N: usize> Stored for [T; N] {
    const HOST_LAYOUT: Shape = T::HOST_LAYOUT.array(N);
}

// SAFETY: it adds the slice's own address and length, and declares the read.
unsafe impl<'s, T: Plain> Parameter for &'s [T] {
    type HostArg = &'s dyn Readable<T>;
    const PARAMETER_SHAPE: Shape = T::HOST_LAYOUT.slice(false);

    #[inline]
    fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
        match arg {
            Some(memory) => args.reads((**memory).as_slice()),
            None => args.absent_slice(),
        }
    }
}

// SAFETY: as for `&[T]`, and a `SliceMut` is exclusive.
unsafe impl<'s, T: Plain> Parameter for &'s mut [T] {
    type HostArg = &'s mut dyn Writable<T>;
    const PARAMETER_SHAPE: Shape = T::HOST_LAYOUT.slice(true);

    #[inline]
    fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
        match arg {
            Some(memory) => args.writes((**memory).as_slice_mut()),
            None => args.absent_slice(),
        }
    }
}

// SAFETY: it adds what any enum of these two variants does.
unsafe impl<T: Parameter> Parameter for Option<T> {
    type HostArg = Option<T::HostArg>;
    const PARAMETER_SHAPE: Shape = <(bool, (), (T,))>::PARAMETER_SHAPE;

    #[inline]
    fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
        let content = arg.and_then(Option::as_mut);
        args.value(u8::from(content.is_some()));
        T::push_argument(content, args);
    }
}

// SAFETY: it adds what any struct of these two fields does.
unsafe impl<T: Parameter> Parameter for Range<T> {
    type HostArg = Range<T::HostArg>;
    const PARAMETER_SHAPE: Shape = <(T, T)>::PARAMETER_SHAPE;

    #[inline]
    fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
        let (start, end) = arg.map(|range| (&mut range.start, &mut range.end)).unzip();
        T::push_argument(start, args);
        T::push_argument(end, args);
    }
}

// SAFETY: it has no scalars.
unsafe impl<T: ?Sized> Parameter for PhantomData<T> {
    type HostArg = Self;
    const PARAMETER_SHAPE: Shape = Shape::record(&[]);

    fn push_argument(_: Option<&mut Self>, _: &mut Arguments<'_>) {}
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($part:ident)*) => {
        // SAFETY: it adds each part in order.
        #[allow(non_snake_case, unused_variables, reason = "bindings are named as their types")]
        unsafe impl<$($part: Parameter),*> Parameter for ($($part,)*) {
            type HostArg = ($($part::HostArg,)*);
            const PARAMETER_SHAPE: Shape = Shape::record(&[$($part::PARAMETER_SHAPE),*]);

            #[inline]
            fn push_argument<'a>(arg: Option<&'a mut Self::HostArg>, args: &mut Arguments<'a>) {
                match arg {
                    Some(($($part,)*)) => { $($part::push_argument(Some($part), args);)* }
                    None => { $($part::push_argument(None, args);)* }
                }
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
