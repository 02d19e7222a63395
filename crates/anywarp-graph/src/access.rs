//! A task's dependencies, and the arguments that they become.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use anywarp_runtime::raw::SchedulerStream;
use anywarp_runtime::{Slice, SliceMut};
use bytemuck::Pod;
use smallvec::SmallVec;

use crate::raw::{AccessMode, Dependency};
use crate::{Input, Place, Token};

pub(crate) type DependencyList<'a> = SmallVec<[Dependency<'a>; 8]>;
type Addresses<'a> = std::slice::Iter<'a, u64>;

/// What a task depends on: [`Read`], [`Write`] or [`Order`], or a tuple or `Vec` of them. The task's
/// closure gets arguments of the same shape.
pub trait Dependencies: sealed::Sealed {
    /// The arguments of a task on a device.
    type OnDevice<'t>;
    /// The arguments of a task on the host.
    type OnHost<'t>;
    /// Holds the slices that the arguments on a device refer to.
    #[doc(hidden)]
    type Slots: Default;

    #[doc(hidden)]
    fn list<'s>(&'s self, list: &mut DependencyList<'s>);

    /// # Safety
    ///
    /// Each dependency must have its address, and be the task's to use on `stream`.
    #[doc(hidden)]
    unsafe fn on_device<'t>(
        &self,
        stream: &'t SchedulerStream,
        at: &mut Addresses,
        slots: &'t mut Self::Slots,
    ) -> Self::OnDevice<'t>;

    /// # Safety
    ///
    /// Each dependency must have its address in host memory, and be the task's to use for `'t`.
    #[doc(hidden)]
    unsafe fn on_host<'t>(&self, at: &mut Addresses) -> Self::OnHost<'t>;
}

mod sealed {
    pub trait Sealed {}
}

/// Room for one slice. A task's closure gets references, because Rust reborrows those, so that one
/// argument can be passed to several launches.
pub struct Slot<S>(MaybeUninit<S>);

impl<S> Default for Slot<S> {
    fn default() -> Self {
        Self(MaybeUninit::uninit())
    }
}

impl<S> Slot<S> {
    /// # Safety
    ///
    /// `Brief` must differ from `S` only in its lifetime.
    #[inline]
    unsafe fn hold<Brief>(&mut self, slice: Brief) -> &mut Brief {
        let mut room = NonNull::from(&mut self.0).cast::<MaybeUninit<Brief>>();
        // SAFETY: the layouts are the same, and the slot never reads or drops what it holds.
        unsafe { room.as_mut() }.write(slice)
    }
}

/// A dependency that becomes a reference to a [`Slice`], or on the host a `&[T]`.
pub struct Read<'d, T> {
    data: &'d Input<T>,
    place: Place,
}

/// A dependency that becomes a mutable reference to a [`SliceMut`], or on the host a `&mut [T]`.
pub struct Write<'d, T> {
    read: Read<'d, T>,
    fetches: bool,
}

/// A dependency on a token, which becomes `()`.
pub struct Order<'d> {
    token: &'d Token,
    writes: bool,
}

impl<'d, T> Read<'d, T> {
    pub(crate) fn new(data: &'d Input<T>) -> Self {
        let place = Place::Affine;
        Self { data, place }
    }

    /// Asks for the data in another memory than that of the task's device.
    #[must_use]
    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    fn dependency(&self, mode: AccessMode) -> Dependency<'_> {
        Dependency {
            datum: &self.data.datum,
            mode,
            place: &self.place,
        }
    }

    fn pointer(&self, at: &mut Addresses) -> NonNull<[T]> {
        let first = NonNull::new(next(at) as *mut T).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(first, self.data.len)
    }
}

impl<'d, T> Write<'d, T> {
    pub(crate) fn new(data: &'d Input<T>, fetches: bool) -> Self {
        let read = Read::new(data);
        Self { read, fetches }
    }

    /// Asks for the data in another memory than that of the task's device.
    #[must_use]
    pub fn at(self, place: Place) -> Self {
        let read = self.read.at(place);
        Self { read, ..self }
    }
}

impl<'d> Order<'d> {
    pub(crate) fn new(token: &'d Token, writes: bool) -> Self {
        Self { token, writes }
    }
}

#[inline]
fn next(at: &mut Addresses) -> u64 {
    *at.next().expect("each dependency has an address")
}

impl<T> sealed::Sealed for Read<'_, T> {}

