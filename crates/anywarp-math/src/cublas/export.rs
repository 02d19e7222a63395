//! Macros that export a function under each of its names.

use crate::linear::DataType;

/// The type of a call's sizes: `i32`, or `i64` in the variant whose name ends in `_64`.
pub(super) trait Integer: Copy + Into<i64> {
    const TYPE: DataType;
}

impl Integer for i32 {
    const TYPE: DataType = DataType::R32I;
}

impl Integer for i64 {
    const TYPE: DataType = DataType::R64I;
}

/// Exports functions under their own names. Each body gives a [`Result`](super::Result).
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::cublas::status::Status {
            $crate::cublas::status::guard(stringify!($name), || $body)
        }
    )*};
}
pub(super) use export;

/// Exports families of calls that take a handle first, and differ only in their types.
///
/// ```text
/// export_families! {
///     cublasSscal_v2(R32F), cublasDscal_v2(R64F) + _64:
///     fn(call, of: DataType)(n: Int, alpha: *const c_void, x: DevicePtr, incx: Int) { .. }
/// }
/// ```
///
/// The body gets the [`Call`](super::call::Call), the value that follows the name, and the C
/// function's arguments after the handle. `+ _64` also exports each name with that suffix, and with
/// `i64` for `Int`.
macro_rules! export_families {
    ($(
        $($name:ident($value:expr)),+ $(+ $wide:ident)?:
        fn($call:ident, $variant:tt: $variant_type:ty)$arguments:tt $body:block
    )*) => {$(
        const _: () = {
            export_families!(@body $call, $variant: $variant_type, $arguments $body);
            export_families!(@names [$($name($value)),+] $arguments "", i32);
            export_families!(@wide [$($name($value)),+] $arguments $($wide)?);
        };
    )*};
    (
        @body $call:ident, $variant:tt: $variant_type:ty,
        ($($argument:ident: $type:ty),* $(,)?) $body:block
    ) => {
        #[allow(clippy::too_many_arguments, reason = "the signatures are NVIDIA's")]
        #[allow(clippy::extra_unused_type_parameters, reason = "some families have no `_64`")]
        unsafe fn body<Int: $crate::cublas::export::Integer>(
            $call: &$crate::cublas::call::Call,
            $variant: $variant_type,
            $($argument: $type),*
        ) -> $crate::cublas::Result $body
    };
    (@wide $names:tt $arguments:tt) => {};
    (@wide $names:tt $arguments:tt _64) => {
        export_families!(@names $names $arguments "_64", i64);
    };
    (@names [$($name:ident($value:expr)),+] $arguments:tt $suffix:literal, $int:ty) => {$(
        export_families!(@one concat!(stringify!($name), $suffix), $value, $int, $arguments);
    )+};
    (@one $name:expr, $value:expr, $int:ty, ($($argument:ident: $type:ty),* $(,)?)) => {
        const _: () = {
            type Int = $int;

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn export(
                handle: $crate::handles::Handle,
                $($argument: $type),*
            ) -> $crate::cublas::status::Status {
                $crate::cublas::status::guard($name, || {
                    let call = $crate::cublas::call::Call::new($name, handle)?;
                    // SAFETY: the contract is the same.
                    unsafe { body::<Int>(&call, $value, $($argument),*) }
                })
            }
        };
    };
}
pub(super) use export_families;
