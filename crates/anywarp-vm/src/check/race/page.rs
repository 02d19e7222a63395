//! The history of 4 KiB of memory. It is a list of runs for as long as that can show that there is
//! no race, and shadow cells after that.
//!
//! No two listed runs race. Most output is written once, by adjoining lanes, and so costs a few
//! bytes for each instruction, and not a shadow word for each element.

use std::ops::Range;

use smallvec::SmallVec;

use super::cells::ShadowCells;
use super::{CurrentAccess, RaceFreeAccess};
use crate::check::access_pattern::{LaneAccess, StridedRun};
use crate::check::shadow_word::ShadowWord;
use crate::check::survey::Reach;
use crate::exec::WARP;

pub(super) const PAGE_BYTES: u64 = 4096;
/// A page with this many listed runs changes to cells.
const MAX_LISTED_RUNS: usize = 192;
/// A list of this length takes no more runs of a single lane.
const MAX_LISTED_SINGLES: usize = 16;
/// The capacity of a list when it first outgrows its inline storage.
const FIRST_HEAP_RUNS: usize = 32;

pub(super) struct ShadowPage {
    start: u64,
    len: u16,
    /// Offsets that no listed run reaches. The next run usually follows the last, and lands here.
    gap: Range<u16>,
    uses_cells: bool,
    runs: SmallVec<[ListedRun; 4]>,
    cells: Option<Box<ShadowCells>>,
}

/// A listed run of weak accesses.
#[derive(Clone, Copy)]
struct ListedRun {
    /// The shadow word of the first lane.
    shadow: ShadowWord,
    shape: RunShape,
    /// Whether a later store has overwritten all of it. It is kept only to race with a second store
    /// of the later value, which the later store alone would excuse.
    is_covered: bool,
}

/// The addresses of a run, as offsets into its page.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed)]
struct RunShape {
    offset: u16,
    step: i16,
    count: u16,
    size: u8,
}

impl ShadowPage {
    /// The pages of a range, from the one with this index.
    pub(super) fn covering(addresses: Range<u64>, first: usize) -> impl Iterator<Item = Self> {
        let starts = (addresses.start + first as u64 * PAGE_BYTES..addresses.end)
            .step_by(PAGE_BYTES as usize);
        starts.map(move |start| Self {
            start,
            len: (addresses.end - start).min(PAGE_BYTES).next_multiple_of(32) as u16,
            gap: 0..u16::MAX,
            uses_cells: false,
            runs: SmallVec::new(),
            cells: None,
        })
    }

    pub(super) fn clear(&mut self) {
        self.runs.clear();
        self.gap = 0..u16::MAX;
        self.uses_cells = false;
    }

    /// Checks and adds a run that lies in this page.
    #[inline]
    pub(super) fn record(&mut self, current: &mut CurrentAccess<'_>, run: StridedRun) {
        if self.uses_cells || !self.list(current, run) {
            self.cells(current, current.size).record_run(current, run);
        }
    }

    /// Checks and adds accesses up to the first that is in another page, and returns how many.
    #[inline]
    pub(super) fn record_scattered(
        &mut self,
        current: &mut CurrentAccess<'_>,
        scattered: &[LaneAccess],
    ) -> usize {
        let is_here =
            |lane_access: &LaneAccess| lane_access.address.wrapping_sub(self.start) < PAGE_BYTES;
        if self.uses_cells
            || current.is_shared
            || scattered.get(MAX_LISTED_SINGLES).is_some_and(is_here)
        {
            return self
                .cells(current, current.size)
                .record_scattered(current, scattered);
        }
        self.record(current, scattered[0].run());
        1
    }

    /// See [`ShadowCells::record_private`].
    #[inline(always)]
    pub(super) fn record_private(
        &mut self,
        current: &CurrentAccess<'_>,
        lane_access: LaneAccess,
    ) -> bool {
        let cells = self.cells.as_mut().filter(|_| self.uses_cells);
        cells.is_some_and(|cells| cells.record_private(current, lane_access))
    }

    /// If the list is full of single stores of `size` bytes, the offsets that they touch.
    pub(super) fn single_stores(&self, size: u8) -> Option<impl Iterator<Item = Range<u16>>> {
        let is_single_store = |entry: &ListedRun| {
            entry.shadow.kind().is_repeatable()
                && entry.shape.count == 1
                && entry.shape.size == size
        };
        let is_full =
            self.runs.len() >= MAX_LISTED_SINGLES && self.runs.iter().all(is_single_store);
        is_full.then(|| self.runs.iter().map(|entry| entry.shape.bounds()))
    }

    /// Adds a store of `size` bytes, which is the first access at its offset.
    pub(super) fn insert_first_store(
        &mut self,
        current: &CurrentAccess<'_>,
        offset: u64,
        shadow: ShadowWord,
        size: u8,
    ) {
        let address = self.start + offset;
        let race_free = RaceFreeAccess {
            shadow,
            size,
            replaces: false,
        };
        self.insert_scattered_unchecked(current, &[LaneAccess { address, lane: 0 }], race_free);
    }

