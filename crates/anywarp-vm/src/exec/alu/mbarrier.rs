//! The 64 bits of an `mbarrier` object, which the ISA leaves opaque.
//!
//! From the lowest bit: 20 of pending arrivals, 20 of expected arrivals, 23 of pending transaction
//! bytes, and the phase. The operand of an update has the same fields, to be subtracted.

use crate::exec::compute::{Routine, per_lane};
use crate::exec::{Block, Segment};

const PENDING: u64 = (1 << 20) - 1;
const EXPECTED: u64 = PENDING << 20;
const BYTES: u64 = ((1 << 23) - 1) << 40;
const PHASE: u64 = 1 << 63;

/// The value of an `mbarrier` object.
#[derive(Clone, Copy)]
pub(crate) struct BarrierState(u64);

impl BarrierState {
    pub(crate) const BYTES: u8 = 8;

    pub(crate) fn parity(self) -> bool {
        self.0 & PHASE != 0
    }

    pub(crate) fn pending_arrivals(self) -> u64 {
        self.0 & PENDING
    }

    /// The bytes that it still expects. It is negative if more have come.
    pub(crate) fn pending_bytes(self) -> i32 {
        ((self.0 << 1) as i64 >> 41) as i32
    }
}

impl Block<'_> {
    /// Reads the barrier at an address in one of the cluster's shared arrays.
    pub(crate) fn barrier_state(&self, array: &Segment, address: u64) -> BarrierState {
        assert!(!array.host.is_null() && array.holds(address, BarrierState::BYTES.into()));
        let host = array.host.wrapping_add((address - array.start) as usize);
        // SAFETY: the bytes are in the array, and only this host thread uses the cluster's memory.
        BarrierState(unsafe { host.cast::<u64>().read_unaligned() })
    }
}

/// Counts down, and starts the next phase when nothing is pending.
pub(in crate::exec) fn count_down(state: u64, change: u64) -> u64 {
    let [pending, expected, bytes] = [PENDING, EXPECTED, BYTES]
        .map(|field| (state & field).wrapping_sub(change & field) & field);
    if pending | bytes == 0 {
        !state & PHASE | expected | expected >> 20
    } else {
        state & PHASE | bytes | expected | pending
    }
}

pub(super) fn initial() -> Routine {
    per_lane(|[count, ..]| (count & PENDING) << 20 | count & PENDING)
}

pub(super) fn transaction(completes: bool) -> Routine {
    per_lane(move |[bytes, ..]| {
        let change = if completes {
            bytes
        } else {
            bytes.wrapping_neg()
        };
        change << 40 & BYTES
    })
}

pub(super) fn arrival(expects_bytes: bool, drops: bool) -> Routine {
    per_lane(move |[count, ..]| {
        let (arrivals, bytes) = if expects_bytes {
            (1, count.wrapping_neg())
        } else {
            (count & PENDING, 0)
        };
        bytes << 40 & BYTES
            | if drops {
                arrivals << 20 | arrivals
            } else {
                arrivals
            }
    })
}

pub(super) fn pending() -> Routine {
    per_lane(|[state, ..]| state & PENDING)
}

pub(super) fn phase_is_over(parity: bool) -> Routine {
    let shift = if parity { 0 } else { 63 };
    per_lane(move |[state, awaited, ..]| (state >> 63 ^ awaited >> shift) & 1)
}
