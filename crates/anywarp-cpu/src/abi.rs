//! The C boundary: raw arguments become checked ones, and results become a status.
//!
//! A function under `api` says by its parameter types which pointers it requires: references and
//! [`Out`] refuse null, and `Option<Out>` accepts it. Only arrays and untyped memory stay raw.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use anywarp_sys::Status;

use crate::{Result, valid};

/// Runs an entry point. A panic, which the hook has printed, becomes `UNKNOWN`.
pub(crate) fn guard(mut call: impl FnMut() -> Result) -> Status {
    guard_dyn(&mut call)
}

/// This is not generic, since a copy for each of several hundred entry points lengthens users' builds.
fn guard_dyn(call: &mut dyn FnMut() -> Result) -> Status {
    let whole_call = || {
        let outcome = call();
        crate::driver::before_return();
        outcome
    };
    match catch_unwind(AssertUnwindSafe(whole_call)) {
        Ok(Ok(())) => Status::SUCCESS,
        Ok(Err(status)) => status,
        Err(_) => Status::UNKNOWN,
    }
}

/// Conversion from an argument as C passes it.
pub(crate) trait FromAbi<Raw>: Sized {
    /// # Safety
    ///
    /// A pointer must be null, or valid for its type for as long as the result is used.
    unsafe fn from_abi(raw: Raw) -> Result<Self>;
}

impl<T> FromAbi<T> for T {
    unsafe fn from_abi(raw: T) -> Result<T> {
        Ok(raw)
    }
}

impl<T> FromAbi<*mut T> for Option<Out<T>> {
    unsafe fn from_abi(raw: *mut T) -> Result<Self> {
        Ok(NonNull::new(raw).map(Out))
    }
}

impl<T> FromAbi<*mut T> for Out<T> {
    unsafe fn from_abi(raw: *mut T) -> Result<Self> {
        NonNull::new(raw).map(Out).ok_or(Status::INVALID_VALUE)
    }
}

impl<T> FromAbi<*const T> for &T {
    unsafe fn from_abi(raw: *const T) -> Result<Self> {
        // SAFETY: the caller vouches for a pointer that is not null.
        unsafe { raw.as_ref() }.ok_or(Status::INVALID_VALUE)
    }
}

impl<T> FromAbi<*mut T> for &mut T {
    unsafe fn from_abi(raw: *mut T) -> Result<Self> {
        // SAFETY: the caller vouches for a pointer that is not null.
        unsafe { raw.as_mut() }.ok_or(Status::INVALID_VALUE)
    }
}

impl FromAbi<*const c_char> for &CStr {
    unsafe fn from_abi(raw: *const c_char) -> Result<Self> {
        valid(!raw.is_null())?;
        // SAFETY: the caller vouches for a terminated string.
        Ok(unsafe { CStr::from_ptr(raw) })
    }
}

/// Where the caller wants a result. It may be uninitialised, and two may be the same place.
pub(crate) struct Out<T>(NonNull<T>);

/// A place for a result, which the caller may have declined.
pub(crate) trait Set<T> {
    /// Stores the result. It cannot fail: the `Ok` lets an entry point end with it.
    fn set(&self, value: T) -> Result;
}

impl<T> Set<T> for Out<T> {
    fn set(&self, value: T) -> Result {
        // SAFETY: `from_abi`, the only constructor, requires the place to be valid.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

impl<T> Set<T> for Option<Out<T>> {
    fn set(&self, value: T) -> Result {
        self.as_ref().map_or(Ok(()), |out| out.set(value))
    }
}

/// Views a C array, which may be null if it is empty.
///
/// # Safety
///
/// `items` must be null or hold `count` items, for as long as the slice is used.
pub(crate) unsafe fn array<'a, T>(items: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    valid(!items.is_null() && count <= isize::MAX as usize / size_of::<T>())?;
    // SAFETY: the caller vouches for the length.
    Ok(unsafe { std::slice::from_raw_parts(items, count) })
}

/// Reads a value whose type another argument selects.
///
/// # Safety
///
/// `place` must be null or hold a `T`.
pub(crate) unsafe fn read_as<T>(place: *const c_void) -> Result<T> {
    valid(!place.is_null())?;
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { place.cast::<T>().read_unaligned() })
}

/// A result whose type another argument selects.
#[derive(Clone, Copy)]
pub(crate) enum Scalar {
    Int(i32),
    Wide(u64),
}

impl Scalar {
    /// # Safety
    ///
    /// `place` must be null or have room for this variant.
    pub(crate) unsafe fn write_to(self, place: *mut c_void) -> Result {
        valid(!place.is_null())?;
        // SAFETY: the caller vouches for the room.
        unsafe {
            match self {
                Self::Int(value) => place.cast::<i32>().write_unaligned(value),
                Self::Wide(value) => place.cast::<u64>().write_unaligned(value),
            }
        }
        Ok(())
    }
}

/// Copies as much of `text` as fits, with a terminator; returns how much that was.
///
/// # Safety
///
/// `buffer` must be null or have room for `capacity` bytes.
pub(crate) unsafe fn write_text(buffer: *mut c_char, capacity: usize, text: &str) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let len = text.floor_char_boundary(capacity - 1);
    // SAFETY: `len + 1 <= capacity`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    len
}

/// Fills a C array with `items`, then with the default. A null array is left alone.
///
/// # Safety
///
/// `out` must be null or have room for `capacity` items.
pub(crate) unsafe fn write_array<T: Default>(
    out: *mut T,
    capacity: usize,
    items: impl IntoIterator<Item = T>,
) {
    if out.is_null() {
        return;
    }
    let mut items = items.into_iter().fuse();
    for index in 0..capacity {
        // SAFETY: `index < capacity`.
        unsafe { out.add(index).write(items.next().unwrap_or_default()) };
    }
}

pub(crate) fn path_of(path: &CStr) -> Result<&std::path::Path> {
    #[cfg(unix)]
    let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
    #[cfg(not(unix))]
    let path = path.to_str().map_err(|_| Status::FILE_NOT_FOUND)?;
    Ok(path.as_ref())
}

/// The host's view of an address.
pub(crate) fn pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// The device's view of a pointer.
pub(crate) fn address_of(pointer: *const c_void) -> u64 {
    pointer.expose_provenance() as u64
}
