//! The CPU driver, exported under the names of NVIDIA's `libcuda`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Once;

use anywarp_cpu::entry;
use anywarp_cpu::tensor::{self, Operand, Replay, Usage};
use anywarp_sys::*;

macro_rules! export {
    ($symbol:expr, $function:path, $args:tt) => {
        export!($symbol, $function, $args -> Status);
    };
    ($symbol:expr, $function:path, ($($arg:ident: $ty:ty),*) -> $result:ty) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            #[allow(unused_unsafe, reason = "a few of the functions accept any arguments")]
            unsafe extern "C" fn export($($arg: $ty),*) -> $result {
                // SAFETY: the contract is the same.
                unsafe { $function($($arg),*) }
            }
        };
    };
}

macro_rules! export_served {
    ($($name:ident $args:tt = $($symbol:ident $since:literal $(+ $suffix:ident)?),+;)*) => {$($(
        export!(stringify!($symbol), entry::$name, $args);
        $(export!(
            concat!(stringify!($symbol), "_", stringify!($suffix)),
            entry::per_thread::$name,
            $args
        );)?
    )+)*};
}

macro_rules! export_unserved {
    ($($symbol:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $symbol() -> Status {
            static TOLD: Once = Once::new();
            entry::refuse(stringify!($symbol), &TOLD)
        }
    )*};
}

/// The loader calls this as the process ends, after the program's own exit handlers.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = {
    extern "C" fn finish() {
        let _ = std::panic::catch_unwind(anywarp_cpu::finish);
    }
    finish
};

for_each_driver_call!(export_served);
anywarp_cpu::for_each_unserved_call!(export_unserved);

export!(
    "anywarpTensorAllocate",
    tensor::allocate,
    (bytes: usize, device: Device, stream: Stream) -> DevicePtr
);
export!(
    "anywarpTensorFree",
    tensor::free,
    (address: DevicePtr, bytes: usize, device: Device, stream: Stream) -> ()
);
export!(
    "anywarpTensorRecordStream",
    tensor::record_stream,
    (address: DevicePtr, stream: Stream) -> ()
);
export!("anywarpTensorTakeUsage", tensor::take_usage, (out: *mut Usage, device: Device));
export!(
    "anywarpTensorBorrow",
    tensor::borrow,
    (device: Device, stream: Stream, operands: *const Operand, count: usize, hosts: *mut u64)
);
export!(
    "anywarpTensorRecordOperator",
    tensor::record_operator,
    (device: Device, stream: Stream, operands: *const Operand, count: usize, name: *const c_char)
);
export!(
    "anywarpTensorCaptureOperator",
    tensor::capture_operator,
    (
        device: Device,
        stream: Stream,
        operands: *const Operand,
        count: usize,
        name: *const c_char,
        replay: Replay,
        id: u64
    )
);

export!("anywarpMarkAllocated", entry::mark_allocated, (address: DevicePtr, bytes: usize));
export!("anywarpMarkFreed", entry::mark_freed, (address: DevicePtr));
export!("anywarpCheckpoint", entry::checkpoint, (synchronize: bool, recovered: *mut bool));
export!(
    "anywarpLaunchRoutine",
    entry::launch_routine,
    (routine: *const routine::Routine, stream: Stream)
);
