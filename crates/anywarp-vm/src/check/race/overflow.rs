//! The shadow words that do not fit in their cell.
//!
//! If a kernel can order any thread after any other, a store may be ordered after all but one of an
//! element's readers, so every reader must be kept. The words are grouped by kind, and an access
//! looks only at the groups that it could conflict with.

use super::CurrentAccess;
use crate::check::shadow_word::{AccessKind, ShadowWord};
use crate::ir::Scope;

/// The most threads of one kind that are kept for a cell.
const MAX_GROUP_LEN: usize = 1 << 20;
/// A shorter group simply grows when it is full.
const MIN_LEN_TO_DEDUPLICATE: usize = 16;

/// The overflow groups of each cell of a page. It is empty until some cell overflows.
#[derive(Default)]
pub(super) struct Overflow(Vec<Vec<OverflowGroup>>);

/// The overflowed shadow words of one kind, for one cell.
#[derive(Clone)]
struct OverflowGroup {
    kind: AccessKind,
    shadows: Vec<ShadowWord>,
    /// An access by a block that is known to be ordered after all of the group. Later accesses by
    /// that block skip the group.
    precedes: Option<ShadowWord>,
}

/// One lane's access to one cell.
#[derive(Clone, Copy)]
pub(super) struct CellAccess {
    pub shadow: ShadowWord,
    pub cell: usize,
    pub address: u64,
    /// Whether it is a weak store of the value that is there.
    pub repeats: bool,
}

impl Overflow {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn split(&mut self, parts: usize) {
        let copies = |groups| std::iter::repeat_n(groups, parts);
        self.0 = self.0.drain(..).flat_map(copies).collect();
    }

    pub(super) fn add(
        &mut self,
        current: &CurrentAccess<'_>,
        cell: usize,
        cells: usize,
        shadow: ShadowWord,
    ) {
        self.0.resize_with(cells, Vec::new);
        let groups = &mut self.0[cell];
        let Some(group) = groups.iter_mut().find(|group| group.kind == shadow.kind()) else {
            groups.reserve_exact(1);
            return groups.push(OverflowGroup {
                kind: shadow.kind(),
                shadows: vec![shadow],
                precedes: None,
            });
        };
        if group.shadows.len() == group.shadows.capacity()
            && group.shadows.len() >= MIN_LEN_TO_DEDUPLICATE
        {
            group.deduplicate(current);
        }
        group.shadows.push(shadow);
        group.precedes = None;
    }

    /// Marks a cell's weak stores, because a store of another value has followed them.
    pub(super) fn mark_stores(&mut self, cell: usize) {
        for group in self.0.get_mut(cell).into_iter().flatten() {
            if group.kind.is_repeatable() {
                group.kind = group.kind.marked();
            }
        }
    }

    /// A cell's strong reads, newest first.
    pub(super) fn strong_reads(&self, cell: usize) -> impl Iterator<Item = ShadowWord> {
        let groups = self.0.get(cell).into_iter().flatten();
        let groups = groups.filter(|group| group.kind.is_strong() && !group.kind.writes());
        groups.flat_map(|group| group.shadows.iter().rev().copied())
    }

    /// Reports an access's conflicts with the groups of its cell, and drops the groups that it
    /// subsumes. The rules are those of the cell itself.
    pub(super) fn check_cell(
        &mut self,
        current: &mut CurrentAccess<'_>,
        cell_access: CellAccess,
        has_observed: impl Fn(&Self, ShadowWord) -> bool,
    ) {
        let happens_before = current.happens_before;
        let new = cell_access.shadow;
        let kind = cell_access.shadow.kind();
        for index in 0..self.0[cell_access.cell].len() {
            let group = &self.0[cell_access.cell][index];
            let is_settled = group
                .precedes
                .is_some_and(|by| happens_before.layout.same_block(by, new));
            let is_same_value = cell_access.repeats && group.kind.is_repeatable();
            if is_settled || is_same_value || !group.kind.conflicts_with(kind, Scope::Device) {
                continue;
            }
            let mut unordered = group
                .shadows
                .iter()
                .rev()
                .filter(|&&shadow| !happens_before.precedes_block(shadow))
                .peekable();
            if unordered.peek().is_none() {
                self.0[cell_access.cell][index].precedes = Some(new);
                continue;
            }
            let races = |&&earlier: &&ShadowWord| {
                let common = happens_before.layout.common_scope(earlier, new);
                group.kind.conflicts_with(kind, common)
                    && !happens_before.precedes(earlier, new.lane())
            };
            if let Some(&earlier) = unordered.find(races)
                && !(group.kind.is_strong()
                    && group.kind.is_marked()
                    && has_observed(self, earlier))
            {
                current.conflict(earlier, new, cell_access.address);
            }
        }
        self.0[cell_access.cell].retain_mut(|group| {
            if kind.is_weak_store() {
                return cell_access.repeats && group.kind.is_repeatable();
            }
            let is_observed = current.observes && group.kind.is_strong() && group.kind.writes();
            if is_observed || (kind.writes() && group.kind.is_repeatable()) {
                group.kind = group.kind.marked();
            }
            !(is_observed && kind.writes() && kind.is_as_narrow_as(group.kind))
        });
    }
}

impl OverflowGroup {
    /// Keeps each thread's last shadow word, and leaves room for as many again.
    #[cold]
    fn deduplicate(&mut self, current: &CurrentAccess<'_>) {
        let layout = current.happens_before.layout;
        let thread = |shadow: &ShadowWord| (layout.block(*shadow), shadow.lane());
        self.shadows
            .sort_unstable_by_key(|&shadow| (thread(&shadow), std::cmp::Reverse(shadow)));
        self.shadows.dedup_by_key(|shadow| thread(shadow));
        // Strong reads are never dropped, since each is the proof that its thread observed a write.
        // Without it, the thread would seem to race with that write.
        if self.shadows.len() >= MAX_GROUP_LEN && (self.kind.writes() || !self.kind.is_strong()) {
            self.shadows.truncate(MAX_GROUP_LEN / 2);
        }
        self.shadows.reserve_exact(self.shadows.len());
    }
}
