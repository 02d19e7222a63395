//! Macros for the exports that have no logic of their own.

use std::sync::Once;

use crate::Error;

/// Exports calls that have the arguments of a driver call, and runs each inside `$scope`.
///
/// ```text
/// forward! { in_context: cudaStreamQuery + ptsz = stream_query(stream: Stream); }
/// ```
///
/// `+ ptsz` also exports the variant whose default stream is the calling thread's.
#[macro_export]
macro_rules! forward {
    ($scope:ident: $($symbol:ident $(+ $suffix:ident)? = $call:ident $arguments:tt;)*) => {$(
        $crate::forward!(@one $scope $symbol $call $arguments);
        $($crate::per_thread_variants!($symbol + $suffix $arguments;);)?
    )*};
    (@one $scope:ident $symbol:ident $call:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($argument: $type),*) -> $crate::Error {
            // SAFETY: the runtime's contract for this call is the driver's.
            $crate::$scope(|driver| Ok(unsafe { driver.$call($($argument),*) }?))
        }
    };
}

/// Exports, for each call, the variant that `--default-stream per-thread` puts in its place.
#[macro_export]
macro_rules! per_thread_variants {
    ($($symbol:ident + $suffix:ident ($($argument:ident: $type:ty),*);)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($symbol), "_", stringify!($suffix)))]
            unsafe extern "C" fn variant($($argument: $type),*) -> $crate::Error {
                // SAFETY: the contract is the same.
                $crate::per_thread(|| unsafe { $symbol($($argument),*) })
            }
        };
    )*};
}

/// Exports calls that are not served, since a program that only refers to a missing symbol would
/// not link. In C's calling convention a function may ignore the arguments that it is given.
#[macro_export]
macro_rules! unserved {
    ($($symbol:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $symbol() -> $crate::Error {
            static TOLD: std::sync::Once = std::sync::Once::new();
            $crate::refuse(stringify!($symbol), &TOLD)
        }
    )*};
}

/// Answers a request that is not served, and says so the first time.
pub fn refuse(what: &str, told: &Once) -> Error {
    told.call_once(|| {
        crate::tell(format_args!("this CUDA runtime does not support {what}"));
        anywarp_sys::journal::note_unsupported_call(what);
    });
    crate::stateless(|| Err(Error::NOT_SUPPORTED))
}
