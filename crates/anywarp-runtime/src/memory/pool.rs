//! Stream-ordered allocation of device memory.

use std::sync::{Arc, OnceLock};

use anywarp_sys::{self as sys, CallError, Table};

use super::allocation::Backing;
use super::unpooled::FreeList;
use super::{Allocation, Location};
use crate::access::Access;
use crate::driver::{Context, DeviceAttribute, in_context, outside_capture};
use crate::{Result, Stream};

/// How much free memory the pool keeps across a synchronisation. The driver's default of none
/// makes a loop that allocates and waits pay for mapping memory every time round.
pub(super) const KEPT_BYTES: u64 = 128 << 20;

/// A pool of the runtime's own, so that its settings do not touch other libraries.
pub(crate) struct Pool {
    context: Arc<Context>,
    /// `None` on devices without pools.
    raw: OnceLock<Option<RawPool>>,
    /// What stands in for the pool on those devices.
    pub(super) free_list: FreeList,
}

impl Pool {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self {
            context: Arc::clone(context),
            raw: OnceLock::new(),
            free_list: FreeList::default(),
        }
    }

    pub(crate) fn get(&self) -> Result<Option<sys::MemPool>> {
        if self.raw.get().is_none() {
            let info = self.context.info();
            let supported = info.attribute(DeviceAttribute::MEMORY_POOLS_SUPPORTED)? != 0;
            let pool = supported.then(|| RawPool::create(&self.context));
            // If another thread came first, its pool serves.
            let _ = self.raw.set(pool.transpose()?);
        }
        Ok(self.raw.get().and_then(|pool| Some(pool.as_ref()?.raw)))
    }
}

impl Stream {
    /// Allocates at this point of the stream. The contents are unspecified.
    pub(super) fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        let device_state = &self.device_state;
        let allocation =
            |address, backing| Allocation::new(device_state, address, Location::Device, backing);
        let mut address = 0;
        if bytes == 0 {
            return Ok(allocation(address, Backing::Nothing));
        }
        let Some(pool) = device_state.pool.get()? else {
            let memory = device_state
                .pool
                .free_list
                .take(&device_state.context, bytes);
            let memory = memory.map_err(|error| device_state.explain(error))?;
            return Ok(allocation(
                memory.address,
                Backing::Unpooled(Box::new(memory)),
            ));
        };
        // Memory allocated inside a capture would belong to the graph, and exist only as it runs.
        // Other code may be capturing a borrowed stream, now or when the memory is freed.
        let queue = match self.queue.may_capture() {
            true => &device_state.uploads,
            false => &self.queue,
        };
        // SAFETY: the pool and the stream are live, and `address` is valid for the write.
        outside_capture(&device_state.context, |driver| unsafe {
            driver.mem_alloc_from_pool_async(&mut address, bytes, pool, queue.raw)
        })
        .map_err(|error| device_state.explain(error))?;
        // What is uploaded is most often used on the device's own stream.
        let home = match Arc::ptr_eq(queue, &device_state.uploads) {
            true => &device_state.main,
            false => queue,
        };
        let allocation = allocation(address, Backing::Pooled(Arc::downgrade(home)));
        let whole = Access {
            start: address,
            end: address + bytes as u64,
            writes: true,
            inherits: false,
        };
        allocation.state.lock().hazards.note(&queue.timeline, whole);
        Ok(allocation)
    }
}

struct RawPool {
    context: Arc<Context>,
    raw: sys::MemPool,
}

impl RawPool {
    fn create(context: &Arc<Context>) -> Result<Self, CallError> {
        let props = sys::MemPoolProps {
            alloc_type: sys::AllocationType::PINNED,
            location: sys::MemLocation::device(context.info().ordinal() as sys::Device),
            ..Default::default()
        };
        outside_capture(context, |driver: &Table| {
            let mut raw = sys::MemPool::NULL;
            // SAFETY: both pointers are valid.
            unsafe { driver.mem_pool_create(&mut raw, &props)? };
            let context = Arc::clone(context);
            let pool = Self { context, raw };
            let threshold = sys::PoolAttribute::RELEASE_THRESHOLD;
            let kept = KEPT_BYTES;
            // SAFETY: the pool is live, and this attribute is a `u64`.
            unsafe { driver.mem_pool_set_attribute(raw, threshold, (&raw const kept).cast())? };
            Ok(pool)
        })
    }
}

impl Drop for RawPool {
    fn drop(&mut self) {
        // SAFETY: this owns the pool. The driver keeps it until its queued frees have run.
        let _ = in_context(&self.context, |driver| unsafe {
            driver.mem_pool_destroy(self.raw)
        });
    }
}
