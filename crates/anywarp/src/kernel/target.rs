//! The builtins that choose code by GPU, and those of dependent launches.

use super::device_only;

/// Whether this body of the kernel is for GPUs of compute capability `SM / 10` and later.
///
/// The kernel gets a body for each architecture that it asks about, and a launch takes the newest
/// that the device runs. In each body the answer is a constant, and only the branch that it selects
/// is compiled. So that branch may use instructions that older GPUs lack.
///
/// ```
/// use anywarp::prelude::*;
///
/// #[gpu_kernel(block_size = 1, blocks = 1)]
/// fn generation(out: &mut [u32]) {
///     out[0] = if sm_at_least::<80>() { 80 } else { 70 };
/// }
/// ```
#[track_caller]
pub fn sm_at_least<const SM: u32>() -> bool {
    device_only("sm_at_least")
}

/// Like [`sm_at_least`], for a body that only this architecture runs. `sm_is::<90>()` selects the
/// target sm_90a, whose `wgmma` and `setmaxnreg` later GPUs lack. `SM` is at least 90.
#[track_caller]
pub fn sm_is<const SM: u32>() -> bool {
    device_only("sm_is")
}

/// Waits until the earlier kernels of this stream have ended, and their writes are visible.
///
/// From sm_90 on, a kernel that calls this starts while the one before it ends, also in a captured
/// graph. Before the call, it can set up and read inputs that are already in place, such as weights.
/// The results are always those of an ordinary launch: if the kernel may touch a slice before the
/// call, and that slice is mutable or queued work writes it, that launch does not start early.
#[track_caller]
pub fn grid_dependency_wait() {
    device_only("grid_dependency_wait")
}

/// Lets the next kernel of the stream start, if that one calls [`grid_dependency_wait`]. It starts
/// once every block of this kernel has called this or ended. Before sm_90 this does nothing.
#[track_caller]
pub fn launch_dependents() {
    device_only("launch_dependents")
}
