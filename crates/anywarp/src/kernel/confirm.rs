//! What a kernel's checked copy uses to have rustc confirm its methods and traits.
//!
//! None of this runs, apart from [`after`] and [`observe`], which hand their argument on. The
//! compiler's `expand/confirm.rs` explains how the parts fit together.

#![allow(missing_docs)]

use std::cmp::Ordering;
use std::iter::Peekable;
use std::marker::PhantomData;
use std::ops::{Range, RangeFrom, RangeInclusive};
use std::slice::{ChunksExact, ChunksExactMut};

use super::{Mbarrier, Plain, SharedTile, TensorMap, TensorMapMut, WgmmaAccumulator};

/// The traits that GPU code knows by name.
pub mod what_gpu_code_means {
    pub use std::clone::Clone;
    pub use std::cmp::{Eq, Ord, PartialEq, PartialOrd};
    pub use std::convert::{From, Into};
    pub use std::default::Default;
    pub use std::fmt::{Debug, Display};
    pub use std::iter::{
        DoubleEndedIterator, ExactSizeIterator, IntoIterator, Iterator, Product, Sum,
    };
    pub use std::marker::{Copy, Send, Sized, Sync};
    pub use std::ops::*;

    pub use bytemuck::{Pod, Zeroable};

    pub use crate::Element;
    pub use crate::kernel::{Atomic, AtomicAdd, Float, Fp8, Half, Int8, Integer, Number};
    pub use crate::kernel::{PackedBytes, Plain, Primitive};
}

/// The macros that GPU code knows by name, but for `panic!`.
pub mod macros_of_gpu_code {
    pub use std::{
        assert, assert_eq, assert_ne, debug_assert, debug_assert_eq, debug_assert_ne, matches,
        print, println, todo, unimplemented, unreachable,
    };

    pub use crate::{dynamic_shared_mem, ptx_asm, shared_mem};
}

/// Puts probes beside a call whose receiver is a place, and returns the result of the call.
#[inline(always)]
pub fn after<T>(_probes: (), value: T) -> T {
    value
}

/// Returns a receiver unchanged. The closure is never called, but rustc gives it the type.
#[inline(always)]
pub fn observe<T>(value: T, _probes: impl FnOnce(&T)) -> T {
    value
}

/// Stands for an argument of any type, in code that never runs.
pub fn any<T>() -> T {
    unreachable!("probes are only type-checked")
}

/// The first step of the search, which is the type of the receiver itself.
pub fn receiver<T: ?Sized>(_: &T) -> DerefStep<T, Tried> {
    any()
}

/// One type in the chain of dereferences that rustc searches for a method. `R` says whether the
/// search gets this far; if not, the step yields [`Nothing`].
pub struct DerefStep<T: ?Sized, R>(PhantomData<(R, T)>);

/// Whether the search for a method gets to a [`DerefStep`]: either [`Tried`] or [`Nothing`].
pub trait Reach {
    type Of<Candidate>;
}

/// The [`Reach`] of a step whose candidates rustc tries.
pub struct Tried;

impl Reach for Tried {
    type Of<Candidate> = Candidate;
}

/// It has no methods, and is also the [`Reach`] of a step that the search does not get to.
pub struct Nothing;

impl Reach for Nothing {
    type Of<Candidate> = Nothing;
}

// These take `self` by value, so that no trait in the kernel's scope comes before them. Code that
// never runs may use a moved value.
impl<T: ?Sized, R: Reach> DerefStep<T, R> {
    pub fn shared<'a>(self) -> R::Of<&'a T> {
        any()
    }

    pub fn unique<'a>(self) -> R::Of<&'a mut T> {
        any()
    }

    pub fn target(self) -> DerefStep<T::Target, R>
    where
        T: Reference,
    {
        any()
    }

    pub fn unless_shared(self) -> DerefStep<T, T::UnlessShared>
    where
        T: Reference,
    {
        any()
    }

    pub fn unless_unique(self) -> DerefStep<T, T::UnlessUnique>
    where
        T: Reference,
    {
        any()
    }

    /// The search reaches an array before its slice.
    pub fn array(self) -> DerefStep<T::Array, T::IfArray>
    where
        T: Sequence,
    {
        any()
    }

    pub fn slice(self) -> DerefStep<[T::Element], R>
    where
        T: Sequence,
    {
        any()
    }

    pub fn is<Expected: ?Sized>(self)
    where
        T: Is<Expected>,
    {
    }

