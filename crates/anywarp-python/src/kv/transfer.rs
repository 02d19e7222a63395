//! Transfers on the current stream.

use std::sync::Arc;

use anywarp_kv as kv;
use anywarp_runtime::{Device, Stream};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::cache::Cache;
use super::sides::Sides;
use crate::error::Result;
use crate::fork::ParentOnly;
use crate::{device, dlpack, stream};

pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Transfer>()?;
    module.add_function(wrap_pyfunction!(copy, module)?)?;
    module.add_function(wrap_pyfunction!(copy_within, module)?)?;
    module.add_function(wrap_pyfunction!(copy_pairs, module)?)?;
    module.add_function(wrap_pyfunction!(copy_ranges, module)?)
}

/// Copy what `src` selects into what `dst` selects, in one pass.
///
/// Layouts, block sizes and head counts may differ, and so may dtypes if one side is quantized.
/// Between a GPU's memory and itself or pinned memory, this queues a kernel on `stream`, by default
/// the framework's current one, and returns. Any other copy has finished when this returns.
#[pyfunction]
#[pyo3(signature = (src, dst, *, stream=None))]
fn copy(py: Python<'_>, src: &Cache, dst: &Cache, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
    run_once(py, &Sides::caches(src, dst), stream)
}

/// Copy blocks to other blocks of the same cache, as when a shared prefix diverges.
#[pyfunction]
#[pyo3(signature = (cache, src_blocks, dst_blocks, *, stream=None))]
fn copy_within(
    py: Python<'_>,
    cache: &Cache,
    src_blocks: &Bound<'_, PyAny>,
    dst_blocks: &Bound<'_, PyAny>,
    stream: Option<&Bound<'_, PyAny>>,
) -> Result<()> {
    let from = dlpack::indices(src_blocks, "block ids")?;
    let to = dlpack::indices(dst_blocks, "block ids")?;
    let storage = cache.storage();
    let device = device::or_cpu(py, storage.device.as_ref())?;
    let stream = stream::choose(py, &device, stream, [storage.framework, None])?;
    stream::run(py, stream, |stream| {
        Ok(kv::copy_within(stream, cache.target(&device)?, &from, &to)?)
    })
}

/// Copy the first array of each pair to the second, in one launch. All are of one size.
#[pyfunction]
#[pyo3(signature = (pairs, *, stream=None))]
fn copy_pairs(
    py: Python<'_>,
    pairs: &Bound<'_, PyAny>,
    stream: Option<&Bound<'_, PyAny>>,
) -> Result<()> {
    run_once(py, &Sides::pairs(pairs)?, stream)
}

/// Copy `length` elements from each start in `src` to the matching start in `dst`, in one launch.
#[pyfunction]
#[pyo3(signature = (src, dst, length, src_starts, dst_starts, *, stream=None))]
fn copy_ranges(
    src: &Bound<'_, PyAny>,
    dst: &Bound<'_, PyAny>,
    length: usize,
    src_starts: &Bound<'_, PyAny>,
    dst_starts: &Bound<'_, PyAny>,
    stream: Option<&Bound<'_, PyAny>>,
) -> Result<()> {
    let sides = Sides::ranges(src, dst, length, src_starts, dst_starts)?;
    run_once(src.py(), &sides, stream)
}

fn run_once(py: Python<'_>, sides: &Sides, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
    let device = sides.device(py)?;
    let stream = stream::choose(py, &device, stream, sides.frameworks())?;
    stream::run(py, stream, |stream| match sides.needs_mover(&device)? {
        true => run_on_mover(sides, stream),
        false => Ok(sides.prepare(stream)?.launch(stream)?),
    })
}

/// Copies to or from pageable memory, and waits, as the frameworks' own copies do.
fn run_on_mover(sides: &Sides, stream: &Stream) -> Result<()> {
    /// A call takes one out, so that threads do not wait for each other.
    static IDLE: Mutex<Vec<(Device, kv::Mover)>> = Mutex::new(Vec::new());
    let device = stream.device();
    let (src, dst) = sides.as_caches(&device)?;
    let idle = IDLE
        .lock()
        .extract_if(.., |(known, _)| *known == device)
        .next();
    let mut mover = match idle {
        Some((_, mover)) => mover,
        None => kv::Mover::new(&device)?,
    };
    mover.copy(stream, src, dst)?.all().synchronize()?;
    IDLE.lock().push((device, mover));
    Ok(())
}

/// A `copy` that is checked and planned once, to be launched many times.
#[pyclass(module = "anywarp.kv", frozen)]
struct Transfer {
    /// It borrows from `sides`, so it comes first and is dropped first. It is `None` for a transfer that
    /// needs a mover, which plans as it goes.
    prepared: ParentOnly<Option<Mutex<kv::Transfer<'static>>>>,
    sides: Arc<Sides>,
    device: Device,
}

impl Transfer {
    fn prepare(py: Python<'_>, sides: Sides) -> Result<Self> {
        let sides = Arc::new(sides);
        let device = sides.device(py)?;
        let stream = stream::choose(py, &device, None, sides.frameworks())?;
        // SAFETY: the `Arc` keeps the sides in place and unchanged, and it outlives `prepared`.
        let borrowed: &'static Sides = unsafe { &*Arc::as_ptr(&sides) };
        let prepared = stream::run(py, stream, |stream| match sides.needs_mover(&device)? {
            true => Ok(None),
            false => borrowed.prepare(stream).map(Mutex::new).map(Some),
        })?;
        Ok(Self {
            prepared: ParentOnly::new(prepared),
            sides,
            device,
        })
    }
}

#[pymethods]
impl Transfer {
    #[new]
    fn new(py: Python<'_>, src: &Cache, dst: &Cache) -> Result<Self> {
        Self::prepare(py, Sides::caches(src, dst))
    }

    /// Prepare what `copy_pairs` does.
    #[staticmethod]
    fn pairs(py: Python<'_>, pairs: &Bound<'_, PyAny>) -> Result<Self> {
        Self::prepare(py, Sides::pairs(pairs)?)
    }

    /// Prepare what `copy_ranges` does.
    #[staticmethod]
    fn ranges(
        src: &Bound<'_, PyAny>,
        dst: &Bound<'_, PyAny>,
        length: usize,
        src_starts: &Bound<'_, PyAny>,
        dst_starts: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        Self::prepare(
            src.py(),
            Sides::ranges(src, dst, length, src_starts, dst_starts)?,
        )
    }

    /// Run the transfer, as `copy` would.
    #[pyo3(signature = (*, stream=None))]
    fn launch(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> Result<()> {
        let stream = stream::choose(py, &self.device, stream, self.sides.frameworks())?;
        stream::run(py, stream, |stream| match self.prepared.get()? {
            Some(prepared) => Ok(prepared.lock().launch(stream)?),
            None => run_on_mover(&self.sides, stream),
        })
    }
}
