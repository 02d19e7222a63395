//! cuBLAS, the ceiling for the matrix products, if this machine has it.

use std::ffi::{c_int, c_void};
use std::ptr;

use anyhow::{Result, ensure};
use anywarp::Uses;
use anywarp::prelude::*;
use libloading::Library;

use crate::Bench;
use crate::gemm::Shape;

const REAL_32F: c_int = 0;
const REAL_16F: c_int = 2;
const COMPUTE_32F: c_int = 68;
const DEFAULT_ALGORITHM: c_int = -1;

type Handle = *mut c_void;
/// The handle; two transpositions; m, n and k; alpha; A and B, each with its type and stride; beta;
/// C likewise; the type of the sums; and the algorithm.
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int, &f32, u64, c_int, c_int, u64, c_int, c_int, &f32,
    u64, c_int, c_int, c_int, c_int,
) -> c_int;

pub(crate) struct Cublas {
    handle: Handle,
    gemm: GemmEx,
}

impl Cublas {
    /// The library stays loaded until the process ends.
    pub(crate) fn open(bench: &Bench) -> Result<Self> {
        let stream = bench.device.stream();
        let mut handle = ptr::null_mut();
        let mut status = 0;
        // SAFETY: the names and signatures are those of cublas_api.h. `submit` makes the device's
        // context current, which is where cuBLAS sets itself up.
        unsafe {
            let library = match &bench.options.cublas {
                Some(path) => Library::new(path),
                None => {
                    Library::new("libcublas.so.13").or_else(|_| Library::new("libcublas.so.12"))
                }
            };
            let library = Box::leak(Box::new(library?));
            let create =
                library.get::<unsafe extern "C" fn(&mut Handle) -> c_int>(b"cublasCreate_v2")?;
            let set_stream = library
                .get::<unsafe extern "C" fn(Handle, *mut c_void) -> c_int>(b"cublasSetStream_v2")?;
            stream.submit(&Uses::new(), |_, _| {
                status = create(&mut handle) | set_stream(handle, stream.raw());
                Ok(())
            })?;
            ensure!(status == 0, "cuBLAS does not start on this device");
            Ok(Self {
                handle,
                gemm: *library.get(b"cublasGemmEx")?,
            })
        }
    }

    /// The seconds of one product into `f32`, from `f32` or `f16`, and its result.
    pub(crate) fn time<T: Number>(
        &self,
        bench: &Bench,
        a: &Buffer<T>,
        b: &Buffer<T>,
        shape: Shape,
    ) -> Result<(f64, Buffer<f32>)> {
        let [m, n, k] = shape.map(u32::cast_signed);
        let result = bench.device.alloc_zeros((m * n) as usize)?;
        let ty = if size_of::<T>() == 2 {
            REAL_16F
        } else {
            REAL_32F
        };
        let a = a.address();
        let b = b.address();
        let c = result.address();
        let mut status = 0;
        // SAFETY: the three matrices have these sizes, outlive the timing, and use one stream.
        let [seconds] = bench.time_each([&mut || unsafe {
            bench.device.stream().submit(&Uses::new(), |_, _| {
                let handle = self.handle;
                let sums = COMPUTE_32F;
                let algorithm = DEFAULT_ALGORITHM;
                status |= (self.gemm)(
                    handle, 0, 0, n, m, k, &1.0, b, ty, n, a, ty, k, &0.0, c, REAL_32F, n, sums,
                    algorithm,
                );
                Ok(())
            })
        }])?;
        ensure!(status == 0, "cublasGemmEx failed with status {status}");
        Ok((seconds, result))
    }
}
