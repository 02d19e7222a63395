//! The memory that kernels may reach.
//!
//! Kernels use the host's memory, so the table of regions is all that stands between a kernel and
//! the rest of the process. Regions in one table never overlap.

use std::alloc::{self, Layout};
use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use crate::check::Bitmap;
use crate::freed::FreedRanges;
use crate::poison::LazyPoison;
use crate::report::readable;
use crate::texture::Texture;
use crate::types::RegionKind;

/// The alignment of an allocation, as on a GPU, and the least gap on either side of it.
const ALIGNMENT: usize = 256;

/// The table of regions that kernels may reach. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    table: RwLock<Table>,
    removals: AtomicU64,
    textures: RwLock<BTreeMap<u64, Arc<Texture>>>,
}

#[derive(Debug, Default)]
struct Table {
    live: BTreeMap<u64, Arc<Region>>,
    freed: FreedRanges,
}

/// A region overlaps one that is already in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the range overlaps the region at {existing:#x}")]
pub struct Overlap {
    /// The start of the region that was there first.
    pub existing: u64,
}

impl Memory {
    /// Lets kernels reach a region.
    ///
    /// # Errors
    ///
    /// If it overlaps a region of this table.
    pub fn insert(&self, region: impl Into<Arc<Region>>) -> Result<Arc<Region>, Overlap> {
        let region = region.into();
        let start = region.address;
        let end = region.end().max(region.address + 1);
        let mut table = self.0.table.write();
        if let Some((&existing, other)) = table.live.range(..end).next_back()
            && (other.end() > start || existing == start)
        {
            return Err(Overlap { existing });
        }
        table.live.insert(start, region.clone());
        Ok(region)
    }

    /// Takes out the region that starts at `address`, and remembers that it was freed.
    ///
    /// A running block keeps alive the regions that it has touched.
    pub fn remove(&self, address: u64) -> Option<Arc<Region>> {
        let region = self.withdraw(address)?;
        self.0.table.write().freed.push(region.addresses());
        Some(region)
    }

    /// Like [`remove`](Self::remove), for a region that has not been freed.
    pub fn withdraw(&self, address: u64) -> Option<Arc<Region>> {
        let region = self.0.table.write().live.remove(&address)?;
        self.0.removals.fetch_add(1, Ordering::Release);
        Some(region)
    }

    /// The region that holds the byte at `address`.
    pub fn find(&self, address: u64) -> Option<Arc<Region>> {
        let table = self.0.table.read();
        let (_, region) = table.live.range(..=address).next_back()?;
        (address < region.end()).then(|| region.clone())
    }

    /// The freed range that held the byte at `address`, if it is still remembered.
    pub fn was_freed(&self, address: u64) -> Option<Range<u64>> {
        if self.find(address).is_some() {
            return None;
        }
        self.0.table.read().freed.holding(address)
    }

    /// Lets kernels use a texture or surface object by its handle. They can reach its texels only
    /// while those are in a region of this table.
    ///
    /// # Panics
    ///
    /// If it has no level, an empty one, or a format that does not exist.
    pub fn insert_texture(&self, handle: u64, texture: Texture) {
        assert!(texture.format.is_valid() && !texture.levels.is_empty());
        assert!(texture.levels.iter().all(|level| !level.size.contains(&0)));
        self.0.textures.write().insert(handle, Arc::new(texture));
    }

    /// Makes a kernel's use of a texture or surface object a fault.
    pub fn remove_texture(&self, handle: u64) {
        self.0.textures.write().remove(&handle);
    }

    pub(crate) fn texture(&self, handle: u64) -> Option<Arc<Texture>> {
        self.0.textures.read().get(&handle).cloned()
    }

    /// The region closest to `address`, to explain a stray access.
    pub(crate) fn nearest(&self, address: u64) -> Option<Arc<Region>> {
        let table = self.0.table.read();
        let below = table.live.range(..=address).next_back();
        let above = table.live.range(address..).next();
        let regions = below.into_iter().chain(above).map(|(_, region)| region);
        regions
            .min_by_key(|region| {
                region
                    .address
                    .abs_diff(address)
                    .min(region.end().abs_diff(address))
            })
            .cloned()
    }

    /// A count that changes whenever cached look-ups may have gone stale.
    pub(crate) fn removals(&self) -> u64 {
        self.0.removals.load(Ordering::Acquire)
    }
}

/// A range of host memory that kernels may reach, exact to the byte.
pub struct Region {
    address: u64,
    /// Where the bytes are stored, which is `address` unless the region has been moved.
    storage: u64,
    len: usize,
    kind: RegionKind,
    writable: bool,
    name: Option<String>,
    /// `None` if every byte counts as written.
    pub(crate) written: Option<Arc<Bitmap>>,
    /// `None` if every byte of the storage is ready for an access.
    pub(crate) poison: Option<Arc<LazyPoison>>,
    /// Where it starts in the region that it is a [`part`](Self::part) of.
    pub(crate) offset_in_whole: u64,
    _backing: Box<dyn Any + Send + Sync>,
}

