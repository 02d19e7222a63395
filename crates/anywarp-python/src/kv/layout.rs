//! Layouts, and the strides and page formats that they are made of.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use anywarp_kv::{self as kv, Axis};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::reduce_to_repr;
use super::shape::Shape;
use crate::error::{Error, Result};

const LETTERS: [(char, Axis); 8] = [
    ('B', Axis::Block),
    ('L', Axis::Layer),
    ('P', Axis::Part),
    ('G', Axis::HeadGroup),
    ('H', Axis::Head),
    ('T', Axis::Token),
    ('D', Axis::Dim),
    ('x', Axis::Pack),
];

const FORMATS: [(&str, kv::PageFormat); 5] = [
    ("INT8", kv::PageFormat::INT8),
    ("DEEPSEEK_V4", kv::PageFormat::DEEPSEEK_V4),
    ("SPARSE_INDEXER", kv::PageFormat::SPARSE_INDEXER),
    ("NVFP4", kv::PageFormat::NVFP4),
    ("NVFP4_SWIZZLED", kv::PageFormat::NVFP4_SWIZZLED),
];

pub(super) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add_class::<Layout>()?;
    module.add_class::<PageFormat>()?;
    module.add_class::<Strides>()?;
    let presets = PyDict::new(py);
    for &(name, layout) in kv::Layout::PRESETS {
        let preset = Bound::new(py, Layout::named(layout, format!("Layout.{name}")))?;
        py.get_type::<Layout>().setattr(name, &preset)?;
        presets.set_item(name, preset)?;
    }
    py.get_type::<Layout>().setattr("PRESETS", presets)?;
    for (name, format) in FORMATS {
        let text = format!("PageFormat.{name}");
        py.get_type::<PageFormat>()
            .setattr(name, PageFormat { format, text })?;
    }
    Ok(())
}

/// Reads axes from their letters. None may come twice.
pub(super) fn parse_axes(letters: &str) -> Result<Vec<Axis>> {
    let mut axes = Vec::new();
    for letter in letters.chars() {
        match LETTERS.iter().find(|(known, _)| *known == letter) {
            Some((_, axis)) if !axes.contains(axis) => axes.push(*axis),
            _ => {
                return Err(Error::value(format!(
                    "the axes {letters:?} repeat {letter:?}, or it is not one of B (block), \
                     L (layer), P (part), H (head), T (token), D (dim), G (head group) and x (pack)"
                )));
            }
        }
    }
    Ok(axes)
}

/// How a cache's elements are arranged in memory.
///
/// `axes` lists them in memory order, so the last is contiguous: B for blocks, L for layers, P for
/// keys then values, H for heads, T for tokens and D for a head's elements. G is a group of heads,
/// and x is 16 bytes of a head. An axis whose extent is 1 may be left out. The presets, such as
/// `Layout.VLLM_LBNHC`, are named after the engines that use them.
#[pyclass(module = "anywarp.kv", frozen)]
pub(super) struct Layout {
    pub(super) layout: kv::Layout,
    /// The expression that made it.
    pub(super) text: String,
    /// Whether it is an order of axes, and whether it has a format. Rust keeps both private.
    pub(super) is_dense: bool,
    pub(super) has_format: bool,
}

impl Layout {
    fn named(layout: kv::Layout, text: String) -> Self {
        Self {
            layout,
            text,
            is_dense: true,
            has_format: false,
        }
    }
}

#[pymethods]
impl Layout {
    #[new]
    fn new(axes: &str) -> Result<Self> {
        // Rust's layouts borrow their axes for ever. There are only so many orders of eight.
        static ORDERS: Mutex<BTreeMap<String, &[Axis]>> = Mutex::new(BTreeMap::new());
        let parsed = parse_axes(axes)?;
        let order = *ORDERS
            .lock()
            .entry(axes.to_owned())
            .or_insert_with(|| parsed.leak());
        Ok(Self::named(
            kv::Layout::new(order),
            format!("Layout('{axes}')"),
        ))
    }

    /// Any other arrangement, such as one with padding. A cache with one part needs only `keys`.
    #[staticmethod]
    #[pyo3(signature = (keys, values=None))]
    fn strided(keys: &Bound<'_, Strides>, values: Option<&Bound<'_, Strides>>) -> Self {
        let values = values.unwrap_or(keys);
        Self {
            layout: kv::Layout::strided(keys.get().0, values.get().0),
            text: format!("Layout.strided({keys}, {values})"),
            is_dense: false,
            has_format: false,
        }
    }

    /// The same layout, with this extent for the axis G.
    fn with_head_groups(&self, groups: usize) -> Self {
        Self {
            layout: self.layout.with_head_groups(groups),
            text: format!("{}.with_head_groups({groups})", self.text),
            ..*self
        }
    }

    /// The same layout, for a cache that stores quantization scales with its values.
    fn with_format(&self, format: &PageFormat) -> Self {
        Self {
            layout: self.layout.with_format(format.format),
            text: format!("{}.with_format({})", self.text, format.text),
            has_format: true,
            ..*self
        }
    }

    /// The strides of keys and of values, in a cache of `block_count` blocks in `arrays` arrays.
    #[pyo3(signature = (shape, block_count, arrays=1))]
    fn strides(
        &self,
        shape: &Shape,
        block_count: usize,
        arrays: usize,
    ) -> Result<(Strides, Strides)> {
        let [keys, values] = self.layout.strides(&shape.0, block_count, arrays)?;
        Ok((Strides(keys), Strides(values)))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.layout == other.layout
    }

