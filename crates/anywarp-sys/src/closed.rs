//! Libraries of NVIDIA's that hold only machine code, or need undocumented parts of its driver.

const CLOSED: [&str; 18] = [
    "cublas",
    "cublasLt",
    "cudnn",
    "cudss",
    "cufft",
    "cufftw",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusolverMg",
    "cusparse",
    "cusparseLt",
    "cutensor",
    "nccl",
    "nppc",
    "nvinfer",
    "nvjpeg",
];

/// Why the CPU device cannot use the library that `-l` would call `name`, if it cannot.
pub fn objection_to(name: &str) -> Option<String> {
    // As in `cufft_static` and `cudnn_graph`.
    let family = name.split('_').next()?;
    CLOSED.contains(&family).then(|| {
        format!(
            "lib{name} works only on NVIDIA's own driver, not on the CPU device; build without \
             it, using your own kernels or a header library (CUB, Thrust, CUTLASS), or use a GPU"
        )
    })
}
