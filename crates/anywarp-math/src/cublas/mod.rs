//! cuBLAS and cuBLASLt: their statuses, and the checking of their arguments.

mod argument;
mod call;
mod export;
mod gemm;
mod gemv;
mod grouped;
mod handle;
mod level1;
mod level3;
mod lt;
mod lu;
mod precision;
mod status;
mod transfer;
mod unserved;

use std::mem::MaybeUninit;

use self::status::{Error, Result, Status, ensure};

/// A member of one of C's enumerations, which has yet to be checked.
type Code = u32;

/// Where a caller wants a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<'_, T>, value: T) -> Result {
    let out = out.ok_or_else(|| Error::Invalid("the pointer for the result is null".into()))?;
    out.write(value);
    Ok(())
}
