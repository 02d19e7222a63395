//! Stream memory operations: a stream writes a word, or waits for one to have a value.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use anywarp_sys::{Context, MemOpParams};
use anywarp_vm::Region;

#[derive(Clone, Copy)]
pub(crate) struct MemOp {
    pub(crate) address: u64,
    /// 4 or 8, of which the address is a multiple.
    pub(crate) bytes: u64,
    pub(crate) value: u64,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Write,
    /// The comparison is cyclic, so that a counter may wrap.
    WaitAtLeast,
    WaitEqual,
    WaitAnd,
    WaitNor,
}

/// The operations of one call or node, which run in order.
pub(crate) struct MemOpBatch {
    pub(crate) context: Context,
    /// For the caller who asks for a node's parameters.
    pub(crate) given: Vec<MemOpParams>,
    pub(crate) operations: Vec<MemOp>,
}

impl MemOp {
    pub(crate) fn range(&self) -> std::ops::Range<u64> {
        self.address..self.address + self.bytes
    }

    /// Makes a write, or tests a wait, in the region that holds the word. Returns whether the stream
    /// may go on.
    pub(crate) fn perform(&self, region: &Region) -> bool {
        let bounds = region.addresses();
        assert!(bounds.start <= self.address && self.range().end <= bounds.end);
        region.prepare(self.range());
        let offset = (self.address - bounds.start) as usize;
        let word = region.as_ptr().wrapping_add(offset);
        if self.action == Action::Write {
            // SAFETY: the word is aligned, and inside a live region that was checked to be writable.
            unsafe {
                match self.bytes {
                    4 => {
                        AtomicU32::from_ptr(word.cast()).store(self.value as u32, Ordering::Release)
                    }
                    _ => AtomicU64::from_ptr(word.cast()).store(self.value, Ordering::Release),
                }
            }
            region.mark_initialised(self.range());
            return true;
        }
        // SAFETY: the word is aligned, and inside a live region.
        let found = unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(word.cast())
                    .load(Ordering::Acquire)
                    .into(),
                _ => AtomicU64::from_ptr(word.cast()).load(Ordering::Acquire),
            }
        };
        // With both in the high bits, one set of comparisons serves either width.
        let unused = 64 - 8 * self.bytes;
        let found = found << unused;
        let value = self.value << unused;
        match self.action {
            Action::WaitAtLeast => found.wrapping_sub(value).cast_signed() >= 0,
            Action::WaitAnd => found & value != 0,
            Action::WaitNor => !(found | value) >> unused != 0,
            Action::WaitEqual | Action::Write => found == value,
        }
    }
}
