//! Libraries of NVIDIA's that hold only machine code, or need undocumented parts of its driver.

/// Those whose shared libraries `anywarp exec` replaces with its own.
const REPLACED: [&str; 3] = ["cublas", "cublasLt", "curand"];

const CLOSED: [&str; 15] = [
    "cudnn",
    "cudss",
    "cufft",
    "cufftw",
    "cufile",
    "cupti",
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

/// Whether anywarp has its own build of the library that `-l` would call `name`.
pub fn is_replaced(name: &str) -> bool {
    REPLACED.contains(&name)
}

/// Why the CPU device cannot use the library that `-l` would call `name`, if it cannot.
pub fn objection_to(name: &str) -> Option<String> {
    if let Some(shared) = name.strip_suffix("_static").filter(|it| is_replaced(it)) {
        return Some(format!(
            "lib{name} works only on NVIDIA's own driver; link the shared lib{shared}, which \
             `anywarp exec` replaces"
        ));
    }
    // As in `cufft_static` and `cudnn_graph`.
    let family = name.split('_').next()?;
    CLOSED.contains(&family).then(|| {
        format!(
            "lib{name} works only on NVIDIA's own driver, not on the CPU device; build without \
             it, using your own kernels or a header library (CUB, Thrust, CUTLASS), or use a GPU"
        )
    })
}
