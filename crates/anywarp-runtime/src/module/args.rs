//! The untyped arguments of a launch.

use std::ffi::c_void;

use bytemuck::Pod;

use super::values::Values;
use crate::{Element, Error, Result, Slice, Stream, Uses};

/// A launch's parameter values, in order, and the memory that it uses.
#[derive(Clone, Debug, Default)]
pub struct Args<'a> {
    values: Values,
    /// The values that have only been reserved, each with its place among the parameters.
    borrowed: Vec<(usize, &'a [u8])>,
    uses: Uses<'a>,
    /// Whether some pointer has no address on the device, so that the launch must fail.
    has_split_pointer: bool,
    /// See [`Args::used_before_wait`].
    used_before_wait: &'a [usize],
}

impl<'a> Args<'a> {
    /// No arguments yet.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// No values yet, for a kernel that uses this memory.
    pub fn using(uses: Uses<'a>) -> Self {
        Self {
            uses,
            ..Self::default()
        }
    }

    /// Adds the next parameter. For a pointer, use [`Args::pointer`].
    #[inline]
    pub fn value<T: Pod>(&mut self, value: T) -> &mut Self {
        self.values.push(bytemuck::bytes_of(&value));
        self
    }

    /// Adds the address at which the kernel reaches some memory as the next parameter. The memory
    /// must be declared too, with [`Args::reads`] or [`Args::writes`].
    #[inline]
    pub fn pointer<'s, T: Element>(&mut self, memory: impl Into<Slice<'s, T>>) -> &mut Self {
        let address = memory.into().whole_device_address();
        self.has_split_pointer |= address.is_none();
        self.value(address.unwrap_or(0))
    }

    /// Like [`Args::value`], with no copy, for a large struct.
    #[inline]
    pub fn borrowed<T: Pod>(&mut self, value: &'a T) -> &mut Self {
        let index = self.values.reserve(size_of::<T>());
        self.borrowed.push((index, bytemuck::bytes_of(value)));
        self
    }

    /// Declares memory that the kernel only reads. This adds no parameter.
    #[inline]
    pub fn reads<T: Element>(&mut self, memory: impl Into<Slice<'a, T>>) -> &mut Self {
        self.uses.reads(memory);
        self
    }

    /// Declares memory that the kernel writes. This adds no parameter.
    #[inline]
    pub fn writes<T: Element>(&mut self, memory: impl Into<Slice<'a, T>>) -> &mut Self {
        self.uses.writes(memory);
        self
    }

    /// Gives the positions of the [pointers](Args::pointer) through which the kernel may touch memory
    /// before its `griddepcontrol.wait`. [`Function::launch_early`](crate::Function::launch_early) then
    /// starts it early only if it just reads that memory, and no queued work may still write it.
    #[inline]
    pub fn used_before_wait(&mut self, positions: &'a [usize]) -> &mut Self {
        self.used_before_wait = positions;
        self
    }

    /// Adds the two parameters of [`Stream::alarm`].
    #[inline]
    pub fn alarm(
        &mut self,
        on: &impl AsRef<Stream>,
        messages: &'static [&'static str],
    ) -> Result<&mut Self> {
        let [word, table] = on.as_ref().alarm(messages)?;
        Ok(self.value(word).value(table))
    }

    /// Fails unless a kernel on `stream` can reach all of the memory.
    #[inline]
    pub(super) fn require_reachable_from(&self, stream: &Stream) -> Result<()> {
        match self.has_split_pointer {
            true => Err(Error::SplitRegistration),
            false => self.uses.require_reachable_from(stream),
        }
    }

    pub(super) fn uses(&self) -> &Uses<'a> {
        &self.uses
    }

    /// A parameter that cannot be a pointer gives an address that no memory has.
    pub(super) fn addresses_used_before_wait(&self) -> impl Iterator<Item = u64> {
        let positions = self.used_before_wait.iter();
        positions.map(|&position| self.values.word(position).unwrap_or(u64::MAX))
    }

    /// The position and the value of the last parameter, which must be a pointer.
    pub(super) fn last_pointer(&self) -> (usize, u64) {
        let position = self.sizes().count() - 1;
        let address = self.values.word(position).expect("a pointer has 64 bits");
        (position, address)
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = usize> {
        self.values.sizes()
    }

    /// Gives `call` a pointer to each value, as the driver takes them. It only reads through them.
    #[inline]
    pub(super) fn with_pointers<T>(&self, call: impl FnOnce(&mut [*mut c_void]) -> T) -> T {
        self.values.with_pointers(|pointers| {
            for &(index, bytes) in &self.borrowed {
                pointers[index] = bytes.as_ptr().cast_mut().cast();
            }
            call(pointers)
        })
    }

    /// A copy of the values that borrows nothing.
    #[inline]
    pub(super) fn to_values(&self) -> Values {
        let mut values = self.values.clone();
        for &(index, bytes) in &self.borrowed {
            values.fill(index, bytes);
        }
        values
    }
}
