//! Borrowed ranges of buffers. They follow Rust's rules: many readers, or one writer.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::host::room_for;
use super::{Allocation, Element, Location};
use crate::access::Access;
use crate::device::DeviceState;
use crate::{Device, Error, Result};

/// Part of a buffer, which work may read. `&Buffer` converts into one.
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    pub(crate) allocation: &'a Arc<Allocation>,
    address: u64,
    len: usize,
    marker: PhantomData<fn() -> T>,
}

impl<'a, T: Element> Slice<'a, T> {
    #[inline]
    pub(crate) fn within(allocation: &'a Arc<Allocation>, address: u64, len: usize) -> Self {
        Self {
            allocation,
            address,
            len,
            marker: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of bytes.
    pub fn size_in_bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// The address of the first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address to give a kernel, or a batched copy. It is [`Slice::address`], except for
    /// registered host memory on WSL 2.
    ///
    /// # Errors
    ///
    /// There, if the slice lies across two registrations.
    #[inline]
    pub fn device_address(&self) -> Result<u64> {
        self.whole_device_address().ok_or(Error::SplitRegistration)
    }

    /// Like [`Slice::device_address`], with no error for a launch to make and drop.
    #[inline]
    pub(crate) fn whole_device_address(&self) -> Option<u64> {
        let range = self.address..self.address + self.size_in_bytes() as u64;
        self.allocation.aliases.device_address(range)
    }

    #[inline]
    pub(crate) fn access(&self, writes: bool) -> Access {
        Access {
            start: self.address,
            end: self.address + self.size_in_bytes() as u64,
            writes,
            inherits: true,
        }
    }

    /// Where the memory is.
    pub fn location(&self) -> Location {
        self.allocation.location
    }

    /// The device that the buffer was made for.
    pub fn device(&self) -> Device {
        Device::from_state(&self.allocation.device_state)
    }

    pub(crate) fn device_state(&self) -> &'a Arc<DeviceState> {
        &self.allocation.device_state
    }

    /// Some of the elements.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let len = self.len;
        assert!(
            start <= end && end <= len,
            "{start}..{end} is not within a slice of {len}"
        );
        Self {
            address: self.address + (start * size_of::<T>()) as u64,
            len: end - start,
            ..self
        }
    }

    /// The same bytes as elements of another type.
    ///
    /// # Panics
    ///
    /// If they are not aligned for `U`, or not a whole number of it.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Slice<'a, U> {
        let bytes = self.size_in_bytes();
        let aligned = self.address.is_multiple_of(align_of::<U>() as u64);
        assert!(
            aligned && bytes.is_multiple_of(size_of::<U>()),
            "{self:?} cannot be read as {}",
            std::any::type_name::<U>()
        );
        Slice {
            allocation: self.allocation,
            address: self.address,
            len: bytes / size_of::<U>(),
            marker: PhantomData,
        }
    }

    /// Consecutive slices of `len` elements. The last may be shorter.
    ///
    /// # Panics
    ///
    /// If `len` is zero.
    pub fn chunks(self, len: usize) -> impl ExactSizeIterator<Item = Self> {
        let chunk = move |start: usize| self.slice(start..start + len.min(self.len - start));
        (0..self.len).step_by(len).map(chunk)
    }

    /// Waits for the work that writes these elements, and copies them to the host.
    pub fn to_host(self) -> Result<Vec<T>> {
        let mut data = room_for::<T>(self.len)?;
        let start = data.as_mut_ptr();
        // SAFETY: the vector has room for the elements, and the download writes every byte of them.
        let bits = unsafe {
            self.download_alone(start)?;
            std::slice::from_raw_parts(start.cast::<T::Bits>(), self.len)
        };
        // An unoptimised build would really look at each number.
        let takes_any_bits = TypeId::of::<T>() == TypeId::of::<T::Bits>();
        if !takes_any_bits && !bits.iter().all(T::is_valid_bit_pattern) {
            return Err(Error::InvalidElement(std::any::type_name::<T>()));
        }
        // SAFETY: they have been written, and are valid.
        unsafe { data.set_len(self.len) };
        Ok(data)
    }
}

/// Part of a buffer, which work may read and write. `&mut Buffer` converts into one.
pub struct SliceMut<'a, T>(pub(super) Slice<'a, T>);

impl<'a, T: Element> SliceMut<'a, T> {
    #[inline]
    pub(crate) fn within(allocation: &'a Arc<Allocation>, address: u64, len: usize) -> Self {
        Self(Slice::within(allocation, address, len))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of bytes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }

    /// The address of the first element.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// The address to give a kernel, as from [`Slice::device_address`].
    pub fn device_address(&self) -> Result<u64> {
        self.0.device_address()
    }

    /// Some of the elements, for reading. Panics like [`Slice::slice`].
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        self.0.slice(range)
    }

    /// Some of the elements, for writing. Panics like [`Slice::slice`].
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> SliceMut<'_, T> {
        SliceMut(self.0.slice(range))
    }

    /// Like [`SliceMut::slice_mut`], for as long as this slice could have lived.
    #[track_caller]
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// The same bytes as elements of another type. Panics like [`Slice::cast`].
    #[track_caller]
    pub fn cast<U: Element>(self) -> SliceMut<'a, U> {
        SliceMut(self.0.cast())
    }

    /// The elements before `middle`, and the rest. Panics if it is past the end.
    #[track_caller]
    pub fn split_at_mut(self, middle: usize) -> (Self, Self) {
        (Self(self.0.slice(..middle)), Self(self.0.slice(middle..)))
    }

    /// Consecutive slices, as from [`Slice::chunks`].
    pub fn chunks_mut(self, len: usize) -> impl ExactSizeIterator<Item = Self> {
        self.0.chunks(len).map(Self)
    }
}

impl<'a, T: Element> From<SliceMut<'a, T>> for Slice<'a, T> {
    #[inline]
    fn from(slice: SliceMut<'a, T>) -> Self {
        slice.0
    }
}

impl<T: Element> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = std::any::type_name::<T>();
        let location = self.location();
        write!(
            f,
            "[{element}; {}] at {:#x} ({location:?})",
            self.len, self.address
        )
    }
}

impl<T: Element> fmt::Debug for SliceMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