    /// Adds a run without checking it.
    pub(super) fn insert_unchecked(
        &mut self,
        current: &CurrentAccess<'_>,
        run: StridedRun,
        race_free: RaceFreeAccess,
    ) {
        let is_strong = race_free.shadow.kind().is_strong();
        if self.uses_cells || race_free.replaces || is_strong || self.runs.len() >= MAX_LISTED_RUNS
        {
            self.cells(current, race_free.size).insert_unchecked(
                current,
                representatives(current, run, race_free.shadow),
                race_free,
            );
        } else {
            self.push(
                race_free.shadow.plus_lanes(run.lane),
                self.shape(run, race_free.size),
            );
        }
    }

    pub(super) fn insert_scattered_unchecked(
        &mut self,
        current: &CurrentAccess<'_>,
        scattered: &[LaneAccess],
        race_free: RaceFreeAccess,
    ) {
        self.cells(current, race_free.size).insert_unchecked(
            current,
            scattered.iter().copied(),
            race_free,
        );
    }

    /// The address at which the next run would be listed.
    pub(super) fn run_hint(&self) -> usize {
        self.runs.as_ptr_range().end.addr()
    }

    /// The address of the first cell, and the bits of an offset that a cell covers.
    pub(super) fn cell_hint(&self) -> Option<(usize, u32)> {
        self.cells.as_ref().map(|cells| cells.hint())
    }

    /// Adds a run to the list, if that alone shows that it races with nothing.
    #[inline]
    fn list(&mut self, current: &CurrentAccess<'_>, run: StridedRun) -> bool {
        let kind = current.shadow.kind();
        let shape = self.shape(run, current.size);
        let room = if run.count > 1 {
            MAX_LISTED_RUNS
        } else {
            MAX_LISTED_SINGLES
        };
        let hits_itself = kind.writes() && run.step == 0 && run.count > 1;
        if kind.is_strong() || hits_itself || self.runs.len() >= room {
            return false;
        }
        let mut shadow = current.shadow.plus_lanes(run.lane);
        let bounds = shape.bounds();
        if (bounds.start < self.gap.start || self.gap.end < bounds.end) && !self.find_gap(bounds) {
            let Some(merged) = self.merge_with_listed(current, run, shape, shadow) else {
                return false;
            };
            shadow = merged;
        }
        self.push(shadow, shape);
        match (kind.writes(), run.step == current.size.into()) {
            (false, _) => {}
            (true, true) => current.store(run.address, run.lane, run.count as usize),
            (true, false) => run
                .lane_accesses()
                .for_each(|lane_access| current.store(lane_access.address, lane_access.lane, 1)),
        }
        true
    }

    /// Moves the gap to where a run starts, and says whether the run fits in it.
    fn find_gap(&mut self, bounds: Range<u16>) -> bool {
        let others = self.runs.iter().map(|entry| entry.shape.bounds());
        let limit = |other: Range<u16>| {
            if other.end > bounds.start {
                other.start
            } else {
                u16::MAX
            }
        };
        self.gap = bounds.start..others.map(limit).min().unwrap_or(u16::MAX);
        bounds.end <= self.gap.end
    }

    /// Drops the entries that a new run subsumes, and returns the shadow word to list it under. If
    /// only cells can show whether the run races, this changes nothing and returns `None`.
    fn merge_with_listed(
        &mut self,
        current: &CurrentAccess<'_>,
        run: StridedRun,
        shape: RunShape,
        new: ShadowWord,
    ) -> Option<ShadowWord> {
        let layout = current.happens_before.layout;
        let writes = new.kind().writes();
        let is_own = |entry: &ListedRun| {
            entry.shape == shape
                && entry.shadow.lane() == new.lane()
                && layout.same_block(entry.shadow, new)
        };
        let mut overlaps = false;
        let mut overwrites = false;
        let mut absorbs = false;
        for entry in self.runs.iter().filter(|entry| entry.shape.overlaps(shape)) {
            let kind = entry.shadow.kind();
            overlaps = true;
            if (writes || kind.writes())
                && !is_own(entry)
                && !current.happens_before.all_precede(entry.shadow)
            {
                return None;
            }
            if writes && is_own(entry) && layout.same_thread_and_epoch(entry.shadow, new) {
                absorbs |= !kind.is_repeatable();
            }
            if writes && kind.is_repeatable() {
                if !shape.covers(entry.shape) {
                    return None;
                }
                overwrites = true;
            }
        }
        if !overlaps {
            return Some(new);
        }
        // If some lane stores the value that is already there, the earlier store must be marked for
        // the other lanes only. One list entry cannot record that.
        let size = usize::from(current.size);
        let repeats = |lane_access: LaneAccess| {
            current.is_unchanged(lane_access.address, lane_access.lane, 0, size)
        };
        if overwrites && !absorbs && run.lane_accesses().any(repeats) {
            return None;
        }
        self.runs.retain(|entry| {
            if !shape.covers(entry.shape) {
                return true;
            }
            if !writes {
                let is_superseded =
                    || is_own(entry) || current.happens_before.all_precede(entry.shadow);
                return entry.shadow.kind().writes() || !is_superseded();
            }
            if entry.shadow.kind().writes() {
                entry.shadow = entry.shadow.marked();
            }
            !absorbs && !std::mem::replace(&mut entry.is_covered, true)
        });
        Some(if absorbs { new.marked() } else { new })
    }

