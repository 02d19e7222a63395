//! `kvbm_kernels.h`: the ABI of Dynamo's kvbm-kernels.

use std::ffi::{c_int, c_void};

use anywarp_ffi::failure::{Failure, guard};
use anywarp_ffi::streams;
use anywarp_kv::raw::{self, Order, Table};
use anywarp_kv::{Dtype, Layout, Shape};

type Pointers = *const *const c_void;

#[unsafe(no_mangle)]
unsafe extern "C" fn kvbm_kernels_launch_universal_from_block(
    universal: Pointers,
    chunks: Pointers,
    blocks: usize,
    heads: usize,
    layers: usize,
    outer: usize,
    tokens: usize,
    head_dim: usize,
    dtype: c_int,
    layout: c_int,
    stream: *mut c_void,
) -> c_int {
    let extents = [blocks, heads, layers, outer, tokens, head_dim];
    let permute = Permute {
        universal,
        chunks,
        extents,
        dtype,
        layout,
    };
    // SAFETY: the caller keeps to the header.
    status(|| unsafe { permute.queue(stream, |universal, chunks| (chunks, universal)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kvbm_kernels_launch_block_from_universal(
    universal: Pointers,
    chunks: Pointers,
    blocks: usize,
    heads: usize,
    layers: usize,
    outer: usize,
    tokens: usize,
    head_dim: usize,
    dtype: c_int,
    layout: c_int,
    stream: *mut c_void,
) -> c_int {
    let extents = [blocks, heads, layers, outer, tokens, head_dim];
    let permute = Permute {
        universal,
        chunks,
        extents,
        dtype,
        layout,
    };
    // SAFETY: the caller keeps to the header.
    status(|| unsafe { permute.queue(stream, |universal, chunks| (universal, chunks)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kvbm_kernels_launch_vectorized_copy(
    src: Pointers,
    dst: Pointers,
    bytes: usize,
    pairs: c_int,
    stream: *mut c_void,
) -> c_int {
    status(|| {
        if bytes == 0 || pairs == 0 {
            return Ok(());
        }
        require_tables(src, dst)?;
        let pairs = pairs
            .try_into()
            .map_err(|_| Failure::invalid("pairs is negative"))?;
        // SAFETY: the caller keeps to the header.
        unsafe {
            let stream = streams::borrow(stream)?;
            raw::copy_pairs(&stream, src as u64, dst as u64, bytes, pairs).map_err(copy_failure)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kvbm_kernels_memcpy_batch(
    src: Pointers,
    dst: Pointers,
    bytes: usize,
    count: usize,
    mode: c_int,
    stream: *mut c_void,
) -> c_int {
    status(|| {
        let order = match mode {
            0 | 2 => Order::Any,
            1 => Order::Listed,
            _ => return Err(Failure::invalid("unknown mode")),
        };
        if bytes == 0 || count == 0 {
            return Ok(());
        }
        require_tables(src, dst)?;
        // SAFETY: the caller keeps to the header, by which these are host tables of `count`.
        unsafe {
            let stream = streams::borrow(stream)?;
            let [src, dst] =
                [src, dst].map(|table| std::slice::from_raw_parts(table.cast(), count));
            raw::copy_batch(&stream, src, dst, bytes, order).map_err(copy_failure)
        }
    })
}

/// Batches need nothing from the driver that an old one lacks.
#[unsafe(no_mangle)]
extern "C" fn kvbm_kernels_has_memcpy_batch_async() -> bool {
    true
}

#[unsafe(no_mangle)]
extern "C" fn kvbm_kernels_is_stub_build() -> bool {
    false
}

struct Permute {
    universal: Pointers,
    chunks: Pointers,
    extents: [usize; 6],
    dtype: c_int,
    layout: c_int,
}

impl Permute {
    /// `direct` takes the universal side and the chunks to the source and the destination.
    ///
    /// # Safety
    ///
    /// The tables and the stream must be as the header says.
    unsafe fn queue(
        self,
        stream: *mut c_void,
        direct: fn(Table, Table) -> (Table, Table),
    ) -> Result<(), Failure> {
        let dtype = choose(
            self.dtype,
            "dtype",
            &[Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64],
        )?;
        let layout = choose(
            self.layout,
            "layout",
            &[Layout::BLOCKS_NHD, Layout::BLOCKS_HND],
        )?;
        if self.extents.contains(&0) {
            return Ok(());
        }
        require_tables(self.universal, self.chunks)?;
        let [blocks, heads, layers, outer, block_size, head_dim] = self.extents;
        // The outer axis may have any extent, and follows the layer axis on both sides.
        let layers = layers.saturating_mul(outer);
        let shape = Shape {
            layers,
            parts: 1,
            heads,
            block_size,
            head_dim,
            dtype,
        };
        let (src, dst) = direct(
            Table {
                layout: Layout::UNIVERSAL,
                address: self.universal as u64,
                buffers: blocks,
            },
            Table {
                layout,
                address: self.chunks as u64,
                buffers: blocks.saturating_mul(layers),
            },
        );
        // SAFETY: the caller vouches for the tables and the stream.
        unsafe {
            let stream = streams::borrow(stream)?;
            raw::copy(&stream, &shape, blocks, src, dst).map_err(copy_failure)
        }
    }
}

fn choose<T: Copy>(code: c_int, what: &str, choices: &[T]) -> Result<T, Failure> {
    let choice = usize::try_from(code)
        .ok()
        .and_then(|index| choices.get(index));
    choice
        .copied()
        .ok_or_else(|| Failure::invalid(format!("unknown {what}")))
}

fn require_tables(first: Pointers, second: Pointers) -> Result<(), Failure> {
    match first.is_null() || second.is_null() {
        true => Err(Failure::invalid("a table is null")),
        false => Ok(()),
    }
}

fn status(body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    guard(body).map_or_else(|failure| failure.code(), |()| 0)
}

fn copy_failure(error: anywarp_kv::Error) -> Failure {
    match error {
        anywarp_kv::Error::Runtime(error) => error.into(),
        refusal => Failure::invalid(refusal),
    }
}
