//! The driver's own batched copy, which keeps the copy engines busy between small pieces.

use anywarp_sys::{self as sys, CallError, Table};

/// Drivers have crashed on batches of tens of thousands.
const MOST_ENTRIES: usize = 256;
/// `CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE`: use the copy engines, and not SMs.
const PREFER_OVERLAP: u32 = 1;

pub(crate) struct Piece {
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) bytes: usize,
}

/// Whether the driver has the call, which came with CUDA 12.8.
pub(crate) fn is_served(driver: &Table) -> bool {
    driver.entries().memcpy_batch_async_v2.is_some()
        || driver.entries().memcpy_batch_async.is_some()
}

/// Queues the pieces, in any order. The driver refuses the null stream, and one that is capturing.
///
/// # Safety
///
/// Every piece must be valid until its copy has finished.
pub(crate) unsafe fn queue(
    driver: &Table,
    stream: sys::Stream,
    pieces: impl Iterator<Item = Piece>,
) -> Result<(), CallError> {
    let how = sys::MemcpyAttributes {
        src_access_order: sys::SrcAccessOrder::STREAM,
        flags: PREFER_OVERLAP,
        ..Default::default()
    };
    let mut pieces = pieces.map(|piece| (piece.from, piece.to, piece.bytes));
    loop {
        let (from, to, sizes): (Vec<_>, Vec<_>, Vec<_>) =
            pieces.by_ref().take(MOST_ENTRIES).collect();
        let (count, from, to, sizes) = (sizes.len(), from.as_ptr(), to.as_ptr(), sizes.as_ptr());
        // SAFETY: each list has `count` entries, and the one set of attributes starts at the first.
        unsafe {
            match driver.entries().memcpy_batch_async_v2 {
                _ if count == 0 => return Ok(()),
                Some(_) => {
                    driver.memcpy_batch_async_v2(to, from, sizes, count, &how, &0, 1, stream)?
                }
                None => driver
                    .memcpy_batch_async(to, from, sizes, count, &how, &0, 1, &mut 0, stream)?,
            }
        }
    }
}
