//! Slices of slices.

use std::fmt;
use std::marker::PhantomData;

use anywarp_runtime::{Readable, Writable};

use super::Plain;
use super::private::Arguments;
use crate::{Buffer, Device, Result, Slice, SliceMut};

/// What the host passes for a `&[&[T]]` or a `&mut [&mut [T]]`, such as the weights of a layer's
/// experts: some buffers or slices, and a table of their addresses in a device's memory.
///
/// It owns what it is made from, which may be buffers, references to them, or slices. A launch
/// counts as a use of all of them.
///
/// ```
/// use anywarp::kernel::SliceTable;
/// use anywarp::prelude::*;
///
/// #[gpu_kernel(block_size = 1, blocks = rows.len())]
/// fn sum_rows(rows: &[&[u32]], sums: &mut [u32]) {
///     sums[block_idx_x()] = rows[block_idx_x()].iter().sum();
/// }
///
/// let device = Device::auto()?;
/// let rows = [device.alloc_from(&[1, 2, 3])?, device.alloc_from(&[4])?];
/// let table = SliceTable::new(&device, rows)?;
/// let mut sums = device.alloc_zeros(2)?;
/// sum_rows::launch(&device, &table, &mut sums)?;
/// assert_eq!(sums.to_host()?, [6, 4]);
/// # Ok::<(), anywarp::Error>(())
/// ```
pub struct SliceTable<T, M = Buffer<T>> {
    memories: Vec<M>,
    entries: Vec<Entry>,
    on_device: Buffer<Entry>,
    marker: PhantomData<fn() -> T>,
}

/// An address and a length.
type Entry = [u64; 2];

impl<T: Plain, M: Readable<T>> SliceTable<T, M> {
    /// Makes the table on the device whose kernels will take it.
    pub fn new(device: &Device, memories: impl IntoIterator<Item = M>) -> Result<Self> {
        let memories = Vec::from_iter(memories);
        let entries = memories.iter().map(|memory| entry_of(memory.as_slice()));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            on_device: device.alloc_from(&entries)?,
            memories,
            entries,
            marker: PhantomData,
        })
    }

    /// The number of slices.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no slices.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The slices, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Slice<'_, T>> {
        self.memories.iter().map(M::as_slice)
    }

    /// The slices, for writing.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = SliceMut<'_, T>>
    where
        M: Writable<T>,
    {
        self.memories.iter_mut().map(M::as_slice_mut)
    }

    /// Gives back what it was made from.
    pub fn into_inner(self) -> Vec<M> {
        self.memories
    }
}

impl<T, M> fmt::Debug for SliceTable<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SliceTable of {} slices", self.entries.len())
    }
}

fn entry_of<T: Plain>(slice: Slice<'_, T>) -> Result<Entry> {
    Ok([slice.device_address()?, slice.len() as u64])
}

/// Anyone can implement `Readable`, and could give other memory than the table points to.
fn confirmed<'a, T: Plain>(slice: Slice<'a, T>, entry: &Entry) -> Slice<'a, T> {
    assert!(
        entry_of(slice).is_ok_and(|now| now == *entry),
        "a slice has moved since its `SliceTable` was made"
    );
    slice
}

/// Nothing writes a table's entries, and these declare the memory that each one points to.
#[allow(missing_docs, reason = "only the macro calls them")]
impl<'a> Arguments<'a> {
    pub fn reads_table<T: Plain>(&mut self, table: &'a SliceTable<T, impl Readable<T>>) {
        self.reads(table.on_device.as_slice());
        for (slice, entry) in table.iter().zip(&table.entries) {
            self.0.reads(confirmed(slice, entry));
        }
    }

    pub fn writes_table<T: Plain>(&mut self, table: &'a mut SliceTable<T, impl Writable<T>>) {
        // The compiler refuses stores to the table itself.
        self.reads(table.on_device.as_slice());
        for (memory, entry) in table.memories.iter_mut().zip(&table.entries) {
            self.0
                .writes(confirmed(memory.as_slice_mut().into(), entry));
        }
    }
}
