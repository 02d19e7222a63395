//! Shadow cells: the earlier accesses to each element of a page, and the rules that check a new
//! one.
//!
//! A new access is compared with each shadow word in its cell, and is then added to the cell.
//! [`subsume`](super::subsume) says which words can then be dropped.

use super::overflow::{CellAccess, Overflow};
use super::subsume::{MAX_CELL_DEPTH, ShadowCell, pair_subsumes, stands_for_read};
use super::{CurrentAccess, RaceFreeAccess};
use crate::check::access_pattern::{LaneAccess, StridedRun};
use crate::check::shadow_word::{AccessKind, ShadowWord};
use crate::check::survey::Reach;
use crate::ir::Scope;

#[derive(Default)]
pub(super) struct ShadowCells {
    start: u64,
    /// A cell stands for `1 << shift` bytes: the smallest access so far.
    shift: u32,
    len: usize,
    /// The first word of every cell, then the second word of every cell, and so on as deep as any
    /// cell needs. A cell's words are oldest first, and end at [`ShadowWord::NONE`].
    layers: Vec<ShadowWord>,
    overflow: Overflow,
    /// For each cell, a kind of access that can be skipped there, because it cannot race with the
    /// cell's words and they subsume it. The vector is empty until some cell has one.
    redundant: Vec<Option<AccessKind>>,
}

impl ShadowCells {
    pub(super) fn reset(&mut self, start: u64, bytes: usize, size: u8) {
        self.start = start;
        self.shift = size.ilog2();
        self.len = bytes >> self.shift;
        self.layers.clear();
        self.layers.resize(self.len, ShadowWord::NONE);
        self.overflow.clear();
        self.redundant.clear();
    }

    /// Splits the cells until an access of `size` bytes fills whole ones.
    #[inline(always)]
    pub(super) fn refine(&mut self, size: u8) {
        if size >> self.shift == 0 {
            self.split(1 << (self.shift - size.ilog2()));
        }
    }

    #[cold]
    fn split(&mut self, parts: usize) {
        let copies = |&shadow| std::iter::repeat_n(shadow, parts);
        self.layers = self.layers.iter().flat_map(copies).collect();
        self.overflow.split(parts);
        self.redundant.clear();
        self.len *= parts;
        self.shift -= parts.ilog2();
    }

    #[inline(never)]
    pub(super) fn record_run(&mut self, current: &mut CurrentAccess<'_>, run: StridedRun) {
        let bounds = run.bounds(current.size);
        let kind = current.shadow.kind();
        let redundant = self
            .redundant
            .get(self.index(bounds.start)..self.index(bounds.end));
        let is_redundant = |cells: &[Option<AccessKind>]| {
            cells
                .iter()
                .fold(true, |all, &cell| all & (cell == Some(kind)))
        };
        if run.is_solid(current.size)
            && current.is_self_compatible()
            && redundant.is_some_and(is_redundant)
        {
            return;
        }
        let is_broadcast =
            run.step == 0 && !kind.writes() && current.reach_of(kind) == Reach::Thread;
        for lane_access in run
            .lane_accesses()
            .skip(self.record_updates(current, run.lane_accesses()))
        {
            // All lanes read one address. If one lane's read is redundant, so are the rest.
            if self.record(current, lane_access) && is_broadcast {
                break;
            }
        }
    }

    /// Checks and records accesses up to the first that is in another page, and returns how many.
    #[inline(never)]
    pub(super) fn record_scattered(
        &mut self,
        current: &mut CurrentAccess<'_>,
        scattered: &[LaneAccess],
    ) -> usize {
        let may_skip = current.is_self_compatible() && current.size >> self.shift == 1;
        let redundant = Some(current.shadow.kind());
        let updated = self.record_updates(current, scattered.iter().copied());
        for (done, &lane_access) in scattered.iter().enumerate().skip(updated) {
            let cell = self.index(lane_access.address);
            if may_skip && self.redundant.get(cell) == Some(&redundant) {
                continue;
            }
            if cell >= self.len {
                return done;
            }
            self.record(current, lane_access);
        }
        scattered.len()
    }

    /// Records a weak access if no other thread has touched its cell, and its own thread has done so
    /// only in this epoch. Returns whether it did.
    #[inline(always)]
    pub(super) fn record_private(
        &mut self,
        current: &CurrentAccess<'_>,
        lane_access: LaneAccess,
    ) -> bool {
        if self.layers.len() != self.len || current.size >> self.shift != 1 {
            return false;
        }
        let layout = current.happens_before.layout;
        let new = current.shadow.plus_lanes(lane_access.lane);
        let index = self.index(lane_access.address);
        let cell = &mut self.layers[index];
        if *cell == ShadowWord::NONE {
            *cell = new;
            current.store(lane_access.address, lane_access.lane, 1);
        } else if !layout.same_thread_and_epoch(*cell, new) || cell.kind().is_repeatable() {
            return false;
        } else if new.kind().writes() {
            *cell = new.marked();
        } else {
            return cell.kind().is_weak_store();
        }
        true
    }