    #[inline]
    fn push(&mut self, shadow: ShadowWord, shape: RunShape) {
        self.gap.start = self.gap.start.max(shape.bounds().end);
        if self.runs.len() == self.runs.inline_size() {
            // A page of short rows, which would otherwise grow three times.
            self.runs.reserve_exact(FIRST_HEAP_RUNS - self.runs.len());
        }
        self.runs.push(ListedRun {
            shadow,
            shape,
            is_covered: false,
        });
    }

    #[inline]
    fn shape(&self, run: StridedRun, size: u8) -> RunShape {
        RunShape {
            offset: (run.address - self.start) as u16,
            step: if run.count > 1 { run.step as i16 } else { 0 },
            count: run.count as u16,
            size,
        }
    }

    /// The cells, fine enough for accesses of `size` bytes.
    #[inline]
    fn cells(&mut self, current: &CurrentAccess<'_>, size: u8) -> &mut ShadowCells {
        if !self.uses_cells {
            self.expand(current, size);
        }
        let cells = self.cells.get_or_insert_default();
        cells.refine(size);
        cells
    }

    /// Moves the listed runs into cells.
    #[inline(never)]
    fn expand(&mut self, current: &CurrentAccess<'_>, size: u8) {
        self.uses_cells = true;
        let sizes = self.runs.iter().map(|entry| entry.shape.size);
        let cells = self.cells.get_or_insert_default();
        cells.reset(self.start, self.len.into(), sizes.fold(size, u8::min));
        for ListedRun { shadow, shape, .. } in std::mem::take(&mut self.runs) {
            let run = StridedRun {
                address: self.start + u64::from(shape.offset),
                step: shape.step.into(),
                lane: 0,
                count: shape.count.into(),
            };
            let race_free = RaceFreeAccess {
                shadow,
                size: shape.size,
                replaces: false,
            };
            cells.insert_unchecked(current, representatives(current, run, shadow), race_free);
        }
    }
}

impl RunShape {
    #[inline(always)]
    fn bounds(self) -> Range<u16> {
        let last = self
            .offset
            .wrapping_add_signed(self.step * (self.count as i16 - 1));
        last.min(self.offset)..last.max(self.offset) + u16::from(self.size)
    }

    /// Whether the two may share a byte. Fields of an array of structures do not.
    #[inline(always)]
    fn overlaps(self, other: Self) -> bool {
        let own = self.bounds();
        let others = other.bounds();
        if own.end <= others.start || others.end <= own.start {
            return false;
        }
        let period = i32::from(self.step).abs();
        if { self.step } != { other.step } || period <= self.size.into() {
            return true;
        }
        let phase = (i32::from(other.offset) - i32::from(self.offset)).rem_euclid(period);
        phase < self.size.into() || phase + i32::from(other.size) > period
    }

    /// Whether this surely has every byte of the other.
    #[inline(always)]
    fn covers(self, other: Self) -> bool {
        let own = self.bounds();
        let others = other.bounds();
        let is_solid = self.step.unsigned_abs() <= self.size.into();
        self == other || (is_solid && own.start <= others.start && others.end <= own.end)
    }
}

/// The lanes of a run that need a shadow word. If all lanes touch one address, two that cannot
/// synchronise with each other subsume the rest.
fn representatives(
    current: &CurrentAccess<'_>,
    run: StridedRun,
    shadow: ShadowWord,
) -> impl Iterator<Item = LaneAccess> + Clone + use<> {
    let most = match (run.step, current.reach_of(shadow.kind())) {
        (0, Reach::Thread) => 2,
        (0, Reach::Warp) => WARP as u32 + 1,
        _ => u32::MAX,
    };
    let count = run.count.min(most);
    StridedRun { count, ..run }.lane_accesses()
}

/// Cuts a run where it crosses into another page, and gives each piece its page's index.
#[inline(always)]
pub(super) fn pieces(
    origin: u64,
    mut rest: StridedRun,
) -> impl Iterator<Item = (usize, StridedRun)> {
    std::iter::from_fn(move || {
        let last = rest.lane_access(rest.count.checked_sub(1)?).address - origin;
        let mut piece = rest;
        let offset = rest.address - origin;
        if last / PAGE_BYTES != offset / PAGE_BYTES {
            let room = if rest.step > 0 {
                PAGE_BYTES - 1 - offset % PAGE_BYTES
            } else {
                offset % PAGE_BYTES
            };
            piece.count = (room / rest.step.unsigned_abs()) as u32 + 1;
        }
        let next = rest.lane_access(piece.count);
        rest.address = next.address;
        rest.lane = next.lane;
        rest.count -= piece.count;
        Some(((offset / PAGE_BYTES) as usize, piece))
    })
}
