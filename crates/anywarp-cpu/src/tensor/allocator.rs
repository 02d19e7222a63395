//! Stands in for PyTorch's caching allocator.
//!
//! That allocator packs tensors side by side, so a kernel that overruns one lands in the next. Here
//! each tensor is an allocation of exactly its size, far from the others.
//!
//! The rules for streams are PyTorch's. A tensor belongs to the stream that it was allocated on, and
//! once it is freed, that stream's next tensor may have its memory. So that is when the free is
//! queued, and a use on another stream that nothing orders before it is a `use-after-free`. No call
//! here waits, and none fails because the context has.

use anywarp_sys::{Device, DevicePtr, Status, Stream};
use rustc_hash::FxHashMap;

use super::resolve;
use crate::Result;
use crate::driver::Driver;
use crate::memory::AllocationKind;
use crate::stream::ResolvedStream;
use crate::sync_point::TaskOrigin;
use crate::work::Work;

/// PyTorch's statistics count each tensor as a multiple of this.
const COUNTED_UNIT: u64 = 512;

/// The tensors of every device.
#[derive(Default)]
pub(crate) struct TensorMemory {
    live: FxHashMap<DevicePtr, Tensor>,
    /// Those that PyTorch has freed, and would be keeping for their streams.
    cached: Vec<Tensor>,
    /// Those that PyTorch has freed, and a graph may still use.
    captured: Vec<Tensor>,
    usage: FxHashMap<Device, Usage>,
}

#[derive(Clone, Copy)]
struct Tensor {
    address: DevicePtr,
    counted_bytes: u64,
    device: Device,
    owner: ResolvedStream,
    /// Whether the program has said that other streams use it.
    is_shared: bool,
    is_captured: bool,
}

/// How many bytes one device's tensors take.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Now.
    pub current: u64,
    /// At most, since the usage was last taken.
    pub peak: u64,
    /// The sum of the allocations since then.
    pub allocated: u64,
    /// The sum of the frees since then.
    pub freed: u64,
}

/// Allocates a tensor's memory on a stream. With no bytes, the address is zero.
pub(super) fn allocate(bytes: usize, device: Device, stream: Stream) -> Result<DevicePtr> {
    if bytes == 0 {
        return Ok(0);
    }
    let driver = &mut *Driver::lock()?;
    let owner = resolve(driver, device, stream)?;
    let is_captured = driver.streams.is_capturing(owner);
    if !is_captured {
        release_cached(driver, |tensor| tensor.owner.stream == owner.stream);
    }
    if driver.graphs.is_empty() {
        for tensor in std::mem::take(&mut driver.tensors.captured) {
            let _ = release(driver, tensor);
        }
    }
    let attempt = |driver: &mut Driver| {
        let mut allocator = driver.allocator();
        allocator.allocate(owner.context, bytes, AllocationKind::Plain)
    };
    let address = attempt(driver).or_else(|_| {
        // PyTorch would wait for the device, and empty the caches of all streams.
        for tensor in &mut driver.tensors.cached {
            tensor.is_shared = true;
        }
        release_cached(driver, |_| true);
        attempt(driver)
    })?;
    let tensor = Tensor {
        address,
        counted_bytes: (bytes as u64).next_multiple_of(COUNTED_UNIT),
        device,
        owner,
        is_shared: false,
        is_captured,
    };
    driver.tensors.add(tensor);
    Ok(address)
}

/// Gives back a tensor's memory.
pub(super) fn free(address: DevicePtr) -> Result {
    Driver::lock()?.tensors.remove(address)
}

/// Says that a tensor is used on other streams than its own, so that its free must wait for them.
pub(super) fn record_stream(address: DevicePtr) -> Result {
    let tensors = &mut Driver::lock()?.tensors;
    let tensor = tensors.live.get_mut(&address);
    tensor.ok_or(Status::INVALID_VALUE)?.is_shared = true;
    Ok(())
}

/// A device's usage. Its peak and its sums start again from now.
pub(super) fn take_usage(device: Device) -> Result<Usage> {
    let tensors = &mut Driver::lock()?.tensors;
    let usage = tensors.usage.entry(device).or_default();
    let restarted = Usage {
        current: usage.current,
        peak: usage.current,
        ..Usage::default()
    };
    Ok(std::mem::replace(usage, restarted))
}

impl TensorMemory {
    pub(super) fn has_been_used(&self) -> bool {
        !self.usage.is_empty()
    }

    fn add(&mut self, tensor: Tensor) {
        self.live.insert(tensor.address, tensor);
        let usage = self.usage.entry(tensor.device).or_default();
        usage.current += tensor.counted_bytes;
        usage.allocated += tensor.counted_bytes;
        usage.peak = usage.peak.max(usage.current);
    }

    fn remove(&mut self, address: DevicePtr) -> Result {
        let tensor = self.live.remove(&address).ok_or(Status::INVALID_VALUE)?;
        let usage = self.usage.entry(tensor.device).or_default();
        usage.current -= tensor.counted_bytes;
        usage.freed += tensor.counted_bytes;
        match tensor.is_captured {
            true => self.captured.push(tensor),
            false => self.cached.push(tensor),
        }
        Ok(())
    }
}

fn release_cached(driver: &mut Driver, is_due: impl Fn(&Tensor) -> bool) {
    let due = driver.tensors.cached.extract_if(.., |it| is_due(it));
    for tensor in Vec::from_iter(due) {
        // This fails only if the tensor's context has ended, and its memory with it.
        let _ = release(driver, tensor);
    }
}

/// Queues a tensor's free, on its stream or else after all the work that may use it.
fn release(driver: &mut Driver, tensor: Tensor) -> Result {
    driver.allocations.at(tensor.address)?;
    let work = Work::Free(tensor.address);
    if tensor.is_shared || tensor.is_captured {
        let contexts = Vec::from_iter(driver.contexts.iter().map(|(context, _)| context));
        let scheduler = &mut driver.scheduler;
        let ends = contexts.into_iter().map(|it| scheduler.join_all(it));
        let ends = ends.collect::<Result<Vec<_>>>()?;
        let task = (work, TaskOrigin::DefaultStream);
        scheduler.submit(tensor.owner.context, Some(task), &ends)?;
    } else {
        driver.submitter().append(tensor.owner, Some(work), None)?;
    }
    driver.allocator().uncharge(tensor.address);
    Ok(())
}
