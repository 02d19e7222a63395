//! Transfers over bare addresses, for engines that hand those out. Nothing is checked or kept alive.

use anywarp_kv::raw;
use pyo3::prelude::*;

use super::layout::Layout;
use super::shape::Shape;
use crate::error::Result;
use crate::{device, dlpack, stream};

#[expect(
    clippy::unsafe_removed_from_name,
    reason = "the macro renames each function that it wraps"
)]
pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(unsafe_copy_batch, module)?)?;
    module.add_function(wrap_pyfunction!(unsafe_copy_pairs, module)?)?;
    module.add_function(wrap_pyfunction!(unsafe_copy, module)?)
}

/// Queue copies of `nbytes` from each address of `src` to the matching one of `dst`.
///
/// This takes the fastest way for their size and place. With `ordered`, the
/// result is that of copying them one after another; without it, no destination may overlap another
/// piece. The addresses are not checked, and must stay valid until the copies have finished.
#[pyfunction]
#[pyo3(signature = (src, dst, nbytes, *, ordered=false, device=None, stream=None))]
fn unsafe_copy_batch(
    src: &Bound<'_, PyAny>,
    dst: &Bound<'_, PyAny>,
    nbytes: usize,
    ordered: bool,
    device: Option<&Bound<'_, PyAny>>,
    stream: Option<&Bound<'_, PyAny>>,
) -> Result<()> {
    let py = src.py();
    let src = dlpack::indices(src, "addresses")?;
    let dst = dlpack::indices(dst, "addresses")?;
    let order = if ordered {
        raw::Order::Listed
    } else {
        raw::Order::Any
    };
    let stream = stream::choose(py, &device::extract(py, device)?, stream, [None; 2])?;
    stream::run(py, stream, |stream| {
        // SAFETY: the function's name and its docstring pass that duty to the Python program.
        unsafe { Ok(raw::copy_batch(stream, &src, &dst, nbytes, order)?) }
    })
}

/// Queue `count` copies of `nbytes`, between the addresses that two tables on the device list.
///
/// The tables are read when the stream gets there. Nothing is checked or kept alive.
#[pyfunction]
#[pyo3(signature = (src_table, dst_table, nbytes, count, *, device=None, stream=None))]
fn unsafe_copy_pairs(
    py: Python<'_>,
    src_table: u64,
    dst_table: u64,
    nbytes: usize,
    count: usize,
    device: Option<&Bound<'_, PyAny>>,
    stream: Option<&Bound<'_, PyAny>>,
) -> Result<()> {
    let stream = stream::choose(py, &device::extract(py, device)?, stream, [None; 2])?;
    // SAFETY: as in `unsafe_copy_batch`.
    stream::run(py, stream, |stream| unsafe {
        Ok(raw::copy_pairs(
            stream, src_table, dst_table, nbytes, count,
        )?)
    })
}

/// Queue a copy of all the blocks of one cache to another, whose buffers are listed on the device.
///
/// Each side is its layout, the address of its table of buffers, and that table's length. Nothing
/// is checked or kept alive.
#[pyfunction]
#[pyo3(signature = (shape, block_count, src, dst, *, device=None, stream=None))]
fn unsafe_copy(
    py: Python<'_>,
    shape: &Shape,
    block_count: usize,
    src: Table<'_>,
    dst: Table<'_>,
    device: Option<&Bound<'_, PyAny>>,
    stream: Option<&Bound<'_, PyAny>>,
) -> Result<()> {
    let [src, dst] = [src, dst].map(|Table(layout, address, buffers)| raw::Table {
        layout: layout.layout,
        address,
        buffers,
    });
    let stream = stream::choose(py, &device::extract(py, device)?, stream, [None; 2])?;
    // SAFETY: as in `unsafe_copy_batch`.
    stream::run(py, stream, |stream| unsafe {
        Ok(raw::copy(stream, &shape.0, block_count, src, dst)?)
    })
}

#[derive(FromPyObject)]
struct Table<'py>(PyRef<'py, Layout>, u64, usize);
