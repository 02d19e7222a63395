//! A cache that owns its arrays, and the borrowed one that each transfer makes from it.

use std::ops::Range;
use std::sync::Arc;

use anywarp_kv::{self as kv, Exclusive};
use anywarp_runtime::Device;
use pyo3::prelude::*;
use pyo3::types::PyRange;

use super::axes;
use super::layout::Layout;
use super::shape::{Shape, from_range};
use crate::dlpack::{self, Array, Nested};
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::{device, dtype};

/// A KV cache in the memory of some arrays, and a selection of what in it a transfer moves.
///
/// `arrays` is one array, or a list of equal ones that cuts the cache along the layout's leading
/// axes, such as one for each layer. They must be contiguous, unless the layout is strided.
/// `block_count` is found from their size, except for a strided or padded layout.
///
/// A new cache selects everything. Its methods return narrower selections of the same memory, and
/// are cheap, so make one cache for each pool and keep it.
#[pyclass(module = "anywarp.kv", frozen)]
#[derive(Clone)]
pub(super) struct Cache {
    pool: Arc<Pool>,
    order: TokenOrder,
    tokens: Option<Range<usize>>,
    layers: Range<usize>,
    heads: Range<usize>,
    scales: Option<Arc<Storage>>,
}

/// What all selections of a cache share.
struct Pool {
    form: Form,
    shape: kv::Shape,
    block_count: usize,
    storage: Arc<Storage>,
}

/// How the buffers become one of Rust's caches.
enum Form {
    Layout(kv::Layout),
    Wire { wire: kv::Wire, tp: usize },
}

#[derive(Clone)]
enum TokenOrder {
    Natural,
    Blocks(Arc<[u32]>),
    Slots32(Arc<Storage>),
    Slots64(Arc<Storage>),
}

#[pymethods]
impl Cache {
    #[new]
    #[pyo3(signature = (layout, shape, arrays, block_count=None))]
    fn new(
        py: Python<'_>,
        layout: &Layout,
        shape: &Shape,
        arrays: &Bound<'_, PyAny>,
        block_count: Option<usize>,
    ) -> Result<Self> {
        let arrays = Nested::import(arrays)?.arrays;
        let mut spans = Vec::with_capacity(arrays.len());
        for (index, array) in arrays.iter().enumerate() {
            if !dtype::can_hold(array.element, shape.0.dtype) {
                return Err(Error::value(format!(
                    "the shape says {}, but array {index} is {array}; if it is only storage, \
                     view it as uint8",
                    dtype::name(shape.0.dtype)
                )));
            }
            spans.push(match layout.is_dense {
                true => array.contiguous_span(format_args!("array {index}"))?,
                false => array.span()?,
            });
        }
        let block_count = match block_count {
            Some(count) => count,
            None => count_blocks(layout, shape, &arrays, &spans)?,
        };
        // A wrong size is left to the engine, which says it better.
        let is_whole = total_bytes(&spans) == block_count.saturating_mul(shape.0.block_bytes());
        if layout.is_dense && !layout.has_format && block_count > 0 && is_whole {
            let parts = layout.layout.strides(&shape.0, block_count, arrays.len())?;
            for array in &arrays {
                axes::require_fit(array, layout, &shape.0, &parts)?;
            }
        }
        let pool = Pool {
            form: Form::Layout(layout.layout),
            shape: shape.0,
            block_count,
            storage: Storage::new(arrays, spans)?,
        };
        Self::whole(py, pool)
    }

    /// A cache whose shape and layout are read from its arrays, which may have any strides.
    ///
    /// `axes` has a letter, as for `Layout`, for each level of lists and then for each axis of an
    /// array. So a list of (keys, values) for each layer of transformers is "LPBHTD".
    #[staticmethod]
    fn from_axes(py: Python<'_>, axes: &str, arrays: &Bound<'_, PyAny>) -> Result<Self> {
        let nested = Nested::import(arrays)?;
        let inferred = axes::infer(axes, &nested)?;
        let pool = Pool {
            form: Form::Layout(inferred.layout),
            shape: inferred.shape,
            block_count: inferred.block_count,
            storage: Storage::new(nested.arrays, inferred.spans)?,
        };
        Self::whole(py, pool)
    }

