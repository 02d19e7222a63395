//! The form in which tokens travel between processes and machines.

use std::sync::Arc;

use anywarp_kv as kv;
use anywarp_runtime::{Device, Stream};
use pyo3::prelude::*;
use pyo3::types::PyRange;

use super::cache::Cache;
use super::layout::PageFormat;
use super::shape::{Shape, to_range};
use crate::dlpack::Array;
use crate::error::Result;
use crate::storage::Storage;
use crate::{device, stream};

/// Packs `tokens` tokens of a cache into one array for a transport such as NIXL, and unpacks them.
///
/// Both ends must make the same wire. `model` has the heads of all the ranks together, and the dtype
/// that is to travel; its block size does not matter. `format` is `PageFormat.scales_in_rows`, or
/// `PageFormat.INT8` with `model.int8()`. A packed array has the axes HLPTD, so a receiver needs one
/// `Segment` from each sender that has heads of its own, whatever the two tensor-parallel sizes.
#[pyclass(module = "anywarp.kv", frozen)]
pub(super) struct Wire(kv::Wire);

#[pymethods]
impl Wire {
    #[new]
    #[pyo3(signature = (model, tokens, *, format=None))]
    fn new(model: &Shape, tokens: usize, format: Option<&PageFormat>) -> Result<Self> {
        let wire = kv::Wire::new(model.0, tokens)?;
        Ok(Self(
            format.map_or(Ok(wire), |it| wire.with_format(it.format))?,
        ))
    }

    /// The size of the packed array of each of `tp` ranks.
    #[pyo3(signature = (tp=1))]
    fn nbytes(&self, tp: usize) -> Result<usize> {
        Ok(self.0.bytes(tp)?)
    }

    /// What `rank` of `receivers` ranks must get from `senders` ranks to fill its packed array.
    fn segments(&self, senders: usize, receivers: usize, rank: usize) -> Result<Vec<Segment>> {
        Ok(self
            .0
            .segments(senders, receivers, rank)?
            .into_iter()
            .map(Segment)
            .collect())
    }

    /// Copy what `src` selects to the start of `packed`, which is on its device or pinned.
    ///
    /// Wait for the stream before you send the bytes, since transports know nothing of streams. The
    /// wire's tokens may end part of the way through the last selected block.
    #[pyo3(signature = (src, packed, *, stream=None))]
    fn pack(
        &self,
        src: &Cache,
        packed: &Bound<'_, PyAny>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Result<()> {
        let storage = import(packed)?;
        run(packed.py(), src, &storage, stream, |stream, device| {
            Ok(self
                .0
                .pack(stream, src.source(device)?, storage.slice_mut(device)?)?)
        })
    }

    /// Copy from the start of `packed` to what `dst` selects.
    #[pyo3(signature = (packed, dst, *, stream=None))]
    fn unpack(
        &self,
        packed: &Bound<'_, PyAny>,
        dst: &Cache,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Result<()> {
        let storage = import(packed)?;
        run(packed.py(), dst, &storage, stream, |stream, device| {
            Ok(self
                .0
                .unpack(stream, storage.slice(device)?, dst.target(device)?)?)
        })
    }

    /// The packed array of one of `tp` ranks, as a cache.
    ///
    /// Use it to pack with a `Mover`, to pack a few layers at a time, or to give fp8 its scales.
    fn cache(&self, tp: usize, packed: &Bound<'_, PyAny>) -> Result<Cache> {
        Cache::of_wire(packed.py(), self.0, tp, import(packed)?)
    }
}

fn import(packed: &Bound<'_, PyAny>) -> Result<Arc<Storage>> {
    Storage::contiguous(vec![Array::import(packed)?], "the packed array")
}

fn run(
    py: Python<'_>,
    cache: &Cache,
    packed: &Storage,
    stream: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(&Stream, &Device) -> Result<()> + Send,
) -> Result<()> {
    let device = device::or_cpu(
        py,
        cache.storage().device.as_ref().or(packed.device.as_ref()),
    )?;
    let stream = stream::choose(
        py,
        &device,
        stream,
        [cache.storage().framework, packed.framework],
    )?;
    stream::run(py, stream, |stream| work(stream, &device))
}

/// Bytes that a receiver needs from one sender.
#[pyclass(module = "anywarp.kv", frozen)]
pub(super) struct Segment(kv::Segment);

#[pymethods]
impl Segment {
    /// The sender's rank.
    #[getter]
    fn sender(&self) -> usize {
        self.0.sender
    }

    /// Where the bytes are in the sender's packed array.
    #[getter]
    fn src<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyRange>> {
        to_range(py, self.0.src.clone())
    }

    /// Where they go in the receiver's.
    #[getter]
    fn dst<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyRange>> {
        to_range(py, self.0.dst.clone())
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
