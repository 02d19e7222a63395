//! One cell's shadow words, and when one of them is no longer needed.
//!
//! A word is dropped only if it is *subsumed*, which means that any access that would race with it
//! will also race with a word that stays. That holds in three cases:
//!
//! - A later access of the same kind is ordered after it.
//! - A weak store is ordered after it. A store conflicts with everything.
//! - The cell has two words of its kind that no thread can be ordered after both of, unless it is
//!   ordered after this one too.
//!
//! For example, let 256 lanes read one element in a kernel whose only synchronisation is
//! `__syncthreads()`. The cell keeps the words of lanes 0 and 1. Until the next barrier, a store by
//! any lane is unordered with at least one of those two, so the other 254 reads need no word.
//!
//! So a cell seldom holds more than two words. Those that do not fit go to
//! [`overflow`](super::overflow).

use super::CurrentAccess;
use crate::check::shadow_word::{AccessKind, Epoch, ShadowLayout, ShadowWord};
use crate::check::survey::Reach;
use crate::exec::WARP;

/// The most shadow words in a cell.
pub(super) const MAX_CELL_DEPTH: usize = 4;

/// The shadow words of one cell, while it is worked on.
#[derive(Default)]
pub(super) struct ShadowCell {
    pub shadows: [ShadowWord; MAX_CELL_DEPTH + 1],
    pub len: usize,
}

impl ShadowCell {
    #[inline(always)]
    pub(super) fn push(&mut self, shadow: ShadowWord) {
        self.shadows[self.len] = shadow;
        self.len += 1;
    }

    /// Given that the cell's words subsume an access by one block, whether they subsume the same
    /// access by any block. They do if only one block can reach the memory, or if they come from
    /// two blocks.
    pub(super) fn subsumes_for_all_blocks(&self, current: &CurrentAccess<'_>) -> bool {
        current.is_shared
            || !current
                .happens_before
                .layout
                .same_block(self.shadows[0], self.shadows[1])
    }

    pub(super) fn is_all(&self, kind: AccessKind) -> bool {
        self.shadows[..self.len]
            .iter()
            .all(|shadow| shadow.kind() == kind)
    }

    /// Returns whether two words of the same kind subsume `new`. If not, and `new` pairs with a
    /// word from another block, this drops the other words of that kind, which the pair will
    /// subsume.
    #[inline(always)]
    pub(super) fn subsumes_or_prune(
        &mut self,
        current: &CurrentAccess<'_>,
        new: ShadowWord,
        since: Epoch,
    ) -> bool {
        if self.len < 2 {
            return false;
        }
        let is_peer = |shadow: &ShadowWord| shadow.kind() == new.kind();
        let mut peers = self.shadows[..self.len].iter().copied().filter(is_peer);
        let Some(first) = peers.next() else {
            return false;
        };
        if peers.any(|second| pair_subsumes(current, first, second, new, since)) {
            return true;
        }
        if current.reach < Reach::Grid && !current.happens_before.layout.same_block(first, new) {
            let all = std::mem::take(self);
            let shadows = all.shadows[..all.len].iter();
            shadows
                .filter(|&shadow| !is_peer(shadow) || *shadow == first)
                .for_each(|&shadow| self.push(shadow));
        }
        false
    }
}

/// Whether `old` is a marked store that subsumes a weak read, by the same thread in the same epoch.
#[inline(always)]
pub(super) fn stands_for_read(layout: ShadowLayout, old: ShadowWord, read: ShadowWord) -> bool {
    let is_marked_store = old.kind().is_weak_store() && old.kind().is_marked();
    is_marked_store && !read.kind().is_strong() && layout.same_thread_and_epoch(old, read)
}

/// Whether a thread that is ordered after both of two accesses must be ordered after a new one too.
/// The new one's block has passed no barrier after epoch `since`.
#[inline(always)]
pub(super) fn pair_subsumes(
    current: &CurrentAccess<'_>,
    a: ShadowWord,
    b: ShadowWord,
    new: ShadowWord,
    since: Epoch,
) -> bool {
    let layout = current.happens_before.layout;
    if !layout.same_block(a, b) {
        return current.reach < Reach::Grid;
    }
    let are_apart = match current.reach_of(new.kind()) {
        Reach::Thread => a.lane() != b.lane(),
        Reach::Warp => a.lane() / WARP != b.lane() / WARP,
        Reach::Block | Reach::Grid => false,
    };
    are_apart && layout.same_block(a, new) && layout.epoch(a).min(layout.epoch(b)) >= since
}