    /// A fast path for `x[i] = f(x[i])`, as in sorts and reductions. It records stores for as long
    /// as each goes to a cell that only its own thread has just read, and returns how many. Their
    /// words are marked, because they also stand for the reads.
    #[inline(always)]
    fn record_updates(
        &mut self,
        current: &CurrentAccess<'_>,
        scattered: impl Iterator<Item = LaneAccess>,
    ) -> usize {
        let shadow = current.shadow.marked();
        let layout = current.happens_before.layout;
        let is_shallow = self.layers.len() == self.len;
        if !(is_shallow && shadow.kind().is_weak_store() && current.size >> self.shift == 1) {
            return 0;
        }
        self.replace_while(scattered, shadow, |old, new| {
            layout.same_thread_and_epoch(old, new) && !old.kind().is_repeatable()
        })
    }

    /// Replaces the first word of each access's cell for as long as `allows(old, new)`, and returns
    /// how many it replaced.
    #[inline(always)]
    fn replace_while(
        &mut self,
        scattered: impl Iterator<Item = LaneAccess>,
        shadow: ShadowWord,
        allows: impl Fn(ShadowWord, ShadowWord) -> bool,
    ) -> usize {
        let start = self.start;
        let shift = self.shift;
        let cells = &mut self.layers[..self.len];
        let mut count = 0;
        for lane_access in scattered {
            let new = shadow.plus_lanes(lane_access.lane);
            match cells.get_mut((lane_access.address.wrapping_sub(start) >> shift) as usize) {
                Some(cell) if allows(*cell, new) => *cell = new,
                _ => break,
            }
            count += 1;
        }
        count
    }

    #[inline(always)]
    fn index(&self, address: u64) -> usize {
        (address.wrapping_sub(self.start) >> self.shift) as usize
    }

    /// Checks and records one lane's access. Returns whether it was redundant: it needed no shadow
    /// word, and the cell held no write.
    #[inline(always)]
    fn record(&mut self, current: &mut CurrentAccess<'_>, lane_access: LaneAccess) -> bool {
        let shadow = current.shadow.plus_lanes(lane_access.lane);
        let first = self.index(lane_access.address);
        let is_redundant = match usize::from(current.size) >> self.shift {
            1 => self.record_common_case(current, first, shadow),
            _ => None,
        };
        let is_redundant = is_redundant.unwrap_or_else(|| self.record_parts(current, lane_access));
        if shadow.kind().is_weak_store() {
            current.store(lane_access.address, lane_access.lane, 1);
        }
        is_redundant
    }

    /// The slow path of [`record`](Self::record), which also handles an access that spans several
    /// cells.
    #[inline(never)]
    fn record_parts(&mut self, current: &mut CurrentAccess<'_>, lane_access: LaneAccess) -> bool {
        let shadow = current.shadow.plus_lanes(lane_access.lane);
        let first = self.index(lane_access.address);
        let parts = usize::from(current.size) >> self.shift;
        (0..parts).fold(true, |is_redundant, part| {
            let simply =
                (parts > 1).then(|| self.record_common_case(current, first + part, shadow));
            is_redundant
                & simply
                    .flatten()
                    .unwrap_or_else(|| self.check_cell(current, lane_access, part))
        })
    }

    /// A fast path for [`check_cell`](Self::check_cell), where the cell has at most two words and
    /// there is no race. Returns whether the access was redundant, or `None` if it needs the full
    /// check.
    #[inline(always)]
    fn record_common_case(
        &mut self,
        current: &CurrentAccess<'_>,
        cell: usize,
        new: ShadowWord,
    ) -> Option<bool> {
        let happens_before = current.happens_before;
        let layout = current.happens_before.layout;
        let kind = new.kind();
        let first = self.layers[cell];
        if first == ShadowWord::NONE {
            self.layers[cell] = new;
            return Some(false);
        }
        let second = self.shadow(cell, 1);
        let is_alone = second == ShadowWord::NONE;
        if !self.overflow.is_empty() || !(is_alone || self.shadow(cell, 2) == ShadowWord::NONE) {
            return None;
        }
        let follows_first = || happens_before.precedes(first, new.lane());
        let last = if is_alone { first } else { second };
        let is_alike = first.kind() == kind;
        if kind.is_weak_store() {
            // The thread stores to a cell that it has just accessed. The marked store subsumes that
            // access, and the one before it.
            let updates = layout.same_thread_and_epoch(last, new) && !last.kind().is_repeatable();
            if !(updates && (is_alone || follows_first())) {
                return None;
            }
            self.layers[cell] = new.marked();
            if !is_alone {
                self.layers[self.len + cell] = ShadowWord::NONE;
                self.clear_redundant(cell);
            }
        } else if !current.is_self_compatible() {
            if !(is_alone
                && is_alike
                && current.observes
                && !kind.conflicts_with(kind, Scope::Device))
            {
                return None;
            }
            self.layers[cell] = new;
        } else if is_alone {
            match (is_alike, follows_first()) {
                (true, true) => self.layers[cell] = new,
                (true, false) => self.set_second(cell, new),
                (false, true) if stands_for_read(layout, first, new) => {}
                (false, true) if !kind.is_strong() => self.set_second(cell, new),
                (false, _) => return None,
            }
        } else {
            let are_alike = is_alike && second.kind() == kind;
            if !(are_alike && pair_subsumes(current, first, second, new, happens_before.floor())) {
                return None;
            }
            // Two words from one block do not subsume an access from another block.
            if current.is_shared || !layout.same_block(first, second) {
                self.set_redundant(cell, kind);
            }
            return Some(true);
        }
        Some(false)
    }

