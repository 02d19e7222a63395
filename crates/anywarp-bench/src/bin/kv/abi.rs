//! A library with the kvbm C ABI.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::Libraries;

type Stream = *mut c_void;
type Permute = unsafe extern "C" fn(
    u64,
    u64,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    c_int,
    c_int,
    Stream,
) -> c_int;

pub(crate) struct Library {
    pub(crate) universal_from_block: Permute,
    pub(crate) block_from_universal: Permute,
    pub(crate) vectorized_copy: unsafe extern "C" fn(u64, u64, usize, c_int, Stream) -> c_int,
    pub(crate) memcpy_batch:
        unsafe extern "C" fn(*const u64, *const u64, usize, usize, c_int, Stream) -> c_int,
}

impl Library {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        // SAFETY: the user names a library with this ABI, and it is never unloaded.
        unsafe {
            let library = libloading::Library::new(&path).context(path.display().to_string())?;
            let library = ManuallyDrop::new(library);
            let is_stub = library.get::<extern "C" fn() -> bool>(b"kvbm_kernels_is_stub_build")?;
            ensure!(!is_stub(), "{} was built without nvcc", path.display());
            Ok(Self {
                universal_from_block: *library.get(b"kvbm_kernels_launch_universal_from_block")?,
                block_from_universal: *library.get(b"kvbm_kernels_launch_block_from_universal")?,
                vectorized_copy: *library.get(b"kvbm_kernels_launch_vectorized_copy")?,
                memcpy_batch: *library.get(b"kvbm_kernels_memcpy_batch")?,
            })
        }
    }
}

/// Times each library that was given.
pub(crate) fn time_each(
    libraries: &Libraries,
    stream: &anywarp::Stream,
    mut call: impl FnMut(&Library, usize) -> c_int,
) -> Result<[Option<Duration>; 2]> {
    each(libraries, |library| {
        anywarp_meter::time(stream, |n| check(call(library, n)))
    })
}

/// Measures each library that was given.
pub(crate) fn each<T>(
    libraries: &Libraries,
    mut measure: impl FnMut(&Library) -> Result<T>,
) -> Result<[Option<T>; 2]> {
    let [ours, peer] = libraries
        .each_ref()
        .map(|library| library.as_ref().map(&mut measure).transpose());
    Ok([ours?, peer?])
}

pub(crate) fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, "the library gave CUDA error {status}");
    Ok(())
}
