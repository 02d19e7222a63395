//! Memory as other libraries make it.

use anywarp_runtime::{Buffer, Device, Element, PinnedBuffer, Result, Uses};
use anywarp_sys as sys;

/// The unit in which host memory is registered.
pub const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
#[repr(C, align(4096))]
struct Page([u8; PAGE_BYTES]);

/// A host pool of `len` zeros, with a registration for every `pages` pages of 4 KiB.
pub fn registered<T: Element>(
    device: &Device,
    len: usize,
    pages: usize,
) -> Result<PinnedBuffer<T>> {
    let mut pool = Pool {
        device: device.clone(),
        memory: vec![Page([0; PAGE_BYTES]); (len * size_of::<T>()).div_ceil(PAGE_BYTES)],
        pages,
    };
    // SAFETY: the memory stays in place until `drop` has unregistered it.
    unsafe {
        device.stream().submit(&Uses::new(), |driver, _| {
            pool.memory.chunks_mut(pages).try_for_each(|piece| {
                driver.mem_host_register(piece.as_mut_ptr().cast(), size_of_val(piece), 0)
            })
        })?;
        let address = pool.memory.as_mut_ptr() as u64;
        Ok(PinnedBuffer::adopt_raw(device, address, len, pool))
    }
}

struct Pool {
    device: Device,
    memory: Vec<Page>,
    /// In each registration.
    pages: usize,
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the buffer that owned this has waited for its work.
        let _ = unsafe {
            self.device.stream().submit(&Uses::new(), |driver, _| {
                let mut pieces = self.memory.chunks_mut(self.pages);
                pieces.try_for_each(|piece| driver.mem_host_unregister(piece.as_mut_ptr().cast()))
            })
        };
    }
}

/// The ways in which the driver gives out device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    /// `cuMemAlloc`, which PyTorch uses by default.
    Plain,
    /// The device's default pool.
    Pooled,
    /// `cuMemMap`, as for PyTorch's expandable segments.
    Mapped,
}

impl Allocator {
    /// Those that the CPU device has on this system.
    pub fn all() -> impl Iterator<Item = Self> {
        let mapped = cfg!(target_os = "linux").then_some(Self::Mapped);
        [Self::Plain, Self::Pooled].into_iter().chain(mapped)
    }
}

/// Memory on a CPU device that no other device has been granted. It is freed with the device.
pub fn on_device<T: Element>(
    device: &Device,
    allocator: Allocator,
    len: usize,
) -> Result<Buffer<T>> {
    let bytes = (len * size_of::<T>()).next_multiple_of(2 << 20);
    let location = sys::MemLocation::device(device.info().ordinal() as sys::Device);
    let props = sys::MemAllocationProp {
        alloc_type: sys::AllocationType::PINNED,
        location,
        ..Default::default()
    };
    let access = sys::MemAccessDesc {
        location,
        flags: sys::AccessFlags::READWRITE,
    };
    let mut address = 0;
    // SAFETY: every pointer is to a local, and the memory is never freed.
    unsafe {
        device
            .stream()
            .submit(&Uses::new(), |driver, stream| match allocator {
                Allocator::Plain => driver.mem_alloc(&mut address, bytes),
                Allocator::Pooled => driver.mem_alloc_async(&mut address, bytes, stream),
                Allocator::Mapped => {
                    let mut memory = sys::PhysicalMemory::NULL;
                    driver.mem_address_reserve(&mut address, bytes, 0, 0, 0)?;
                    driver.mem_create(&mut memory, bytes, &props, 0)?;
                    driver.mem_map(address, bytes, 0, memory, 0)?;
                    driver.mem_set_access(address, bytes, &access, 1)
                }
            })?;
        device.synchronize()?;
        Ok(Buffer::borrow_raw(device, address, len))
    }
}