    #[inline(always)]
    fn set_second(&mut self, cell: usize, shadow: ShadowWord) {
        if self.layers.len() == self.len {
            self.deepen(2);
        }
        self.layers[self.len + cell] = shadow;
    }

    /// Forgets which kind of access was redundant in a cell, because its words have changed.
    #[inline(always)]
    fn clear_redundant(&mut self, cell: usize) {
        if let Some(redundant) = self.redundant.get_mut(cell) {
            *redundant = None;
        }
    }

    /// Reports the conflicts of a lane's access with the `part`th cell that it covers, and records
    /// it there. Returns whether it was redundant.
    #[inline(never)]
    fn check_cell(
        &mut self,
        current: &mut CurrentAccess<'_>,
        lane_access: LaneAccess,
        part: usize,
    ) -> bool {
        let happens_before = current.happens_before;
        let layout = current.happens_before.layout;
        let mut new = current.shadow.plus_lanes(lane_access.lane);
        let kind = new.kind();
        let lane = lane_access.lane as usize;
        let skip = part << self.shift;
        let address = lane_access.address + skip as u64;
        let is_store = kind.is_weak_store();
        let cell_access = CellAccess {
            shadow: new,
            cell: self.index(address),
            address,
            repeats: is_store
                && current.is_unchanged(address, lane_access.lane, skip, 1 << self.shift),
        };
        let old = self.load(cell_access.cell);
        let old = &old.shadows[..old.len];
        let has_observed = |overflow: &Overflow, write: ShadowWord| {
            let others = old
                .iter()
                .copied()
                .chain(overflow.strong_reads(cell_access.cell));
            let mut observers = others.filter(|&other| other != write && other.kind().is_strong());
            observers.any(|observer| happens_before.precedes(observer, lane))
        };
        if !self.overflow.is_empty() {
            self.overflow.check_cell(current, cell_access, has_observed);
        }

        let mut kept = ShadowCell::default();
        let mut covered = None;
        let mut met_write = false;
        for &(mut earlier) in old {
            let other = earlier.kind();
            let common = layout.common_scope(earlier, new);
            let is_ordered = happens_before.precedes(earlier, lane);
            let is_same_value = cell_access.repeats && other.is_repeatable();
            met_write |= other.writes();
            if !is_ordered && !is_same_value && other.conflicts_with(kind, common) {
                // A strong write precedes whatever follows a read that observed it.
                let is_observed = other.is_strong() && other.is_marked();
                if !(is_observed && has_observed(&self.overflow, earlier)) {
                    current.conflict(earlier, new, address);
                }
                if is_store {
                    continue;
                }
            }
            if is_store && is_ordered {
                // The store subsumes the earlier access, with one exception: a later store of the
                // same value would be excused. So either this store is marked, or one earlier
                // access stays in the cell.
                if !is_same_value && layout.same_thread_and_epoch(earlier, new) {
                    new = new.marked();
                } else if !is_same_value {
                    covered = Some(earlier);
                }
                continue;
            }
            if current.observes && other.writes() && other.is_atomic_with(kind, common) {
                if kind.writes() && kind.is_as_narrow_as(other) {
                    continue;
                }
                earlier = earlier.marked();
            } else if is_ordered && other == kind {
                continue;
            } else if kind.writes() && other.is_repeatable() && !is_same_value {
                earlier = earlier.marked();
            }
            kept.push(earlier);
        }
        if let Some(earlier) = covered.filter(|_| !new.kind().is_marked()) {
            let is_repeatable = earlier.kind().is_repeatable();
            kept.push(if is_repeatable {
                earlier.marked()
            } else {
                earlier
            });
        }
        // The word of a strong read is the proof that its thread observed a write, which
        // `has_observed` looks for. So no other word subsumes it.
        let is_needed = current.observes && (met_write || kind.writes());
        let is_redundant =
            !is_needed && kept.subsumes_or_prune(current, new, happens_before.floor());
        if !is_redundant {
            kept.push(new);
        }
        self.save(current, cell_access.cell, kept, old.len());
        is_redundant && !met_write
    }

