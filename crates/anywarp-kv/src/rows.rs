//! Copies between bare addresses, and the driver's ways of making them on the copy engines.

use anywarp_sys::{self as sys, CallError, Status, Table};

/// Drivers have crashed on batches of tens of thousands.
const MAX_BATCH_ENTRIES: usize = 2048;
/// `CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE`: use the copy engines, and not SMs.
const PREFER_OVERLAP: u32 = 1;

/// A copy of `count` rows of `width` bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) from_pitch: usize,
    pub(crate) to_pitch: usize,
    pub(crate) width: usize,
    pub(crate) count: usize,
}

impl Rows {
    pub(crate) fn one(from: u64, to: u64, width: usize) -> Self {
        Self {
            from,
            to,
            from_pitch: width,
            to_pitch: width,
            width,
            count: 1,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.width * self.count
    }

    /// Each row by itself.
    pub(crate) fn each(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |row| self.part(row, 1, 0, self.width))
    }

    /// Parts of at most `bytes` bytes: several narrow rows, or some of a wide one.
    pub(crate) fn cut(self, bytes: usize) -> impl Iterator<Item = Self> {
        let count = bytes.checked_div(self.width).unwrap_or(1).max(1);
        (0..self.count).step_by(count).flat_map(move |row| {
            (0..self.width)
                .step_by(bytes)
                .map(move |at| self.part(row, count, at, bytes))
        })
    }

    /// Up to `count` rows from `row` on, and up to `width` of their bytes from `at` on.
    fn part(self, row: usize, count: usize, at: usize, width: usize) -> Self {
        Self {
            from: self.from + (row * self.from_pitch + at) as u64,
            to: self.to + (row * self.to_pitch + at) as u64,
            width: width.min(self.width - at),
            count: count.min(self.count - row),
            ..self
        }
    }

    /// Queues the rows in one call of the driver's.
    ///
    /// # Safety
    ///
    /// Both sides must be valid until the copy has finished.
    pub(crate) unsafe fn queue(self, driver: &Table, stream: sys::Stream) -> Result<(), CallError> {
        let side = |device, pitch| sys::Memcpy2dSide {
            memory_type: sys::MemoryType::UNIFIED,
            device,
            pitch,
            ..Default::default()
        };
        let copy = sys::Memcpy2d {
            src: side(self.from, self.from_pitch),
            dst: side(self.to, self.to_pitch),
            width_bytes: self.width,
            height: self.count,
        };
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match self.count {
                1 => driver.memcpy_async(self.to, self.from, self.width, stream),
                _ => driver.memcpy_2d_async(&copy, stream),
            }
        }
    }
}

/// Whether the driver has the batched copy, which came with CUDA 12.8.
pub(crate) fn can_batch(driver: &Table) -> bool {
    driver.entries().memcpy_batch_async_v2.is_some()
        || driver.entries().memcpy_batch_async.is_some()
}

/// Queues every row, in any order, by the batched copy, which keeps the copy engines busy between
/// them. The driver refuses the null stream, and one that is capturing.
///
/// Some drivers lack the call, and some refuse it for some platforms or kinds of memory. The rows of
/// such a batch are then queued one by one, so any that it had queued are copied twice.
///
/// # Safety
///
/// As for [`Rows::queue`], and no destination may overlap another, or a source.
pub(crate) unsafe fn queue_batches(
    driver: &Table,
    stream: sys::Stream,
    rows: impl Iterator<Item = Rows>,
) -> Result<(), CallError> {
    let mut entries = rows
        .flat_map(Rows::each)
        .map(|row| (row.from, row.to, row.width));
    loop {
        let (from, to, sizes): (Vec<_>, Vec<_>, Vec<_>) =
            entries.by_ref().take(MAX_BATCH_ENTRIES).collect();
        if sizes.is_empty() {
            return Ok(());
        }
        // SAFETY: the lists are of one length, and the caller vouches for the rows.
        unsafe {
            match queue_batch(driver, stream, &from, &to, &sizes) {
                Err(error)
                    if matches!(error.status, Status::NOT_SUPPORTED | Status::INVALID_VALUE)
                        || !can_batch(driver) =>
                {
                    (0..sizes.len())
                        .try_for_each(|n| driver.memcpy_async(to[n], from[n], sizes[n], stream))?;
                }
                queued => queued?,
            }
        }
    }
}

/// # Safety
///
/// As for [`queue_batches`], and the lists must be of one length.
unsafe fn queue_batch(
    driver: &Table,
    stream: sys::Stream,
    from: &[u64],
    to: &[u64],
    sizes: &[usize],
) -> Result<(), CallError> {
    let how = sys::MemcpyAttributes {
        src_access_order: sys::SrcAccessOrder::STREAM,
        flags: PREFER_OVERLAP,
        ..Default::default()
    };
    let count = sizes.len();
    let from = from.as_ptr();
    let to = to.as_ptr();
    let sizes = sizes.as_ptr();
    // SAFETY: each list has `count` entries, and the one set of attributes starts at the first.
    unsafe {
        match driver.entries().memcpy_batch_async_v2 {
            Some(_) => driver.memcpy_batch_async_v2(to, from, sizes, count, &how, &0, 1, stream),
            None => driver.memcpy_batch_async(to, from, sizes, count, &how, &0, 1, &mut 0, stream),
        }
    }
}
