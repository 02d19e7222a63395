//! Typed, owned memory.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::{CheckedBitPattern, NoUninit, Zeroable};

use super::allocation::Backing;
use super::{Allocation, Location, SCRATCH_BYTES, Slice, SliceMut, Uses};
use crate::access::Access;
use crate::alarm::Contents;
use crate::stream::{Mode, Sink, StreamExt};
use crate::{Device, Error, Result, Stream};

/// What a buffer can hold: any [`Pod`](bytemuck::Pod) type, and others, such as `bool`, whose
/// values can be checked as they come back from a device.
pub trait Element: NoUninit + CheckedBitPattern + Zeroable {}

impl<T: NoUninit + CheckedBitPattern + Zeroable> Element for T {}

/// An array of `T` that devices can use. By default it is in a device's memory.
///
/// A buffer may be dropped while queued work still uses it. Device memory is then freed in stream
/// order, with no wait. Dropping host memory waits for that work.
pub struct Buffer<T, P = place::OnDevice> {
    pub(super) allocation: Arc<Allocation>,
    len: usize,
    marker: PhantomData<fn() -> (T, P)>,
}

/// An array in pinned host memory, which copies reach at full speed and kernels directly.
pub type PinnedBuffer<T> = Buffer<T, place::Pinned>;

/// An array in ordinary host memory, whose copies are ordered like any other's.
pub type PageableBuffer<T> = Buffer<T, place::Pageable>;

/// The places where a [`Buffer`] can be, as types.
pub mod place {
    use super::Location;

    /// In a device's memory.
    #[derive(Debug)]
    pub enum OnDevice {}

    /// In pinned host memory.
    #[derive(Debug)]
    pub enum Pinned {}

    /// In ordinary host memory.
    #[derive(Debug)]
    pub enum Pageable {}

    /// Any of the three places.
    pub trait Place: sealed::Sealed {
        /// The place as a value.
        const LOCATION: Location;
    }

    /// A place that the host can read and write.
    pub trait OnHost: Place {}

    impl Place for OnDevice {
        const LOCATION: Location = Location::Device;
    }

    impl Place for Pinned {
        const LOCATION: Location = Location::Pinned;
    }

    impl Place for Pageable {
        const LOCATION: Location = Location::Pageable;
    }

    impl OnHost for Pinned {}
    impl OnHost for Pageable {}

    mod sealed {
        pub trait Sealed {}
        impl Sealed for super::OnDevice {}
        impl Sealed for super::Pinned {}
        impl Sealed for super::Pageable {}
    }
}

impl Device {
    /// A buffer of `len` zeros.
    pub fn alloc_zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.stream().alloc_zeros(len)
    }

    /// A buffer with a copy of `data`. This waits for the copy, but not for other queued work.
    pub fn alloc_from<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        let device_state = &self.0.device_state;
        let uploads = Stream::from_parts(device_state, &device_state.uploads);
        let mut buffer = uploads.alloc(data.len())?;
        uploads.upload(data, &mut buffer)?;
        Ok(buffer)
    }
}

impl Stream {
    /// A buffer of `len` elements with unspecified contents, allocated in stream order.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = Buffer::allocate("device", len, |bytes| self.allocate(bytes))?;
        if let Sink::Scheduler(deferred) = &self.queue.sink {
            let allocation = Arc::clone(&buffer.allocation);
            deferred.add_temporary(Buffer::new(allocation, len * size_of::<T>()));
        }
        Ok(buffer)
    }

    /// A buffer with a copy of `data`, which is there by the time that this stream's next work
    /// starts. Up to 1 MiB, the host does not wait for the copy.
    pub fn alloc_from<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        if matches!(self.mode()?, Mode::CapturedElsewhere | Mode::Deferring) {
            return Err(Error::Capture(
                "a graph that other code is capturing cannot keep an uploaded buffer alive",
            ));
        }
        if size_of_val(data) > SCRATCH_BYTES {
            return self.device().alloc_from(data);
        }
        // On a stream of its own, the copy overlaps the work that is already queued here.
        let uploads = Stream::from_parts(&self.device_state, &self.device_state.uploads);
        let mut buffer = uploads.alloc(data.len())?;
        uploads.with_scratch(|address| {
            // SAFETY: the scratch memory is large enough, and ours until the copy has finished.
            let staged = unsafe {
                (address as *mut T).copy_from_nonoverlapping(data.as_ptr(), data.len());
                PinnedBuffer::borrow_raw(&self.device(), address, data.len())
            };
            uploads.copy(&staged, &mut buffer)
        })?;
        self.claim(Uses::new().reads(&buffer))?;
        Ok(buffer)
    }

    /// A buffer of `len` zeros, allocated and cleared in stream order.
    pub fn alloc_zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill_now((&mut buffer).into(), 0)?;
        Ok(buffer)
    }
}

impl<T: Element, P: place::Place> Buffer<T, P> {
    pub(super) fn new(allocation: Arc<Allocation>, len: usize) -> Self {
        const { assert!(size_of::<T>() > 0, "a buffer's elements must have a size") };
        const {
            assert!(
                align_of::<T>() <= 256,
                "the driver aligns only to 256 bytes"
            )
        };
        Self {
            allocation,
            len,
            marker: PhantomData,
        }
    }

