//! A launch in which a `#[gpu_kernel]` has panicked.
//!
//! Such a kernel reports its panic to the host itself, and its threads then leave wherever they are.
//! That breaks rules which the checker holds other kernels to: copies stay in flight, and warpgroups
//! lose warps. Reports of those would only hide the panic. So a thread that leaves says so with a
//! profiler event, and from then on the launch has no new findings. Bad addresses and deadlocks are
//! still faults, since a GPU would not get past them either.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The operand of `pmevent.mask` that `anywarp-lang/src/ir/cancellation/print.rs` emits.
pub(crate) const ABANDON_EVENT: u64 = 0xdead;

/// Whether some thread of a launch has run that instruction.
#[derive(Clone, Default)]
pub(crate) struct Abandoned(Arc<AtomicBool>);

impl Abandoned {
    pub(super) fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}
