//! Relates the axes of arrays to those of a cache: checks them against a layout, or makes one.

use std::ops::Range;

use anywarp_kv::{self as kv, Axis, Stride, Strides};

use super::layout::{Layout, parse_axes};
use crate::dlpack::{Array, Nested};
use crate::dtype;
use crate::error::{Error, Result};

/// Refuses an array whose axes cut across those of a dense layout.
///
/// All layouts of one shape have one size, so only this can catch a wrong one. An array may merge
/// neighbouring axes, so each of its strides must be one of the layout's. For example, `BTHD` with
/// 16 tokens and 8 heads of 64 has the strides 8192, 512, 64 and 1. A `(B, 16, 512)` array fits
/// that, but `(B, 8, 16, 64)` has the stride 1024, and does not.
pub(super) fn require_fit(
    array: &Array,
    layout: &Layout,
    shape: &kv::Shape,
    parts: &[Strides; 2],
) -> Result<()> {
    let is_known = |bytes: usize| {
        parts.iter().any(|part| {
            let groups = part.head_groups.iter().chain(&part.dim_groups);
            let strides = [part.start, part.block, part.layer, part.head].into_iter();
            let mut strides = strides.chain(groups.map(|groups| groups.stride));
            [part.token, part.dim].contains(&bytes) || strides.any(|stride| stride.bytes == bytes)
        })
    };
    let element = array.element.element_size();
    let mut strides = array.strides.iter().map(|&stride| stride as usize);
    if strides.all(|stride| stride <= element.max(shape.dtype.size()) || is_known(stride)) {
        return Ok(());
    }
    Err(Error::value(format!(
        "the array ({array}) does not have the axes of {} with {}; if the layout is right, \
         flatten the array",
        layout.text,
        super::shape::Shape(*shape).__repr__(),
    )))
}

/// What the shapes and strides of some arrays say about their cache.
pub(super) struct Inferred {
    pub(super) layout: kv::Layout,
    pub(super) shape: kv::Shape,
    pub(super) block_count: usize,
    pub(super) spans: Vec<Range<u64>>,
}

/// `letters` names the axes of the lists, and then those of each array.
pub(super) fn infer(letters: &str, nested: &Nested) -> Result<Inferred> {
    let axes = parse_axes(letters)?;
    let first = &nested.arrays[0];
    let depth = nested.extents.len();
    if axes.len() != depth + first.shape.len() {
        return Err(Error::value(format!(
            "{letters:?} names {} axes, but there are {depth} of lists and {} of the array ({first})",
            axes.len(),
            first.shape.len(),
        )));
    }
    let differs = |array: &Array| {
        array.shape != first.shape
            || array.strides != first.strides
            || !array.element.matches(first.element)
    };
    if let Some(index) = nested.arrays.iter().position(differs) {
        return Err(Error::value(format!(
            "the arrays must be alike, but array 0 is {first} and array {index} is {}",
            nested.arrays[index]
        )));
    }
    let Some(dtype) = dtype::from_dlpack(first.element) else {
        return Err(Error::value(format!(
            "the array ({first}) does not have a cache's dtype; view it as uint8"
        )));
    };

    let mut spans = nested
        .arrays
        .iter()
        .map(Array::span)
        .collect::<Result<_>>()?;
    let list_strides = list_strides(&nested.extents, &mut spans);
    let array_strides = first
        .strides
        .iter()
        .map(|&bytes| Stride::bytes(bytes as usize));
    let extents = nested.extents.iter().chain(&first.shape);

    let mut shape = kv::Shape {
        layers: 1,
        parts: 1,
        heads: 1,
        block_size: 1,
        head_dim: 1,
        dtype,
    };
    let mut block_count = 1;
    let mut values = Strides {
        dim: dtype.size(),
        ..Strides::default()
    };
    let strides = list_strides.into_iter().chain(array_strides);
    for ((axis, &extent), stride) in axes.into_iter().zip(extents).zip(strides) {
        match axis {
            _ if extent == 1 => {}
            Axis::Block => (block_count, values.block) = (extent, stride),
            Axis::Layer => (shape.layers, values.layer) = (extent, stride),
            Axis::Part => (shape.parts, values.start) = (extent, stride),
            Axis::Head => (shape.heads, values.head) = (extent, stride),
            Axis::Token if stride.buffers == 0 => {
                (shape.block_size, values.token) = (extent, stride.bytes)
            }
            Axis::Dim if stride.buffers == 0 => {
                (shape.head_dim, values.dim) = (extent, stride.bytes)
            }
            _ => {
                return Err(Error::value(format!(
                    "in {letters:?}, lists may have only the axes B, L, P and H, and arrays also T and D"
                )));
            }
        }
    }
    let keys = Strides {
        start: Stride::default(),
        ..values
    };
    let layout = kv::Layout::strided(keys, values);
    Ok(Inferred {
        layout,
        shape,
        block_count,
        spans,
    })
}

/// The stride of each level of lists.
///
/// Views of one tensor may interleave, as the keys and values of a fused cache do. The engine would
/// take those for overlapping buffers, so each such list is merged into one span.
fn list_strides(extents: &[usize], spans: &mut Vec<Range<u64>>) -> Vec<Stride> {
    let mut strides = Vec::new();
    let mut buffers = 1;
    for &extent in extents.iter().rev() {
        match interleaving_step(spans, extent).filter(|_| buffers == 1) {
            Some(step) => {
                let merge = |list: &[Range<u64>]| list[0].start..list[extent - 1].end;
                *spans = spans.chunks(extent).map(merge).collect();
                strides.push(Stride::bytes(step as usize));
            }
            None => {
                strides.push(Stride::buffers(buffers));
                buffers *= extent;
            }
        }
    }
    strides.reverse();
    strides
}

/// The one distance between neighbours in every list of `extent` spans, if neighbours overlap.
fn interleaving_step(spans: &[Range<u64>], extent: usize) -> Option<u64> {
    let step_of = |pair: &[Range<u64>]| {
        let overlaps = pair[0].contains(&pair[1].start);
        overlaps.then(|| pair[1].start - pair[0].start)
    };
    let mut steps = spans
        .chunks(extent)
        .flat_map(|list| list.windows(2))
        .map(step_of);
    let first = steps.next()??;
    steps.all(|step| step == Some(first)).then_some(first)
}