    /// Adds accesses without checking them.
    pub(super) fn insert_unchecked(
        &mut self,
        current: &CurrentAccess<'_>,
        scattered: impl Iterator<Item = LaneAccess> + Clone,
        race_free: RaceFreeAccess,
    ) {
        let parts = usize::from(race_free.size) >> self.shift;
        let redundant = Some(race_free.shadow.kind());
        let is_empty = |old, _| parts == 1 && old == ShadowWord::NONE;
        let placed = self.replace_while(scattered.clone(), race_free.shadow, is_empty);
        for lane_access in scattered.skip(placed) {
            let new = race_free.shadow.plus_lanes(lane_access.lane);
            let first = self.index(lane_access.address);
            for cell in first..first + parts {
                if self.layers[cell] == ShadowWord::NONE {
                    self.layers[cell] = new;
                } else if self.redundant.get(cell) != Some(&redundant) {
                    self.insert(current, cell, new, race_free.replaces);
                }
            }
        }
    }

    #[inline(never)]
    fn insert(
        &mut self,
        current: &CurrentAccess<'_>,
        cell: usize,
        new: ShadowWord,
        replaces: bool,
    ) {
        let layout = current.happens_before.layout;
        let old = self.load(cell);
        let mut kept = ShadowCell::default();
        if replaces {
            self.overflow.mark_stores(cell);
        }
        // Some word must stay to race with a store of the new value.
        let is_repeatable = |shadow: &ShadowWord| shadow.kind().is_repeatable();
        let drops_stores =
            replaces && (new.kind().is_marked() || old.shadows.iter().any(is_repeatable));
        for &earlier in &old.shadows[..old.len] {
            let is_own = layout.same_block(earlier, new) && earlier.lane() == new.lane();
            let is_superseded = is_own && layout.epoch(earlier) <= layout.epoch(new);
            if replaces && earlier.kind().is_repeatable() {
                kept.push(earlier.marked());
            } else if !(is_superseded
                && (earlier.kind() == new.kind()
                    || (drops_stores && earlier.kind().is_weak_store())))
            {
                kept.push(earlier);
            }
        }
        if !kept.subsumes_or_prune(current, new, layout.epoch(new)) {
            kept.push(new);
        } else if !new.kind().writes()
            && kept.is_all(new.kind())
            && kept.subsumes_for_all_blocks(current)
        {
            self.save(current, cell, kept, old.len);
            return self.set_redundant(cell, new.kind());
        }
        self.save(current, cell, kept, old.len);
    }

    /// The address of the first cell, and the log of a cell's size, for prefetching.
    pub(super) fn hint(&self) -> (usize, u32) {
        (self.layers.as_ptr().addr(), self.shift)
    }

    fn set_redundant(&mut self, cell: usize, kind: AccessKind) {
        self.redundant.resize(self.len, None);
        self.redundant[cell] = Some(kind);
    }

    #[inline(always)]
    fn shadow(&self, cell: usize, depth: usize) -> ShadowWord {
        let shadow = self.layers.get(depth * self.len + cell);
        shadow.copied().unwrap_or(ShadowWord::NONE)
    }

    #[inline(always)]
    fn load(&self, index: usize) -> ShadowCell {
        let mut cell = ShadowCell::default();
        let shadows = (0..MAX_CELL_DEPTH).map(|depth| self.shadow(index, depth));
        shadows
            .take_while(|&shadow| shadow != ShadowWord::NONE)
            .for_each(|shadow| cell.push(shadow));
        cell
    }

    /// Stores a cell that had `old_len` words. If it is now too deep, its oldest word overflows.
    #[inline(always)]
    fn save(
        &mut self,
        current: &CurrentAccess<'_>,
        index: usize,
        cell: ShadowCell,
        old_len: usize,
    ) {
        self.clear_redundant(index);
        let mut shadows = &cell.shadows[..cell.len.max(old_len)];
        if cell.len > MAX_CELL_DEPTH {
            self.overflow.add(current, index, self.len, shadows[0]);
            shadows = &shadows[1..];
        }
        if self.layers.len() < shadows.len() * self.len {
            self.deepen(shadows.len());
        }
        for (depth, &shadow) in shadows.iter().enumerate() {
            self.layers[depth * self.len + index] = shadow;
        }
    }

    #[cold]
    fn deepen(&mut self, depth: usize) {
        let len = depth * self.len;
        self.layers.reserve_exact(len - self.layers.len());
        self.layers.resize(len, ShadowWord::NONE);
    }
}
