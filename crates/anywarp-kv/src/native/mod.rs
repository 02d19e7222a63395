//! Transfers between two caches in the host's memory, which kernels cannot reach if it is pageable.
//!
//! They are planned as the kernels' are, into nests of loops over groups of tokens, and run by the
//! host's threads when their stream reaches them. The results are the kernels', bit for bit.
//!
//! A nest becomes a `Walk`, which numbers all its *runs* in order and deals equal ranges of them to
//! the threads. The runs along the innermost loop make a *line*, which is moved by one call: a
//! plain copy here, or a conversion in `convert`.

mod convert;
mod fp8;
mod int8;
mod side;
mod walk;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anywarp_runtime::{Location, Slice, Stream, Uses};

use self::side::HostSide;
use self::walk::Walk;
use crate::cache::View;
use crate::engine::{BAD_SLOT, CopyJob};
use crate::{Error, Result, host_copy};

/// A planned transfer within the host's memory.
#[derive(Clone, Debug)]
pub(crate) struct NativeTransfer(Arc<Planned>);

#[derive(Debug)]
struct Planned {
    src: HostSide,
    dst: HostSide,
    walks: Vec<Walk>,
}

impl NativeTransfer {
    /// Whether both caches are on the host, and kernels cannot reach all of them.
    pub(crate) fn suits(src: &View<'_>, dst: &View<'_>) -> bool {
        let locations = || src.buffers.iter().chain(&dst.buffers).map(Slice::location);
        locations().all(|location| location != Location::Device)
            && locations().any(|location| location == Location::Pageable)
    }

    /// Plans the job that [`CopyJob::between`] gave for these caches.
    pub(crate) fn new(mut job: CopyJob, src: &View<'_>, dst: &View<'_>) -> Result<Self> {
        let mut indices = src.indices().chain(dst.indices());
        if indices.any(|memory| memory.location() == Location::Device) {
            let rule = "the slots and scales of a copy within the host must be on the host too";
            return Err(Error::Buffers(rule.into()));
        }
        let fp8 = if src.shape.dtype.is_fp8() { src } else { dst };
        if let Some(scales) = fp8.scales.filter(|_| job.scales.address != 0) {
            // On WSL, the host and the kernels have different addresses for registered memory.
            job.scales.address = job.scales.address - scales.device_address()? + scales.address();
        }
        let src = HostSide::bind(src, &mut job.src);
        let dst = HostSide::bind(dst, &mut job.dst);
        let mut walks = Vec::new();
        job.for_each_pass(|pass| {
            pass.for_each_nest(|part, nest, groups| {
                walks.push(Walk::new(pass, part, nest, groups));
                Ok(())
            })
        })?;
        Ok(Self(Arc::new(Planned { src, dst, walks })))
    }

    /// # Safety
    ///
    /// `uses` must cover the two caches with their slots and scales, and the destination must be
    /// exclusive.
    pub(crate) unsafe fn queue(&self, stream: &Stream, uses: &Uses<'_>) -> Result<()> {
        let planned = Arc::clone(&self.0);
        let has_slots = planned.src.has_slots() || planned.dst.has_slots();
        let alarm = has_slots.then(|| stream.alarm(&BAD_SLOT)).transpose()?;
        let work = move || {
            // SAFETY: the stream has ordered all the memory, which the caller vouches for.
            let is_slot_bad = unsafe { planned.run() };
            if let Some([word, code]) = alarm.filter(|_| is_slot_bad) {
                // SAFETY: the word is aligned pinned memory, which outlives the stream's work.
                let word = unsafe { AtomicU64::from_ptr(word as *mut u64) };
                let _ = word.compare_exchange(0, code, Ordering::Release, Ordering::Relaxed);
            }
        };
        // SAFETY: the work touches only what `uses` lists, and holds none of the runtime's objects.
        Ok(unsafe { stream.submit_host(uses, work) }?)
    }
}

impl Planned {
    /// Moves everything, and returns whether some slot was past the end of its cache.
    ///
    /// # Safety
    ///
    /// All the memory must be valid, and nothing else may be using the destination.
    unsafe fn run(self: Arc<Self>) -> bool {
        // SAFETY: the caller vouches for the slots.
        let is_parallel = !unsafe { self.dst.repeats_a_slot() };
        let is_slot_bad = Arc::new(AtomicBool::new(false));
        for (index, walk) in self.walks.iter().enumerate() {
            let planned = Arc::clone(&self);
            let is_slot_bad = Arc::clone(&is_slot_bad);
            let run_task = move |task| {
                let Planned { src, dst, walks } = &*planned;
                // SAFETY: the caller vouches for the memory, and is still waiting. Tasks write
                // different bytes unless a slot repeats, and then they run one after another.
                unsafe { walks[index].run_task(task, [src, dst], &is_slot_bad) }
            };
            let bytes_to_share = if is_parallel { walk.bytes() } else { 0 };
            host_copy::share(walk.tasks(), bytes_to_share, run_task);
        }
        is_slot_bad.load(Ordering::Relaxed)
    }
}