    /// Select these blocks, in this order. A source may repeat one.
    ///
    /// `ids` is a sequence of integers, or a vector of them on the host. It is copied.
    pub(super) fn blocks(&self, ids: &Bound<'_, PyAny>) -> Result<Self> {
        let order = TokenOrder::Blocks(dlpack::indices(ids, "block ids")?.into());
        Ok(Self {
            order,
            ..self.clone()
        })
    }

    /// Select single tokens, by a vector of int32 or int64 on the cache's device.
    ///
    /// A slot is `block * block_size + offset`, and a negative one is skipped. Slots are read when
    /// the transfer runs, so a CUDA graph sees new ones at each replay.
    fn slots(&self, slots: &Bound<'_, PyAny>) -> Result<Self> {
        let array = Array::import(slots)?;
        let order = match array.element {
            element if element.is::<i32>() => TokenOrder::Slots32,
            element if element.is::<i64>() => TokenOrder::Slots64,
            _ => {
                return Err(Error::value(format!(
                    "slots must be int32 or int64, not {array}"
                )));
            }
        };
        let order = order(aligned(array, "the array of slots")?);
        Ok(Self {
            order,
            ..self.clone()
        })
    }

    /// Select a range of tokens, counted through the selected blocks or slots.
    fn tokens(&self, tokens: &Bound<'_, PyRange>) -> Result<Self> {
        let tokens = Some(from_range(tokens, "tokens")?);
        Ok(Self {
            tokens,
            ..self.clone()
        })
    }

    /// Select a range of layers.
    fn layers(&self, layers: &Bound<'_, PyRange>) -> Result<Self> {
        let layers = from_range(layers, "layers")?;
        Ok(Self {
            layers,
            ..self.clone()
        })
    }

    /// Select a range of heads, such as `rank_heads` gives.
    fn heads(&self, heads: &Bound<'_, PyRange>) -> Result<Self> {
        let heads = from_range(heads, "heads")?;
        Ok(Self {
            heads,
            ..self.clone()
        })
    }

    /// Give an fp8 cache its float32 scales, for transfers that convert: it stores `value / scale`.
    ///
    /// There is one in all, one for each layer and part, or one for each layer, part and head.
    fn scales(&self, scales: &Bound<'_, PyAny>) -> Result<Self> {
        let array = Array::import(scales)?;
        if !array.element.is::<f32>() {
            return Err(Error::value(format!("scales must be float32, not {array}")));
        }
        let scales = Some(aligned(array, "the array of scales")?);
        Ok(Self {
            scales,
            ..self.clone()
        })
    }

    /// The shape of a block.
    #[getter]
    fn shape(&self) -> Shape {
        Shape(self.pool.shape)
    }

    /// The number of blocks in the whole cache, whatever is selected.
    #[getter]
    fn block_count(&self) -> usize {
        self.pool.block_count
    }

    /// The device whose memory holds the cache, or None for host memory.
    #[getter]
    fn device(&self) -> Option<device::Device> {
        self.storage().device.clone().map(device::Device)
    }

    fn __repr__(&self) -> String {
        format!(
            "<Cache of {} blocks of {} on {}>",
            self.pool.block_count,
            self.shape().__repr__(),
            device::describe(self.storage().device.as_ref())
        )
    }
}

