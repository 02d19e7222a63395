//! Device memory that other processes and network cards can reach.
//!
//! Ordinary buffers come from a stream-ordered pool. `cuIpcGetMemHandle` refuses a pool's memory,
//! and UCX, on which NIXL stands, can only copy it through buffers of its own. Both take memory
//! from `cuMemAlloc`.

use super::allocation::Backing;
use super::unpooled::Unpooled;
use super::{Allocation, Buffer, Element, Location};
use crate::{Device, Result, Stream};

/// The driver packs smaller allocations into pages of this size, and shares only whole pages.
const PAGE_BYTES: usize = 2 << 20;

impl Device {
    /// A buffer of `len` zeros that NIXL, CUDA IPC and RDMA libraries can register.
    ///
    /// It takes a multiple of 2 MiB, so that sharing it exposes no other buffer. Making one is
    /// slow, and dropping one waits for the whole device, so keep them and use them again.
    ///
    /// The zeros are there when this returns. The runtime cannot see what others do to the memory
    /// afterwards: wait for your own work before they start, and for theirs before you use the
    /// buffer or drop it.
    pub fn alloc_shareable<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let device_state = &self.0.device_state;
        let mut buffer = Buffer::<T>::allocate("device", len, |bytes| {
            let bytes = bytes.max(1).next_multiple_of(PAGE_BYTES);
            let memory = Unpooled::new(&device_state.context, bytes);
            let memory = memory.map_err(|error| device_state.explain(error))?;
            Ok(Allocation::new(
                device_state,
                memory.address,
                Location::Device,
                Backing::Owner(Box::new(memory)),
            ))
        })?;
        // This stream holds no long work, so the wait is for the fill alone.
        let uploads = Stream::from_parts(device_state, &device_state.uploads);
        uploads.fill_now((&mut buffer).into(), 0)?;
        uploads.synchronize()?;
        Ok(buffer)
    }
}
