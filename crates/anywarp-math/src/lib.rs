//! cuBLAS, cuBLASLt and cuRAND for the CPU device, in one shared library.
//!
//! It is installed with an alias for each of NVIDIA's file names, such as `libcublas.so.13`. Every
//! export has the contract of the function of that name in NVIDIA's headers.
//!
//! A call takes three steps. Take `cublasSgemm_v2`:
//!
//! 1. `cublas::gemm` checks its arguments, and describes each matrix as a `linear::Operand`.
//!    Scalars on the host are read now. Nothing on the device is.
//! 2. `driver::launch` queues a closure on the handle's stream, as a
//!    [routine](anywarp_sys::routine). In a capture, that becomes a node of the graph.
//! 3. When its turn comes, the closure asks the driver for copies of the operands, multiplies them,
//!    and hands the result back. The driver checks and records those copies, so the checker sees
//!    exactly the bytes that the call is defined to use.
//!
//! No code here dereferences a device pointer, so those are passed as plain addresses.

#![allow(non_snake_case, reason = "the exports have NVIDIA's names")]

mod cublas;
mod curand;
mod driver;
mod handles;
mod linear;

use std::collections::BTreeSet;
use std::io::Write;

use parking_lot::Mutex;

/// Writes a line to standard error, unless it has been written before. Returns whether it is new.
fn tell_once(message: String) -> bool {
    static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let line = format!("anywarp: {message}\n");
    let is_new = TOLD.lock().insert(message);
    if is_new {
        // Unlike `eprintln!`, this survives a closed pipe.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
    is_new
}

/// Tells the user and `anywarp exec` of a call, or a use of one, that is not served.
fn note_unsupported(what: &str) {
    if tell_once(format!("the CPU device does not support {what}")) {
        anywarp_sys::journal::note_unsupported_call(what);
    }
}

/// Exports calls that are not served, since a program that only refers to a missing symbol would
/// not load. In C's calling convention a function may ignore the arguments that it is given.
macro_rules! unserved {
    ($status:path: $($symbol:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $symbol() -> u32 {
            $crate::note_unsupported(stringify!($symbol));
            $status as u32
        }
    )*};
}
use unserved;
