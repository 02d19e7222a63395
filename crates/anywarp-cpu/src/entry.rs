//! The driver's entry points as C functions, for a library that exports them.
//!
//! Each is named as in [`anywarp_sys::for_each_driver_call`], and none unwinds.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use anywarp_sys::*;
use rustc_hash::FxHashMap;

use crate::abi::{FromAbi, guard};
use crate::api;
use crate::driver::Driver;
use crate::symbol::Symbol;
pub use crate::unserved::refuse;

macro_rules! entry_points {
    ($(
        $name:ident($($arg:ident: $ty:ty),*) = $($symbol:ident $since:literal $(+ $twin:ident)?),+;
    )*) => {
        $(
            #[doc = concat!("Serves", $(" `", stringify!($symbol), "`",)+ ".")]
            ///
            /// # Safety
            ///
            /// The arguments must be as the CUDA driver API requires.
            #[allow(unused_unsafe, reason = "a call without arguments has nothing to trust")]
            pub unsafe extern "C" fn $name($($arg: $ty),*) -> Status {
                // SAFETY: the API's contract makes each pointer valid for the call.
                guard(|| unsafe { api::$name($(FromAbi::from_abi($arg)?),*) })
            }
        )*

        /// The same entry points, for callers whose default stream is their thread's own.
        pub mod per_thread {
            use super::*;

            $(
                #[doc = concat!("[`super::", stringify!($name), "`], per thread.")]
                ///
                /// # Safety
                ///
                /// The arguments must be as the CUDA driver API requires.
                pub unsafe extern "C" fn $name($($arg: $ty),*) -> Status {
                    // SAFETY: the contract is the same.
                    crate::stream::with_per_thread_default(&|| unsafe { super::$name($($arg),*) })
                }
            )*
        }

        const SYMBOLS: &[Symbol] = &[$($(
            Symbol {
                name: stringify!($symbol),
                since: $since,
                address: $name as _,
                per_thread: entry_points!(@twin $name $($twin)?) as _,
            },
        )+)*];
    };
    (@twin $name:ident) => { $name };
    (@twin $name:ident $twin:ident) => { per_thread::$name };
}

for_each_driver_call!(entry_points);

/// Serves `anywarpMarkAllocated`, as [`crate::mark_allocated`].
///
/// # Safety
///
/// It accepts any arguments, and is `unsafe` only so that all entry points are alike.
pub unsafe extern "C" fn mark_allocated(address: DevicePtr, bytes: usize) -> Status {
    guard(|| crate::mark_allocated(address, bytes))
}

/// Serves `anywarpMarkFreed`, as [`crate::mark_freed`].
///
/// # Safety
///
/// As for [`mark_allocated`].
pub unsafe extern "C" fn mark_freed(address: DevicePtr) -> Status {
    guard(|| crate::mark_freed(address))
}

/// Serves `anywarpCheckpoint`, which the pytest plug-in calls after each phase of a test.
///
/// It runs the queued work, and orders later work after it only if `synchronize` is true. It then
/// lets every context that has failed go on, and sets `recovered` to whether there was one.
///
/// # Safety
///
/// `recovered` must be null or valid for the write.
pub unsafe extern "C" fn checkpoint(synchronize: bool, recovered: *mut bool) -> Status {
    // A process that has yet to use the driver must stay free to fork.
    if !Driver::exists() {
        return Status::NOT_INITIALIZED;
    }
    // SAFETY: the caller vouches for the pointer.
    guard(|| crate::checkpoint::checkpoint(synchronize, unsafe { FromAbi::from_abi(recovered) }?))
}

/// Serves `anywarpLaunchRoutine`, which [`anywarp_sys::routine`] describes.
///
/// # Safety
///
/// `routine` must be null, or as its fields' documentation says.
pub unsafe extern "C" fn launch_routine(
    routine: *const routine::Routine,
    stream: Stream,
) -> Status {
    // SAFETY: the contract is the same.
    guard(|| unsafe { crate::routine::launch(FromAbi::from_abi(routine)?, stream) })
}

/// The symbols that are versions of `base_name`, in no order.
pub(crate) fn versions(base_name: &str) -> &'static [Symbol] {
    static BY_BASE_NAME: LazyLock<FxHashMap<&str, Vec<Symbol>>> = LazyLock::new(|| {
        let mut map = FxHashMap::<_, Vec<_>>::default();
        for symbol in SYMBOLS.iter().chain(crate::unserved::SYMBOLS) {
            map.entry(without_version(symbol.name))
                .or_default()
                .push(*symbol);
        }
        map
    });
    BY_BASE_NAME.get(base_name).map_or(&[], Vec::as_slice)
}

/// The function exported as `name`, or null.
pub(crate) fn lookup(name: &CStr) -> *const c_void {
    let name = name.to_str().unwrap_or_default();
    let symbol = versions(without_version(name))
        .iter()
        .find(|symbol| symbol.name == name);
    symbol.map_or(std::ptr::null(), |symbol| symbol.address)
}

fn without_version(name: &str) -> &str {
    name.split_once("_v").map_or(name, |(base, _)| base)
}
