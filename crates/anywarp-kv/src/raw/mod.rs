//! Transfers over tables of bare pointers, as kvbm makes them.
//!
//! No bounds are checked, and nothing is ordered against other streams. Tables that are in device
//! or pinned memory are read when the stream gets there.

mod batch;
mod reach;

use anywarp_runtime::{Stream, Uses};

pub use self::batch::{BatchRoute, Order, copy_batch, copy_batch_with};
use crate::engine::{CopyJob, Extent, List, Lists, Side};
use crate::{Layout, Result, Shape, Transfer};

/// A cache whose buffers are listed in device or pinned memory.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// How the cache is arranged, and cut into buffers.
    pub layout: Layout,
    /// The address of the list of the buffers' addresses.
    pub address: u64,
    /// The length of that list.
    pub buffers: usize,
}

/// Queues a copy of all `blocks` blocks of `src` to `dst`.
///
/// # Safety
///
/// Both tables, and the buffers that they list, must be memory that the stream's device can reach
/// until the copy has finished. Each buffer must be as large as its layout needs, and nothing else
/// may use those of `dst` meanwhile.
pub unsafe fn copy(
    stream: &Stream,
    shape: &Shape,
    blocks: usize,
    src: Table,
    dst: Table,
) -> Result<()> {
    let side = |table: Table| -> Result<Side> {
        let parts = table.layout.strides(shape, blocks, table.buffers)?;
        Ok(Side {
            table: pointers(table.address),
            page: table.layout.page(shape, &parts)?,
            ..Side::new(shape, parts)
        })
    };
    let job = CopyJob::new(side(src)?, side(dst)?, Extent::whole(shape, blocks));
    // SAFETY: the caller vouches for the memory.
    unsafe { run(stream, &job, Lists::default()) }
}

/// Queues `count` copies of `bytes` bytes, between the addresses listed at `src` and at `dst`.
///
/// # Safety
///
/// As for [`copy`], with buffers of `bytes` bytes.
pub unsafe fn copy_pairs(
    stream: &Stream,
    src: u64,
    dst: u64,
    bytes: usize,
    count: usize,
) -> Result<()> {
    let job = CopyJob::of_pairs(pointers(src), pointers(dst), bytes, count)?;
    // SAFETY: the caller vouches for the memory.
    unsafe { run(stream, &job, Lists::default()) }
}

fn pointers(address: u64) -> List {
    List::in_memory(address, size_of::<u64>())
}

/// # Safety
///
/// The job's memory must be valid until it has finished, and its destination exclusive.
unsafe fn run(stream: &Stream, job: &CopyJob, lists: Lists) -> Result<()> {
    // SAFETY: none of the memory is the runtime's to order, and the caller vouches for it.
    unsafe { Transfer::from_job(stream, job, lists, Uses::new()) }?.launch(stream)
}
