//! The calls for tensor frameworks as C functions. None unwinds.

use std::ffi::{CStr, c_char};

use anywarp_sys::{Device, DevicePtr, Status, Stream};

use super::operand::footprints;
use super::{CapturedOperator, Operand, Replay, Usage, allocator, operator};
use crate::abi::{FromAbi, Out, Set, guard, write_array};

/// Serves `anywarpTensorAllocate`, which has the signature of an allocator that PyTorch can plug in.
/// It gives zero if the device has no room.
pub extern "C" fn allocate(bytes: usize, device: Device, stream: Stream) -> DevicePtr {
    let mut address = 0;
    guard(|| allocator::allocate(bytes, device, stream).map(|new| address = new));
    address
}

/// Serves `anywarpTensorFree`, the counterpart of [`allocate`]. Destructors call it, so it reports
/// no error.
pub extern "C" fn free(address: DevicePtr, _bytes: usize, _device: Device, _stream: Stream) {
    guard(|| allocator::free(address));
}

/// Serves `anywarpTensorRecordStream`, for PyTorch's `record_stream`.
pub extern "C" fn record_stream(address: DevicePtr, _stream: Stream) {
    guard(|| allocator::record_stream(address));
}

/// Serves `anywarpTensorTakeUsage`.
///
/// # Safety
///
/// `out` must be null, or valid for a write.
pub unsafe extern "C" fn take_usage(out: *mut Usage, device: Device) -> Status {
    // SAFETY: the contract is the same.
    guard(|| unsafe { Out::from_abi(out) }?.set(allocator::take_usage(device)?))
}

/// Serves `anywarpTensorBorrow`. `hosts` receives each operand's address on the host.
///
/// # Safety
///
/// Both arrays must hold `count` items, and each operand must be as its fields' documentation says.
pub unsafe extern "C" fn borrow(
    device: Device,
    stream: Stream,
    operands: *const Operand,
    count: usize,
    hosts: *mut u64,
) -> Status {
    // SAFETY: the contract is the same.
    guard(|| unsafe {
        let found = operator::borrow(device, stream, &footprints(operands, count)?)?;
        write_array(hosts, count, found);
        Ok(())
    })
}

/// Serves `anywarpTensorRecordOperator`.
///
/// # Safety
///
/// `name` must be a terminated string, and the operands as for [`borrow`].
pub unsafe extern "C" fn record_operator(
    device: Device,
    stream: Stream,
    operands: *const Operand,
    count: usize,
    name: *const c_char,
) -> Status {
    // SAFETY: the contract is the same.
    guard(|| unsafe {
        let name = <&CStr>::from_abi(name)?.to_string_lossy();
        operator::record(device, stream, &name, &footprints(operands, count)?)
    })
}

/// Serves `anywarpTensorCaptureOperator`. Each launch of the graph calls `replay(id)`, on any thread.
///
/// # Safety
///
/// As for [`record_operator`]. `replay` must stay valid for as long as the graph may be launched.
pub unsafe extern "C" fn capture_operator(
    device: Device,
    stream: Stream,
    operands: *const Operand,
    count: usize,
    name: *const c_char,
    replay: Replay,
    id: u64,
) -> Status {
    guard(|| {
        // SAFETY: the contract is the same.
        let (name, operands) = unsafe { (<&CStr>::from_abi(name)?, footprints(operands, count)?) };
        let name = name.to_string_lossy().into_owned();
        let captured = CapturedOperator {
            name,
            operands,
            replay,
            id,
        };
        operator::capture(device, stream, captured)
    })
}
