//! The helpers that copy vectors and matrices between the host and the device.

use anywarp_sys::{DevicePtr, Memcpy2d, Memcpy2dSide, MemoryType, Stream};

use super::argument::size;
use super::status::{Status, guard};
use super::{Error, Result, ensure};
use crate::driver::Driver;

/// A pointer, and the elements from one of its columns to the next.
type Side = (DevicePtr, i64);

/// Copies a matrix in either direction. With no stream, it waits for the copy.
///
/// # Safety
///
/// A side that is on the host must be valid until the copy ends.
unsafe fn copy(
    [rows, columns, element_size]: [i64; 3],
    sides: [Side; 2],
    stream: Option<Stream>,
) -> Result {
    let (rows, columns) = (
        size("the number of rows", rows)?,
        size("the length", columns).map_err(|it| it.failing_as(Status::MappingError))?,
    );
    ensure!(element_size > 0, "elemSize is {element_size}");
    for (_, step) in sides {
        ensure!(step > 0, "an increment or a leading dimension is {step}");
    }
    if rows == 0 || columns == 0 {
        return Ok(());
    }
    let in_bytes = |elements: usize| elements.saturating_mul(element_size as usize);
    let [src, dst] = sides.map(|(device, step)| Memcpy2dSide {
        memory_type: MemoryType::UNIFIED,
        device,
        pitch: in_bytes(step as usize),
        ..Memcpy2dSide::default()
    });
    let copy = Memcpy2d {
        src,
        dst,
        width_bytes: in_bytes(rows),
        height: columns,
    };
    let table = &Driver::current().map_err(Error::Copy)?.table;
    // SAFETY: the caller vouches for the host's side, and the driver checks the device's.
    let outcome = unsafe {
        match stream {
            Some(stream) => table.memcpy_2d_async(&copy, stream),
            None => table.memcpy_2d(&copy),
        }
    };
    outcome.map_err(|error| Error::Copy(error.status))
}

/// Exports each name with `i32` sizes, and with `_64` and `i64` ones. A vector is a single row.
macro_rules! transfers {
    ($($($name:ident),+: $sizes:tt $stream:tt => $shape:expr;)*) => {$($(
        transfers!(@one stringify!($name), i32, $sizes $stream $shape);
        transfers!(@one concat!(stringify!($name), "_64"), i64, $sizes $stream $shape);
    )+)*};
    (@one $name:expr, $int:ty, ($($size:ident),+) ($($stream:ident)?) $shape:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn export(
                $($size: $int,)+ from: DevicePtr, from_step: $int, to: DevicePtr, to_step: $int,
                $($stream: Stream)?
            ) -> Status {
                let sides = [(from, from_step.into()), (to, to_step.into())];
                let stream = None$(.or(Some($stream)))?;
                // SAFETY: the contract is the same.
                guard($name, || unsafe { copy($shape.map(i64::from), sides, stream) })
            }
        };
    };
}

transfers! {
    cublasSetVector, cublasGetVector: (n, bytes) () => [1, n, bytes];
    cublasSetVectorAsync, cublasGetVectorAsync: (n, bytes) (stream) => [1, n, bytes];
    cublasSetMatrix, cublasGetMatrix: (rows, columns, bytes) () => [rows, columns, bytes];
    cublasSetMatrixAsync, cublasGetMatrixAsync:
        (rows, columns, bytes) (stream) => [rows, columns, bytes];
}
