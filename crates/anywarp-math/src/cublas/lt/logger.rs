//! The settings of cuBLASLt's log. That log traces NVIDIA's choice of kernels, so here it is empty.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;

use crate::cublas::export::export;
use crate::cublas::{Error, ensure};

export! {
    fn cublasLtLoggerSetLevel(level: c_int) {
        ensure!((0..=5).contains(&level), "{level} is no level");
        Ok(())
    }

    fn cublasLtLoggerOpenFile(path: *const c_char) {
        ensure!(!path.is_null(), "the path is null");
        // SAFETY: the caller vouches for a terminated string.
        let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
        let created = File::create(&*path);
        created.map(drop).map_err(|error| Error::Invalid(format!("cannot create {path}: {error}")))
    }

    fn cublasLtLoggerSetMask() {
        Ok(())
    }

    fn cublasLtLoggerSetFile() {
        Ok(())
    }

    fn cublasLtLoggerSetCallback() {
        Ok(())
    }

    fn cublasLtLoggerForceDisable() {
        Ok(())
    }
}
