//! What a transfer moves, in a form that owns its arrays.

use std::ops::Range;
use std::sync::Arc;

use anywarp_kv::{self as kv, Axis, Dtype, Layout, Shape};
use anywarp_runtime::{Device, Slice, SliceMut, Stream};
use pyo3::prelude::*;

use super::cache::Cache;
use crate::device;
use crate::dlpack::{self, Array};
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::stream::Frameworks;

/// The two sides of a transfer.
pub(super) enum Sides {
    Caches { src: Cache, dst: Cache },
    Pieces(Pieces),
}

/// Many copies of one size.
pub(super) struct Pieces {
    src: Arc<Storage>,
    dst: Arc<Storage>,
    /// `None` if each piece is a whole array.
    ranges: Option<Ranges>,
}

/// Pieces of one array on each side, in bytes.
struct Ranges {
    len: usize,
    starts: Vec<(usize, usize)>,
}

impl Sides {
    pub(super) fn caches(src: &Cache, dst: &Cache) -> Self {
        Self::Caches {
            src: src.clone(),
            dst: dst.clone(),
        }
    }

    pub(super) fn pairs(pairs: &Bound<'_, PyAny>) -> Result<Self> {
        let mut src = Vec::new();
        let mut dst = Vec::new();
        for pair in pairs.try_iter()? {
            let (from, to): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair?.extract()?;
            src.push(Array::import(&from)?);
            dst.push(Array::import(&to)?);
        }
        Self::pieces(src, dst, None)
    }

    /// `len` and the starts count elements.
    pub(super) fn ranges(
        src: &Bound<'_, PyAny>,
        dst: &Bound<'_, PyAny>,
        len: usize,
        src_starts: &Bound<'_, PyAny>,
        dst_starts: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        let src = Array::import(src)?;
        let dst = Array::import(dst)?;
        let src_starts: Vec<usize> = dlpack::indices(src_starts, "starts")?;
        let dst_starts: Vec<usize> = dlpack::indices(dst_starts, "starts")?;
        if src_starts.len() != dst_starts.len() {
            return Err(kv::Error::Mismatch {
                what: "starts",
                src: src_starts.len(),
                dst: dst_starts.len(),
            }
            .into());
        }
        for (array, starts) in [(&src, &src_starts), (&dst, &dst_starts)] {
            let range = starts
                .iter()
                .max()
                .map_or(0..0, |&last| last..last.saturating_add(len));
            let count = array.len();
            if range.end > count {
                return Err(kv::Error::OutOfRange {
                    what: "elements",
                    range,
                    count,
                }
                .into());
            }
        }
        let size = src.element.element_size();
        let in_bytes =
            |(from, to): (usize, usize)| (from.saturating_mul(size), to.saturating_mul(size));
        let ranges = Ranges {
            len: len.saturating_mul(size),
            starts: src_starts
                .into_iter()
                .zip(dst_starts)
                .map(in_bytes)
                .collect(),
        };
        Self::pieces(vec![src], vec![dst], Some(ranges))
    }

    fn pieces(src: Vec<Array>, dst: Vec<Array>, ranges: Option<Ranges>) -> Result<Self> {
        let mut pairs = src.iter().zip(&dst);
        if let Some((from, to)) = pairs.find(|(from, to)| !from.element.matches(to.element)) {
            return Err(Error::value(format!(
                "a source and its destination must have one dtype, but these are {from} and {to}"
            )));
        }
        Ok(Self::Pieces(Pieces {
            src: Storage::contiguous(src, "a source")?,
            dst: Storage::contiguous(dst, "a destination")?,
            ranges,
        }))
    }

    fn storages(&self) -> [&Storage; 2] {
        match self {
            Self::Caches { src, dst } => [src.storage(), dst.storage()],
            Self::Pieces(pieces) => [&pieces.src, &pieces.dst],
        }
    }

    pub(super) fn frameworks(&self) -> Frameworks {
        self.storages().map(|side| side.framework)
    }

    /// The device that does the work.
    pub(super) fn device(&self, py: Python<'_>) -> Result<Device> {
        match self.storages().map(|side| side.device.as_ref()) {
            [Some(src), Some(dst)] if src != dst => Err(Error::value(format!(
                "the source is on {} and the destination is on {}; only a Mover copies between devices",
                device::describe(Some(src)),
                device::describe(Some(dst)),
            ))),
            [src, dst] => device::or_cpu(py, src.or(dst)),
        }
    }