    /// Calls `allocate` with the size in bytes, and names a lack of memory as such.
    pub(super) fn allocate(
        kind: &'static str,
        len: usize,
        allocate: impl FnOnce(usize) -> Result<Arc<Allocation>>,
    ) -> Result<Self> {
        let bytes = len as u128 * size_of::<T>() as u128;
        if isize::try_from(bytes).is_err() {
            return Err(Error::OutOfMemory { kind, bytes });
        }
        let allocation = allocate(bytes as usize).map_err(|error| error.allocating(kind, bytes))?;
        Ok(Self::new(allocation, len))
    }

    /// Uses `len` elements at `address` that other code allocated: a PyTorch tensor, say.
    /// Dropping the result neither frees the memory nor waits.
    ///
    /// # Safety
    ///
    /// - The range must be aligned for `T`, in the place that `P` names, and usable by `device`.
    ///   Host memory is given by the host's address, and must be pinned or registered already if
    ///   `P` says so.
    /// - It must stay valid until the work queued on it has finished and the graphs that use it
    ///   are dropped.
    /// - The runtime orders only the work that goes through this value. The caller must order
    ///   every other use, and leave host memory alone while a guard borrows it.
    pub unsafe fn borrow_raw(device: &Device, address: u64, len: usize) -> Self {
        Self::foreign(device, address, len, Backing::Nothing)
    }

    /// Like [`Buffer::borrow_raw`], for memory that is valid while `owner` lives. Dropping the
    /// result waits for the work that uses it, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::borrow_raw`], but the range need only stay valid while `owner` lives.
    pub unsafe fn adopt_raw(
        device: &Device,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self::foreign(device, address, len, Backing::Owner(Box::new(owner)))
    }

    fn foreign(device: &Device, address: u64, len: usize, backing: Backing) -> Self {
        let bytes = len * size_of::<T>();
        let allocation = Allocation::foreign(device, address, bytes, P::LOCATION, backing);
        Self::new(allocation, len)
    }

    /// Stops the runtime from making streams wait for each other over this buffer. It sees only
    /// the slices that work is given, so it cannot tell that two streams use different blocks of
    /// one pool. The host's guards, and freeing, still wait. So does this call, for earlier work.
    ///
    /// # Safety
    ///
    /// From now on, the caller must order work on different streams that touches the same bytes,
    /// unless all of it only reads them. [`Buffer::to_host`] runs on the device's own stream.
    pub unsafe fn order_manually(&mut self) -> Result<()> {
        let device_state = &self.allocation.device_state;
        let waited = self.allocation.wait_for(Access::all(true));
        waited.map_err(|error| device_state.explain(error))?;
        self.allocation.state.lock().hazards.manual = true;
        Ok(())
    }

    /// Waits for the work that uses the buffer, and drops it along with its owner. Gives it back
    /// if a graph still holds it, or the wait fails.
    #[cfg(feature = "cust")]
    pub(crate) fn release(self) -> Result<(), Self> {
        let is_idle = || self.allocation.wait_for(Access::all(true)).is_ok();
        match Arc::strong_count(&self.allocation) == 1 && is_idle() {
            true => Ok(()),
            false => Err(self),
        }
    }

    /// Makes each graph that uses the buffer fail from now on, because its memory may be freed.
    ///
    /// A flow that still holds it has been leaked. Nothing can stop its tasks, and not even a panic would
    /// keep the memory, so the process must end. A flow on a dead device leaks too, but runs nothing more.
    #[cfg(feature = "cudarc")]
    pub(crate) fn revoke(&self) {
        let mut state = self.allocation.state.lock();
        state.is_revoked = true;
        let is_reserved = state.reservations.forbids(true);
        drop(state);
        let is_dead = || match self.device().synchronize_context() {
            Err(Error::Driver(_)) => true,
            #[cfg(feature = "cpu")]
            Err(Error::Fault(_)) => true,
            _ => false,
        };
        if is_reserved && !is_dead() {
            eprintln!("anywarp: a leaked `Flow` still uses memory that is going back to cudarc");
            std::process::abort();
        }
    }

    /// Treats the contents as not poisoned, whichever kernels have written them so far. This is for
    /// scratch memory that unrelated requests use in turn.
    pub fn forget_failures(&mut self) {
        self.allocation.state.lock().contents = Contents::default();
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element, for other libraries.
    pub fn address(&self) -> u64 {
        self.allocation.address
    }

    /// The device that the buffer was made for.
    pub fn device(&self) -> Device {
        Device::from_state(&self.allocation.device_state)
    }

    /// Some of the elements, for reading.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        Slice::from(self).slice(range)
    }

    /// Some of the elements, for writing.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> SliceMut<'_, T> {
        SliceMut::from(self).into_slice(range)
    }

    /// Waits for the work that writes the buffer, and copies it to the host.
    pub fn to_host(&self) -> Result<Vec<T>> {
        Slice::from(self).to_host()
    }
}

impl<T: Element, P: place::Place> fmt::Debug for Buffer<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Slice::from(self).fmt(f)
    }
}
