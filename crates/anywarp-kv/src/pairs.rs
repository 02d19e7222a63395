//! Many copies of one size in a single launch. To the engine, each is a block of one token.

use anywarp_runtime::{Element, Slice, SliceMut, Stream, Uses};

use crate::cache::require_within;
use crate::engine::{CopyJob, Extent, List, Lists, Side};
use crate::layout::MAX_INDICES;
use crate::transfer::device_addresses;
use crate::{Dtype, Error, Result, Shape, Stride, Strides, Transfer, overlap};

/// Queues a copy from the first slice of each pair to the second. All have one length, and any
/// alignment, in the stream's device memory or in pinned memory. Sources may repeat.
pub fn copy_pairs<'a, T: Element>(
    on: &impl AsRef<Stream>,
    pairs: impl IntoIterator<Item = (Slice<'a, T>, SliceMut<'a, T>)>,
) -> Result<()> {
    Transfer::pairs(on, pairs)?.launch(on)
}

/// Queues copies of `len` elements from `src` to `dst`, one for each pair of starting indices.
pub fn copy_ranges<'a, T: Element>(
    on: &impl AsRef<Stream>,
    src: impl Into<Slice<'a, T>>,
    dst: impl Into<SliceMut<'a, T>>,
    len: usize,
    starts: &[(usize, usize)],
) -> Result<()> {
    Transfer::ranges(on, src, dst, len, starts)?.launch(on)
}

impl<'a> Transfer<'a> {
    /// Prepares what [`copy_pairs`] does.
    pub fn pairs<T: Element>(
        on: &impl AsRef<Stream>,
        pairs: impl IntoIterator<Item = (Slice<'a, T>, SliceMut<'a, T>)>,
    ) -> Result<Self> {
        let as_bytes = |(src, dst): (Slice<'a, T>, _)| (src.cast(), Slice::from(dst).cast());
        let (sources, targets): (Vec<Slice<'a, u8>>, Vec<_>) =
            pairs.into_iter().map(as_bytes).unzip();
        let all = || sources.iter().chain(&targets);
        let bytes = sources.first().map_or(0, Slice::len);
        if let Some(other) = all().find(|slice| slice.len() != bytes) {
            return Err(Error::Buffers(format!(
                "all pairs have one size, but here are {bytes} bytes and {}",
                other.len()
            )));
        }
        let mut uses = Uses::new();
        for &src in &sources {
            uses.reads(src);
        }
        for &dst in &targets {
            uses.writes(dst);
        }
        // SAFETY: `uses` lists, and so borrows, every piece. The targets came from `SliceMut`s.
        unsafe { Self::of_pairs(on.as_ref(), device_addresses(all())?, bytes, uses) }
    }

    /// Prepares what [`copy_ranges`] does.
    pub fn ranges<T: Element>(
        on: &impl AsRef<Stream>,
        src: impl Into<Slice<'a, T>>,
        dst: impl Into<SliceMut<'a, T>>,
        len: usize,
        starts: &[(usize, usize)],
    ) -> Result<Self> {
        let src = src.into();
        let dst = Slice::from(dst.into());
        let from = starts.iter().map(|pair| pair.0);
        let to = starts.iter().map(|pair| pair.1);
        let mut uses = Uses::new();
        uses.reads(hull(src, from.clone(), len)?)
            .writes(hull(dst, to.clone(), len)?);
        let mut addresses = Vec::with_capacity(2 * starts.len());
        add_pieces(&mut addresses, src, from, len)?;
        add_pieces(&mut addresses, dst, to, len)?;
        let bytes = len.saturating_mul(size_of::<T>());
        // SAFETY: `uses` lists, and so borrows, spans that hold every piece. `dst` was exclusive.
        unsafe { Self::of_pairs(on.as_ref(), addresses, bytes, uses) }
    }

    /// `addresses` has all the sources, and then all the targets.
    ///
    /// # Safety
    ///
    /// `uses` must cover the `bytes` bytes at each, and the targets must be exclusive.
    unsafe fn of_pairs(
        stream: &Stream,
        addresses: Vec<u64>,
        bytes: usize,
        uses: Uses<'a>,
    ) -> Result<Self> {
        let (sources, targets) = addresses.split_at(addresses.len() / 2);
        overlap::refuse(overlap::among_pieces(sources, targets, bytes))?;
        let mut lists = Lists::default();
        let job = CopyJob::of_listed_pairs(stream, addresses, bytes, &mut lists)?;
        // SAFETY: the caller vouches for the pieces.
        unsafe { Self::from_job(stream, &job, lists, uses) }
    }
}

/// The least of `slice` that holds `len` elements from each start, if they are all within it.
fn hull<T: Element>(
    slice: Slice<'_, T>,
    starts: impl Iterator<Item = usize> + Clone,
    len: usize,
) -> Result<Slice<'_, T>> {
    let (Some(first), Some(last)) = (starts.clone().min(), starts.max()) else {
        return Ok(slice.slice(..0));
    };
    require_within("elements", last..last.saturating_add(len), slice.len())?;
    Ok(slice.slice(first..last + len))
}

/// Adds the address at which kernels find `len` elements of `slice` from each start.
fn add_pieces<T: Element>(
    addresses: &mut Vec<u64>,
    slice: Slice<'_, T>,
    starts: impl Iterator<Item = usize>,
    len: usize,
) -> Result<()> {
    if let Ok(first) = slice.device_address() {
        addresses.extend(starts.map(|start| first + (start * size_of::<T>()) as u64));
        return Ok(());
    }
    // The slice has several registrations, but each piece may lie within one.
    for start in starts {
        addresses.push(slice.slice(start..start + len).device_address()?);
    }
    Ok(())
}

impl CopyJob {
    /// `addresses` has all the sources, and then all the targets. They are added to `lists`.
    pub(crate) fn of_listed_pairs(
        stream: &Stream,
        addresses: Vec<u64>,
        bytes: usize,
        lists: &mut Lists,
    ) -> Result<Self> {
        let count = addresses.len() / 2;
        let bits = addresses.iter().fold(0, |bits, a| bits | a);
        let both = lists.add(stream, addresses)?;
        let mut job = Self::of_pairs(both, both.skip(count), bytes, count)?;
        job.src.address_bits = bits;
        job.dst.address_bits = bits;
        Ok(job)
    }

    pub(crate) fn of_pairs(src: List, dst: List, bytes: usize, count: usize) -> Result<Self> {
        if count > MAX_INDICES || bytes > 1 << 48 {
            return Err(Error::TooLarge(
                "a batch has under 2^31 pairs, of up to 2^48 bytes",
            ));
        }
        let shape = Shape {
            layers: 1,
            parts: 1,
            heads: 1,
            block_size: 1,
            head_dim: bytes,
            dtype: Dtype::U8,
        };
        let strides = Strides {
            block: Stride::buffers(1),
            dim: 1,
            ..Strides::default()
        };
        let side = |table| Side {
            table,
            ..Side::new(&shape, [strides; 2])
        };
        Ok(Self::new(
            side(src),
            side(dst),
            Extent::whole(&shape, count),
        ))
    }
}
