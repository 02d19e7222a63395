//! The variables for programs that compile their kernels as they run.
//!
//! The CPU device runs a cubin only if it embeds its PTX, as one does that was built with
//! `-lineinfo`. nvcc gets that option here, and NVRTC and nvJitLink get it from `anywarp-audit`.

use std::process::Command;
use std::{env, fs};

use crate::cache;

const NVCC_FLAGS: &str = "NVCC_APPEND_FLAGS";

/// The variable that moves each framework's cache of kernels, and its place in our own cache.
///
/// The frameworks know nothing of the added option, so they would take a cubin without PTX that a
/// run on a GPU had left. Some also store which kernel was the fastest, and the CPU device's answer
/// must not reach a GPU.
const CACHES: [(&str, &str); 3] = [
    ("CACHEDB", "tinygrad/cache.db"),
    ("CUPY_CACHE_DIR", "cupy"),
    ("PYCUDA_CACHE_DIR", "pycuda"),
];

pub(super) fn configure(command: &mut Command) {
    let mut flags = env::var_os(NVCC_FLAGS).unwrap_or_default();
    flags.push(" -lineinfo");
    command.env(NVCC_FLAGS, flags);

    // With no home folder, the frameworks have no usual cache either.
    let Ok(cache) = cache::folder() else {
        return;
    };
    let kernels = cache.join("kernels");
    // The others make their own folders. If this fails, PyCUDA's error will name the path.
    let _ = fs::create_dir_all(kernels.join("pycuda"));
    for (variable, place) in CACHES {
        if env::var_os(variable).is_none() {
            command.env(variable, kernels.join(place));
        }
    }
}
