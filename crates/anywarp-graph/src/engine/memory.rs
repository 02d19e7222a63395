//! The memory behind each instance of a datum.

use std::any::Any;
use std::sync::Arc;

use anywarp_runtime::{Buffer, Device, Error, PinnedBuffer, Stream};
use anywarp_sys::{Status, flags};

use super::composite::CompositeMemory;
use super::driver::{on_device, on_stream};
use super::ids::StreamSlot;
use crate::Partition;
use crate::error::{Cause, Result};

/// A place, once it is known who runs the task.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum ResolvedPlace {
    /// Ordinary host memory. Each copy to or from it ends before the call that makes it returns.
    Host,
    Pinned,
    /// The program's pinned memory, where kernels do not reach it at the host's address.
    Registered,
    Managed,
    Device(usize),
    Composite(Partition),
}

impl ResolvedPlace {
    pub(super) fn device(&self) -> Option<usize> {
        match *self {
            Self::Device(device) => Some(device),
            _ => None,
        }
    }
}

/// What keeps memory valid. Dropping this frees it.
pub(super) enum Memory {
    /// The program's, with whatever keeps it alive.
    Borrowed(Option<Arc<dyn Any + Send + Sync>>),
    /// Freed in the order of the stream that allocated it.
    Pooled(#[expect(dead_code)] Buffer<u8>, StreamSlot),
    /// Freed at once, so all work on it must have finished.
    Owned(#[expect(dead_code)] Box<dyn Any + Send>),
    /// Likewise.
    Pinned(PinnedBuffer<u8>),
    /// Likewise.
    Composite(CompositeMemory),
}

/// As aligned as the driver's allocations, and so fit for any element.
#[derive(Clone, Copy)]
#[repr(align(256))]
struct AlignedChunk(#[expect(dead_code)] [u8; 256]);

impl Memory {
    /// Allocates for use on `stream`, which is the one in `slot`, and gives the address too.
    pub(super) fn new(
        place: &ResolvedPlace,
        bytes: usize,
        stream: &Stream,
        slot: StreamSlot,
    ) -> Result<(u64, Self)> {
        let device = stream.device();
        let too_much = |kind| Error::OutOfMemory {
            kind,
            bytes: bytes as u128,
        };
        Ok(match place {
            ResolvedPlace::Device(_) => {
                let buffer = stream.alloc(bytes)?;
                (buffer.address(), Self::Pooled(buffer, slot))
            }
            ResolvedPlace::Pinned | ResolvedPlace::Registered => {
                let buffer = device.alloc_pinned::<u8>(bytes)?;
                (buffer.address(), Self::Pinned(buffer))
            }
            ResolvedPlace::Host => {
                let count = bytes.div_ceil(size_of::<AlignedChunk>());
                let mut chunks = Vec::new();
                let reserved = chunks.try_reserve_exact(count);
                reserved.map_err(|_| too_much("host"))?;
                chunks.resize(count, AlignedChunk([0; 256]));
                (chunks.as_mut_ptr() as u64, Self::Owned(Box::new(chunks)))
            }
            ResolvedPlace::Managed => {
                let mut address = 0;
                // SAFETY: `address` is valid for the write, and nothing is queued.
                unsafe {
                    on_stream(stream, |driver, _| {
                        driver.mem_alloc_managed(&mut address, bytes, flags::MEM_ATTACH_GLOBAL)
                    })?;
                }
                (
                    address,
                    Self::Owned(Box::new(ManagedMemory { device, address })),
                )
            }
            ResolvedPlace::Composite(partition) => {
                let memory = CompositeMemory::new(partition, bytes, device)?;
                (memory.address, Self::Composite(memory))
            }
        })
    }
}

struct ManagedMemory {
    device: Device,
    address: u64,
}

impl Drop for ManagedMemory {
    fn drop(&mut self) {
        // SAFETY: this owns the memory, and the work on it has finished.
        let _ = on_device(&self.device, |d| unsafe { d.mem_free(self.address) });
    }
}

pub(super) fn is_out_of_memory(cause: &Cause) -> bool {
    match cause {
        Cause::Device(Error::Driver(error)) => error.status == Status::OUT_OF_MEMORY,
        other => matches!(other, Cause::Device(Error::OutOfMemory { .. })),
    }
}
