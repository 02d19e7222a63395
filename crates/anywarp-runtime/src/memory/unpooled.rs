//! Device memory on a device without pools.
//!
//! There the driver's only free waits for the whole device. So memory that is dropped is kept in a
//! free list, and is handed out again once the work that used it has finished.

use std::collections::VecDeque;
use std::sync::Arc;

use anywarp_sys::{CallError, Status, Table};
use parking_lot::Mutex;

use super::pool::KEPT_BYTES;
use crate::driver::{Context, outside_capture};
use crate::timeline::{EpochEvent, Timeline};

/// Sizes up to this are rounded up to a power of two, so that free blocks fit more requests.
const MOST_ROUNDED: usize = 1 << 20;
/// This bounds the search for a free block.
const MOST_FREE_BLOCKS: usize = 1024;

/// Memory from `cuMemAlloc`, which is freed by dropping this.
pub(super) struct Unpooled {
    context: Arc<Context>,
    pub(super) address: u64,
    bytes: usize,
}

impl Unpooled {
    pub(super) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, CallError> {
        let mut address = 0;
        // SAFETY: `address` is valid for the write.
        let allocate = |driver: &Table| unsafe { driver.mem_alloc(&mut address, bytes) };
        outside_capture(context, allocate)?;
        Ok(Self {
            context: Arc::clone(context),
            address,
            bytes,
        })
    }
}

impl Drop for Unpooled {
    fn drop(&mut self) {
        // SAFETY: this owns the memory, and its holder has waited for the work that used it.
        let _ = outside_capture(&self.context, |driver| unsafe {
            driver.mem_free(self.address)
        });
    }
}

/// A device's dropped memory, oldest first.
#[derive(Default)]
pub(super) struct FreeList(Mutex<VecDeque<FreeBlock>>);

impl FreeList {
    /// At least `bytes` bytes that no work uses.
    pub(super) fn take(&self, context: &Arc<Context>, bytes: usize) -> Result<Unpooled, CallError> {
        let bytes = match bytes {
            ..=MOST_ROUNDED => bytes.next_power_of_two(),
            _ => bytes,
        };
        if let Some(memory) = self.take_idle(bytes) {
            return Ok(memory);
        }
        match Unpooled::new(context, bytes) {
            Err(error) if error.status == Status::OUT_OF_MEMORY => {
                let all = std::mem::take(&mut *self.0.lock());
                drop(all);
                Unpooled::new(context, bytes)
            }
            allocated => allocated,
        }
    }

    fn take_idle(&self, bytes: usize) -> Option<Unpooled> {
        let mut free_list = self.0.lock();
        let oldest = free_list.iter().position(|block| block.bytes() == bytes)?;
        match free_list[oldest].idle.event.is_reached() {
            Ok(true) => free_list.remove(oldest)?.memory.take(),
            _ => None,
        }
    }

    /// Keeps memory whose work all comes before `idle`, an event of `timeline`. If that makes too
    /// much, the oldest blocks go back to the driver, which waits.
    pub(super) fn keep(&self, memory: Unpooled, timeline: &Arc<Timeline>, idle: Arc<EpochEvent>) {
        timeline.stamp(idle.epoch);
        let block = FreeBlock {
            memory: Some(memory),
            timeline: Arc::clone(timeline),
            idle,
        };
        let mut free_list = self.0.lock();
        free_list.push_back(block);
        let mut bytes: usize = free_list.iter().map(FreeBlock::bytes).sum();
        let mut surplus = Vec::new();
        while (bytes as u64 > KEPT_BYTES || free_list.len() > MOST_FREE_BLOCKS)
            && let Some(oldest) = free_list.pop_front()
        {
            bytes -= oldest.bytes();
            surplus.push(oldest);
        }
        // Other threads may allocate while the surplus is freed.
        drop(free_list);
    }
}

struct FreeBlock {
    /// `None` once it has been handed out.
    memory: Option<Unpooled>,
    timeline: Arc<Timeline>,
    idle: Arc<EpochEvent>,
}

impl FreeBlock {
    fn bytes(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.bytes)
    }
}

impl Drop for FreeBlock {
    /// If the driver cannot say that the work has finished, the memory is leaked, not freed.
    fn drop(&mut self) {
        if self.memory.is_some() && !self.timeline.wait_until_safe_to_free(self.idle.epoch) {
            std::mem::forget(self.memory.take());
        }
    }
}
