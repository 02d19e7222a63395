//! The memory behind each copy of a datum.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use anywarp_runtime::{Buffer, Device, Error, PinnedBuffer, Stream};
use anywarp_sys::{CallError, Status, Table, flags};

use super::lanes::call;
use super::spread::Spread;
use crate::Partition;
use crate::error::{Cause, Result};

/// A place, once it is known who runs the task.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Site {
    /// Ordinary host memory. Each copy to or from it ends before the call that makes it returns.
    Host,
    Pinned,
    /// The program's pinned memory, where kernels do not reach it at the host's address.
    Registered,
    Managed,
    Device(usize),
    Composite(Partition),
}

impl Site {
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
    Lent(Option<Arc<dyn Any + Send + Sync>>),
    /// Freed in the order of the lane that allocated it.
    Pooled(#[expect(dead_code)] Buffer<u8>, usize),
    /// Freed at once, so all work on it must have finished.
    Owned(#[expect(dead_code)] Box<dyn Any + Send>),
    /// Likewise.
    Pinned(PinnedBuffer<u8>),
    /// Likewise.
    Spread(Spread),
}

/// As aligned as the driver's allocations, and so fit for any element.
#[derive(Clone, Copy)]
#[repr(align(256))]
struct Line(#[expect(dead_code)] [u8; 256]);

impl Memory {
    /// Allocates for use on `stream`, which is that of `lane`, and gives the address too.
    pub(super) fn new(
        site: &Site,
        bytes: usize,
        stream: &Stream,
        lane: usize,
    ) -> Result<(u64, Self)> {
        let device = stream.device();
        let too_much = |kind| Error::OutOfMemory {
            kind,
            bytes: bytes as u128,
        };
        Ok(match site {
            Site::Device(_) => {
                let buffer = stream.alloc(bytes)?;
                (buffer.address(), Self::Pooled(buffer, lane))
            }
            Site::Pinned | Site::Registered => {
                let buffer = device.alloc_pinned::<u8>(bytes)?;
                (buffer.address(), Self::Pinned(buffer))
            }
            Site::Host => {
                let (mut lines, count) = (Vec::new(), bytes.div_ceil(size_of::<Line>()));
                let reserved = lines.try_reserve_exact(count);
                reserved.map_err(|_| too_much("host"))?;
                lines.resize(count, Line([0; 256]));
                (lines.as_mut_ptr() as u64, Self::Owned(Box::new(lines)))
            }
            Site::Managed => {
                let mut address = 0;
                // SAFETY: `address` is valid for the write, and nothing is queued.
                unsafe {
                    call(stream, |driver, _| {
                        driver.mem_alloc_managed(&mut address, bytes, flags::MEM_ATTACH_GLOBAL)
                    })?;
                }
                (address, Self::Owned(Box::new(Managed { device, address })))
            }
            Site::Composite(partition) => {
                let spread = Spread::new(partition, bytes, device)?;
                (spread.address, Self::Spread(spread))
            }
        })
    }
}

/// Pinned memory whose data is gone. Pinning is slow, and unpinning waits for the whole device, so
/// the latest few buffers are kept for data of the same size.
#[derive(Default)]
pub(super) struct Spares(VecDeque<PinnedBuffer<u8>>);

impl Spares {
    const MOST: usize = 16;
    const MOST_BYTES: usize = 256 << 20;

    /// Keeps or frees memory that no work uses any more.
    pub(super) fn offer(&mut self, memory: Memory) {
        if let Memory::Pinned(buffer) = memory {
            self.0.push_back(buffer);
            let bytes = |all: &VecDeque<_>| all.iter().map(Buffer::len).sum::<usize>();
            while self.0.len() > Self::MOST || bytes(&self.0) > Self::MOST_BYTES {
                self.0.pop_front();
            }
        }
    }

    pub(super) fn take(&mut self, bytes: usize) -> Option<(u64, Memory)> {
        let index = self.0.iter().position(|buffer| buffer.len() == bytes)?;
        let buffer = self.0.remove(index)?;
        Some((buffer.address(), Memory::Pinned(buffer)))
    }
}

/// Makes calls that queue no work, with `device` current.
pub(super) fn on(
    device: &Device,
    calls: impl FnOnce(&Table) -> Result<(), CallError>,
) -> Result<()> {
    // SAFETY: `calls` has no stream to queue work on.
    Ok(unsafe { call(device.stream(), |driver, _| calls(driver)) }?)
}

struct Managed {
    device: Device,
    address: u64,
}

impl Drop for Managed {
    fn drop(&mut self) {
        // SAFETY: this owns the memory, and the work on it has finished.
        let _ = on(&self.device, |d| unsafe { d.mem_free(self.address) });
    }
}

pub(super) fn is_out_of_memory(cause: &Cause) -> bool {
    match cause {
        Cause::Device(Error::Driver(error)) => error.status == Status::OUT_OF_MEMORY,
        other => matches!(other, Cause::Device(Error::OutOfMemory { .. })),
    }
}