impl<T: Pod> Dependencies for Read<'_, T> {
    type OnDevice<'t> = &'t Slice<'t, T>;
    type OnHost<'t> = &'t [T];
    type Slots = Slot<Slice<'static, T>>;

    fn list<'s>(&'s self, list: &mut DependencyList<'s>) {
        list.push(self.dependency(AccessMode::READ));
    }

    unsafe fn on_device<'t>(
        &self,
        stream: &'t SchedulerStream,
        at: &mut Addresses,
        slots: &'t mut Self::Slots,
    ) -> Self::OnDevice<'t> {
        // SAFETY: the caller vouches for the address. The slot is for a slice of this type.
        unsafe { slots.hold(stream.slice::<T>(next(at), self.data.len)) }
    }

    unsafe fn on_host<'t>(&self, at: &mut Addresses) -> &'t [T] {
        // SAFETY: the caller vouches for the address.
        unsafe { self.pointer(at).as_ref() }
    }
}

impl<T> sealed::Sealed for Write<'_, T> {}

impl<T: Pod> Dependencies for Write<'_, T> {
    type OnDevice<'t> = &'t mut SliceMut<'t, T>;
    type OnHost<'t> = &'t mut [T];
    type Slots = Slot<SliceMut<'static, T>>;

    fn list<'s>(&'s self, list: &mut DependencyList<'s>) {
        list.push(self.read.dependency(AccessMode {
            reads: self.fetches,
            writes: true,
        }));
    }

    unsafe fn on_device<'t>(
        &self,
        stream: &'t SchedulerStream,
        at: &mut Addresses,
        slots: &'t mut Self::Slots,
    ) -> Self::OnDevice<'t> {
        // SAFETY: the caller vouches for the address. The slot is for a slice of this type.
        unsafe { slots.hold(stream.slice_mut::<T>(next(at), self.read.data.len)) }
    }

    unsafe fn on_host<'t>(&self, at: &mut Addresses) -> &'t mut [T] {
        // SAFETY: the caller vouches for the address, and the flow's host copies start as zeros.
        unsafe { self.read.pointer(at).as_mut() }
    }
}

impl sealed::Sealed for Order<'_> {}

impl Dependencies for Order<'_> {
    type OnDevice<'t> = ();
    type OnHost<'t> = ();
    type Slots = ();

    fn list<'s>(&'s self, list: &mut DependencyList<'s>) {
        list.push(Dependency {
            datum: &self.token.0,
            mode: AccessMode {
                // A token stands for something that no task replaces, so it passes failures on.
                reads: true,
                writes: self.writes,
            },
            place: &Place::Affine,
        });
    }

    unsafe fn on_device(&self, _: &SchedulerStream, at: &mut Addresses, (): &mut ()) {
        next(at);
    }

    unsafe fn on_host<'t>(&self, at: &mut Addresses) -> Self::OnHost<'t> {
        next(at);
    }
}

impl<D> sealed::Sealed for Vec<D> {}

impl<D: Dependencies> Dependencies for Vec<D> {
    type OnDevice<'t> = Vec<D::OnDevice<'t>>;
    type OnHost<'t> = Vec<D::OnHost<'t>>;
    type Slots = Vec<D::Slots>;

    fn list<'s>(&'s self, list: &mut DependencyList<'s>) {
        self.iter().for_each(|each| each.list(list));
    }

    unsafe fn on_device<'t>(
        &self,
        stream: &'t SchedulerStream,
        at: &mut Addresses,
        slots: &'t mut Self::Slots,
    ) -> Self::OnDevice<'t> {
        slots.resize_with(self.len(), Default::default);
        // SAFETY: the contract is the same.
        let argument = |(each, slots): (&D, _)| unsafe { each.on_device(stream, at, slots) };
        self.iter().zip(slots).map(argument).collect()
    }

    unsafe fn on_host<'t>(&self, at: &mut Addresses) -> Self::OnHost<'t> {
        // SAFETY: the contract is the same.
        let argument = |each: &D| unsafe { each.on_host(at) };
        self.iter().map(argument).collect()
    }
}

macro_rules! tuples {
    ($(($($D:ident $index:tt),*))*) => {$(
        impl<$($D),*> sealed::Sealed for ($($D,)*) {}

        #[allow(unused, clippy::unused_unit, reason = "the empty tuple has no parts")]
        impl<$($D: Dependencies),*> Dependencies for ($($D,)*) {
            type OnDevice<'t> = ($($D::OnDevice<'t>,)*);
            type OnHost<'t> = ($($D::OnHost<'t>,)*);
            type Slots = ($($D::Slots,)*);

            fn list<'s>(&'s self, list: &mut DependencyList<'s>) {
                $(self.$index.list(list);)*
            }

            unsafe fn on_device<'t>(&self, stream: &'t SchedulerStream, at: &mut Addresses, slots: &'t mut Self::Slots) -> Self::OnDevice<'t> {
                // SAFETY: the contract is the same.
                unsafe { ($(self.$index.on_device(stream, at, &mut slots.$index),)*) }
            }

            unsafe fn on_host<'t>(&self, at: &mut Addresses) -> Self::OnHost<'t> {
                // SAFETY: the contract is the same.
                unsafe { ($(self.$index.on_host(at),)*) }
            }
        }
    )*};
}

tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
