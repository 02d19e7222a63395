//! Memory whose addresses are the ones at which it is stored.
//!
//! Each block has a gap after it, so that an overrun does not land in a neighbour, and goes into
//! quarantine when it is freed, so that a stale pointer does not land in a successor.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anywarp_sys::Status;
use memmap2::{MmapMut, MmapOptions};
use parking_lot::Mutex;

use super::{Vacancy, pages};
use crate::Result;

/// From this size a block is mapped, so that only the pages touched take memory.
const MAP_FROM: usize = 128 << 10;
const MAPPED_GAP: usize = 1 << 20;
const MIN_GAP: usize = 256;
/// The largest mapping whose pages are used again.
const MAX_WARM: usize = 40 << 20;

static SPANS: Mutex<Spans> = Mutex::new(Spans {
    by_start: BTreeMap::new(),
    quarantines: [
        Quarantine::new(4096, 32 << 20),
        Quarantine::new(32, 128 << 20),
        Quarantine::new(1024, 256 << 30),
    ],
});

/// Zeroed memory that the driver owns.
pub(crate) struct Backing {
    storage: Storage,
    start: u64,
    address: u64,
}

enum Storage {
    Heap { _spare_capacity: Vec<u8> },
    Mapped(MmapMut),
    Retired,
}

impl Backing {
    /// `len` bytes, at a multiple of `align`.
    pub(crate) fn new(len: usize, align: usize) -> Result<Self> {
        if len >= MAP_FROM {
            return Self::mapped(len, align);
        }
        let size = align + len + len.max(MIN_GAP);
        let mut block = Vec::<u8>::new();
        block
            .try_reserve_exact(size)
            .map_err(|_| Status::OUT_OF_MEMORY)?;
        let start = block.as_mut_ptr();
        // SAFETY: the block has room for `len` bytes after fewer than `align` of padding.
        unsafe {
            start
                .add(start.addr().wrapping_neg() % align)
                .write_bytes(0, len)
        };
        Ok(Self::register(
            Storage::Heap {
                _spare_capacity: block,
            },
            start,
            size,
            align,
        ))
    }

    /// Like [`new`](Self::new), but always whole pages of their own.
    pub(crate) fn mapped(len: usize, align: usize) -> Result<Self> {
        let size = len
            .checked_add(align)
            .and_then(|size| size.checked_add(MAPPED_GAP));
        let size = size.ok_or(Status::OUT_OF_MEMORY)?;
        let map = MmapOptions::new().len(size).no_reserve_swap().map_anon();
        let warmed = map.ok().and_then(|map| SPANS.lock().warm_up(map));
        let (mut map, is_used) = warmed.ok_or(Status::OUT_OF_MEMORY)?;
        if is_used {
            // SAFETY: the map is longer than this.
            unsafe { map.as_mut_ptr().write_bytes(0, len + align) };
        }
        pages::prefer_huge(&map, len);
        let start = map.as_mut_ptr();
        Ok(Self::register(Storage::Mapped(map), start, size, align))
    }

    fn register(storage: Storage, start: *mut u8, size: usize, align: usize) -> Self {
        let start = start.expose_provenance() as u64;
        SPANS.lock().by_start.insert(
            start,
            Span {
                end: start + size as u64,
                freed: None,
            },
        );
        Self {
            storage,
            start,
            address: start.next_multiple_of(align as u64),
        }
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        let mut storage = std::mem::replace(&mut self.storage, Storage::Retired);
        let stage = match &storage {
            Storage::Mapped(map) if map.len() <= MAX_WARM => Stage::Warm,
            _ => storage.cool(),
        };
        let mut spans = SPANS.lock();
        if let Some(span) = spans.by_start.get_mut(&self.start) {
            span.freed = Some(self.address);
            let span = self.start..span.end;
            spans.hold(stage, Block { span, storage });
        }
    }
}

impl Storage {
    /// Gives its pages back if it can, and says which quarantine then suits it.
    fn cool(&mut self) -> Stage {
        let Self::Mapped(map) = self else {
            return Stage::Resident;
        };
        let start = map.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the map is anonymous and private, and nothing refers to its contents any more.
        match unsafe { pages::discard(start..start + map.len() as u64) } {
            true => Stage::Discarded,
            false => Stage::Resident,
        }
    }
}

pub(super) fn vacancy(address: u64) -> Vacancy {
    let spans = SPANS.lock();
    match spans.by_start.range(..=address).next_back() {
        Some((_, span)) if address < span.end => span.freed.map_or(Vacancy::Unused, Vacancy::Freed),
        _ => Vacancy::Foreign,
    }
}

struct Spans {
    by_start: BTreeMap<u64, Span>,
    /// One for each [`Stage`].
    quarantines: [Quarantine; 3],
}

struct Span {
    end: u64,
    /// The allocation's address, once it has been freed.
    freed: Option<u64>,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Takes memory until it leaves.
    Resident,
    /// Keeps its pages for the next block of its size, since a first touch is slow.
    Warm,
    /// Takes only addresses.
    Discarded,
}

/// A freed allocation, with its gap.
struct Block {
    span: Range<u64>,
    storage: Storage,
}

/// Freed blocks, oldest first.
struct Quarantine {
    blocks: VecDeque<Block>,
    bytes: u64,
    max_blocks: usize,
    max_bytes: u64,
}

impl Quarantine {
    const fn new(max_blocks: usize, max_bytes: u64) -> Self {
        Self {
            blocks: VecDeque::new(),
            bytes: 0,
            max_blocks,
            max_bytes,
        }
    }

    fn push(&mut self, block: Block) {
        self.bytes += block.span.end - block.span.start;
        self.blocks.push_back(block);
    }

    fn remove(&mut self, index: usize) -> Option<Block> {
        let block = self.blocks.remove(index)?;
        self.bytes -= block.span.end - block.span.start;
        Some(block)
    }

    fn pop_excess(&mut self) -> Option<Block> {
        let is_over = self.blocks.len() > self.max_blocks || self.bytes > self.max_bytes;
        is_over.then(|| self.remove(0))?
    }
}

impl Spans {
    fn hold(&mut self, stage: Stage, block: Block) {
        self.quarantines[stage as usize].push(block);
        while let Some(mut oldest) = self.quarantines[stage as usize].pop_excess() {
            match stage {
                Stage::Warm => self.hold(oldest.storage.cool(), oldest),
                Stage::Resident | Stage::Discarded => _ = self.by_start.remove(&oldest.span.start),
            }
        }
    }

    /// Like [`pages::hand_over`], from a warm block of the same size if there is one.
    fn warm_up(&mut self, new: MmapMut) -> Option<(MmapMut, bool)> {
        let warm = &mut self.quarantines[Stage::Warm as usize];
        let fits = |block: &Block| block.span.end - block.span.start == new.len() as u64;
        let found = warm.blocks.iter().rposition(fits);
        let Some(mut block) = found.and_then(|index| warm.remove(index)) else {
            return Some((new, false));
        };
        let warmed = match &mut block.storage {
            Storage::Mapped(old) => pages::hand_over(old, new),
            _ => Some((new, false)),
        };
        self.hold(block.storage.cool(), block);
        warmed
    }
}
