//! Where the bytes of device memory are kept.
//!
//! No program sees these addresses, so unlike a [`Backing`](super::Backing) a block needs neither a
//! gap nor a quarantine, and a freed one can serve the next allocation at once.

use std::collections::VecDeque;

use anywarp_sys::Status;
use memmap2::{MmapMut, MmapOptions};
use parking_lot::Mutex;

use super::pages;
use crate::Result;

/// From this size a block is mapped, so that only the pages touched take memory.
const MAP_FROM: usize = 128 << 10;
/// What the vm asks of a region's storage. As many spare bytes follow each block.
const ALIGNMENT: usize = 256;
const MAX_WARM_BLOCK: usize = 40 << 20;
const MAX_WARM_BLOCKS: usize = 32;
const MAX_WARM_BYTES: usize = 128 << 20;

/// Freed maps, oldest first. They keep their pages, since a first touch is slow.
static WARM: Mutex<VecDeque<MmapMut>> = Mutex::new(VecDeque::new());

/// Private memory with arbitrary contents.
pub(crate) struct Storage {
    block: Block,
    address: u64,
}

enum Block {
    Heap { _spare_capacity: Vec<u8> },
    Mapped(MmapMut),
    Retired,
}

impl Storage {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let size = len.checked_add(2 * ALIGNMENT);
        let size = size.ok_or(Status::OUT_OF_MEMORY)?;
        let (start, block) = if len < MAP_FROM {
            let mut bytes = Vec::<u8>::new();
            let reserved = bytes.try_reserve_exact(size);
            reserved.map_err(|_| Status::OUT_OF_MEMORY)?;
            (
                bytes.as_mut_ptr(),
                Block::Heap {
                    _spare_capacity: bytes,
                },
            )
        } else {
            let mut map = take_warm(size).map_or_else(|| map_new(size), Ok)?;
            (map.as_mut_ptr(), Block::Mapped(map))
        };
        let address = start.expose_provenance().next_multiple_of(ALIGNMENT) as u64;
        Ok(Self { block, address })
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

fn take_warm(size: usize) -> Option<MmapMut> {
    let mut warm = WARM.lock();
    let index = warm.iter().rposition(|map| map.len() == size)?;
    warm.remove(index)
}

fn map_new(size: usize) -> Result<MmapMut> {
    let map = MmapOptions::new().len(size).no_reserve_swap().map_anon();
    let map = map.map_err(|_| Status::OUT_OF_MEMORY)?;
    pages::prefer_huge(&map, size);
    Ok(map)
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Block::Mapped(map) = std::mem::replace(&mut self.block, Block::Retired) else {
            return;
        };
        if map.len() > MAX_WARM_BLOCK {
            return;
        }
        let mut warm = WARM.lock();
        warm.push_back(map);
        while warm.len() > MAX_WARM_BLOCKS
            || warm.iter().map(|map| map.len()).sum::<usize>() > MAX_WARM_BYTES
        {
            warm.pop_front();
        }
    }
}
