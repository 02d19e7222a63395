//! The extents of a block, and ranges of them.

use std::ops::Range;

use anywarp_kv as kv;
use pyo3::prelude::*;
use pyo3::types::{PyRange, PyRangeMethods, PyTuple};

use crate::dtype;
use crate::error::{Error, Result};

pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Shape>()?;
    module.add_function(wrap_pyfunction!(rank_heads, module)?)
}

/// The extents of one block of a cache.
///
/// `heads` counts the KV heads of one rank. `parts` is 2 for keys and values, or 1 for MLA's latent
/// vector. `dtype` is a name such as "bfloat16", or a dtype of PyTorch, NumPy, CuPy or JAX.
#[pyclass(module = "anywarp.kv", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(super) struct Shape(pub(super) kv::Shape);

#[pymethods]
impl Shape {
    #[new]
    #[pyo3(signature = (*, layers, heads, block_size, head_dim, dtype, parts=2))]
    fn new(
        layers: usize,
        heads: usize,
        block_size: usize,
        head_dim: usize,
        dtype: &Bound<'_, PyAny>,
        parts: usize,
    ) -> Result<Self> {
        Ok(Self(kv::Shape {
            layers,
            parts,
            heads,
            block_size,
            head_dim,
            dtype: dtype::extract(dtype)?,
        }))
    }

    /// A copy with some fields changed.
    #[pyo3(signature = (*, layers=None, heads=None, block_size=None, head_dim=None, dtype=None, parts=None))]
    fn replace(
        &self,
        layers: Option<usize>,
        heads: Option<usize>,
        block_size: Option<usize>,
        head_dim: Option<usize>,
        dtype: Option<&Bound<'_, PyAny>>,
        parts: Option<usize>,
    ) -> Result<Self> {
        Ok(Self(kv::Shape {
            layers: layers.unwrap_or(self.0.layers),
            parts: parts.unwrap_or(self.0.parts),
            heads: heads.unwrap_or(self.0.heads),
            block_size: block_size.unwrap_or(self.0.block_size),
            head_dim: head_dim.unwrap_or(self.0.head_dim),
            dtype: dtype.map_or(Ok(self.0.dtype), dtype::extract)?,
        }))
    }

    /// The shape of the same block in `PageFormat.INT8`: a byte for each element, and four for a scale.
    fn int8(&self) -> Self {
        Self(self.0.int8())
    }

    /// The number of layers.
    #[getter]
    fn layers(&self) -> usize {
        self.0.layers
    }

    /// 2 for keys and values, or 1.
    #[getter]
    fn parts(&self) -> usize {
        self.0.parts
    }

    /// The number of KV heads.
    #[getter]
    fn heads(&self) -> usize {
        self.0.heads
    }

    /// The tokens in a block.
    #[getter]
    fn block_size(&self) -> usize {
        self.0.block_size
    }

    /// The elements in one head of one token.
    #[getter]
    fn head_dim(&self) -> usize {
        self.0.head_dim
    }

    /// The name of the elements' type, as PyTorch spells it.
    #[getter]
    fn dtype(&self) -> &'static str {
        dtype::name(self.0.dtype)
    }

    /// The bytes in one block with no padding.
    #[getter]
    fn block_bytes(&self) -> usize {
        self.0.block_bytes()
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        super::reduce_to_repr(slf)
    }

    pub(super) fn __repr__(&self) -> String {
        let kv::Shape {
            layers,
            parts,
            heads,
            block_size,
            head_dim,
            ..
        } = self.0;
        format!(
            "Shape(layers={layers}, parts={parts}, heads={heads}, block_size={block_size}, \
             head_dim={head_dim}, dtype='{}')",
            self.dtype()
        )
    }
}

/// The heads that one of `tp` tensor-parallel ranks holds, as vLLM shares them out.
///
/// With more ranks than heads, neighbouring ranks hold copies of one head.
#[pyfunction]
fn rank_heads(py: Python<'_>, heads: usize, tp: usize, rank: usize) -> Result<Bound<'_, PyRange>> {
    to_range(py, kv::rank_heads(heads, tp, rank)?)
}

pub(super) fn to_range(py: Python<'_>, range: Range<usize>) -> Result<Bound<'_, PyRange>> {
    Ok(PyRange::new(py, range.start as isize, range.end as isize)?)
}

pub(super) fn from_range(range: &Bound<'_, PyRange>, what: &str) -> Result<Range<usize>> {
    match (range.start()?, range.stop()?, range.step()?) {
        (start @ 0.., stop @ 0.., 1) => Ok(start as usize..stop as usize),
        _ => Err(Error::value(format!(
            "{what} take a range with a step of 1 and no negative bound, not {range}"
        ))),
    }
}
