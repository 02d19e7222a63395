//! Buffers in host memory, and the guards through which the host reads and writes them.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use super::allocation::{Backing, State};
use super::place::OnHost;
use super::{Allocation, Buffer, HostRead, Location, PageableBuffer, PinnedBuffer};
use crate::access::Access;
use crate::driver::PinnedMemory;
use crate::{Device, Error, Result};

impl Device {
    /// A buffer of `len` zeros in pinned host memory. Pinning is slow, so reuse these.
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let device_state = &self.0.device_state;
        Buffer::allocate("pinned", len, |bytes| {
            let memory = PinnedMemory::zeroed(&device_state.context, bytes.max(1));
            let memory = memory.map_err(|error| device_state.explain(error))?;
            let address = memory.address();
            let backing = Backing::Owner(Box::new(memory));
            Ok(Allocation::new(
                device_state,
                address,
                Location::Pinned,
                backing,
            ))
        })
    }

    /// Takes over a vector, with no copy, so that queued copies can use it.
    pub fn pageable<T: Pod + Send + Sync>(&self, mut data: Vec<T>) -> PageableBuffer<T> {
        let address = data.as_mut_ptr() as u64;
        let len = data.len();
        // SAFETY: the elements stay in place while the vector lives, and nothing else has them.
        unsafe { Buffer::adopt_raw(self, address, len, data) }
    }
}

impl<T: Pod, P: OnHost> Buffer<T, P> {
    /// Waits for the queued work that writes the buffer, and gives the host its elements.
    pub fn read(&self) -> Result<HostRef<'_, T>> {
        HostGuard::take(self, false).map(HostRef)
    }

    /// Waits for all queued work that uses the buffer, and gives the host its elements to write.
    pub fn write(&mut self) -> Result<HostMut<'_, T>> {
        HostGuard::take(self, true).map(HostMut)
    }
}

/// The elements of a host buffer, for reading.
#[derive(Debug)]
pub struct HostRef<'a, T: Pod>(HostGuard<'a, T>);

/// The elements of a host buffer, for writing.
#[derive(Debug)]
pub struct HostMut<'a, T: Pod>(HostGuard<'a, T>);

impl<T: Pod> Deref for HostRef<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.elements()
    }
}

impl<T: Pod> Deref for HostMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.elements()
    }
}

impl<T: Pod> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `HostGuard::elements`, and this guard is from an exclusive borrow.
        unsafe { self.0.pointer().as_mut() }
    }
}

struct HostGuard<'a, T> {
    allocation: &'a Allocation,
    len: usize,
    writes: bool,
    marker: std::marker::PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> HostGuard<'a, T> {
    fn take<P: OnHost>(buffer: &'a Buffer<T, P>, writes: bool) -> Result<Self> {
        let allocation = &*buffer.allocation;
        if allocation.state.lock().reservations.forbids(writes) {
            return Err(crate::Error::Leased);
        }
        // The guard counts from before the wait, so that no graph can start in between.
        *guards(&mut allocation.state.lock(), writes) += 1;
        let guard = Self {
            allocation,
            len: buffer.len(),
            writes,
            marker: std::marker::PhantomData,
        };
        let access = Access::all(writes);
        let read = HostRead::begin(allocation, access);
        let waited = allocation.wait_for(access);
        waited.map_err(|error| allocation.device_state.explain(error))?;
        read.check()?;
        if writes {
            allocation.state.lock().contents.forget(access);
        }
        Ok(guard)
    }

    fn pointer(&self) -> NonNull<[T]> {
        let first = NonNull::new(self.allocation.address as *mut T);
        NonNull::slice_from_raw_parts(first.unwrap_or(NonNull::dangling()), self.len)
    }

    fn elements(&self) -> &[T] {
        // SAFETY: the memory is initialised host memory, and conflicting work has finished. The
        // borrow of the buffer keeps new work away, and graphs see the count of guards.
        unsafe { self.pointer().as_ref() }
    }
}

impl<T> Drop for HostGuard<'_, T> {
    fn drop(&mut self) {
        *guards(&mut self.allocation.state.lock(), self.writes) -= 1;
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for HostGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements().fmt(f)
    }
}

fn guards(state: &mut State, writes: bool) -> &mut usize {
    match writes {
        true => &mut state.host_writers,
        false => &mut state.host_readers,
    }
}

/// An empty vector that is about to be filled with `len` elements.
pub(crate) fn room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut data = Vec::<T>::new();
    let bytes = len * size_of::<T>();
    if data.try_reserve_exact(len).is_err() {
        return Err(Error::OutOfMemory {
            kind: "host",
            bytes: bytes as u128,
        });
    }
    // Faulting small pages in takes several times as long as copying to them.
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = data.as_mut_ptr().cast::<u8>();
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if whole > 0 {
            // SAFETY: the pages are the vector's, and the advice changes no contents.
            unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
        }
    }
    Ok(data)
}