    pub fn has<Methods>(self)
    where
        T: Has<Methods>,
    {
    }
}

impl<T, R: Reach> DerefStep<T, R> {
    pub fn value(self) -> R::Of<T> {
        any()
    }
}

/// Gives [`Nothing`] as the value of a type that may be unsized, which no method can take.
impl<T: ?Sized, R> std::ops::Deref for DerefStep<T, R> {
    type Target = Unsized;

    fn deref(&self) -> &Unsized {
        any()
    }
}

pub struct Unsized;

impl Unsized {
    pub fn value(&self) -> Nothing {
        any()
    }
}

#[diagnostic::on_unimplemented(
    message = "GPU code took this `{Self}` for a `{Expected}`, which has another method of this name",
    label = "the method depends on the receiver's type",
    note = "give the receiver its type with a `let`, or name the trait, as in `Trait::method(x)`"
)]
pub trait Is<Expected: ?Sized> {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> Is<T> for T {}

#[diagnostic::on_unimplemented(
    message = "GPU code cannot call this method on `{Self}`",
    note = "it can call a trait of yours only if `#[gpu]` is on that trait and on its `impl`"
)]
pub trait Reference {
    type Target: ?Sized;
    type UnlessShared: Reach;
    type UnlessUnique: Reach;
}

impl<T: ?Sized> Reference for &T {
    type Target = T;
    type UnlessShared = Nothing;
    type UnlessUnique = Tried;
}

impl<T: ?Sized> Reference for &mut T {
    type Target = T;
    type UnlessShared = Tried;
    type UnlessUnique = Nothing;
}

#[diagnostic::on_unimplemented(
    message = "GPU code cannot call this method on `{Self}`",
    note = "it can call a trait of yours only if `#[gpu]` is on that trait and on its `impl`"
)]
pub trait Sequence {
    type Element;
    type Array;
    type IfArray: Reach;
}

impl<T> Sequence for [T] {
    type Element = T;
    type Array = Nothing;
    type IfArray = Nothing;
}

impl<T, const N: usize> Sequence for [T; N] {
    type Element = T;
    type Array = Self;
    type IfArray = Tried;
}

/// No type has this trait. An `impl` that it bounds is never chosen, and only keeps others out.
pub trait GpuCodeCannotTellThisImplFromAnother<'a> {}

/// Says that a type has a family of the standard library's methods.
#[diagnostic::on_unimplemented(
    message = "GPU code knows no such member of `{Self}`",
    label = "Rust would need a trait of yours for this",
    note = "put `#[gpu]` on that trait and on its `impl`; or give the receiver its type with a `let`"
)]
pub trait Has<Methods> {}

macro_rules! families {
    ($($family:ident { $([$($generics:tt)*] $ty:ty),* })*) => {$(
        pub struct $family;
        $(
            #[diagnostic::do_not_recommend]
            impl<$($generics)*> Has<$family> for $ty {}
        )*
    )*};
}

families! {
    OfNoType {}
    OfBool { [] bool }
    OfSlice { [T] [T], [T, const N: usize] [T; N] }
    OfArray { [T, const N: usize] [T; N] }
    OfOption { [T] Option<T> }
    OfResult { [T, E] Result<T, E> }
    OfOrdering { [] Ordering }
    OfClone { [T: Clone] T }
    OfPartialEq { [T: PartialEq + ?Sized] T }
    OfPartialOrd { [T: PartialOrd] T }
    OfOrd { [T: Ord] T }
    OfIterator { [T: Iterator] T }
    OfDoubleEnded { [T: DoubleEndedIterator] T }
    OfExactSize { [T: ExactSizeIterator] T }
    OfPeekable { [T: Iterator] Peekable<T> }
    OfRange { [T] Range<T>, [T] RangeInclusive<T>, [T] RangeFrom<T> }
    OfChunksExact { [T] ChunksExact<'_, T>, [T] ChunksExactMut<'_, T> }
    OfIntoIterator { [T: IntoIterator] T }
    OfBuiltinType {
        [] Mbarrier,
        [T, const R: usize, const C: usize] SharedTile<T, R, C>,
        [T: Plain, const D: usize, const R: usize, const C: usize] TensorMap<'_, T, D, R, C>,
        [T: Plain, const D: usize, const R: usize, const C: usize] TensorMapMut<'_, T, D, R, C>,
        [T, const N: usize] WgmmaAccumulator<T, N>
    }
    // The expansion implements this one for a struct or an enum of the user's.
    OfDeclaredType {}
}