impl Region {
    /// Allocates zeroed memory, aligned to 256 bytes, with a gap on either side. Returns `None` if
    /// the host has too little.
    pub fn zeroed(len: usize, kind: RegionKind) -> Option<Self> {
        Self::aligned(len, ALIGNMENT, kind)
    }

    pub(crate) fn aligned(len: usize, align: usize, kind: RegionKind) -> Option<Self> {
        let align = align.max(ALIGNMENT);
        let allocation = Allocation::zeroed(len.checked_add(align + 2 * ALIGNMENT)?)?;
        let address = (allocation.address + ALIGNMENT).next_multiple_of(align);
        // SAFETY: the range lies inside the allocation, which nothing else refers to.
        Some(unsafe { Self::foreign(address as u64, len, kind, allocation) })
    }

    /// Describes memory that someone else allocated.
    ///
    /// # Safety
    ///
    /// While `backing` lives, the range must be valid for reads and, unless the region is made
    /// [`read_only`](Self::read_only), for writes from any thread. That includes the rest of its
    /// last aligned word of four bytes, which an atomic may read and write back unchanged.
    pub unsafe fn foreign(
        address: u64,
        len: usize,
        kind: RegionKind,
        backing: impl Any + Send + Sync,
    ) -> Self {
        Self {
            address,
            storage: address,
            len,
            kind,
            writable: true,
            name: None,
            written: None,
            poison: None,
            offset_in_whole: 0,
            _backing: Box::new(backing),
        }
    }

    /// A region of its own for some of this one's addresses. The two share their bytes.
    ///
    /// # Panics
    ///
    /// If the addresses are not all inside this region.
    pub fn part(self: &Arc<Self>, addresses: Range<u64>) -> Self {
        assert_eq!(self.clip(addresses.clone()), addresses);
        let offset = addresses.start - self.address;
        Self {
            address: addresses.start,
            storage: self.storage + offset,
            len: (addresses.end - addresses.start) as usize,
            kind: self.kind,
            writable: self.writable,
            name: self.name.clone(),
            written: self.written.clone(),
            poison: self.poison.clone(),
            offset_in_whole: self.offset_in_whole + offset,
            _backing: Box::new(Arc::clone(self)),
        }
    }

    /// Makes kernels find the same bytes at another address.
    ///
    /// # Panics
    ///
    /// If the two addresses differ in their alignment to 256 bytes, or if the region is already
    /// tracking which of its bytes have been written.
    #[must_use]
    pub fn moved_to(mut self, address: u64) -> Self {
        assert!(
            address
                .abs_diff(self.storage)
                .is_multiple_of(ALIGNMENT as u64)
        );
        assert!(self.written.is_none());
        self.address = address;
        self
    }

    /// Makes a kernel's stores to the region faults.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.writable = false;
        self
    }

    /// Gives the region a name for reports.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the region was allocated as.
    pub fn kind(&self) -> RegionKind {
        self.kind
    }

    /// The name given by [`named`](Self::named).
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The first byte, for the host.
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.storage as usize)
    }

    pub(crate) fn keeping_alive(self, other: Arc<Self>) -> Self {
        Self {
            _backing: Box::new((self._backing, other)),
            ..self
        }
    }

    /// Whether kernels may write to it.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The addresses of its bytes.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.end()
    }

    /// Those of some addresses that are the region's.
    #[inline]
    pub(crate) fn clip(&self, addresses: Range<u64>) -> Range<u64> {
        let start = addresses.start.max(self.address).min(self.end());
        start..addresses.end.min(self.end()).max(start)
    }

    fn end(&self) -> u64 {
        self.address + self.len as u64
    }
}

/// The region as a report names it, such as `pinned memory (64 bytes at 0x7f00)`.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match (self.name(), self.kind) {
            (Some(name), _) => &format!("`{}`", readable(name)),
            (None, RegionKind::Pinned) => "pinned memory",
            (None, RegionKind::Managed) => "managed memory",
            (None, RegionKind::Heap) => "a heap allocation",
            (None, _) => "an allocation",
        };
        write!(f, "{what} ({} bytes at {:#x})", self.len, self.address)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:#x}..{:#x}", self.kind, self.address, self.end())
    }
}

/// Zeroed bytes from the global allocator. They ask for no alignment, so that large ones come
/// straight from the system and cost nothing until touched.
struct Allocation {
    address: usize,
    layout: Layout,
}

impl Allocation {
    fn zeroed(len: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(len.max(1)).ok()?;
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc_zeroed(layout) }.expose_provenance();
        (address != 0).then(|| Self { address, layout })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: `zeroed` allocated this pointer with this layout.
        unsafe { alloc::dealloc(pointer, self.layout) };
    }
}
