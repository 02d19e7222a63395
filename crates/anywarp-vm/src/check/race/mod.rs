//! Shadow memory, and the search in it for conflicting accesses that nothing orders.
//!
//! A verdict depends only on [`HappensBefore`], and never on which access ran first. A shadow word
//! for every byte would cost several times as much as running the kernel, so the history of
//! accesses takes the cheapest of three forms that can still prove them free of races:
//!
//! 1. For a shared array, `shared` lists whole instructions, and keeps bounds on the addresses that
//!    were read and written since the last barrier. `warps` keeps such bounds for each warp, and
//!    `intervals` for each stage of a pipeline, whose barriers `flags` lists. This form lasts until
//!    an access overlaps bounds that it could conflict with, and is not ordered after them.
//! 2. For each page of 4 KiB, `page` lists runs of lanes. This form lasts until a run may conflict
//!    with a listed one, or the list grows long. Global memory (`global`) starts here. A page that
//!    fills with scattered stores goes on to `first_stores`, until some element is touched twice.
//! 3. `cells` keeps up to four shadow words for each element, and `overflow` keeps the rest. Only
//!    this form reports a race; the other two can only show that there is none.
//!
//! # Example
//!
//! A block of 256 threads runs this code on a shared array of `f32`:
//!
//! ```text
//! tile[tid] = x;          // (1)
//! y = tile[255 - tid];    // (2)
//! ```
//!
//! Store (1) is one run of 256 lanes with a step of 4 bytes. Nothing has touched the array, so form
//! 1 lists the run, and sets the bounds on writes to bytes 0 to 1024.
//!
//! If a `__syncthreads()` follows, it empties the list and the bounds, because nothing after a
//! barrier can race with shared accesses before it. Load (2) is then listed in the same way. The
//! 512 accesses have cost two list entries.
//!
//! Without the barrier, load (2) overlaps the bounds on writes. The listed store moves to its page,
//! in form 2. There the load overlaps a write that other lanes made and that nothing orders, so the
//! page expands to form 3, with 256 cells of 4 bytes. Lane 0 reads cell 255, finds the shadow word
//! of lane 255's store, and adds a [`Conflict`]. So does every other lane, and `report` turns the
//! one at the lowest address into the report for this pair of lines.

mod access_list;
mod bounds;
mod cells;
mod first_stores;
mod flags;
mod global;
mod intervals;
mod overflow;
mod page;
mod report;
mod shared;
mod subsume;
mod warps;

pub(super) use global::GlobalHistory;
pub(super) use report::RaceReporter;
pub(super) use shared::SharedHistory;

use super::happens_before::HappensBefore;
use super::shadow_word::{AccessKind, ShadowWord};
use super::survey::Reach;
use crate::ir::Scope;

/// The instruction whose accesses are being checked, and what is needed to check them.
pub(super) struct CurrentAccess<'a> {
    /// The shadow word that lane 0 would have.
    pub shadow: ShadowWord,
    pub size: u8,
    pub is_shared: bool,
    /// Whether it is a strong read, or an atomic whose result is used.
    pub observes: bool,
    /// What a store writes, by lane. Empty for any other access, and for an asynchronous store,
    /// which then counts as changing its bytes.
    pub data: &'a [u8],
    /// The host's pointer to device address 0. Adding an access's address to it gives that access's
    /// bytes.
    pub memory: *mut u8,
    pub reach: Reach,
    pub happens_before: &'a HappensBefore,
    pub conflicts: &'a mut Vec<Conflict>,
}

/// An access that is known to race with nothing before it.
#[derive(Clone, Copy)]
struct RaceFreeAccess {
    /// The shadow word that lane 0 would have.
    shadow: ShadowWord,
    size: u8,
    /// Whether it is a store that changes what an earlier one may have written.
    replaces: bool,
}

/// Two accesses that race.
#[derive(Clone, Copy)]
pub(super) struct Conflict {
    pub earlier: ShadowWord,
    pub later: ShadowWord,
    pub address: u64,
}

impl CurrentAccess<'_> {
    /// How far apart two threads can be, and an access of this kind still be ordered between them.
    #[inline(always)]
    fn reach_of(&self, kind: AccessKind) -> Reach {
        match self.reach {
            Reach::Thread if kind.is_exchanged_read() => Reach::Warp,
            reach => reach,
        }
    }

    /// Whether such accesses can share a cell in any order: they do not conflict with one another,
    /// and none replaces another by observing it. Reads qualify, as do atomics for the whole grid
    /// whose results are unused.
    #[inline(always)]
    fn is_self_compatible(&self) -> bool {
        let kind = self.shadow.kind();
        !(kind.conflicts_with(kind, Scope::Device) || (self.observes && kind.writes()))
    }

    /// Whether a weak store would leave `len` bytes at `address` as they are.
    #[inline(always)]
    pub(super) fn is_unchanged(&self, address: u64, lane: u32, skip: usize, len: usize) -> bool {
        if self.data.is_empty() {
            return false;
        }
        let bytes = &self.data[lane as usize * usize::from(self.size) + skip..][..len];
        let memory = self.memory.wrapping_add(address as usize);
        // SAFETY: the interpreter has proved that the access's bytes are in bounds.
        unsafe {
            match bytes.first_chunk::<4>() {
                Some(word) if len == 4 => memory.cast::<[u8; 4]>().read() == *word,
                _ => bytes
                    .iter()
                    .zip(0..)
                    .all(|(&byte, index)| memory.add(index).read() == byte),
            }
        }
    }

    /// Performs a weak store for `lanes` adjoining lanes, before the interpreter does. Memory then
    /// agrees with the history for as long as a page is locked, so the checker can tell when two
    /// stores write the same value.
    #[inline(always)]
    fn store(&self, address: u64, lane: u32, lanes: usize) {
        if self.data.is_empty() {
            return;
        }
        let size = usize::from(self.size);
        let bytes = &self.data[lane as usize * size..][..lanes * size];
        let memory = self.memory.wrapping_add(address as usize);
        // SAFETY: the interpreter has proved that these bytes are in bounds and writable.
        unsafe {
            match *bytes {
                [byte] => memory.write(byte),
                [a, b] => memory.cast::<[u8; 2]>().write([a, b]),
                [a, b, c, d] => memory.cast::<[u8; 4]>().write([a, b, c, d]),
                _ => memory.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            }
        }
    }

    #[cold]
    fn conflict(&mut self, earlier: ShadowWord, later: ShadowWord, address: u64) {
        self.conflicts.push(Conflict {
            earlier,
            later,
            address,
        });
    }
}