    fn __hash__(&self) -> u64 {
        hash(self.layout)
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        reduce_to_repr(slf)
    }

    fn __repr__(&self) -> &str {
        &self.text
    }
}

/// Where a quantized cache keeps its scales. `head_dim` then counts the bytes of values and scales.
#[pyclass(module = "anywarp.kv", frozen)]
pub(super) struct PageFormat {
    pub(super) format: kv::PageFormat,
    text: String,
}

#[pymethods]
impl PageFormat {
    /// A page holds all its values, and then `nbytes` of scales for each head of each token.
    #[staticmethod]
    fn scales_after_values(nbytes: usize) -> Self {
        Self {
            format: kv::PageFormat::scales_after_values(nbytes),
            text: format!("PageFormat.scales_after_values({nbytes})"),
        }
    }

    /// Each head of each token is its values and then its `nbytes` of scales.
    #[staticmethod]
    fn scales_in_rows(nbytes: usize) -> Self {
        Self {
            format: kv::PageFormat::scales_in_rows(nbytes),
            text: format!("PageFormat.scales_in_rows({nbytes})"),
        }
    }

    /// The same format, with each layer of each block padded to a multiple of `nbytes`.
    fn padded_to(&self, nbytes: usize) -> Self {
        Self {
            format: self.format.padded_to(nbytes),
            text: format!("{}.padded_to({nbytes})", self.text),
        }
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.format == other.format
    }

    fn __hash__(&self) -> u64 {
        hash(self.format)
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        reduce_to_repr(slf)
    }

    fn __repr__(&self) -> &str {
        &self.text
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Where the keys, or the values, of a cache are.
///
/// An element is at `start` plus each of its indices times that axis's stride. A stride is a number
/// of bytes, or a pair of places along the list of arrays and bytes. `head_groups` and `dim_groups`
/// are a group's size and the stride between groups, for an axis whose groups lie apart.
#[pyclass(module = "anywarp.kv", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(super) struct Strides(kv::Strides);

#[pymethods]
impl Strides {
    #[new]
    #[pyo3(signature = (*, dim, token=0, head=None, layer=None, block=None, start=None, head_groups=None, dim_groups=None))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        dim: usize,
        token: usize,
        head: Option<Stride>,
        layer: Option<Stride>,
        block: Option<Stride>,
        start: Option<Stride>,
        head_groups: Option<(usize, Stride)>,
        dim_groups: Option<(usize, Stride)>,
    ) -> Self {
        let or_zero = |stride: Option<Stride>| stride.map(|stride| stride.0).unwrap_or_default();
        let groups = |(size, Stride(stride))| kv::Groups { size, stride };
        Self(kv::Strides {
            start: or_zero(start),
            block: or_zero(block),
            layer: or_zero(layer),
            head: or_zero(head),
            token,
            dim,
            head_groups: head_groups.map(groups),
            dim_groups: dim_groups.map(groups),
        })
    }

    /// The first element, as (arrays, bytes).
    #[getter]
    fn start(&self) -> (usize, usize) {
        as_pair(self.0.start)
    }

    /// From one block to the next, as (arrays, bytes).
    #[getter]
    fn block(&self) -> (usize, usize) {
        as_pair(self.0.block)
    }

    /// From one layer to the next, as (arrays, bytes).
    #[getter]
    fn layer(&self) -> (usize, usize) {
        as_pair(self.0.layer)
    }

    /// From one head to the next, as (arrays, bytes).
    #[getter]
    fn head(&self) -> (usize, usize) {
        as_pair(self.0.head)
    }

    /// The bytes from one token of a block to the next.
    #[getter]
    fn token(&self) -> usize {
        self.0.token
    }

    /// The bytes from one element of a head to the next.
    #[getter]
    fn dim(&self) -> usize {
        self.0.dim
    }

    /// The size of a group of heads and the stride between groups, if there are any.
    #[getter]
    fn head_groups(&self) -> Option<(usize, (usize, usize))> {
        self.0
            .head_groups
            .map(|groups| (groups.size, as_pair(groups.stride)))
    }

    /// The same for groups of a head's elements.
    #[getter]
    fn dim_groups(&self) -> Option<(usize, (usize, usize))> {
        self.0
            .dim_groups
            .map(|groups| (groups.size, as_pair(groups.stride)))
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        reduce_to_repr(slf)
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let names = [
            "start",
            "block",
            "layer",
            "head",
            "token",
            "dim",
            "head_groups",
            "dim_groups",
        ];
        let fields = names.map(|name| Ok(format!("{name}={}", slf.getattr(name)?)));
        let fields = fields.into_iter().collect::<PyResult<Vec<_>>>()?;
        Ok(format!("Strides({})", fields.join(", ")))
    }
}

fn as_pair(stride: kv::Stride) -> (usize, usize) {
    (stride.buffers, stride.bytes)
}

/// A stride as an argument.
struct Stride(kv::Stride);

impl FromPyObject<'_, '_> for Stride {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if !object.is_instance_of::<PyTuple>() {
            return object.extract().map(kv::Stride::bytes).map(Self);
        }
        let (buffers, bytes) = object.extract()?;
        Ok(Self(kv::Stride { buffers, bytes }))
    }
}
