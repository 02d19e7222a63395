//! cuBLASLt, the peer of the matrix products, if this machine has it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use anywarp::Uses;
use anywarp::prelude::*;
use libloading::Library;

/// What PyTorch gives the library on Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

const COMPUTE_32F: c_int = 68;
const DESC_TRANSA: c_int = 3;
const DESC_TRANSB: c_int = 4;
const DESC_FAST_ACCUM: c_int = 25;
const LAYOUT_BATCH_COUNT: c_int = 5;
const LAYOUT_STRIDED_BATCH_OFFSET: c_int = 6;
const PREF_MAX_WORKSPACE_BYTES: c_int = 1;

type Handle = *mut c_void;

/// A type with a `cudaDataType`.
pub(crate) trait DataType {
    const DATA_TYPE: c_int;
}

impl DataType for f32 {
    const DATA_TYPE: c_int = 0;
}

impl DataType for f16 {
    const DATA_TYPE: c_int = 2;
}

impl DataType for bf16 {
    const DATA_TYPE: c_int = 14;
}

impl DataType for f8e4m3 {
    const DATA_TYPE: c_int = 28;
}

/// Calls a function of the library, with the types that cublasLt.h gives its parameters.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $ty:ty),* $(,)?)) => {{
        let name = stringify!($name);
        let function = $library.get::<unsafe extern "C" fn($($ty),*) -> c_int>(name.as_bytes())?;
        let status = function($($argument),*);
        ensure!(status == 0, "{name} failed with status {status}");
    }};
}

/// The library, and what it makes, last until the process ends.
pub(crate) struct CublasLt {
    library: Library,
    handle: Handle,
    workspace: Buffer<u8>,
}

/// What is multiplied, beyond the types.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    /// `m`, `n` and `k`.
    pub(crate) shape: [usize; 3],
    pub(crate) transposes: [bool; 2],
    pub(crate) batches: usize,
    pub(crate) beta: f32,
    pub(crate) fast_fp8_sums: bool,
}

/// One product, with the algorithm that the library's heuristic puts first.
pub(crate) struct Plan {
    operation: Handle,
    beta: f32,
    /// Those of `b`, `a` and `c`. A row-major product is the column-major one of the swapped operands.
    layouts: [Handle; 3],
    /// A `cublasLtMatmulHeuristicResult_t`, which starts with the algorithm.
    heuristic: [u64; 12],
}

/// Runs `work` with the device's context current.
fn in_context<T>(stream: &Stream, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut result = None;
    // SAFETY: all the benchmark's work is on this one stream, and its buffers outlive that work.
    unsafe {
        stream.submit(&Uses::new(), |_, _| {
            result = Some(work());
            Ok(())
        })?;
    }
    result.expect("the work has run")
}

impl CublasLt {
    pub(crate) fn open(device: &Device) -> Result<Self> {
        let workspace = device.alloc_zeros(WORKSPACE_BYTES)?;
        // SAFETY: the library is NVIDIA's, and the signature is its header's.
        in_context(device.stream(), || unsafe {
            let library =
                Library::new("libcublasLt.so.13").or_else(|_| Library::new("libcublasLt.so.12"))?;
            let mut handle = null_mut();
            call!(library, cublasLtCreate(&mut handle => &mut Handle));
            Ok(Self {
                library,
                handle,
                workspace,
            })
        })
    }

    pub(crate) fn plan<T: DataType, U: DataType>(
        &self,
        stream: &Stream,
        product: Product,
    ) -> Result<Plan> {
        let Product {
            shape: [m, n, k],
            transposes: [transpose_a, transpose_b],
            batches,
            beta,
            fast_fp8_sums,
        } = product;
        let library = &self.library;
        // SAFETY: the signatures are the header's, and each attribute has its documented size.
        in_context(stream, || unsafe {
            let (mut operation, mut preference) = (null_mut(), null_mut());
            call!(library, cublasLtMatmulDescCreate(
                &mut operation => &mut Handle, COMPUTE_32F => c_int, f32::DATA_TYPE => c_int
            ));
            let attributes = [
                (DESC_TRANSA, transpose_b, 4),
                (DESC_TRANSB, transpose_a, 4),
                (DESC_FAST_ACCUM, fast_fp8_sums, 1),
            ];
            for (attribute, value, bytes) in attributes {
                call!(library, cublasLtMatmulDescSetAttribute(
                    operation => Handle, attribute => c_int, &value.into() => &u32, bytes => usize
                ));
            }
            let stored = [
                (T::DATA_TYPE, if transpose_b { [k, n] } else { [n, k] }),
                (T::DATA_TYPE, if transpose_a { [m, k] } else { [k, m] }),
                (U::DATA_TYPE, [n, m]),
            ];
            let mut layouts = [null_mut(); 3];
            for (layout, (ty, [rows, columns])) in layouts.iter_mut().zip(stored) {
                call!(library, cublasLtMatrixLayoutCreate(
                    layout => &mut Handle, ty => c_int, rows => usize, columns => usize, rows => usize
                ));
                let attributes = [
                    (LAYOUT_BATCH_COUNT, batches, 4),
                    (LAYOUT_STRIDED_BATCH_OFFSET, rows * columns, 8),
                ];
                for (attribute, value, bytes) in attributes {
                    call!(library, cublasLtMatrixLayoutSetAttribute(
                        *layout => Handle, attribute => c_int, &value => &usize, bytes => usize
                    ));
                }
            }
            call!(library, cublasLtMatmulPreferenceCreate(&mut preference => &mut Handle));
            call!(library, cublasLtMatmulPreferenceSetAttribute(
                preference => Handle, PREF_MAX_WORKSPACE_BYTES => c_int, &WORKSPACE_BYTES => &usize, 8 => usize
            ));
            let [b, a, c] = layouts;
            let (mut heuristic, mut found) = ([0; 12], 0);
            call!(library, cublasLtMatmulAlgoGetHeuristic(
                self.handle => Handle, operation => Handle, b => Handle, a => Handle, c => Handle, c => Handle,
                preference => Handle, 1 => c_int, &mut heuristic => &mut [u64; 12], &mut found => &mut c_int,
            ));
            ensure!(found == 1, "cuBLASLt has no algorithm for this product");
            Ok(Plan {
                operation,
                beta,
                layouts,
                heuristic,
            })
        })
    }

    /// Queues a product of the matrices at these addresses, `a`, `b` and `c`.
    ///
    /// # Safety
    ///
    /// They must have the plan's types and sizes, and outlive the work.
    pub(crate) unsafe fn multiply(
        &self,
        stream: &Stream,
        plan: &Plan,
        [a, b, c]: [u64; 3],
    ) -> Result<()> {
        let [b_layout, a_layout, c_layout] = plan.layouts;
        // SAFETY: the signature is the header's, and the caller vouches for the matrices.
        in_context(stream, || unsafe {
            call!(self.library, cublasLtMatmul(
                self.handle => Handle, plan.operation => Handle,
                &1.0 => &f32, b => u64, b_layout => Handle, a => u64, a_layout => Handle,
                &plan.beta => &f32, c => u64, c_layout => Handle, c => u64, c_layout => Handle,
                &plan.heuristic => &[u64; 12], self.workspace.address() => u64, WORKSPACE_BYTES => usize,
                stream.raw() => Handle,
            ));
            Ok(())
        })
    }
}
