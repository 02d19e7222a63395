//! Memory as other libraries make it.

use anywarp_runtime::{Device, Element, PinnedBuffer, Result, Uses};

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
