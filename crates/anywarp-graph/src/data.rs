//! Typed handles to logical data.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::access::{Order, Read, Write};
use crate::raw::Datum;

/// An array of `T` that tasks read and write, wherever they run.
///
/// It may be dropped before its flow ends, or after. Its copies are freed once it has been
/// dropped and written back, and the tasks that use them have finished.
pub struct Data<T>(pub(crate) Input<T>);

/// An array of `T` that tasks only read.
pub struct Input<T> {
    pub(crate) datum: Datum,
    pub(crate) len: usize,
    marker: PhantomData<fn() -> T>,
}

/// Data with no contents, which only orders the tasks that name it.
pub struct Token(pub(crate) Datum);

impl<T: Pod> Input<T> {
    pub(crate) fn new(datum: Datum, len: usize) -> Self {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 256) };
        let marker = PhantomData;
        Self { datum, len, marker }
    }

    /// Names it in errors and traces.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.datum.set_name(name.into());
        self
    }

    /// The task reads it, after the last task that wrote it.
    pub fn read(&self) -> Read<'_, T> {
        Read::new(self)
    }
}

impl<T: Pod> Data<T> {
    /// Names it in errors and traces.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self(self.0.named(name))
    }

    /// The task reads it, after the last task that wrote it.
    pub fn read(&self) -> Read<'_, T> {
        self.0.read()
    }

    /// The task replaces all of it, so the old contents are not fetched.
    pub fn write(&self) -> Write<'_, T> {
        Write::new(&self.0, false)
    }

    /// The task reads and changes it, after all earlier tasks that use it.
    pub fn read_write(&self) -> Write<'_, T> {
        Write::new(&self.0, true)
    }
}

impl Token {
    /// Names it in traces.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.0.set_name(name.into());
        self
    }

    /// The task follows the last that wrote the token.
    pub fn read(&self) -> Order<'_> {
        Order::new(self, false)
    }

    /// The task follows all earlier tasks that name the token.
    pub fn write(&self) -> Order<'_> {
        Order::new(self, true)
    }
}

impl<T> AsRef<Input<T>> for Input<T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<T> AsRef<Input<T>> for Data<T> {
    fn as_ref(&self) -> &Input<T> {
        &self.0
    }
}