    fn is_within_host(&self) -> bool {
        self.storages().iter().all(|side| side.device.is_none())
    }

    /// Whether these are pieces, and have no bytes between them.
    fn is_empty(&self) -> bool {
        let Self::Pieces(Pieces { src, dst, ranges }) = self else {
            return false;
        };
        match ranges {
            Some(ranges) => ranges.len == 0 || ranges.starts.is_empty(),
            None => src.spans.iter().chain(&dst.spans).all(Range::is_empty),
        }
    }

    /// Refuses sides that a mover on `device` cannot join.
    pub(super) fn require_reachable_from(&self, device: &Device) -> Result<()> {
        let [src, dst] = self.storages().map(|side| side.device.as_ref());
        if self.is_within_host() || [src, dst].contains(&Some(device)) {
            return Ok(());
        }
        Err(Error::value(format!(
            "the mover is on {}, but the source is on {} and the destination on {}",
            device::describe(Some(device)),
            device::describe(src),
            device::describe(dst),
        )))
    }

    /// Whether one side is on `device` and the other is pageable, which only a mover can join.
    pub(super) fn needs_mover(&self, device: &Device) -> Result<bool> {
        let [src, dst] = self.storages();
        let crosses = !self.is_within_host() && !self.is_empty();
        Ok(crosses && (src.is_pageable(device)? || dst.is_pageable(device)?))
    }

    /// Checks and plans the transfer.
    pub(super) fn prepare(&self, stream: &Stream) -> Result<kv::Transfer<'_>> {
        let device = stream.device();
        Ok(match self {
            _ if self.is_empty() => kv::Transfer::pairs::<u8>(stream, [])?,
            Self::Pieces(pieces) if !self.is_within_host() => pieces.prepare(stream)?,
            _ => {
                let (src, dst) = self.as_caches(&device)?;
                kv::Transfer::new(stream, src, dst)?
            }
        })
    }

    /// Pieces become caches with a buffer for each block, since only caches can be pageable.
    pub(super) fn as_caches(
        &self,
        user: &Device,
    ) -> Result<(kv::Cache<'_>, kv::Cache<'_, kv::Exclusive>)> {
        match self {
            Self::Caches { src, dst } => Ok((src.source(user)?, dst.target(user)?)),
            Self::Pieces(pieces) => {
                let (src, dst): (Vec<_>, Vec<_>) = pieces.slices(user)?.into_iter().unzip();
                let count = src.len();
                let shape = Shape {
                    layers: 1,
                    parts: 1,
                    heads: 1,
                    block_size: 1,
                    head_dim: src.first().map_or(0, Slice::len),
                    dtype: Dtype::U8,
                };
                let layout = Layout::new(&[Axis::Block, Axis::Dim]);
                Ok((
                    kv::Cache::new(layout, shape, count, src)?,
                    kv::Cache::new(layout, shape, count, dst)?,
                ))
            }
        }
    }
}

impl Pieces {
    fn prepare(&self, stream: &Stream) -> Result<kv::Transfer<'_>> {
        let device = stream.device();
        let Some(Ranges { len, starts }) = &self.ranges else {
            return Ok(kv::Transfer::pairs(stream, self.slices(&device)?)?);
        };
        let src = self.src.slice(&device)?;
        let dst = self.dst.slice_mut(&device)?;
        Ok(kv::Transfer::ranges(stream, src, dst, *len, starts)?)
    }

    fn slices(&self, user: &Device) -> Result<Vec<(Slice<'_, u8>, SliceMut<'_, u8>)>> {
        let Some(Ranges { len, starts }) = &self.ranges else {
            return Ok(self
                .src
                .slices(user)?
                .zip(self.dst.slices_mut(user)?)
                .collect());
        };
        let piece = |&(from, to): &(usize, usize)| {
            let src = self.src.slice(user)?.slice(from..from + len);
            Ok((src, self.dst.slice_mut(user)?.into_slice(to..to + len)))
        };
        starts.iter().map(piece).collect()
    }
}
