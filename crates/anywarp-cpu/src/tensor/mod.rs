//! What a tensor framework needs from the driver to run its own operators on the host.
//!
//! PyTorch's GPU kernels are machine code, so the Python package runs each operator with PyTorch's
//! CPU kernel instead. For `c = a + b` it makes these calls:
//!
//! | Call | What the driver does |
//! |---|---|
//! | [`borrow`], for `a` and `b` | Finishes the stream's work, and gives the addresses at which the host can reach their bytes |
//! | [`allocate`], from inside PyTorch | Makes `c` an allocation of its own, so that its bounds are checked |
//! | [`borrow`], for `c` | The same as before |
//! | [`record_operator`] | Puts the operator on the stream, with the bytes that it read and wrote |
//!
//! To the program, the operator is a kernel that happened to finish at once. The host has not seen
//! it or the work before it finish, so a missing wait between streams is still a race. While
//! the stream is captured, the last call is [`capture_operator`], and the operator runs later.
//!
//! The driver and the Python package are installed together, so these calls are not stable.

mod allocator;
mod entry;
mod operand;
mod operator;

pub(crate) use allocator::TensorMemory;
pub use allocator::Usage;
use anywarp_sys::{Device, Stream};
pub use entry::{
    allocate, borrow, capture_operator, free, record_operator, record_stream, take_usage,
};
pub use operand::{Dimension, Operand};
pub(crate) use operator::CapturedOperator;
pub use operator::Replay;

use crate::Result;
use crate::driver::Driver;
use crate::stream::ResolvedStream;

/// Whether the calls with which PyTorch frees pinned memory must succeed, although the current
/// context has failed. They ask about capture, and make and record an event, in a destructor where
/// an error can abort the process. The program still gets the error from its next wait or launch.
pub(crate) fn hides_fault(driver: &Driver) -> bool {
    driver.tensors.has_been_used() && driver.contexts.current_fault().is_err()
}

/// Resolves a stream of a device's primary context. A framework's threads have no current context
/// until their first call of the runtime.
fn resolve(driver: &mut Driver, device: Device, stream: Stream) -> Result<ResolvedStream> {
    let primary = driver.devices.get(device)?.primary.handle;
    if driver.contexts.get(primary).is_err() {
        driver.retain_primary(device)?;
    }
    driver.contexts.push(primary);
    let target = driver.submitter().target(stream);
    driver.contexts.pop();
    target
}