impl Cache {
    pub(super) fn of_wire(
        py: Python<'_>,
        wire: kv::Wire,
        tp: usize,
        storage: Arc<Storage>,
    ) -> Result<Self> {
        let device = device::or_cpu(py, storage.device.as_ref())?;
        let shape = wire.cache(tp, storage.slice(&device)?)?.shape();
        let form = Form::Wire { wire, tp };
        Self::whole(
            py,
            Pool {
                form,
                shape,
                block_count: 1,
                storage,
            },
        )
    }

    fn whole(py: Python<'_>, pool: Pool) -> Result<Self> {
        let cache = Self {
            order: TokenOrder::Natural,
            tokens: None,
            layers: 0..pool.shape.layers,
            heads: 0..pool.shape.heads,
            scales: None,
            pool: Arc::new(pool),
        };
        // The engine checks the buffers now, so that the error is raised where the mistake is.
        cache.source(&device::or_cpu(py, cache.storage().device.as_ref())?)?;
        Ok(cache)
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.pool.storage
    }

    pub(super) fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// The selection as `user` reads it.
    pub(super) fn source(&self, user: &Device) -> Result<kv::Cache<'_>> {
        self.borrow(self.storage().slices(user)?, user)
    }

    /// The selection as `user` writes it.
    pub(super) fn target(&self, user: &Device) -> Result<kv::Cache<'_, Exclusive>> {
        self.borrow(self.storage().slices_mut(user)?, user)
    }

    fn borrow<'a, A>(
        &'a self,
        mut buffers: impl Iterator<Item: kv::Memory<'a, Access = A>>,
        user: &Device,
    ) -> Result<kv::Cache<'a, A>> {
        let pool = &*self.pool;
        let mut cache = match pool.form {
            Form::Layout(layout) => kv::Cache::new(layout, pool.shape, pool.block_count, buffers)?,
            Form::Wire { wire, tp } => wire.cache(tp, buffers.next().expect("it has one array"))?,
        };
        cache = cache.layers(self.layers.clone()).heads(self.heads.clone());
        cache = match &self.order {
            TokenOrder::Natural => cache,
            TokenOrder::Blocks(ids) => cache.blocks(ids),
            TokenOrder::Slots32(slots) => cache.slots(slots.slice(user)?.cast::<i32>()),
            TokenOrder::Slots64(slots) => cache.slots(slots.slice(user)?.cast::<i64>()),
        };
        if let Some(tokens) = &self.tokens {
            cache = cache.tokens(tokens.clone());
        }
        if let Some(scales) = &self.scales {
            cache = cache.scales(scales.slice(user)?.cast::<f32>());
        }
        Ok(cache)
    }
}

fn count_blocks(
    layout: &Layout,
    shape: &Shape,
    arrays: &[Array],
    spans: &[Range<u64>],
) -> Result<usize> {
    if !layout.is_dense {
        return Err(Error::value("a strided layout needs a block_count"));
    }
    let bytes = total_bytes(spans);
    let block_bytes = shape.0.block_bytes();
    // The engine refuses an empty shape, and says why.
    if block_bytes == 0 || bytes.is_multiple_of(block_bytes) {
        return Ok(bytes / block_bytes.max(1));
    }
    Err(Error::value(format!(
        "{} array(s) like {} hold {bytes} bytes, which is not a whole number of blocks of {}, at \
         {block_bytes} bytes each{}",
        arrays.len(),
        arrays[0],
        shape.__repr__(),
        if layout.has_format {
            "; a padded format needs a block_count"
        } else {
            ""
        },
    )))
}

fn total_bytes(spans: &[Range<u64>]) -> usize {
    spans
        .iter()
        .map(|span| (span.end - span.start) as usize)
        .sum()
}

/// The storage of a contiguous array that is read as its own type, and not as bytes.
fn aligned(array: Array, what: &str) -> Result<Arc<Storage>> {
    if !array
        .address
        .is_multiple_of(array.element.element_size() as u64)
    {
        return Err(Error::value(format!(
            "{what} ({array}) is not aligned for its type"
        )));
    }
    Storage::contiguous(vec![array], what)
}
