//! Grouped GEMMs: several batches in one call, each with its own sizes and scales.

use anywarp_sys::DevicePtr;

use super::argument::{Argument, size};
use super::call::{Call, Scalar};
use super::export::{Integer, export_families};
use super::gemm::{Gemm, data_types, matrices};
use super::precision::Compute;
use super::{Code, Error, Result, ensure};
use crate::linear::DataType::{self, *};
use crate::linear::with_number;

/// Each pointer is to an array on the host with an entry for each group, but for `pointers`. Those
/// are to arrays on the device with an entry for each product.
struct Groups<Int> {
    operations: [*const Code; 2],
    sizes: [*const Int; 3],
    scales: [Scalar; 2],
    pointers: [DevicePtr; 3],
    leading: [*const Int; 3],
    types: [DataType; 3],
    count: Int,
    group_sizes: *const Int,
}

impl<Int: Integer> Groups<Int> {
    /// # Safety
    ///
    /// Each array on the host must be null, or have `count` entries. Those of the scales must have
    /// the type that the other types imply.
    unsafe fn launch(&self, call: &Call, compute: Compute) -> Result {
        if call.settings.has_device_scalars {
            return Err(Error::Unsupported(
                "CUBLAS_POINTER_MODE_DEVICE, nor does a GPU".into(),
            ));
        }
        let mut batches = Vec::new();
        let mut products_before = 0;
        for group in 0..size("group_count", self.count)? {
            // SAFETY: the caller vouches for an entry for each group.
            let (operations, sizes, leading, [count]) = unsafe {
                (
                    entries(self.operations, group)?,
                    entries(self.sizes, group)?,
                    entries(self.leading, group)?,
                    entries([self.group_sizes], group)?,
                )
            };
            let count = size("an entry of group_size", count)?;
            let skipped = size_of::<DevicePtr>().wrapping_mul(products_before) as u64;
            let pointers = self.pointers.map(|array| array.wrapping_add(skipped));
            let matrices = matrices(pointers, self.types, leading).map(Argument::indirect);
            let scale_type = compute.scale_type(matrices)?;
            let skipped = group * scale_type.size();
            let gemm = Gemm {
                operations,
                sizes: sizes.map(Into::into),
                scales: self.scales.map(|array| array.wrapping_byte_add(skipped)),
                matrices,
            };
            // SAFETY: the caller vouches for the scales, and the first group refuses null ones.
            batches.push((unsafe { gemm.check(call, scale_type) }?, scale_type, count));
            products_before = products_before.wrapping_add(count);
        }
        batches.retain(|(product, ..)| !product.d.size().contains(&0));
        call.launch(&self.pointers, batches.len(), move |memory, group| {
            let (product, scale_type, count) = batches[group];
            let mut run = |index| with_number!(scale_type, T => product.run::<T>(memory, index));
            (0..count).try_for_each(&mut run)
        })
    }
}

/// # Safety
///
/// Each array must be null, or have an entry at `index`.
unsafe fn entries<T: Copy, const N: usize>(arrays: [*const T; N], index: usize) -> Result<[T; N]> {
    let is_null = arrays.iter().any(|array| array.is_null());
    ensure!(!is_null, "an array of the groups' arguments is null");
    // SAFETY: the caller vouches for the entries.
    Ok(arrays.map(|array| unsafe { array.add(index).read() }))
}

export_families! {
    cublasSgemmGroupedBatched((R32F, Compute::F32)),
    cublasDgemmGroupedBatched((R64F, Compute::F64)) + _64:
    fn(call, (of, compute): (DataType, Compute))(
        transa: *const Code, transb: *const Code, m: *const Int, n: *const Int, k: *const Int,
        alpha: Scalar, a: DevicePtr, lda: *const Int, b: DevicePtr, ldb: *const Int,
        beta: Scalar, c: DevicePtr, ldc: *const Int, count: Int, group_sizes: *const Int,
    ) {
        let groups = Groups {
            operations: [transa, transb],
            sizes: [m, n, k],
            scales: [alpha, beta],
            pointers: [a, b, c],
            leading: [lda, ldb, ldc],
            types: [of; 3],
            count,
            group_sizes,
        };
        // SAFETY: the contract is the same.
        unsafe { groups.launch(call, compute) }
    }

    cublasGemmGroupedBatchedEx(()) + _64:
    fn(call, _: ())(
        transa: *const Code, transb: *const Code, m: *const Int, n: *const Int, k: *const Int,
        alpha: Scalar, a: DevicePtr, a_type: Code, lda: *const Int,
        b: DevicePtr, b_type: Code, ldb: *const Int,
        beta: Scalar, c: DevicePtr, c_type: Code, ldc: *const Int,
        count: Int, group_sizes: *const Int, compute: Code,
    ) {
        let groups = Groups {
            operations: [transa, transb],
            sizes: [m, n, k],
            scales: [alpha, beta],
            pointers: [a, b, c],
            leading: [lda, ldb, ldc],
            types: data_types([a_type, b_type, c_type])?,
            count,
            group_sizes,
        };
        // SAFETY: the contract is the same.
        unsafe { groups.launch(call, Compute::new(compute)?) }
    }
}
